/* Turns one Varlink reply into the public structures. No I/O. */
#pragma once

#include "client/reply.h"
#include "client/schema.h"

/*
 * Fills the reply with the result or the daemon's error, and returns 1 if more replies follow,
 * else 0. If the text cannot be decoded, gives the reply an error that says why, and returns its
 * code.
 */
int procd_reply_decode(struct reply *reply, enum result result, const char *text, size_t length);

/* Fills the reply with the one event that the library makes itself. */
int procd_reply_set_disconnected(struct reply *reply);
