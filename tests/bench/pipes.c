/*
 * A client of the stock protocol that makes the system calls of HTCondor's own: a new reply FIFO
 * for each request, and a wait and one read for each piece of the reply. Also the least that a
 * server of it can do, as the floor.
 */
#include "bench.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SNAPSHOT_INTERVAL = 15,
    MARKER_SLOTS = 32,
    MARKER_BYTES = 73,
    USAGE_WORDS = 28,
    USAGE_PROCESSES_WORD = 15,
    DUMP_RECORD_BYTES = 32,
};

struct header {
    int32_t pid;
    int32_t serial;
    int32_t command;
};

struct marker_block {
    int32_t slots;
    struct {
        uint8_t used;
        char text[MARKER_BYTES];
    } slot[MARKER_SLOTS];
};

struct exchange {
    struct pipe_client *client;
    double start;
    int reply_fd;
    int keeper_fd;
};

void pipe_client_init(struct pipe_client *client, const char *address)
{
    char watchdog[PATH_MAX];
    path_format(watchdog, "%s.watchdog", address);
    *client = (struct pipe_client){.pid = getpid()};
    path_format(client->reply_path, "%s.%d.0", address, client->pid);
    client->watchdog_fd = must(open(watchdog, O_RDONLY | O_NONBLOCK | O_CLOEXEC), watchdog);
    client->request_fd = must(open(address, O_WRONLY | O_NONBLOCK | O_CLOEXEC), address);
    must(fcntl(client->request_fd, F_SETFL, 0), "fcntl");
}

void pipe_client_deinit(struct pipe_client *client)
{
    close(client->request_fd);
    close(client->watchdog_fd);
}

static void pipe_await(const struct pipe_client *client, int fd, short events)
{
    struct pollfd fds[] = {{.fd = fd, .events = events},
                           {.fd = client->watchdog_fd, .events = POLLIN}};
    must(poll(fds, 2, -1), "poll");
    if (!(fds[0].revents & events))
        fail("the daemon has died");
}

static void exchange_read(const struct exchange *exchange, void *piece, size_t size)
{
    pipe_await(exchange->client, exchange->reply_fd, POLLIN);
    if (read(exchange->reply_fd, piece, size) != (ssize_t)size)
        fail("short read of a reply");
}

static int32_t exchange_read_int(const struct exchange *exchange)
{
    int32_t value;
    exchange_read(exchange, &value, sizeof(value));
    return value;
}

/* Sends a request and reads its status, which must be success. */
static struct exchange exchange_begin(struct pipe_client *client, enum pipe_command command,
                                      const void *arguments, size_t size)
{
    struct exchange exchange = {.client = client, .start = now_usec()};
    const char *path = client->reply_path;
    unlink(path);
    must(mkfifo(path, 0600), path);
    exchange.reply_fd = must(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), path);
    must(fcntl(exchange.reply_fd, F_SETFL, 0), "fcntl");
    exchange.keeper_fd = must(open(path, O_WRONLY | O_CLOEXEC), path);

    char request[PIPE_BUF];
    struct header header = {.pid = client->pid, .command = (int32_t)command};
    memcpy(request, &header, sizeof(header));
    memcpy(request + sizeof(header), arguments, size);
    pipe_await(client, client->request_fd, POLLOUT);
    must(write(client->request_fd, request, sizeof(header) + size), "writing a request");

    int32_t status = exchange_read_int(&exchange);
    if (status != 0)
        fail("command %d got status %d", command, status);
    return exchange;
}

static double exchange_end(const struct exchange *exchange)
{
    close(exchange->reply_fd);
    close(exchange->keeper_fd);
    unlink(exchange->client->reply_path);
    double wait = now_usec() - exchange->start;
    samples_add(exchange->client->waits, wait);
    return wait;
}

static double pipe_call(struct pipe_client *client, enum pipe_command command,
                        const void *arguments, size_t size)
{
    struct exchange exchange = exchange_begin(client, command, arguments, size);
    return exchange_end(&exchange);
}

double pipe_register(struct pipe_client *client, pid_t root, pid_t watcher)
{
    int32_t arguments[] = {root, watcher, SNAPSHOT_INTERVAL};
    return pipe_call(client, PIPE_REGISTER, arguments, sizeof(arguments));
}

double pipe_track_environment(struct pipe_client *client, pid_t family, const char *marker)
{
    struct {
        int32_t family;
        int32_t size;
        struct marker_block block;
    } arguments = {family, sizeof(struct marker_block), {.slots = MARKER_SLOTS}};
    arguments.block.slot[0].used = 1;
    snprintf(arguments.block.slot[0].text, MARKER_BYTES, "%s", marker);
    return pipe_call(client, PIPE_TRACK_ENVIRONMENT, &arguments, sizeof(arguments));
}

double pipe_family_command(struct pipe_client *client, enum pipe_command command, pid_t family)
{
    return pipe_call(client, command, &family, sizeof(family));
}

double pipe_plain_command(struct pipe_client *client, enum pipe_command command)
{
    return pipe_call(client, command, "", 0);
}

double pipe_get_usage(struct pipe_client *client, pid_t family, int *ret_processes)
{
    int32_t usage[USAGE_WORDS];
    struct exchange exchange = exchange_begin(client, PIPE_GET_USAGE, &family, sizeof(family));
    exchange_read(&exchange, usage, sizeof(usage));
    if (ret_processes)
        *ret_processes = usage[USAGE_PROCESSES_WORD];
    return exchange_end(&exchange);
}

double pipe_dump(struct pipe_client *client, pid_t family, int *ret_processes)
{
    struct exchange exchange = exchange_begin(client, PIPE_DUMP, &family, sizeof(family));
    *ret_processes = 0;
    for (int32_t families = exchange_read_int(&exchange); families > 0; families--) {
        for (int skipped = 0; skipped < 3; skipped++) /* parent, root and watcher */
            exchange_read_int(&exchange);
        int32_t processes = exchange_read_int(&exchange);
        char record[DUMP_RECORD_BYTES];
        for (int32_t i = 0; i < processes; i++)
            exchange_read(&exchange, record, sizeof(record));
        *ret_processes += processes;
    }
    return exchange_end(&exchange);
}

static int fifo_create(const char *path)
{
    must(mkfifo(path, 0600), path);
    return must(open(path, O_RDWR | O_CLOEXEC), path);
}

pid_t bare_server_start(const char *address)
{
    char path[PATH_MAX];
    path_format(path, "%s.watchdog", address);
    int watchdog_fd = fifo_create(path);
    int request_fd = fifo_create(address);
    pid_t pid = helper_fork();
    if (pid == 0) {
        struct header header;
        while (read(request_fd, &header, sizeof(header)) == sizeof(header)) {
            path_format(path, "%s.%d.%d", address, header.pid, header.serial);
            int reply_fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
            if (reply_fd < 0)
                continue;
            must(write(reply_fd, &(int32_t){0}, sizeof(int32_t)), "writing a reply");
            close(reply_fd);
        }
        fail("short read of a request");
    }
    close(watchdog_fd);
    close(request_fd);
    return pid;
}
