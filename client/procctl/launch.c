#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util.h"

/* From procctl's folder to the daemon: in an installed tree, then in a build tree. */
static const char *const relative_paths[] = {"../sbin/procd", "procd", "../../procd/procd"};

/* Near a procctl that was copied to /tmp, anybody could have planted a file. */
static bool is_trusted_program(const char *path, const char *self)
{
    struct stat found, own;

    return stat(path, &found) == 0 && S_ISREG(found.st_mode) && access(path, X_OK) == 0 &&
           (found.st_uid == 0 || found.st_uid == geteuid() ||
            (stat(self, &own) == 0 && found.st_uid == own.st_uid));
}

char *launch_find_program(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the path as a number. */
    AUTO_FREE char *self = realpath((const char *)getauxval(AT_EXECFN), NULL);

    for (size_t i = 0; self && i < ARRAY_LENGTH(relative_paths); i++) {
        char *path =
            string_printf("%.*s/%s", (int)(strrchr(self, '/') - self), self, relative_paths[i]);

        if (is_trusted_program(path, self))
            return path;
        free(path);
    }
    return string_printf("%s", access(SBINDIR "/procd", X_OK) == 0 ? SBINDIR "/procd" : "procd");
}

/* Leaves out what would make the daemon speak for the caller's service. */
static char **daemon_environment(char **given)
{
    size_t count = 0;

    while (given[count])
        count++;

    char **list = array_new(count + 1, sizeof(*list)), **end = list;
    for (char **entry = given; *entry; entry++)
        if (strncmp(*entry, "NOTIFY_SOCKET=", strlen("NOTIFY_SOCKET=")) != 0)
            *end++ = *entry;
    return list;
}

/* A session of its own keeps the terminal's signals from it. */
int launch_daemon(const char *program, const char *const *argv, char **variables, int errors,
                  pid_t *ret_pid)
{
    AUTO_FREE char **environment = daemon_environment(variables);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
    if (errors >= 0)
        posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawnp(ret_pid, program, &actions, &attributes, (char **)argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int launch_observer(const char *program, pid_t master, const char *socket, char **variables,
                    pid_t *ret_pid)
{
    AUTO_FREE char *pid = string_printf("%d", master);
    const char *argv[] = {"procd", "--observe", pid, "--socket", socket, NULL};
    char complaint[512];
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL(STATUS_FAILED, "cannot make a pipe: %s", strerror(errno));
    int error = launch_daemon(program, argv, variables, ends[1], ret_pid);
    close(ends[1]);
    ssize_t length = error ? 0 : read(ends[0], complaint, sizeof(complaint));
    close(ends[0]);
    if (error)
        return FAIL(STATUS_FAILED, "cannot run %s: %s", program, strerror(error));
    if (length > 0)
        return FAIL(STATUS_FAILED, "%s does not start: %.*s", program, (int)length - 1, complaint);
    return STATUS_OK;
}
