/* What top knows and what it shows. top.c changes this state; top-draw.c only draws it. */
#pragma once

#include "column.h"
#include "connection.h"

enum top_page {
    PAGE_FAMILIES,
    PAGE_DETAILS,
    PAGE_HELP,
};

struct top {
    struct connection *connection;
    enum top_page page;
    bool shows_jobs;
    struct order order;
    char filter[64];
    bool editing_filter;

    /* The latest answers, or NULL. */
    const procd_reply *families;
    const procd_reply *opened;
    const procd_reply *members;
    char *error_message; /* why they are out of date, or NULL */
    unsigned open_requests;
    int64_t asked_usec, next_update_usec;

    struct row *rows; /* the families that pass the filter, in order */
    size_t n_rows;
    size_t cursor;
    int64_t chosen_id; /* the cursor follows this family; while 0, it stays on the first row */
    int64_t opened_id;
    size_t first_row, first_detail; /* how far each page is scrolled */
};

void top_start_colors(void);

/* Also scrolls, so that the cursor is on the screen and no page ends early. */
void top_draw(struct top *top);

size_t top_page_height(void);
