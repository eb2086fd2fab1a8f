/* Of most processes this reads only the status, which cannot hang. */
#include "condor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_ARGUMENTS 8

struct process {
    char name[16];
    pid_t parent;
};

void condor_deinit(struct condor *condor)
{
    free(condor->address);
    for (char **variable = condor->environment; variable && *variable; variable++)
        free(*variable);
    free(condor->environment);
    free(condor->sbin);
    *condor = (struct condor){0};
}

static FILE *open_proc(pid_t pid, const char *name)
{
    AUTO_FREE char *path = string_printf("/proc/%d/%s", pid, name);

    return fopen(path, "re");
}

/* Another user's process could name any program and any file for us to use. */
static bool read_own_process(pid_t pid, struct process *ret)
{
    FILE *file = open_proc(pid, "status");
    AUTO_FREE char *line = NULL;
    bool is_own = false;

    *ret = (struct process){0};
    for (size_t size; file && getline(&line, &size, file) > 0;) {
        const char *value = line + strcspn(line, "\t");

        if (strncmp(line, "Name:", 5) == 0)
            snprintf(ret->name, sizeof(ret->name), "%.*s", (int)strcspn(value + 1, "\n"),
                     value + 1);
        if (strncmp(line, "PPid:", 5) == 0)
            ret->parent = (pid_t)strtol(value, NULL, 10);
        if (strncmp(line, "Uid:", 4) == 0) {
            is_own = strtoul(value, NULL, 10) == geteuid();
            break;
        }
    }
    if (file)
        fclose(file);
    return is_own;
}

static char *find_option(pid_t pid, const char *option)
{
    FILE *file = open_proc(pid, "cmdline");
    AUTO_FREE char *text = NULL;
    char *found = NULL;

    for (size_t size; file && !found && getdelim(&text, &size, '\0', file) > 0;)
        if (strcmp(text, option) == 0 && getdelim(&text, &size, '\0', file) > 0)
            found = must(strdup(text));
    if (file)
        fclose(file);
    return found;
}

static char **read_environment(pid_t pid)
{
    FILE *file = open_proc(pid, "environ");
    AUTO_FREE char *text = NULL;
    char **list = array_new(1, sizeof(*list));

    for (size_t count = 0, size; file && getdelim(&text, &size, '\0', file) > 0; count++) {
        list = must(reallocarray(list, count + 2, sizeof(*list)));
        list[count] = must(strdup(text));
        list[count + 1] = NULL;
    }
    if (file)
        fclose(file);
    return list;
}

char *condor_socket(const struct condor *condor)
{
    return string_printf("%s.sock", condor->address);
}

static bool examine(pid_t pid, const char *socket, struct condor *ret)
{
    struct process procd, master;

    if (!read_own_process(pid, &procd) || !strstr(procd.name, "procd") ||
        !read_own_process(procd.parent, &master) || strcmp(master.name, "condor_master") != 0)
        return false;
    *ret = (struct condor){procd.parent, pid, strcmp(procd.name, "condor_procd") == 0,
                           .address = find_option(pid, "-A")};
    AUTO_FREE char *own_socket = ret->address ? condor_socket(ret) : NULL;
    return own_socket && (!socket || strcmp(socket, own_socket) == 0);
}

static void read_master(struct condor *condor)
{
    AUTO_FREE char *link = string_printf("/proc/%d/exe", condor->master);
    char program[PATH_MAX] = "";

    condor->environment = read_environment(condor->master);
    if (readlink(link, program, sizeof(program) - 1) > 0)
        condor->sbin = must(strdup(dirname(program)));
}

int condor_find(struct condor *condor, const char *socket, bool quietly)
{
    DIR *proc = opendir("/proc");
    size_t count = 0;

    socket = socket ? socket : getenv("PROCD_SOCKET");
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        AUTO_CONDOR struct condor found = {0};
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid <= 0 || !examine(pid, socket && *socket ? socket : NULL, &found) || count++ > 0)
            continue;
        *condor = found;
        found = (struct condor){0};
    }
    if (proc)
        closedir(proc);
    if (count == 1) {
        read_master(condor);
        return STATUS_OK;
    }
    if (quietly)
        return STATUS_NO_DAEMON;
    if (count == 0)
        complain("cannot find a condor_master of yours that has a procd%s%s", socket ? " for " : "",
                 socket ? socket : "");
    else
        complain("%zu masters of yours are running", count);
    explain(count == 0 ? "Run this as the user who started the master, which is usually root."
                       : "Choose one with --socket $(condor_config_val PROCD_ADDRESS).sock.");
    return STATUS_NO_DAEMON;
}

/* For the caller to free; a bare name is to be looked for in $PATH. */
static char *find_tool(const struct condor *condor, const char *tool)
{
    for (int i = 0; condor->sbin && i < 2; i++) {
        char *path = string_printf("%s/%s%s", condor->sbin, i ? "../bin/" : "", tool);

        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return must(strdup(tool));
}

static char *read_output(int fd)
{
    FILE *stream = must(fdopen(fd, "r"));
    char *text = NULL;
    size_t size;
    ssize_t length = getdelim(&text, &size, '\0', stream);

    fclose(stream);
    while (length > 0 && text[length - 1] == '\n')
        length--;
    must(text);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

char *condor_run(const struct condor *condor, const char *tool, ...)
{
    AUTO_FREE char *program = find_tool(condor, tool);
    char *argv[MAX_ARGUMENTS + 1] = {program};
    posix_spawn_file_actions_t actions;
    int ends[2], status = -1;
    va_list arguments;
    pid_t pid;

    va_start(arguments, tool);
    for (size_t i = 1; i < MAX_ARGUMENTS && (argv[i] = va_arg(arguments, char *)); i++)
        continue;
    va_end(arguments);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int error = posix_spawnp(&pid, program, &actions, NULL, argv, condor->environment);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    char *output = read_output(ends[0]);
    if (!error && waitpid(pid, &status, 0) == pid && status == 0)
        return output;
    free(output);
    return NULL;
}

char *condor_setting(const struct condor *condor, const char *name, bool of_master)
{
    return of_master ? condor_run(condor, "condor_config_val", "-master", name, NULL)
                     : condor_run(condor, "condor_config_val", "-subsystem", "master", name, NULL);
}
