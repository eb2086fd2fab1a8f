/* The kernel's process events and exit records. libnl sets the sockets up; they are read
 * directly, which costs less than half as much. */
#pragma once

#include "procd/driver/events.h"

typedef struct nl_sock Netlink;

/* On failure these return NULL and a message for the caller to free. */
Netlink *connector_open(int64_t buffer_bytes, char **error);
Netlink *taskstats_open(int64_t buffer_bytes, char **error);
void connector_close(Netlink *connector);
void taskstats_close(Netlink *taskstats);

/* These read as an EventSource does. */
int connector_read(Netlink *connector, ProcEvent *events, size_t *ret_count);
/* -EPROTO for a version of the record that cannot be read. */
int taskstats_read(Netlink *taskstats, ExitRecord *records, size_t *ret_count);

int netlink_fd(const Netlink *netlink);
/* How many messages the kernel has dropped; the count wraps. */
uint32_t netlink_drops(const Netlink *netlink);
/* What the kernel has granted, which without privilege may be less than was asked for. */
int64_t netlink_buffer_size(const Netlink *netlink);
