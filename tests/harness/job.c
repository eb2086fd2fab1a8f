/*
 * A job that does what a test tells it: "job WORD..." runs the words as a script, and
 * "job serve SOCKET" takes scripts from the harness, one a packet, until that hangs up.
 * This file has the words that steer; job-actions.c has those that act.
 *
 *   child [ ... ]     run the block in a child; gives its pid
 *   run [ ... ]       the same, and wait for that child
 *   daemon [ ... ]    a child after fork, setsid, fork, and not dumpable
 *   sibling [ ... ]   a CLONE_PARENT child
 *   thread [ ... ]    run the block in a new thread
 *   join N [ ... ]    run the block in N threads, and join them
 *   repeat N [ ... ]  run the block N times
 *   tally             microseconds of CPU used by the blocks' processes that have ended
 *   exec PROGRAM ...  takes the rest of the script as arguments
 *   fork PID          a child that connects to the harness too; PID is 0 for any
 *
 * A block's process keeps the connection open, so a hang-up says that all have ended.
 */
#include "job.h"

#include <errno.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORDS_MAX 1024
#define REPEATS_MAX 100000
#define JOINED_MAX 64
#define STATUS_FAILED 99

typedef struct Script {
    char **next;
    char **end;
} Script;

static struct sockaddr_un harness = {.sun_family = AF_UNIX};
static int connection = -1;
static atomic_long *tally;

static long script_run(Script script);

static _Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "job: %s: %s\n", what, why);
    _exit(STATUS_FAILED);
}

long job_number(const char *text)
{
    char *end;
    long value = strtol(text, &end, 0);

    if (end == text || *end)
        fail(text, "not a number");
    return value;
}

static char **script_take(Script *script, int count)
{
    if (script->end - script->next < count)
        fail("script", "ends too soon");
    script->next += count;
    return script->next - count;
}

static Script script_take_block(Script *script)
{
    if (strcmp(*script_take(script, 1), "[") != 0)
        fail("script", "expected [");

    char **first = script->next;
    for (int depth = 1; depth > 0;) {
        const char *word = *script_take(script, 1);
        depth += !strcmp(word, "[") - !strcmp(word, "]");
    }
    return (Script){first, script->next - 1};
}

static void child_reset(void)
{
    signal(SIGCHLD, SIG_DFL);
    alarm(JOB_SECONDS_MAX);
}

static _Noreturn void block_finish(Script block)
{
    struct timespec used;

    child_reset();
    if (script_run(block) < 0)
        fail("block", strerror(errno));
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    *tally += used.tv_sec * 1000000 + used.tv_nsec / 1000;
    _exit(0);
}

static long block_in_child(Script block, bool sibling)
{
    long pid = sibling ? syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) : fork();

    if (pid == 0)
        block_finish(block);
    return pid;
}

static long block_run(Script block)
{
    long pid = block_in_child(block, false);

    return pid < 0 ? -1 : waitpid((pid_t)pid, NULL, 0);
}

static long block_in_daemon(Script block)
{
    pid_t pid = fork();

    if (pid == 0) {
        setsid();
        prctl(PR_SET_DUMPABLE, 0);
        _exit(block_in_child(block, false) < 0);
    }
    return pid < 0 ? -1 : waitpid(pid, NULL, 0);
}

static void *thread_main(void *block)
{
    if (script_run(*(Script *)block) < 0)
        fail("thread", strerror(errno));
    free(block);
    return NULL;
}

static long block_in_thread(Script block)
{
    Script *copy = malloc(sizeof *copy);
    size_t count = block.end - block.next;
    char **words = calloc(count + 1, sizeof *words);
    pthread_t thread;

    if (!copy || !words)
        fail("thread", "out of memory");
    /* The thread outlives the packet that its words came in. */
    for (size_t i = 0; i < count; i++)
        words[i] = strdup(block.next[i]);
    *copy = (Script){words, words + count};
    errno = pthread_create(&thread, NULL, thread_main, copy);
    return errno ? -1 : pthread_detach(thread);
}

static void *joined_thread_main(void *block)
{
    if (script_run(*(Script *)block) < 0)
        fail("join", strerror(errno));
    return NULL;
}

static long block_in_joined_threads(Script *script)
{
    long count = job_number(*script_take(script, 1));
    Script block = script_take_block(script);
    pthread_t threads[JOINED_MAX];

    if (count > JOINED_MAX)
        fail("join", "too many threads");
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, joined_thread_main, &block) != 0)
            fail("join", "cannot start a thread");
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

static long block_repeat(Script *script)
{
    long count = job_number(*script_take(script, 1));
    Script block = script_take_block(script);
    long result = 0;

    if (count > REPEATS_MAX)
        fail("repeat", "too many times");
    while (count-- > 0 && result >= 0)
        result = script_run(block);
    return result;
}

static long script_exec(Script *script)
{
    char **argv = script_take(script, 1);

    *script->end = NULL;
    /* An alarm would outlive the exec. The keeper ends what is left of other programs. */
    alarm(0);
    execv(argv[0], argv);
    return -1;
}

static void harness_connect(void)
{
    if (connection >= 0)
        close(connection);
    connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(connection, (struct sockaddr *)&harness, sizeof harness) < 0)
        fail(harness.sun_path, strerror(errno));
}

/* The child's answer to the script, on its own connection, is its greeting. */
static long harness_fork(pid_t wanted)
{
    /* EL8's headers have neither clone3 nor its struct clone_args. */
    enum {
        CLONE3 = 435,
        EXIT_SIGNAL = 4,
        SET_TID = 8,
        SET_TID_SIZE
    };
    unsigned long long with_pid[] = {
        [EXIT_SIGNAL] = SIGCHLD, [SET_TID] = (unsigned long)&wanted, [SET_TID_SIZE] = 1};
    long pid = wanted ? syscall(CLONE3, with_pid, sizeof with_pid) : fork();

    if (pid != 0)
        return pid;
    child_reset();
    harness_connect();
    return getpid();
}

static long script_step(Script *script)
{
    const char *word = *script_take(script, 1);
    const Action *action = action_find(word);

    if (action)
        return action->run(script_take(script, action->arguments));
    if (!strcmp(word, "child") || !strcmp(word, "sibling"))
        return block_in_child(script_take_block(script), word[0] == 's');
    if (!strcmp(word, "run"))
        return block_run(script_take_block(script));
    if (!strcmp(word, "daemon"))
        return block_in_daemon(script_take_block(script));
    if (!strcmp(word, "thread"))
        return block_in_thread(script_take_block(script));
    if (!strcmp(word, "join"))
        return block_in_joined_threads(script);
    if (!strcmp(word, "repeat"))
        return block_repeat(script);
    if (!strcmp(word, "tally"))
        return *tally;
    if (!strcmp(word, "exec"))
        return script_exec(script);
    if (!strcmp(word, "fork"))
        return harness_fork((pid_t)job_number(*script_take(script, 1)));
    fail(word, "no such word");
}

/* Gives the result of the last word, or of the first that fails. */
static long script_run(Script script)
{
    long result = 0;

    while (script.next < script.end && result >= 0)
        result = script_step(&script);
    return result;
}

static void harness_serve(const char *path)
{
    static char packet[1 << 16];
    char *words[WORDS_MAX + 1];
    long result = getpid();

    snprintf(harness.sun_path, sizeof harness.sun_path, "%s", path);
    harness_connect();
    while (send(connection, &result, sizeof result, MSG_NOSIGNAL) > 0) {
        Script script = {words, words};
        ssize_t size = recv(connection, packet, sizeof packet - 1, 0);

        if (size <= 0)
            break;
        for (char *word = packet; word < packet + size; word += strlen(word) + 1) {
            if (script.end == words + WORDS_MAX)
                fail("script", "too many words");
            *script.end++ = word;
        }
        alarm(JOB_SECONDS_MAX);
        result = script_run(script);
        if (result < 0)
            result = -errno;
        alarm(0);
    }
}

int main(int argc, char **argv)
{
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (tally == MAP_FAILED)
        fail("mmap", strerror(errno));

    if (argc == 3 && !strcmp(argv[1], "serve")) {
        harness_serve(argv[2]);
        job_sweep();
        return 0;
    }
    alarm(JOB_SECONDS_MAX);
    if (script_run((Script){argv + 1, argv + argc}) < 0)
        fail("script", strerror(errno));
    return 0;
}
