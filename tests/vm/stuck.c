/*
 * Hangs a process in the kernel as a dead file server does. For throw-away machines only.
 *
 *   stuck serve FILE   mount over FILE a FUSE file whose reads are never answered
 *   stuck mmap FILE    hang with mmap_lock held and a writer waiting: environ and maps block
 *   stuck exec FILE    hang in execve behind that lock: stat blocks too (two processes)
 *
 * The end of the server frees everybody, and every process ends by itself in time.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIFETIME_SECONDS 240
/* Each victim reads a part of its own, so that no read is merged with another's. */
#define SPACING (1L << 20)

static const char *file;
static char *page;

/* The server makes this file once it is sitting on a read of the offset. */
static void receipt_name(char *name, size_t size, long offset)
{
    snprintf(name, size, "%s.%ld", file, offset / SPACING);
}

static void server_answer(int device, const struct fuse_in_header *request)
{
    struct {
        struct fuse_out_header header;
        union {
            struct fuse_init_out init;
            struct fuse_attr_out attributes;
            struct fuse_open_out open;
        };
    } reply;
    size_t size = 0;
    char receipt[256];

    memset(&reply, 0, sizeof reply);
    if (request->opcode == FUSE_INTERRUPT)
        return;
    if (request->opcode == FUSE_READ) {
        receipt_name(receipt, sizeof receipt, (long)((struct fuse_read_in *)(request + 1))->offset);
        mknod(receipt, S_IFREG | 0644, 0);
        return;
    }
    if (request->opcode == FUSE_INIT) {
        reply.init.major = FUSE_KERNEL_VERSION;
        reply.init.minor = FUSE_KERNEL_MINOR_VERSION;
        size = sizeof reply.init;
    } else if (request->opcode == FUSE_GETATTR) {
        reply.attributes.attr_valid = LIFETIME_SECONDS;
        reply.attributes.attr = (struct fuse_attr){.mode = S_IFREG | 0444, .size = SPACING << 23};
        size = sizeof reply.attributes;
    } else if (request->opcode == FUSE_OPEN) {
        reply.open.open_flags = FOPEN_KEEP_CACHE;
        size = sizeof reply.open;
    } else {
        reply.header.error = -ENOSYS;
    }
    reply.header.unique = request->unique;
    reply.header.len = sizeof reply.header + size;
    if (write(device, &reply, reply.header.len) < 0 && errno != ENOENT)
        err(1, "reply");
}

static void server_run(void)
{
    static struct fuse_in_header request[4096];
    char options[100];
    int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);

    snprintf(options, sizeof options, "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other", device,
             S_IFREG);
    if (device < 0 || mount("stuck", file, "fuse", 0, options) < 0)
        err(1, "mount %s", file);
    while (read(device, request, sizeof request) > 0)
        server_answer(device, request);
}

/* Unlike a page fault, this keeps mmap_lock while it waits for the page. */
static void *page_read_remotely(void *unused)
{
    char byte;
    int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);

    if (pread(memory, &byte, 1, (off_t)page) < 0 && errno != EIO)
        err(1, "/proc/self/mem");
    return unused;
}

static int victim_hang(void *unused)
{
    long offset = getpid() * SPACING;
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    char receipt[256];
    struct stat size_query;
    pthread_t reader;

    (void)unused;
    alarm(LIFETIME_SECONDS);
    receipt_name(receipt, sizeof receipt, offset);
    if (fd < 0 || fstat(fd, &size_query) < 0)
        err(1, "%s", file);
    page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, offset);
    if (page == MAP_FAILED || madvise(page, 1, MADV_RANDOM) < 0 ||
        pthread_create(&reader, NULL, page_read_remotely, NULL) != 0)
        err(1, "map %s", file);
    while (access(receipt, F_OK) < 0)
        usleep(10000);
    munmap(page, 1);
    return pause();
}

static void victim_hang_in_exec(void)
{
    static char stack[1 << 18], place[256];
    char path[64];
    pid_t partner = clone(victim_hang, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL);

    snprintf(path, sizeof path, "/proc/%d/wchan", partner);
    while (!strstr(place, "munmap")) {
        int fd = open(path, O_RDONLY | O_CLOEXEC);

        usleep(100000);
        if (fd < 0 || read(fd, place, sizeof place - 1) < 0)
            err(1, "%s", path);
        close(fd);
    }
    execl("/bin/sleep", "sleep", "infinity", NULL);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: stuck serve|mmap|exec FILE");
    file = argv[2];
    alarm(LIFETIME_SECONDS);
    /* A page fault would hang the victim at the wrong place. */
    if (mlockall(MCL_CURRENT) < 0)
        err(1, "mlockall");
    if (!strcmp(argv[1], "serve"))
        server_run();
    else if (!strcmp(argv[1], "mmap"))
        victim_hang(NULL);
    else
        victim_hang_in_exec();
    return 1;
}
