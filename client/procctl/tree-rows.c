/* Links rows to their parents and flattens the result, in time that follows their number. */
#include "tree-rows.h"

#include <stdlib.h>
#include <string.h>

#include "listings.h"
#include "util.h"

struct node {
    struct row row;
    struct node *parent, *first_child, *last_child, *next;
    const struct node *visited_from;
};

struct index_entry {
    int64_t key;
    struct node *node;
};

struct builder {
    struct node top;
    struct node *nodes;
    size_t count;
};

static int index_compare(const void *first, const void *second)
{
    const struct index_entry *a = first, *b = second;

    return (a->key > b->key) - (a->key < b->key);
}

static struct node *index_find(const struct index_entry *index, size_t count, int64_t key)
{
    const struct index_entry *entry =
        bsearch(&(struct index_entry){.key = key}, index, count, sizeof(*index), index_compare);

    return entry ? entry->node : NULL;
}

static struct node *builder_add(struct builder *builder, struct row row, struct node *parent)
{
    struct node *node = &builder->nodes[builder->count++];

    node->row = row;
    node->parent = parent;
    return node;
}

static bool cgroup_lies_in(const procd_cgroup *cgroup, const struct node *node)
{
    const char *outer = ((const procd_cgroup *)node->row.item)->path;

    return strncmp(cgroup->path, outer, strlen(outer)) == 0 && cgroup->path[strlen(outer)] == '/';
}

/* A cgroup's parent is looked for among the ancestors of the cgroup before it. */
static void builder_add_cgroups(struct builder *builder, struct node *owner)
{
    const procd_family *family = owner->row.item;
    struct node *parent = owner;

    for (size_t i = 0; i < family->n_cgroups; i++) {
        while (parent != owner && !cgroup_lies_in(family->cgroups[i], parent))
            parent = parent->parent;
        parent = builder_add(builder, cgroup_row(family->cgroups[i]), parent);
    }
}

static struct node *builder_family(struct builder *builder, const struct index_entry *families,
                                   size_t n_families, int64_t id)
{
    struct node *node = index_find(families, n_families, id);

    return node ? node : &builder->top;
}

/* A reused pid can make processes each other's parents; such a cycle is put under its family. */
static void break_cycle(struct node *start, struct node *family)
{
    struct node *node = start;

    for (; node->row.listing == &process_listing && !node->visited_from; node = node->parent)
        node->visited_from = start;
    if (node->visited_from == start)
        node->parent = family;
}

static void builder_add_processes(struct builder *builder, const struct index_entry *families,
                                  size_t n_families, const struct row *rows, size_t count)
{
    AUTO_FREE struct index_entry *index = array_new(count, sizeof(*index));
    struct node *nodes = &builder->nodes[builder->count];

    for (size_t i = 0; i < count; i++) {
        const procd_process *process = rows[i].item;
        struct node *family = builder_family(builder, families, n_families, process->family_id);

        index[i] = (struct index_entry){process->pid, builder_add(builder, rows[i], family)};
    }
    qsort(index, count, sizeof(*index), index_compare);
    for (size_t i = 0; i < count; i++) {
        const procd_process *process = rows[i].item;
        struct node *parent = index_find(index, count, process->parent_pid);

        if (parent && ((const procd_process *)parent->row.item)->family_id == process->family_id)
            nodes[i].parent = parent;
    }
    for (size_t i = 0; i < count; i++) {
        const procd_process *process = rows[i].item;

        break_cycle(&nodes[i], builder_family(builder, families, n_families, process->family_id));
    }
}

static void node_attach(struct node *node)
{
    struct node *parent = node->parent;

    *(parent->last_child ? &parent->last_child->next : &parent->first_child) = node;
    parent->last_child = node;
}

static struct tree_rows builder_flatten(const struct builder *builder)
{
    struct tree_rows tree = {.rows = array_new(builder->count, sizeof(*tree.rows))};
    const struct node *node = builder->top.first_child;
    unsigned depth = 0;

    while (node) {
        struct row *row = &tree.rows[tree.count++];

        *row = node->row;
        row->depth = depth < TREE_MAX_DEPTH ? depth : TREE_MAX_DEPTH;
        if (node->first_child) {
            node = node->first_child;
            depth++;
            continue;
        }
        for (; node && !node->next; node = node->parent)
            depth--;
        node = node ? node->next : NULL;
    }
    return tree;
}

struct tree_rows tree_rows_build(const struct row *families, size_t n_families,
                                 const struct row *processes, size_t n_processes)
{
    AUTO_FREE struct index_entry *index = array_new(n_families, sizeof(*index));
    size_t total = n_families + n_processes;

    for (size_t i = 0; i < n_families; i++)
        total += ((const procd_family *)families[i].item)->n_cgroups;

    AUTO_FREE struct node *nodes = array_new(total, sizeof(*nodes));
    struct builder builder = {.nodes = nodes};
    for (size_t i = 0; i < n_families; i++) {
        const procd_family *family = families[i].item;

        index[i] = (struct index_entry){family->id, builder_add(&builder, families[i], NULL)};
    }
    qsort(index, n_families, sizeof(*index), index_compare);
    for (size_t i = 0; i < n_families; i++) {
        const procd_family *family = families[i].item;

        nodes[i].parent = builder_family(&builder, index, n_families, family->parent_id);
        builder_add_cgroups(&builder, &nodes[i]);
    }
    builder_add_processes(&builder, index, n_families, processes, n_processes);

    /* The families were added first, and are attached last. */
    for (size_t i = 0; i < total; i++)
        node_attach(&nodes[(n_families + i) % total]);
    return builder_flatten(&builder);
}
