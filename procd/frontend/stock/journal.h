/* Requests are read straight into memory that outlives the server, and stay there until they have
 * been answered. So a successor answers each of them, and none twice. */
#pragma once

#include "procd/linux/supervision.h"

/* Makes sense of what the last server left. Without continuity its clients have given up. */
void journal_resume(Journal *journal, bool has_continuity);
bool journal_has_room(const Journal *journal, size_t size);
/* Reads that many bytes, which the FIFO must hold. */
void journal_read(Journal *journal, int fifo, size_t size);
/* Call when all has been answered. */
void journal_clear(Journal *journal);

/* Call just before the reply is written. */
void journal_begin_reply(JournalEntry *entry, int reply_fifo);
/* For an entry that was left replying: whether this is still its FIFO, and is without a reply. */
bool journal_awaits_reply(int reply_fifo);
