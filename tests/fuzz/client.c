/*
 * The library's framing, pairing and reconnecting. Each byte is a move of the host, the server or
 * the clock. Whatever they do, each request gets one callback and a freed watch gets none.
 */
#include "fuzz.h"

#include "client/client.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MOVES_MAX 256
#define PEERS 2
#define TIMEOUT_MS 600000

/* Written with their NUL, but for the last. */
static const char *const messages[] = {
    "{}",
    "{\"parameters\":{\"id\":1}}",
    "{\"parameters\":{\"event\":{\"kind\":\"synced\",\"time_usec\":1}},\"continues\":true}",
    "{\"parameters\":{\"event\":{\"kind\":\"synced\",\"time_usec\":1}}}",
    "{\"error\":\"io.procd.Tracker.NoSuchFamily\"}",
    "{\"error\":\"io.procd.Tracker.BadMessage\"}",
    "{\"error\":\"io.procd.Tracker.LimitExceeded\",\"parameters\":{\"limit\":\"connections\"}}",
    "{\"param",
};

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int listener = -1;
static int peers[PEERS];
static procd_client *client;
static procd_watch *watch;
static int callbacks[2 * MOVES_MAX];
static size_t n_requests;
static unsigned next_callback_move;

static void send_request(unsigned kind);
static void toggle_watch(void);

static void free_client(void)
{
    procd_client *freed = client;

    client = NULL;
    watch = NULL;
    procd_client_free(freed);
}

static void act_in_callback(void)
{
    unsigned move = client ? next_callback_move : 0;

    next_callback_move = 0;
    if (move == 1)
        send_request(0);
    else if (move == 2)
        toggle_watch();
    else if (move == 3)
        free_client();
}

static void on_reply(const procd_reply *reply, void *count)
{
    REQUIRE(reply && ++*(int *)count == 1);
    act_in_callback();
}

static void on_event(const procd_reply *reply, void *userdata)
{
    (void)userdata;
    REQUIRE(watch && !reply->event != !reply->error);
    act_in_callback();
}

static void send_request(unsigned kind)
{
    procd_request *request = kind == 0   ? procd_request_which(1)
                             : kind == 1 ? procd_request_signal(1, 1, 0)
                             : kind == 2 ? procd_request_lookup_name(NULL)
                                         : procd_request_ping();

    REQUIRE(procd_send(client, request, TIMEOUT_MS, on_reply, &callbacks[n_requests++]) == 0);
}

static void toggle_watch(void)
{
    if (watch) {
        procd_watch_free(watch);
        watch = NULL;
    } else {
        REQUIRE(procd_watch_new(client, 0, 0, on_event, NULL, &watch) == 0);
    }
}

static int replace_peer(int *peer)
{
    if (*peer >= 0)
        close(*peer);
    return *peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static void process(void)
{
    int r = procd_client_process(client);

    REQUIRE(r == (client ? 0 : -ECANCELED));
}

static void make_move(unsigned kind, unsigned argument)
{
    int *peer = &peers[argument / 8 % PEERS];
    const char *message = messages[argument % 8];

    if (kind == 0)
        send_request(argument % 4);
    else if (kind == 1)
        toggle_watch();
    else if (kind == 2)
        replace_peer(peer);
    else if (kind == 3)
        send(*peer, message, strlen(message) + (argument % 8 < 7), MSG_NOSIGNAL | MSG_DONTWAIT);
    else if (kind == 4)
        next_callback_move = argument % 4;
    else if (kind == 5 && client->timers.first)
        procd_timers_arm(&client->timers, client->timers.first, 0);
    else
        process();
}

static void remove_socket(void)
{
    unlink(address.sun_path);
}

static void listen_once(void)
{
    if (listener >= 0)
        return;
    (void)snprintf(address.sun_path, sizeof(address.sun_path), "client-%d.sock", getpid());
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0);
    REQUIRE(listen(listener, 2) == 0 && atexit(remove_socket) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    listen_once();
    memset(peers, -1, sizeof(peers));
    memset(callbacks, 0, sizeof(callbacks));
    n_requests = next_callback_move = 0;
    REQUIRE(procd_client_new(address.sun_path, 0, &client) == 0);

    for (size_t i = 0; i < size && i < MOVES_MAX && client; i++)
        make_move(data[i] % 8, data[i] / 8);

    free_client();
    for (size_t i = 0; i < n_requests; i++)
        REQUIRE(callbacks[i] == 1);
    for (int i = 0; i < PEERS; i++)
        while (replace_peer(&peers[i]) >= 0)
            continue;
    return 0;
}
