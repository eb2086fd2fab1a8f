/*
 * job PROCESSES: a job of that many idle processes.
 *
 * It forks once descriptor 3, if open, reaches its end, and then writes a byte to standard output.
 * Every process holds that open, and exits when standard input closes, or after an hour.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    GATE_FD = 3,
    PROCESSES_MAX = 30000,
    LIFE_SECONDS = 3600
};

static void await_end(int fd)
{
    char byte;
    alarm(LIFE_SECONDS);
    while (read(fd, &byte, 1) > 0)
        continue;
}

int main(int argc, char **argv)
{
    long processes = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (processes < 1 || processes > PROCESSES_MAX) {
        fprintf(stderr, "usage: job PROCESSES, from 1 to %d\n", PROCESSES_MAX);
        return EXIT_FAILURE;
    }
    await_end(GATE_FD);
    pid_t pid = 1;
    while (pid > 0 && --processes > 0)
        pid = fork();
    if (pid < 0)
        perror("job: fork");
    /* A zero byte tells of failure: the processes that do exist keep the pipe open. */
    if (pid != 0 && write(STDOUT_FILENO, pid > 0 ? "\n" : "", 1) != 1)
        return EXIT_FAILURE;
    await_end(STDIN_FILENO);
    return EXIT_SUCCESS;
}
