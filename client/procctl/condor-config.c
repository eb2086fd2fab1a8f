#include "condor-config.h"

#include <errno.h>
#include <poll.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_FILE "90-procd.conf"
#define COMMENT "\n# Added by procctl switch. 'procctl switch --back' takes it out.\n"
#define SETTING "PROCD = "
#define ANY_SETTING "^[ \t]*PROCD[ \t]*=[ \t]*([^\r\n]*).*\n?"
#define ENVIRONMENT "<Environment>"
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

static char *read_all(FILE *file)
{
    char *text = NULL;
    size_t size;

    if (file && getdelim(&text, &size, '\0', file) > 0)
        return text;
    free(text);
    return must(strdup(""));
}

/* Cuts out what config_add has written, or in our own file the line in any form. Returns the value
 * that it gave, or NULL if there is none. */
static char *cut_setting(const char *path, char *text)
{
    char *comment = strstr(text, COMMENT);
    char *line = comment ? comment + strlen(COMMENT) : text;
    regmatch_t parts[2];
    regex_t pattern;

    if ((!comment && strcmp(basename(path), OWN_FILE) != 0) ||
        regcomp(&pattern, ANY_SETTING, REG_EXTENDED | REG_ICASE | REG_NEWLINE) != 0)
        return NULL;
    bool found = regexec(&pattern, line, ARRAY_LENGTH(parts), parts, 0) == 0 &&
                 (!comment || parts[0].rm_so == 0);
    regfree(&pattern);
    if (!found)
        return NULL;

    char *value = must(strndup(line + parts[1].rm_so, (size_t)(parts[1].rm_eo - parts[1].rm_so)));
    const char *rest = line + parts[0].rm_eo;
    memmove(comment ? comment : line + parts[0].rm_so, rest, strlen(rest) + 1);
    return value;
}

int config_remove(const char *path, char **ret_program)
{
    FILE *file = fopen(path, "r+e");

    *ret_program = NULL;
    if (!file)
        return errno == ENOENT ? STATUS_OK
                               : FAIL(STATUS_FAILED, "cannot change %s: %s", path, strerror(errno));
    AUTO_FREE char *text = read_all(file);
    *ret_program = cut_setting(path, text);
    bool ok = !*ret_program || (fseek(file, 0, SEEK_SET) == 0 && fputs(text, file) >= 0 &&
                                fflush(file) == 0 && ftruncate(fileno(file), ftell(file)) == 0);

    if (ok && *ret_program && !*text)
        unlink(path);
    ok &= fclose(file) == 0;
    return ok ? STATUS_OK : FAIL(STATUS_FAILED, "cannot change %s: %s", path, strerror(errno));
}

/* The file that has the last word on PROCD, or ENVIRONMENT. For the caller to free. */
static char *find_source(const struct condor *condor)
{
    AUTO_FREE char *text =
        condor_run(condor, "condor_config_val", "-subsystem", "master", "-verbose", "PROCD", NULL);
    const char *source = text ? strstr(text, "# at: ") : NULL;

    source = source ? source + strlen("# at: ") : "";
    return must(strndup(source, strcspn(source, ",\n")));
}

static int complain_of_source(const struct condor *condor)
{
    AUTO_FREE char *source = find_source(condor);
    AUTO_FREE char *value = condor_setting(condor, "PROCD", false);
    bool is_variable = strcmp(source, ENVIRONMENT) == 0;

    complain("%s sets PROCD to %s", is_variable ? "the master's environment" : source,
             value ? value : "nothing");
    explain(is_variable ? "Only a new master, started without _condor_PROCD, can do without that."
                        : "Take that setting out, and try again.");
    return STATUS_FAILED;
}

int config_may_add(const struct condor *condor, const char *path)
{
    AUTO_FREE char *source = find_source(condor);
    AUTO_FREE char *local_files = condor_setting(condor, "LOCAL_CONFIG_FILE", false);
    /* HTCondor reads a folder's files in the order of their names, and then the local files. */
    bool is_later = strcmp(basename(path), OWN_FILE) == 0 && *source &&
                    (strncmp(source, path, strlen(path) - strlen(OWN_FILE)) == 0
                         ? strcmp(source, path) > 0
                         : local_files && strstr(local_files, source));

    return is_later || strcmp(source, ENVIRONMENT) == 0 ? complain_of_source(condor) : STATUS_OK;
}

int config_may_remove(const struct condor *condor, const char *path)
{
    AUTO_FREE char *source = find_source(condor);
    FILE *file = strcmp(source, path) == 0 ? fopen(path, "re") : NULL;
    AUTO_FREE char *text = read_all(file);
    AUTO_FREE char *value = cut_setting(path, text);
    /* Of two lines, the wrong one might be taken out, or be put back last. */
    AUTO_FREE char *second = cut_setting(path, text);

    if (file)
        fclose(file);
    return (value && !second) || config_names(condor, NULL) ? STATUS_OK
                                                            : complain_of_source(condor);
}

bool config_names(const struct condor *condor, const char *program)
{
    AUTO_FREE char *value = condor_setting(condor, "PROCD", false);

    return value &&
           (program ? strcmp(value, program) : strcmp(basename(value), "condor_procd")) == 0;
}

int config_check(const struct condor *condor, const char *program)
{
    return config_names(condor, program) ? STATUS_OK : complain_of_source(condor);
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
