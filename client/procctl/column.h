/*
 * A column is described once. Tables, trees, JSON, sorting, metrics and the help all read that
 * description.
 */
#pragma once

#include <jansson.h>
#include <procd/procd.h>
#include <stdio.h>

#include "json.h"
#include "output.h"

enum value_type {
    VALUE_TEXT,
    VALUE_FLAG,
    VALUE_ID,
    VALUE_TIME,
    /* These are amounts, which sort largest first. */
    VALUE_COUNT,
    VALUE_BYTES,
    VALUE_DURATION,
    VALUE_PERCENT,
    VALUE_CORES,
};

struct value {
    bool known;
    int64_t number;
    double real;      /* for VALUE_PERCENT and VALUE_CORES */
    const char *text; /* NULL if the text is in the buffer */
    char buffer[160];
};

/* One thing to list. It borrows from a reply; a part that is NULL has only unknown values. */
struct row {
    const struct listing *listing;
    const void *item;
    const procd_usage *usage;
    const procd_limits *limits;
    unsigned depth; /* in a tree */
    enum emphasis emphasis;
    const procd_job *job;
};

enum row_part {
    PART_ITEM,
    PART_USAGE,
    PART_LIMITS,
    PART_JOB,
};

enum column_flag {
    COLUMN_SHRINKS = 1 << 0,  /* may be cut to fit the terminal */
    COLUMN_OPTIONAL = 1 << 1, /* left out of a default table in which it would be empty */
    COLUMN_SPARE = 1 << 2,    /* left out of a default table that is too wide */
    COLUMN_YIELDS = 1 << 3,   /* likewise, but only if names would be unreadable otherwise */
    COLUMN_BLANK = 1 << 4,    /* has no dash where it is unknown */
};

struct column {
    const char *name; /* the heading, and what -o calls it */
    const char *key;  /* the field in JSON */
    enum value_type type;
    enum row_part part;
    size_t offset;                                   /* of the value within the part, or else: */
    void (*get)(const struct row *, struct value *); /* computes it; the part is not NULL */
    const char *help;
    unsigned flags;
    const char *metric;                     /* its Prometheus name, without the prefix */
    json_t *(*to_json)(const struct row *); /* where JSON has more than the table shows */
};

/* The columns of one kind of row, in groups so that listings can share some. */
struct listing {
    struct {
        const struct column *columns;
        size_t count;
    } groups[3];
    /* The columns that these two words stand for, if any. */
    const char *cpu, *memory;
};

#define MAX_COLUMNS 128

struct selection {
    const struct column *columns[MAX_COLUMNS];
    size_t count;
    size_t defaults; /* so many of the first were not asked for by name */
};

struct order {
    const struct column *column; /* NULL for the order in which the rows came */
    bool reverse;
};

/* NULL past the last. */
const struct column *listing_column(const struct listing *listing, size_t index);

/* By name or key; NULL if there is none. */
const struct column *listing_find(const struct listing *listing, const char *name);

void listing_print_help(const struct listing *listing, FILE *stream);

/*
 * Reads a list of columns: names between commas, "all", or after "+" additions to the defaults.
 * A NULL list selects the defaults. Returns an exit status, having complained.
 */
int selection_parse(struct selection *selection, const struct listing *listing,
                    const char *defaults, const char *list);

/* Reads a column's name, after "-" for descending or "+" for ascending. NULL keeps the order. */
int order_parse(struct order *order, const struct listing *listing, const char *name, bool reverse);

/* A stable sort; unknown values come last either way. */
void rows_sort(struct row *rows, size_t count, const struct order *order);

void row_value(const struct row *row, const struct column *column, struct value *value);

/* Escaped text for the caller to free, or NULL if unknown. Raw means exact, and in one word. */
char *row_text(const struct row *row, const struct column *column, bool raw);

/* An object of the selected columns, or of all if selection is NULL. */
json_t *row_to_json(const struct row *row, const struct selection *selection);

json_t *rows_to_json(const struct row *rows, size_t count, const struct selection *selection);

/* For the get functions. Negative numbers and NULL are unknown. */
void value_set_number(struct value *value, int64_t number);
void value_set_text(struct value *value, const char *text);
/* Adds a phrase to the value's text, after a comma if it is not the first. */
void value_add_phrase(struct value *value, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
