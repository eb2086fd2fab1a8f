/* The rules by which a family claims processes that descent does not give it. */
#pragma once

#include "procd/model/tracker.h"

/* In the order in which they are tried. The values are stored in the state file. */
typedef enum {
    RULE_GROUP,
    RULE_LOGIN,
    RULE_ENVIRONMENT,
} RuleKind;

struct Rule {
    /* The gid, the uid, or the last marker. */
    struct {
        uint64_t kind, value;
    } key;
    Family *family;
    int64_t order;
    /* If not 0, it claims no process that was born after this. */
    int64_t until;
    Rule *next;
    /* Older rules with the same key; only the newest is in the table. */
    Rule *older;
    UT_hash_handle hh;
    size_t n_values;
    uint64_t values[];
};

/* What the rules ask about a process. */
typedef struct {
    /* When it started: exactly if its fork was seen, else rounded down by less than slack. */
    int64_t born, slack;
    uid_t real_uid, effective_uid;
    /* Environment strings go by their text_hash, so that none has to be kept or passed around.
     * The markers are in ascending order, and none is there twice. */
    const uint64_t *groups, *markers;
    size_t n_groups, n_markers;
} RuleInputs;

/* Returns NULL if the family has too many. Repeating a rule changes nothing. */
Rule *rule_add(Tracker *tracker, Family *family, RuleKind kind, const uint64_t *values,
               size_t n_values);
void rules_drop(Tracker *tracker, Family *family);
/* Sets until for the family's rules of that kind. If it is set already, only 0 changes it.
 * Returns whether any has changed. */
bool rules_set_until(Family *family, RuleKind kind, int64_t until);
bool rules_use_group(const Tracker *tracker, gid_t gid);
/* The family's tracking gid, or UNKNOWN. */
int64_t rules_group_of(const Family *family);
/* Whether any rule could move the process. */
bool rules_could_claim(const Tracker *tracker, const Process *process);
/* The family that the process belongs in: its own, or one inside that. */
Family *rules_match(const Tracker *tracker, const Process *process, const RuleInputs *inputs);
