#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "adapter/adapter.h"

#define PRELOAD "LD_PRELOAD="
#define SEPARATORS ": "
#define MAX_VARIABLES 8192
/* What the master asks for when it reads procd's start-up pipe. */
#define START_UP_READ_SIZE 80

static const char *own_path;
/* In memory that a forked child shares: it has become procd, which has yet to say that it is ready.
 */
static atomic_bool *starting_procd;

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

int exec_client_index(const char *path)
{
    for (size_t i = 0; i < ARRAY_SIZE(QUEUE_CLIENTS); i++)
        if (strcmp(last_part(path), QUEUE_CLIENTS[i]) == 0)
            return (int)i;
    return -1;
}

void exec_init(void)
{
    const char *preload = getenv("LD_PRELOAD");
    CLEANUP(freep) char *entries = xasprintf("%s", preload ? preload : "");
    CLEANUP(buffer_deinit) Buffer others = {0};
    void *flag = mmap(NULL, sizeof(*starting_procd), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    Dl_info self;
    char *rest;

    starting_procd = flag == MAP_FAILED ? NULL : flag;
    /* The master changes its working directory. */
    if (!dladdr(&own_path, &self) || !(own_path = realpath(self.dli_fname, NULL)))
        return;
    for (char *entry = strtok_r(entries, SEPARATORS, &rest); entry;
         entry = strtok_r(NULL, SEPARATORS, &rest)) {
        if (strcmp(last_part(entry), last_part(self.dli_fname)) == 0)
            continue;
        buffer_append_text(&others, others.size ? ":" : "");
        buffer_append_text(&others, entry);
    }
    *buffer_reserve(&others, 1) = '\0';
    if (others.size)
        setenv("LD_PRELOAD", others.data, true);
    else
        unsetenv("LD_PRELOAD");
}

static bool has_variable(char *const *environment, const char *prefix)
{
    while (*environment && strncmp(*environment, prefix, strlen(prefix)) != 0)
        environment++;
    return *environment != NULL;
}

/* A job may have a daemon's name, as a glidein does, but only a daemon is told of its parent. */
static bool is_daemon(const char *path, char *const *environment)
{
    return exec_client_index(path) >= 0 &&
           (environment == environ || has_variable(environment, "CONDOR_INHERIT="));
}

char *const *exec_prepare(const char *path, char *const *arguments, char *const *environment)
{
    static char *variables[MAX_VARIABLES], preload[4 * PATH_MAX];
    const char *others = "";
    size_t count = 0;

    if (starting_procd && strcmp(last_part(path), "procd") == 0 && arguments[0] && arguments[1] &&
        strcmp(arguments[1], "-A") == 0)
        *starting_procd = true;
    if (!own_path || !environment || !is_daemon(path, environment))
        return environment;
    for (char *const *variable = environment; *variable; variable++) {
        if (count == MAX_VARIABLES - 2)
            return environment;
        if (strncmp(*variable, PRELOAD, strlen(PRELOAD)) == 0)
            others = *variable + strlen(PRELOAD);
        else
            variables[count++] = *variable;
    }
    if (sizeof(PRELOAD ":") + strlen(others) + strlen(own_path) > sizeof(preload))
        return environment;
    stpcpy(stpcpy(stpcpy(stpcpy(preload, PRELOAD), others), *others ? ":" : ""), own_path);
    variables[count++] = preload;
    variables[count] = NULL;
    return variables;
}

bool exec_start_up_is_overdue(int fd, size_t size)
{
    if (size != START_UP_READ_SIZE || !starting_procd || !atomic_exchange(starting_procd, false))
        return false;
    for (int64_t deadline = clock_now() + ANSWER_DEADLINE, left;
         (left = deadline - clock_now()) > 0;)
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(left / MSEC) + 1) > 0)
            return false;
    return true;
}
