/* The scripted server, and the program that runs the tests which use it. */
#include "scripted.h"

#include <errno.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

char server_path[64];
static int listener = -1;

void server_listen(int backlog)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    memcpy(address.sun_path, server_path, sizeof(server_path));
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(bind(listener, (struct sockaddr *)&address, sizeof(address)), 0);
    ck_assert_int_eq(listen(listener, backlog), 0);
}

void server_stop_listening(void)
{
    if (listener >= 0)
        close(listener);
    listener = -1;
    unlink(server_path);
}

int server_accept(void)
{
    int fd;

    while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) < 0)
        turn(listener);
    return fd;
}

const char *server_read(int fd)
{
    static char message[1024];
    size_t length = 0;

    for (;;) {
        ssize_t got = read(fd, message + length, 1);

        ck_assert_msg(got != 0, "the client hung up");
        if (got < 0)
            turn(fd);
        else if (message[length] == '\0')
            return message;
        else if (message[length++] == '"')
            message[length - 1] = '\'';
        ck_assert_uint_lt(length, sizeof(message));
    }
}

void server_expect(int fd, const char *part)
{
    const char *message = server_read(fd);

    ck_assert_msg(strstr(message, part), "%s lacks %s", message, part);
}

void server_write(int fd, const char *text)
{
    size_t length = strlen(text);
    char *bytes = strdup(text);

    for (size_t i = 0; i < length; i++)
        if (text[i] == '\'' || text[i] == '|')
            bytes[i] = text[i] == '|' ? '\0' : '"';
    for (size_t done = 0; done < length;) {
        ssize_t sent = send(fd, bytes + done, length - done, MSG_NOSIGNAL);

        ck_assert(sent > 0 || errno == EAGAIN);
        if (sent > 0)
            done += (size_t)sent;
        else
            turn(-1);
    }
    free(bytes);
}

void server_expect_silence(int fd)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {listener, POLLIN, 0}};

    turn_for(SHORT_MS);
    ck_assert_int_eq(poll(fds, 2, 0), 0);
}

void client_replace(unsigned flags)
{
    procd_client_free(client);
    ck_assert_int_eq(procd_client_new(server_path, flags, &client), 0);
}

static void setup(void)
{
    char directory[] = "/tmp/procd-test-XXXXXX";

    ck_assert_ptr_nonnull(mkdtemp(directory));
    (void)snprintf(server_path, sizeof(server_path), "%s/pipe.sock", directory);
    server_listen(8);
    client_replace(0);
}

static void teardown(void)
{
    support_teardown();
    server_stop_listening();
    rmdir(dirname(server_path));
}

TCase *scripted_add_case(Suite *suite, const char *name)
{
    return support_add_case(suite, name, setup, teardown);
}

int main(void)
{
    Suite *suite = suite_create("libprocd");

    add_call_tests(suite);
    add_callback_tests(suite);
    add_codec_tests(suite);
    add_spawn_tests(suite);
    add_timer_tests(suite);
    add_watch_tests(suite);
    return support_run(suite);
}
