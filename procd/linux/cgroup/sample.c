/* A look at a family's cgroup: its members, its OOM kills, and the cgroups beneath it. */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static void path_copy(char *to, size_t size, const char *from)
{
    size_t length = strnlen(from, size - 1);
    memcpy(to, from, length);
    to[length] = '\0';
}

/* Of victims in this very cgroup. Before Linux 5.2, memory.events itself counted only those. */
static int64_t node_local_event(const struct node *node, const char *key)
{
    if (node->hierarchy->version == 1)
        return node_key(node, "memory.oom_control", key);
    bool local = node_has(node, "memory.events.local");
    return node_key(node, local ? "memory.events.local" : "memory.events", key);
}

static void oom_add_local(const struct node *node, void *context)
{
    int64_t *sum = context, kills = node_local_event(node, "oom_kill");
    if (kills >= 0)
        *sum = (*sum < 0 ? 0 : *sum) + kills;
}

/* v2 also remembers the kills in cgroups that the job has since removed. */
int64_t node_count_oom_kills(const struct node *node)
{
    int64_t sum = CGROUPS_UNKNOWN, remembered = CGROUPS_UNKNOWN;

    if (node->hierarchy->version == 2) {
        struct node leaf = *node;
        if (node_is_family(node))
            node_descend(&leaf, NODE_MEMBERS);
        remembered = node_key(&leaf, "memory.events", "oom_kill");
    }
    node_walk(node, NODE_SKIP_FAMILIES, oom_add_local, &sum);
    return remembered > sum ? remembered : sum;
}

static bool node_has_hit_limit(const struct node *node)
{
    if (node->hierarchy->version == 2)
        return node_local_event(node, "oom") > 0;

    /* failcnt is no guide: it stays 0 when it is the limit with swap that is hit. */
    int64_t limit = node_memory_limit(node);
    return limit > 0 && node_memory_peak(node) >= limit - limit / 16;
}

static void oom_describe(const struct node *victim, void *context)
{
    struct cgroups_sample *sample = context;
    int64_t kills = node_local_event(victim, "oom_kill");
    if (kills <= 0 || sample->oom_count == CGROUPS_OOMS_MAX)
        return;

    /* If no limit was hit, the whole machine ran out. */
    struct node cause = *victim;
    while (!node_has_hit_limit(&cause))
        if (!node_ascend(&cause) || !cause.path[0]) {
            cause = *victim;
            break;
        }
    struct cgroups_oom *oom = &sample->ooms[sample->oom_count++];
    path_copy(oom->path, sizeof oom->path, cause.path);
    oom->kills = kills;
    oom->limit_bytes = node_memory_limit(&cause);
    oom->peak_bytes = node_memory_peak(&cause);
}

/* Sets *inode if the process is alive. */
static bool node_holds_pid(const struct node *node, pid_t pid, uint32_t *inode)
{
    int process = proc_open(pid);
    if (process < 0)
        return false;

    struct stat status;
    int held = node_holds(node, process);
    if (held >= 0 && fstat(process, &status) == 0)
        *inode = (uint32_t)status.st_ino;
    close(process);
    return held > 0;
}

static void sample_compare_members(struct cgroups_sample *sample, const struct node *node,
                                   const pid_t *known, unsigned known_count)
{
    struct pid_list list;

    node_list(node, NODE_SKIP_FAMILIES, &list);
    sample->populated = list.count + list.hidden > 0 || node_populated(node);
    sample->drifted = sample->stranger_count = 0;

    bool *matched = calloc(list.count + 1, sizeof *matched);
    for (unsigned i = 0; matched && i < known_count; i++) {
        const pid_t *found = pid_list_find(&list, known[i]);
        uint32_t inode = 0;
        if (found)
            matched[found - list.pids] = true;
        else if (!node_holds_pid(node, known[i], &inode) && inode)
            sample->drifted++;
    }
    for (size_t i = 0; matched && i < list.count; i++) {
        struct cgroups_stranger stranger = {.pid = list.pids[i]};
        if (!matched[i] && sample->stranger_count < CGROUPS_STRANGERS_MAX &&
            node_holds_pid(node, stranger.pid, &stranger.inode))
            sample->strangers[sample->stranger_count++] = stranger;
    }
    free(matched);
    free(list.pids);
}

/* On v1 a job may divide itself in some hierarchies only. Memory is the likeliest. */
static const struct node *nodes_guide(const struct nodes *nodes)
{
    const struct node *memory = nodes_find(nodes, CGROUPS_MEMORY);
    return memory || nodes->count == 0 ? memory : &nodes->at[0];
}

static void division_note(const struct node *node, void *divided)
{
    if (strcmp(node_name(node), NODE_MEMBERS) == 0)
        node_each_child(node, division_note, divided);
    else if (!node_is_family(node))
        *(bool *)divided = true;
}

int cgroups_sample(const struct cgroups_layout *layout, const struct cgroups_group *group,
                   const pid_t *known, unsigned known_count, struct cgroups_sample *sample)
{
    struct nodes nodes;

    nodes_init(&nodes, layout, group);
    if (nodes.count == 0 || !node_has(&nodes.at[0], ""))
        return -ENOENT;

    /* Members first: if there is none, the figures that follow are final. */
    sample_compare_members(sample, &nodes.at[0], known, known_count);
    nodes_read_counters(&nodes, &sample->counters);
    nodes_read_limits(&nodes, &sample->limits);
    sample->divided = false;
    node_each_child(nodes_guide(&nodes), division_note, &sample->divided);

    const struct node *memory = nodes_find(&nodes, CGROUPS_MEMORY);
    sample->oom_kills = memory ? node_count_oom_kills(memory) : CGROUPS_UNKNOWN;
    sample->oom_count = 0;
    if (sample->oom_kills > 0)
        node_walk(memory, NODE_SKIP_FAMILIES, oom_describe, sample);

    /* A kill since the count must not be described without being counted. */
    int64_t described = 0;
    for (unsigned i = 0; i < sample->oom_count; i++)
        described += sample->ooms[i].kills;
    if (sample->oom_count > 0 && described > sample->oom_kills)
        sample->oom_kills = described;
    return 0;
}

struct surveyor {
    const struct nodes *base; /* the cgroup being surveyed */
    const struct node *guide; /* the one of those whose subtree is walked */
    bool beneath_only;
    struct cgroups_survey *survey;
};

static void threads_add(const struct node *node, void *context)
{
    char *text = node_read(node, node->hierarchy->version == 2 ? "cgroup.threads" : "tasks");
    pid_t thread;

    for (const char *cursor = text; cursor && cgroups_parse_pid(&cursor, &thread);)
        ++*(int64_t *)context;
    free(text);
}

static void surveyor_visit(const struct node *node, void *context)
{
    const struct surveyor *surveyor = context;
    struct cgroups_survey *survey = surveyor->survey;
    const char *rest = node->path + strlen(surveyor->guide->path);

    if (survey->count == CGROUPS_SURVEY_MAX ||
        (surveyor->beneath_only && (!*rest || strcmp(rest, "/" NODE_MEMBERS) == 0)))
        return;

    struct nodes nodes = *surveyor->base;
    for (unsigned i = 0; i < nodes.count && *rest; i++)
        if (!node_descend(&nodes.at[i], rest + 1))
            return;

    struct cgroups_entry *entry = &survey->entries[survey->count++];
    const struct node *memory = nodes_find(&nodes, CGROUPS_MEMORY);
    struct pid_list list;
    path_copy(entry->path, sizeof entry->path, node->path);
    nodes_read_counters(&nodes, &entry->counters);
    nodes_read_limits(&nodes, &entry->limits);
    entry->oom_kills = memory ? node_count_oom_kills(memory) : CGROUPS_UNKNOWN;
    node_list(node, 0, &list);
    entry->processes = (int64_t)(list.count + list.hidden);
    free(list.pids);
    entry->threads = 0;
    node_walk(node, 0, threads_add, &entry->threads);
}

static void survey_add(const struct cgroups_layout *layout, const struct cgroups_group *group,
                       bool beneath_only, struct cgroups_survey *survey)
{
    struct nodes nodes;

    nodes_init(&nodes, layout, group);
    struct surveyor surveyor = {&nodes, nodes_guide(&nodes), beneath_only, survey};
    if (surveyor.guide && node_has(surveyor.guide, ""))
        node_walk(surveyor.guide, NODE_SKIP_FAMILIES, surveyor_visit, &surveyor);
}

void cgroups_survey(const struct cgroups_layout *layout, const struct cgroups_group *group,
                    struct cgroups_survey *survey)
{
    survey_add(layout, group, true, survey);
}

static bool pid_locate(pid_t pid, const struct cgroups_hierarchy *hierarchy,
                       struct cgroups_group *group)
{
    int process = proc_open(pid);
    if (process < 0)
        return false;
    char *text = proc_read_membership(process);
    bool found =
        text && cgroups_parse_membership(text, hierarchy, group->name, sizeof group->name) == 0;
    free(text);
    close(process);
    return found;
}

/* A pilot moves itself further down. Every release of HTCondor names a job's cgroup by its slot. */
static void job_trim_to_slot(char *path, const char *starter)
{
    for (char *slot = path; (slot = strstr(slot, "slot"));) {
        char *end = strchrnul(slot, '/'), kept = *end;
        *end = '\0';
        if (!cgroups_path_within(starter, path))
            return;
        *end = kept;
        slot = end;
    }
}

static bool survey_covers(const struct cgroups_survey *survey, const char *path)
{
    for (unsigned i = 0; i < survey->count; i++)
        if (cgroups_path_within(path, survey->entries[i].path))
            return true;
    return false;
}

void cgroups_survey_jobs(const struct cgroups_layout *layout, pid_t starter, const pid_t *witnesses,
                         unsigned count, struct cgroups_survey *survey)
{
    struct cgroups_group home = {.named = true}, job = {.named = true};
    struct nodes mounts;

    nodes_init(&mounts, layout, &home);
    const struct node *guide = nodes_guide(&mounts);
    if (!guide || !pid_locate(starter, guide->hierarchy, &home))
        return;

    const char *top = guide->hierarchy->top;
    for (unsigned i = 0; i < count; i++) {
        if (!pid_locate(witnesses[i], guide->hierarchy, &job) ||
            cgroups_path_within(home.name, job.name) ||
            (top[0] && cgroups_path_within(job.name, top) && !strstr(job.name, "slot")))
            continue;
        job_trim_to_slot(job.name, home.name);
        if (!survey_covers(survey, job.name))
            survey_add(layout, &job, false, survey);
    }
}
