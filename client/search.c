/* Finds the daemon's socket, and remembers where it looked. */
#include "client/channel.h"

#include <errno.h>
#include <procd/procd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct candidate {
    const char *source;
    const char *variable; /* its value comes before the text; without one, the place is skipped */
    const char *text;
    bool final;   /* the caller means this daemon and no other */
    bool trusted; /* whoever listens there was named for this purpose */
};

static const struct candidate candidates[] = {
    {"$PROCD_SOCKET", "PROCD_SOCKET", "", .final = true, .trusted = true},
    {"$CONDOR_PROCD_ADDRESS", "CONDOR_PROCD_ADDRESS", ".sock", .trusted = true},
    {"HTCondor", NULL, .text = "/run/condor/procd_pipe.sock"},
    {"HTCondor", NULL, .text = "/var/lock/condor/procd_pipe.sock"},
    {"standalone", "XDG_RUNTIME_DIR", .text = "/procd/procd.sock"},
    {"standalone", NULL, .text = "/run/procd/procd.sock"},
};

#define N_CANDIDATES (sizeof(candidates) / sizeof(*candidates))

struct search {
    procd_search visible;
    procd_place places[N_CANDIDATES];
    const procd_place *pointers[N_CANDIDATES + 1];
};

/* Anybody may create /var/lock/condor on some systems, and su keeps a user's XDG_RUNTIME_DIR. */
static bool peer_is_trusted(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static int place_probe(const char *path, bool chosen_by_caller)
{
    int fd = procd_socket_connect(path);

    if (fd < 0)
        return fd == -EAGAIN && chosen_by_caller ? 0 : fd;

    int r = chosen_by_caller || peer_is_trusted(fd) ? 0 : -EPERM;
    close(fd);
    return r;
}

int procd_search_new(procd_search **ret)
{
    struct search *search = calloc(1, sizeof(*search));

    if (!search)
        return -ENOMEM;
    search->visible.places = search->pointers;

    for (size_t i = 0; i < N_CANDIDATES && !search->visible.path; i++) {
        const struct candidate *candidate = &candidates[i];
        const char *prefix = candidate->variable ? secure_getenv(candidate->variable) : "";
        procd_place *place = &search->places[search->visible.n_places];
        char *path;

        if (candidate->variable && (!prefix || !*prefix))
            continue;
        if (asprintf(&path, "%s%s", prefix, candidate->text) < 0) {
            procd_search_free(&search->visible);
            return -ENOMEM;
        }
        *place = (procd_place){path, candidate->source, place_probe(path, candidate->trusted)};
        search->pointers[search->visible.n_places++] = place;
        if (place->error == 0)
            search->visible.path = path;
        if (candidate->final)
            break;
    }
    *ret = &search->visible;
    return 0;
}

void procd_search_free(procd_search *search)
{
    if (!search)
        return;
    for (size_t i = 0; i < search->n_places; i++)
        free((char *)search->places[i]->path);
    free(search);
}
