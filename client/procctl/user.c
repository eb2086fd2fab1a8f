/*
 * getpwuid() has no timeout, so it runs in a thread. After one look-up has hung, no other is
 * started, and the thread is left to the end of the program.
 */
#include "user.h"

#include <inttypes.h>
#include <pthread.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <uthash.h>

#include "util.h"

#define LOOKUP_SECONDS 1

struct user {
    int64_t uid;
    char *name;
    UT_hash_handle hh;
};

static struct user *users;
static bool service_hangs;

/* Each gives the other of a name and an id, as text. */
static void *find_name(void *argument)
{
    const struct passwd *account = getpwuid((uid_t)((const struct user *)argument)->uid);

    return account ? strdup(account->pw_name) : NULL;
}

static void *find_id(void *name)
{
    const struct passwd *account = getpwnam(name);

    return account ? string_printf("%u", account->pw_uid) : NULL;
}

static char *lookup(void *(*find)(void *), const void *argument)
{
    struct timespec deadline;
    pthread_t thread;
    void *name = NULL;

    if (service_hangs || pthread_create(&thread, NULL, find, (void *)argument) != 0)
        return NULL;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += LOOKUP_SECONDS;
    service_hangs = pthread_timedjoin_np(thread, &name, &deadline) != 0;
    return name;
}

const char *user_name(int64_t uid)
{
    struct user *user;

    HASH_FIND(hh, users, &uid, sizeof(uid), user);
    if (!user) {
        user = array_new(1, sizeof(*user));
        user->uid = uid;
        user->name = lookup(find_name, user);
        if (!user->name)
            user->name = string_printf("%" PRId64, uid);
        HASH_ADD(hh, users, uid, sizeof(user->uid), user);
    }
    return user->name;
}

int64_t user_id(const char *name)
{
    AUTO_FREE char *id = lookup(find_id, name);

    return id ? strtoll(id, NULL, 10) : -1;
}
