/* Many daemons on one node, each below a master of its own, while nothing happens. */
#include "bench.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SETTLE_USEC = 10000000
};

/* It reports its daemon's pid once it has one job, and ends when the gate closes. */
static _Noreturn void glidein_run(const struct node *host, int number, const int gate[2],
                                  int report_fd)
{
    struct options options = *host->options;
    char folder[PATH_MAX];
    char log[PATH_MAX];
    struct node node;
    close(gate[1]);
    close(host->lifeline[1]);
    path_format(folder, "%s/%d", options.folder, number);
    path_format(log, "%s/ProcLog", folder);
    must(mkdir(folder, 0700), "mkdir");
    options.folder = folder;
    options.log = log;
    options.slots = options.sandboxes = 1;
    node_init(&node, &options);
    must(write(report_fd, &node.daemon, sizeof(node.daemon)), "write");
    must(read(gate[0], &(char){0}, 1), "read");
    node_deinit(&node);
    _exit(0);
}

static double sum_cpu_usec(const pid_t *daemons, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += daemon_cpu_usec(daemons[i]);
    return sum;
}

void measure_glideins(struct node *node)
{
    int count = node->options->glideins;
    pid_t *masters = array_new(count, sizeof(pid_t));
    pid_t *daemons = array_new(count, sizeof(pid_t));
    int gate[2];
    int reports[2];
    must(pipe2(gate, O_CLOEXEC), "pipe");
    for (int i = 0; i < count; i++) {
        must(pipe2(reports, O_CLOEXEC), "pipe");
        masters[i] = helper_fork();
        if (masters[i] == 0)
            glidein_run(node, i, gate, reports[1]);
        close(reports[1]);
        if (read(reports[0], &daemons[i], sizeof(pid_t)) != sizeof(pid_t))
            fail("a glidein did not start");
        close(reports[0]);
    }
    sleep_usec(MIN(SETTLE_USEC, node->options->seconds * 1e6));
    double cpu = sum_cpu_usec(daemons, count);
    double start = now_usec();
    sleep_usec(node->options->seconds * 1e6);
    value_print("glideins_cpu", 100 * (sum_cpu_usec(daemons, count) - cpu) / (now_usec() - start));
    close(gate[0]);
    close(gate[1]);
    for (int i = 0; i < count; i++)
        helper_wait(masters[i]);
    free(masters);
    free(daemons);
}
