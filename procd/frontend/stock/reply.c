#include <string.h>

#include "procd/frontend/stock/codec.h"

void stock_reply_deinit(StockReply *reply)
{
    buffer_deinit(&reply->bytes);
    buffer_deinit(&reply->cuts);
}

/* A client reads each piece with one call, and takes a short read for a failure. */
static void put_piece(StockReply *reply, const void *bytes, size_t size)
{
    size_t n_cuts = BUFFER_COUNT(&reply->cuts, size_t);
    size_t last_cut = n_cuts ? BUFFER_AT(&reply->cuts, size_t, n_cuts - 1) : 0;

    if (reply->bytes.size + size - last_cut > STOCK_MAX_REQUEST)
        BUFFER_PUSH(&reply->cuts, reply->bytes.size);
    buffer_append(&reply->bytes, bytes, size);
}

void stock_put_number(StockReply *reply, int32_t number)
{
    put_piece(reply, &number, sizeof(number));
}

void stock_put_usage(StockReply *reply, Dialect dialect, const Usage *usage)
{
    StockUsage record = stock_usage_of(usage);

    put_piece(reply, &record, stock_encode_usage(dialect, &record));
}

static int32_t put_members(StockReply *reply, const Family *family, int64_t tick_usec)
{
    const Process *member;
    const Family *child;
    int32_t count = 0;

    DL_FOREACH (family->members, member) {
        struct {
            int32_t pid, parent_pid;
            int64_t birthday, user_seconds, system_seconds;
        } record = {member->pid, member->sample.parent_pid,
                    member->start_ticks != UNKNOWN ? member->start_ticks : member->seen / tick_usec,
                    member->cpu.user / SEC, member->cpu.system / SEC};

        if (!process_is_living(member))
            continue;
        put_piece(reply, &record, sizeof(record));
        count++;
    }
    DL_FOREACH (family->children, child)
        if (child->end_reason)
            count += put_members(reply, child, tick_usec);
    return count;
}

/* Returns where to fill in a number that is known only later. */
static size_t put_placeholder(StockReply *reply)
{
    stock_put_number(reply, 0);
    return reply->bytes.size - sizeof(int32_t);
}

static void fill_in(StockReply *reply, size_t offset, int32_t number)
{
    memcpy(reply->bytes.data + offset, &number, sizeof(number));
}

void stock_put_dump(StockReply *reply, const Family *top, pid_t master_pid, int64_t tick_usec)
{
    size_t families_at = put_placeholder(reply);
    int32_t n_families = 0;

    for (const Family *family = top; family; family = family_next(family, top)) {
        const Family *parent = family->parent;

        if (family->end_reason && family != top)
            continue;
        while (parent && parent->end_reason)
            parent = parent->parent;
        stock_put_number(reply, parent ? parent->root_pid : 0);
        stock_put_number(reply, family->root_pid);
        stock_put_number(reply, family->origin == ORIGIN_MASTER ? master_pid : family->watcher_pid);

        size_t members_at = put_placeholder(reply);
        fill_in(reply, members_at, put_members(reply, family, tick_usec));
        n_families++;
    }
    fill_in(reply, families_at, n_families);
}
