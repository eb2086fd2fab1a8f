#include "condor-config.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_FILE "90-procd.conf"
#define COMMENT "\n# Added by procctl switch. 'procctl switch --back' takes it out.\n"
#define SETTING "PROCD = "
#define RELOAD_USEC (60 * USEC_PER_SEC)

static bool is_file(const char *path, mode_t type)
{
    struct stat info;

    return stat(path, &info) == 0 && (info.st_mode & S_IFMT) == type;
}

/* The last that is a file of that type. */
static char *last_of_list(char *list, const char *separators, mode_t type)
{
    const char *last = NULL;
    char *rest;

    for (char *word = list ? strtok_r(list, separators, &rest) : NULL; word;
         word = strtok_r(NULL, separators, &rest))
        last = word[0] == '/' && is_file(word, type) ? word : last;
    return last ? must(strdup(last)) : NULL;
}

char *config_choose_file(const struct condor *condor)
{
    AUTO_FREE char *folders = condor_setting(condor, "LOCAL_CONFIG_DIR", false);
    AUTO_FREE char *folder = last_of_list(folders, ", \t", S_IFDIR);
    AUTO_FREE char *sources =
        folder ? NULL : condor_run(condor, "condor_config_val", "-config", NULL);
    char *path =
        folder ? string_printf("%s/" OWN_FILE, folder) : last_of_list(sources, "\t\n", S_IFREG);

    if (!path)
        complain("cannot find HTCondor's configuration with condor_config_val");
    return path;
}

int config_add(const char *path, const char *program)
{
    mode_t mask = umask(022);
    FILE *file = fopen(path, "ae");

    umask(mask);
    if (file)
        fprintf(file, COMMENT SETTING "%s\n", program);
    if (!file || fclose(file) != 0)
        return FAIL(STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));
    return STATUS_OK;
}

int config_remove(const char *path, char **ret_program)
{
    FILE *file = fopen(path, "r+e");
    AUTO_FREE char *text = NULL;
    size_t size;

    *ret_program = NULL;
    if (!file)
        return errno == ENOENT ? STATUS_OK
                               : FAIL(STATUS_FAILED, "cannot change %s: %s", path, strerror(errno));
    bool has_text = getdelim(&text, &size, '\0', file) > 0;
    char *start = has_text ? strstr(text, COMMENT SETTING) : NULL;
    /* The same line, written by hand as the whole of our file. */
    if (has_text && !start && strstr(path, OWN_FILE) && strstr(text, SETTING) == text)
        start = text;
    const char *value = start ? strstr(start, SETTING) + strlen(SETTING) : "";
    const char *rest = value + strcspn(value, "\n");
    bool ok = true;

    if (start) {
        *ret_program = must(strndup(value, (size_t)(rest - value)));
        rest += *rest == '\n';
        ok = fseek(file, start - text, SEEK_SET) == 0 && fputs(rest, file) >= 0 &&
             fflush(file) == 0 && ftruncate(fileno(file), ftell(file)) == 0;
    }
    if (ok && start && start == text && !*rest)
        unlink(path);
    ok &= fclose(file) == 0;
    return ok ? STATUS_OK : FAIL(STATUS_FAILED, "cannot change %s: %s", path, strerror(errno));
}

bool config_names(const struct condor *condor, const char *program)
{
    AUTO_FREE char *value = condor_setting(condor, "PROCD", false);

    return value &&
           (program ? strcmp(value, program) : strcmp(basename(value), "condor_procd")) == 0;
}

int config_check(const struct condor *condor, const char *program)
{
    if (config_names(condor, program))
        return STATUS_OK;
    AUTO_FREE char *value = condor_setting(condor, "PROCD", false);
    complain("HTCondor's configuration sets PROCD to %s somewhere else", value ? value : "nothing");
    explain("'condor_config_val -verbose PROCD' says where. Remove that line, and try again.");
    return STATUS_FAILED;
}

int config_reload(const struct condor *condor)
{
    AUTO_FREE char *wanted = condor_setting(condor, "PROCD", false);
    int64_t deadline = monotonic_usec() + RELOAD_USEC;

    if (kill(condor->master, SIGHUP) < 0)
        return FAIL(STATUS_FAILED, "cannot signal the master: %s", strerror(errno));
    while (wanted && msec_until(deadline) > 0) {
        AUTO_FREE char *value = condor_setting(condor, "PROCD", true);

        if (value && strcmp(value, wanted) == 0)
            return STATUS_OK;
        poll(NULL, 0, 100);
    }
    return FAIL(STATUS_TIMEOUT, "the master has not taken up the setting PROCD");
}
