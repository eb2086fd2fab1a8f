#include "procd/linux/supervision.h"

#include <sys/mman.h>
#include <unistd.h>

Supervision *supervision;

bool supervision_map(int fd)
{
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
    void *memory = mmap(NULL, sizeof(Supervision), PROT_READ | PROT_WRITE, flags, fd, 0);

    if (memory == MAP_FAILED)
        return false;
    supervision = memory;
    if (!supervision->magic) {
        supervision->magic = SUPERVISION_MAGIC;
        supervision->parent = getppid();
        supervision->listener = -1;
    }
    return supervision->magic == SUPERVISION_MAGIC;
}

bool supervision_is_successor(void)
{
    return supervision->ready && supervision->ready != getpid();
}

void supervision_signal(int signal)
{
    if (supervision->supervisor && getppid() == supervision->supervisor)
        kill(supervision->supervisor, signal);
}
