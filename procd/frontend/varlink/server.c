/* The listening socket, and who gets in. */
#include "procd/frontend/varlink/server.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/history-writer.h"
#include "procd/frontend/varlink/render.h"
#include "procd/linux/loop.h"
#include "procd/linux/procfs.h"
#include "procd/linux/supervision.h"

#define ACCEPTS_PER_TURN 32
/* Left for tracking, for workers and for HTCondor, however many want to connect. */
#define RESERVED_DESCRIPTORS 24

static bool is_activated(void)
{
    return sd_listen_fds(false) >= 1 &&
           sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, true, NULL, 0) > 0;
}

char *varlink_activated_path(void)
{
    struct sockaddr_un address = {0};
    socklen_t size = sizeof(address);

    if (!is_activated() || getsockname(SD_LISTEN_FDS_START, (void *)&address, &size) < 0 ||
        !address.sun_path[0])
        return NULL;
    return xasprintf("%.*s", (int)sizeof(address.sun_path), address.sun_path);
}

static void refuse(int fd, uid_t uid, const char *limit, int64_t maximum)
{
    CLEANUP(buffer_deinit) Buffer reply = {0};

    log_warning("refused a connection of uid %u: the limit %s is reached", uid, limit);
    health.connections_refused++;
    message_append_reply(&reply, INTERFACE ".LimitExceeded", render_limit(limit, maximum), false);
    send(fd, reply.data, reply.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    close(fd);
}

static int64_t count_connections(const VarlinkServer *server, uid_t uid)
{
    const Connection *connection;
    int64_t count = 0;

    DL_FOREACH (server->connections, connection)
        count += connection->uid == uid;
    return count;
}

static void admit(VarlinkServer *server, int fd)
{
    const Settings *settings = server->service->settings;
    struct ucred peer = {.uid = NO_UID};
    socklen_t size = sizeof(peer);

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    bool privileged = peer.uid == 0 || peer.uid == geteuid() || peer.uid == settings->client_uid;
    int limit = descriptor_limit();
    /* Users must not be able to keep the admin out. */
    int for_admins = privileged ? 0 : MIN(limit, MAX_CONNECTIONS) / 64;

    if ((int)server->n_connections >= MAX_CONNECTIONS - for_admins ||
        fd >= limit - RESERVED_DESCRIPTORS - for_admins)
        refuse(fd, peer.uid, "connections", (int64_t)server->n_connections);
    else if (!privileged && count_connections(server, peer.uid) >= settings->connections_per_user)
        refuse(fd, peer.uid, "connections_per_user", settings->connections_per_user);
    else
        connection_new(server, fd, peer.uid, privileged);
}

static int on_accept(sd_event_source *source, int listener, UNUSED uint32_t events, void *data)
{
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            /* Out of descriptors or memory: the next tick tries again. */
            if (errno != EAGAIN)
                sd_event_source_set_enabled(source, SD_EVENT_OFF);
            break;
        }
        admit(data, fd);
    }
    return 0;
}

static int bind_to(int fd, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    CLEANUP(freep) char *copy = xasprintf("%s", path), *by_folder = NULL;
    CLEANUP(closep) int folder = -1;

    /* HTCondor's lock folder can lie deeper than a socket's address reaches. */
    if (strlen(path) >= sizeof(address.sun_path) && strchr(path, '/')) {
        folder = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
        by_folder = xasprintf("/proc/self/fd/%d%s", folder, strrchr(path, '/'));
        path = by_folder;
    }
    if (strlen(path) >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));

    /* Anybody may connect; peer credentials decide the rest. */
    mode_t old_mask = umask(0111);
    int error = bind(fd, (void *)&address, sizeof(address)) < 0 ? -errno : 0;
    umask(old_mask);
    return error;
}

/* The supervisor's socket keeps its name from one server to the next, so nobody is refused. */
static int make_socket(VarlinkServer *server)
{
    struct stat info;
    bool exists = lstat(server->path, &info) == 0;
    bool is_bound = exists && S_ISSOCK(info.st_mode) && info.st_ino == supervision->listener_inode;
    bool is_kept = supervision->listener >= 0 && !server->has_listened &&
                   (is_bound || !supervision->listener_inode);

    server->has_listened = true;
    /* We hold the lock, so a socket that is there is a predecessor's. */
    if (exists && !(is_kept && is_bound) && (!S_ISSOCK(info.st_mode) || unlink(server->path) < 0))
        return -EEXIST;
    server->listener = is_kept ? supervision->listener
                               : socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (server->listener < 0)
        return -errno;
    int error = is_kept && is_bound ? 0 : bind_to(server->listener, server->path);
    if (error)
        return error;
    server->place = open(server->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (is_kept)
        supervision->listener_inode = varlink_server_identify(server).inode;
    return listen(server->listener, MAX_CONNECTIONS) < 0 ? -errno : 0;
}

static void stop_listening(VarlinkServer *server)
{
    server->acceptor = sd_event_source_unref(server->acceptor);
    closep(&server->listener);
    closep(&server->place);
}

char *varlink_server_listen(VarlinkServer *server)
{
    CLEANUP(freep) char *activated = server->dialect ? NULL : varlink_activated_path();
    int error = 0;

    stop_listening(server);
    if (activated) {
        server->listener = SD_LISTEN_FDS_START;
        fcntl(server->listener, F_SETFL, O_NONBLOCK);
    } else {
        error = make_socket(server);
    }
    /* Inherited, so that bytes which are sent just as we accept have their sender too. */
    setsockopt(server->listener, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    if (!error && !server->privileged.source)
        error = epoll_set_init(&server->privileged, connection_ready);
    if (!error && !server->unprivileged.source)
        error = epoll_set_init(&server->unprivileged, connection_ready);
    if (!error)
        error = sd_event_add_io(loop_event(), &server->acceptor, server->listener, EPOLLIN,
                                on_accept, server);
    if (error >= 0)
        return NULL;
    stop_listening(server);
    return xasprintf("cannot listen: %s: %s", strerror(-error), server->path);
}

OwnedFile varlink_server_identify(const VarlinkServer *server)
{
    return owned_file_identify(server->path, server->place);
}

bool varlink_server_is_busy(const VarlinkServer *server)
{
    const Connection *connection;

    DL_FOREACH (server->connections, connection)
        if (connection->busy && !connection->watch.group)
            return true;
    return false;
}

bool varlink_server_flush_history(VarlinkServer *server)
{
    return history_writer_flush(server->history);
}

/* Hangs up on those who are furthest behind, until the rest are within MAX_WATCHED_BYTES. */
static void limit_watches(VarlinkServer *server, bool privileged)
{
    for (;;) {
        Connection *connection, *worst = NULL;
        size_t total = 0;

        DL_FOREACH (server->connections, connection) {
            if (!connection->watch.group || connection->privileged != privileged)
                continue;
            total += connection_queued(connection);
            if (!worst || connection_queued(connection) > connection_queued(worst))
                worst = connection;
        }
        if (total <= MAX_WATCHED_BYTES)
            return;
        log_warning("hanging up on a watcher of uid %u, which does not read", worst->uid);
        connection_free(worst);
    }
}

void varlink_server_tick(VarlinkServer *server)
{
    history_writer_tick(server->history);
    if (server->watches) {
        limit_watches(server, true);
        limit_watches(server, false);
    }
    if (server->acceptor)
        sd_event_source_set_enabled(server->acceptor, SD_EVENT_ON);
}

VarlinkServer *varlink_server_new(Service *service, const char *path, const char *dialect,
                                  const char *history_path)
{
    VarlinkServer *server = xcalloc(sizeof(*server));

    *server = (VarlinkServer){service, call_dispatch, path, dialect, .listener = -1, .place = -1};
    server->history = history_writer_new(service, history_path);
    return server;
}

void varlink_server_free(VarlinkServer *server)
{
    if (!server)
        return;
    history_writer_free(server->history);
    while (server->connections)
        connection_free(server->connections);
    if (!supervision->replacing && !supervision_is_successor())
        owned_file_remove(server->path, server->place);
    stop_listening(server);
    epoll_set_deinit(&server->privileged);
    epoll_set_deinit(&server->unprivileged);
    free(server);
}
