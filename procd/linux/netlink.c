#include "procd/linux/netlink.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <linux/taskstats.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Written out, since older headers lack them and newer kernels may run the same binary. */
#define TASKSTATS_WITH_TGID 12
#define TASKSTATS_MISPLACED 15
#define TASKSTATS_TGID_OFFSET 368
#define TASKSTATS_LAST_THREAD 0x20
#define EVENT_KIND_NONE 0
#define EVENT_KIND_FORK 1
#define EVENT_KIND_EXIT 0x80000000U
#ifndef SO_MEMINFO
#define SO_MEMINFO 55
#endif

#define EVENT_OFFSET (NLMSG_HDRLEN + sizeof(struct cn_msg))
#define EVENT_FIELD(field) (EVENT_OFFSET + offsetof(struct proc_event, field))
/* A thread's record and its group's, with room to grow. */
#define DATAGRAM_MAX 3072

typedef struct {
    _Alignas(8) char bytes[DATAGRAM_MAX];
} Datagram;

static Datagram datagrams[EVENT_BATCH];
static struct mmsghdr headers[EVENT_BATCH];

int netlink_fd(const Netlink *netlink)
{
    return nl_socket_get_fd(netlink);
}

uint32_t netlink_drops(const Netlink *netlink)
{
    uint32_t figures[SK_MEMINFO_VARS] = {0};
    socklen_t size = sizeof(figures);

    getsockopt(netlink_fd(netlink), SOL_SOCKET, SO_MEMINFO, figures, &size);
    return figures[SK_MEMINFO_DROPS];
}

int64_t netlink_buffer_size(const Netlink *netlink)
{
    int bytes = 0;

    getsockopt(netlink_fd(netlink), SOL_SOCKET, SO_RCVBUF, &bytes, &(socklen_t){sizeof(bytes)});
    return bytes;
}

/* Fills datagrams and headers. What is not from the kernel gets length 0. */
static int receive(Netlink *netlink, size_t *ret_count)
{
    static struct sockaddr_nl senders[EVENT_BATCH];
    static struct iovec vectors[EVENT_BATCH];

    for (size_t i = 0; !headers[EVENT_BATCH - 1].msg_hdr.msg_iov; i++) {
        vectors[i] = (struct iovec){datagrams[i].bytes, DATAGRAM_MAX};
        headers[i].msg_hdr = (struct msghdr){.msg_name = &senders[i],
                                             .msg_namelen = sizeof(senders[i]),
                                             .msg_iov = &vectors[i],
                                             .msg_iovlen = 1};
    }
    int count = recvmmsg(netlink_fd(netlink), headers, EVENT_BATCH, MSG_DONTWAIT, NULL);
    *ret_count = (size_t)MAX(count, 0);
    if (count < 0)
        return errno == ENOBUFS ? -ENOBUFS : 0;
    for (int i = 0; i < count; i++)
        if (senders[i].nl_pid != 0)
            headers[i].msg_len = 0;
    /* A short batch may have ended at an error, which only the next read reports. */
    return 1;
}

static void grow_buffer(Netlink *netlink, int64_t bytes)
{
    /* The kernel doubles it. */
    int size = (int)(bytes / 2);

    if (setsockopt(netlink_fd(netlink), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
        setsockopt(netlink_fd(netlink), SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
}

static Netlink *netlink_new(void)
{
    Netlink *netlink = nl_socket_alloc();

    if (!netlink)
        abort();
    nl_socket_disable_seq_check(netlink);
    return netlink;
}

static Netlink *netlink_fail(Netlink *netlink, char **error, const char *step, const char *cause)
{
    *error = xasprintf("%s: %s", step, cause);
    nl_socket_free(netlink);
    return NULL;
}

static int connector_send(Netlink *connector, uint32_t operation)
{
    struct cn_msg header = {
        .id = {CN_IDX_PROC, CN_VAL_PROC}, .ack = (uint32_t)getpid(), .len = sizeof(operation)};
    char message[sizeof(header) + sizeof(operation)];

    memcpy(message, &header, sizeof(header));
    memcpy(message + sizeof(header), &operation, sizeof(operation));
    return nl_send_simple(connector, NLMSG_DONE, 0, message, sizeof(message));
}

static bool event_copy(size_t index, struct proc_event *event)
{
    if (headers[index].msg_len <= EVENT_FIELD(event_data))
        return false;
    *event = (struct proc_event){0};
    memcpy(event, datagrams[index].bytes + EVENT_OFFSET,
           MIN(sizeof(*event), headers[index].msg_len - EVENT_OFFSET));
    return true;
}

/* The answer is queued by the time the request returns, unless the kernel ignores us. */
static bool connector_acknowledged(Netlink *connector)
{
    size_t count;

    while (receive(connector, &count) != 0) {
        for (size_t i = 0; i < count; i++) {
            struct proc_event event;
            struct cn_msg header;

            memcpy(&header, datagrams[i].bytes + NLMSG_HDRLEN, sizeof(header));
            if (event_copy(i, &event) && (uint32_t)event.what == EVENT_KIND_NONE &&
                header.ack == (uint32_t)getpid() + 1)
                return event.event_data.ack.err == 0;
        }
    }
    return false;
}

/* Keeps every exit, and the forks of processes but not of threads. */
static void connector_filter(Netlink *connector)
{
    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_FIELD(what)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(EVENT_KIND_EXIT), 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(EVENT_KIND_FORK), 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_FIELD(event_data.fork.child_pid)),
        BPF_STMT(BPF_MISC | BPF_TAX, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_FIELD(event_data.fork.child_tgid)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_X, 0, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ARRAY_SIZE(program), program};

    /* It only saves work: connector_read checks the same. */
    setsockopt(netlink_fd(connector), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

Netlink *connector_open(int64_t buffer_bytes, char **error)
{
    Netlink *connector = netlink_new();

    nl_socket_disable_auto_ack(connector);
    int result = nl_connect(connector, NETLINK_CONNECTOR);
    if (result < 0)
        return netlink_fail(connector, error, "cannot open the connector", nl_geterror(result));
    grow_buffer(connector, buffer_bytes);
    result = nl_socket_add_membership(connector, CN_IDX_PROC);
    if (result >= 0)
        result = connector_send(connector, PROC_CN_MCAST_LISTEN);
    if (result < 0)
        return netlink_fail(connector, error, "cannot subscribe",
                            errno == ECONNREFUSED ? "this is a container's network namespace"
                                                  : nl_geterror(result));
    if (!connector_acknowledged(connector))
        return netlink_fail(connector, error, "cannot subscribe",
                            "the kernel ignores the request, as it does in a container");
    connector_filter(connector);
    return connector;
}

void connector_close(Netlink *connector)
{
    if (!connector)
        return;
    /* Exactly once: older kernels keep one count of listeners for everybody. */
    connector_send(connector, PROC_CN_MCAST_IGNORE);
    nl_socket_free(connector);
}

static int64_t time_suspended(void)
{
    struct timespec awake;

    clock_gettime(CLOCK_MONOTONIC, &awake);
    return clock_now() - (awake.tv_sec * SEC + awake.tv_nsec / 1000);
}

int connector_read(Netlink *connector, ProcEvent *events, size_t *ret_count)
{
    size_t received;
    int result = receive(connector, &received);
    int64_t suspended = received ? time_suspended() : 0;

    *ret_count = 0;
    for (size_t i = 0; i < received; i++) {
        struct proc_event event;

        if (!event_copy(i, &event))
            continue;
        int64_t time = (int64_t)(event.timestamp_ns / 1000) + suspended;
        const struct fork_proc_event *birth = &event.event_data.fork;
        const struct exit_proc_event *death = &event.event_data.exit;
        if ((uint32_t)event.what == EVENT_KIND_FORK && birth->child_pid == birth->child_tgid)
            events[(*ret_count)++] = (ProcEvent){.kind = EVENT_FORK,
                                                 .pid = birth->child_tgid,
                                                 .parent = birth->parent_tgid,
                                                 .time = time};
        else if ((uint32_t)event.what == EVENT_KIND_EXIT)
            events[(*ret_count)++] = (ProcEvent){.kind = EVENT_EXIT,
                                                 .pid = death->process_tgid,
                                                 .thread = death->process_pid,
                                                 .parent = death->parent_tgid,
                                                 .time = time,
                                                 .status = (int)death->exit_code};
    }
    return result;
}

Netlink *taskstats_open(int64_t buffer_bytes, char **error)
{
    Netlink *taskstats = netlink_new();
    CLEANUP(buffer_deinit) Buffer cpus = {0};

    if (!buffer_read_file(&cpus, AT_FDCWD, "/sys/devices/system/cpu/possible", SIZE_MAX))
        return netlink_fail(taskstats, error, "cannot list the CPUs", strerror(errno));
    cpus.data[strcspn(cpus.data, "\n")] = '\0';
    int result = genl_connect(taskstats);
    if (result >= 0)
        result = genl_ctrl_resolve(taskstats, TASKSTATS_GENL_NAME);
    if (result < 0)
        return netlink_fail(taskstats, error, "cannot find taskstats", nl_geterror(result));
    grow_buffer(taskstats, buffer_bytes);

    struct nl_msg *message = nlmsg_alloc();
    if (!message)
        abort();
    genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, result, 0, 0, TASKSTATS_CMD_GET,
                TASKSTATS_GENL_VERSION);
    nla_put_string(message, TASKSTATS_CMD_ATTR_REGISTER_CPUMASK, cpus.data);
    result = nl_send_sync(taskstats, message);
    if (result < 0)
        return netlink_fail(taskstats, error, "cannot subscribe", nl_geterror(result));
    return taskstats;
}

/* The kernel drops a listener whose socket has closed. */
void taskstats_close(Netlink *taskstats)
{
    nl_socket_free(taskstats);
}

/* A record has no exact CPU time. Its count of timer ticks is right on average, but on a busy
 * machine off by tens of percent; its run time lacks up to a tick. */
static int64_t estimate_cpu(const struct taskstats *stats)
{
    int64_t by_ticks = (int64_t)(stats->ac_utime + stats->ac_stime);
    int64_t run_time = (int64_t)(stats->cpu_run_virtual_total / 1000);
    struct timespec resolution;

    clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
    int64_t tick = resolution.tv_nsec / 1000;
    /* A thread that never slept was running whenever it was not waiting to. */
    if (stats->cpu_count > 0 && stats->nvcsw == 0) {
        int64_t awake = (int64_t)(stats->ac_etime - stats->cpu_delay_total / 1000);

        return MIN(MAX(awake, run_time), run_time + tick);
    }
    if (run_time >= 2 * tick)
        return run_time + MIN(tick / 2, run_time / (int64_t)(stats->nvcsw + 1));
    return run_time > 0 ? MIN(by_ticks, run_time + tick) : by_ticks;
}

static int record_decode(const struct nlattr *attribute, ExitRecord *record)
{
    struct taskstats stats = {0};

    nla_memcpy(&stats, attribute, sizeof(stats));
    if (stats.version == TASKSTATS_MISPLACED)
        return -EPROTO;
    *record = (ExitRecord){
        .thread = (pid_t)stats.ac_pid,
        .parent = (pid_t)stats.ac_ppid,
        .cpu = cpu_split(estimate_cpu(&stats),
                         (Cpu){(int64_t)stats.ac_utime, (int64_t)stats.ac_stime}),
        .uid = stats.ac_uid,
        .io = {(int64_t)stats.read_bytes, (int64_t)stats.write_bytes},
        .resident_peak = (int64_t)stats.hiwater_rss * KIB,
        .faults = (int64_t)stats.ac_minflt,
    };
    memcpy(record->command, stats.ac_comm, COMMAND_SIZE - 1);
    if (stats.version >= TASKSTATS_WITH_TGID &&
        nla_len(attribute) >= TASKSTATS_TGID_OFFSET + (int)sizeof(record->pid)) {
        memcpy(&record->pid, (char *)nla_data(attribute) + TASKSTATS_TGID_OFFSET,
               sizeof(record->pid));
        record->last = stats.ac_flag & TASKSTATS_LAST_THREAD;
    }
    return 0;
}

int taskstats_read(Netlink *taskstats, ExitRecord *records, size_t *ret_count)
{
    size_t received;
    int result = receive(taskstats, &received);

    *ret_count = 0;
    for (size_t i = 0; i < received; i++) {
        int length = (int)headers[i].msg_len - (int)(NLMSG_HDRLEN + GENL_HDRLEN);
        struct nlattr *attribute = (void *)(datagrams[i].bytes + NLMSG_HDRLEN + GENL_HDRLEN);

        /* The record for a whole group only repeats those of its threads. */
        attribute = nla_find(attribute, length, TASKSTATS_TYPE_AGGR_PID);
        if (attribute)
            attribute = nla_find(nla_data(attribute), nla_len(attribute), TASKSTATS_TYPE_STATS);
        if (!attribute)
            continue;
        if (record_decode(attribute, &records[*ret_count]) < 0)
            return -EPROTO;
        (*ret_count)++;
    }
    return result;
}
