#include "procd/frontend/stock/journal.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "procd/frontend/stock/fifo.h"

/* Each of a client's reply FIFOs has the same name. This size tells the one that a reply was meant
 * for from the next, which the client makes once it has that reply. */
#define MARKED_PIPE_SIZE 4096
#define KEPT_BYTES (256 * KIB)

static const char NOTHING[sizeof(pid_t)];

void journal_resume(Journal *journal, bool has_continuity)
{
    /* A request begins with a pid, so the read has happened if its place is no longer zero. */
    if (journal->reading_to > journal->size &&
        memcmp(journal->bytes + journal->size, NOTHING, sizeof(NOTHING)) != 0)
        journal->size = journal->reading_to;
    journal->reading_to = 0;
    if (!has_continuity || journal->size == 0)
        journal_clear(journal);
}

bool journal_has_room(const Journal *journal, size_t size)
{
    return journal->size + size + sizeof(NOTHING) <= JOURNAL_BYTES;
}

void journal_read(Journal *journal, int fifo, size_t size)
{
    memset(journal->bytes + journal->size, 0, sizeof(NOTHING));
    journal->reading_to = journal->size + (unsigned)size;

    ssize_t count = read(fifo, journal->bytes + journal->size, size);
    journal->size += (unsigned)MAX(count, 0);
    journal->reading_to = 0;
}

void journal_clear(Journal *journal)
{
    size_t size = atomic_exchange(&journal->size, 0);
    char *spare = journal->bytes + KEPT_BYTES - (uintptr_t)journal->bytes % KEPT_BYTES;

    journal->n_entries = 0;
    if (size > 2 * KEPT_BYTES)
        madvise(spare, JOURNAL_BYTES - KEPT_BYTES, MADV_REMOVE);
}

void journal_begin_reply(JournalEntry *entry, int reply_fifo)
{
    fcntl(reply_fifo, F_SETPIPE_SZ, MARKED_PIPE_SIZE);
    entry->state = ENTRY_REPLYING;
}

bool journal_awaits_reply(int reply_fifo)
{
    return fcntl(reply_fifo, F_GETPIPE_SZ) == MAX(MARKED_PIPE_SIZE, getpagesize()) &&
           fifo_count_unread(reply_fifo) == 0;
}
