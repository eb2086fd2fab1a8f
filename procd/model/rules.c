#include "procd/model/rules.h"

#include <stdlib.h>
#include <string.h>

static Rule *newest_rule(const Tracker *tracker, RuleKind kind, uint64_t value)
{
    const uint64_t parts[] = {kind, value};
    unsigned char key[sizeof(parts)];
    Rule *rule;

    memcpy(key, parts, sizeof(key));
    HASH_FIND(hh, tracker->rules, key, sizeof(key), rule);
    return rule;
}

static void count_rule(Tracker *tracker, Family *family, int change)
{
    family_changed(tracker, family);
    for (family = family->parent; family; family = family->parent)
        family->rules_below += change;
}

Rule *rule_add(Tracker *tracker, Family *family, RuleKind kind, const uint64_t *values,
               size_t n_values)
{
    size_t size = n_values * sizeof(*values), n_rules = 0;
    Rule *rule;

    LL_FOREACH (family->rules, rule) {
        if (rule->key.kind == kind && rule->n_values == n_values &&
            memcmp(rule->values, values, size) == 0)
            return rule;
        n_rules++;
    }
    if (n_rules >= MAX_RULES)
        return NULL;

    rule = xcalloc(sizeof(*rule) + size);
    rule->key.kind = kind;
    rule->key.value = values[n_values - 1];
    rule->family = family;
    rule->order = tracker->next_rule_order++;
    rule->n_values = n_values;
    memcpy(rule->values, values, size);
    rule->older = newest_rule(tracker, kind, rule->key.value);
    if (rule->older)
        HASH_DEL(tracker->rules, rule->older);
    HASH_ADD(hh, tracker->rules, key, sizeof(rule->key), rule);
    LL_APPEND(family->rules, rule);
    count_rule(tracker, family, +1);
    return rule;
}

static void rule_unlink(Tracker *tracker, Rule *rule)
{
    Rule *newer = newest_rule(tracker, (RuleKind)rule->key.kind, rule->key.value);

    if (newer == rule) {
        HASH_DEL(tracker->rules, rule);
        if (rule->older)
            HASH_ADD(hh, tracker->rules, key, sizeof(rule->key), rule->older);
        return;
    }
    while (newer->older != rule)
        newer = newer->older;
    newer->older = rule->older;
}

void rules_drop(Tracker *tracker, Family *family)
{
    while (family->rules) {
        Rule *rule = family->rules;

        family->rules = rule->next;
        rule_unlink(tracker, rule);
        count_rule(tracker, family, -1);
        free(rule);
    }
}

bool rules_set_until(Family *family, RuleKind kind, int64_t until)
{
    bool changed = false;
    Rule *rule;

    LL_FOREACH (family->rules, rule) {
        if (rule->key.kind != kind || !rule->until == !until)
            continue;
        rule->until = until;
        changed = true;
    }
    return changed;
}

bool rules_use_group(const Tracker *tracker, gid_t gid)
{
    return newest_rule(tracker, RULE_GROUP, gid) != NULL;
}

int64_t rules_group_of(const Family *family)
{
    const Rule *rule;

    LL_FOREACH (family->rules, rule)
        if (rule->key.kind == RULE_GROUP)
            return (int64_t)rule->key.value;
    return UNKNOWN;
}

bool rules_could_claim(const Tracker *tracker, const Process *process)
{
    if (process->is_daemon || process->roots || process->exited)
        return false;
    return process->family ? process->family->rules_below > 0 : tracker->rules != NULL;
}

/* No node uses this many pids in a clock tick, so a pid that much lower has wrapped around. */
#define WRAPPED_PIDS 16384

/* What was there before the job is not the job's. Within one clock tick, pids tell the order. */
static bool born_after(const Process *process, const RuleInputs *inputs, const Family *family)
{
    if (inputs->born >= family->registered_at)
        return true;
    return inputs->born + inputs->slack > family->registered_at &&
           (process->pid > family->root_pid || family->root_pid - process->pid > WRAPPED_PIDS);
}

static bool has_all_markers(const Rule *rule, const RuleInputs *inputs)
{
    for (size_t i = 0; i < rule->n_values; i++)
        if (!bsearch(&rule->values[i], inputs->markers, inputs->n_markers, sizeof(uint64_t),
                     compare_numbers))
            return false;
    return true;
}

static bool rule_claims(const Tracker *tracker, const Rule *rule, const Process *process,
                        const RuleInputs *inputs, const Family *current)
{
    const Family *family = rule->family;

    if (family->registrant != 0 && family->registrant != inputs->real_uid)
        return false;
    if (rule->until && inputs->born + inputs->slack > rule->until)
        return false;
    if (rule->key.kind == RULE_LOGIN && family->ended_at &&
        inputs->born + inputs->slack > family->ended_at)
        return false;
    /* Its end may lie in the backlog, and the process be of the account's next job. */
    if (rule->key.kind == RULE_LOGIN && family->queued && !family->ended_at &&
        tracker->queue_behind)
        return false;
    if (current && (family == current || !family_contains(current, family)))
        return false;
    return born_after(process, inputs, family) &&
           (rule->key.kind != RULE_ENVIRONMENT || has_all_markers(rule, inputs));
}

static Family *match_kind(const Tracker *tracker, const Process *process, const RuleInputs *inputs,
                          Family *current, RuleKind kind, const uint64_t *values, size_t n_values)
{
    const Rule *best = NULL;

    for (size_t i = 0; i < n_values; i++) {
        const Rule *rule = newest_rule(tracker, kind, values[i]);

        while (rule && !rule_claims(tracker, rule, process, inputs, current))
            rule = rule->older;
        if (rule && (!best || rule->order > best->order))
            best = rule;
    }
    return best ? best->family : current;
}

Family *rules_match(const Tracker *tracker, const Process *process, const RuleInputs *inputs)
{
    uint64_t login = inputs->effective_uid;
    Family *family = process->family;

    if (!rules_could_claim(tracker, process))
        return family;
    family =
        match_kind(tracker, process, inputs, family, RULE_GROUP, inputs->groups, inputs->n_groups);
    family = match_kind(tracker, process, inputs, family, RULE_LOGIN, &login, 1);
    return match_kind(tracker, process, inputs, family, RULE_ENVIRONMENT, inputs->markers,
                      inputs->n_markers);
}
