/* Our own settings: one table serves flags, the environment, the file, the help and --check-config.
 */
#include "procd/daemon/settings.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ini.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "procd/base/value.h"
#include "procd/daemon/options.h"
#include "procd/frontend/stock/dialect.h"

#define DEFAULT_CONFIG SYSCONFDIR "/procd.conf"

typedef enum {
    TYPE_PATH,
    TYPE_BOOL,
    TYPE_COUNT,
    TYPE_SIZE,
    TYPE_SECONDS,
    TYPE_WORD
} Type;

typedef struct {
    const char *name;
    Type type;
    size_t offset;
    const char *fallback, *placeholder, *help;
    int64_t least, most;
    /* For a word: returns its number, or a negative one. */
    int (*parse)(const char *text);
} Setting;

static int parse_events(const char *text)
{
    int wanted = value_parse_bool(text);

    if (strcasecmp(text, "auto") == 0)
        return EVENTS_AUTO;
    return wanted < 0 ? wanted : wanted ? EVENTS_ON : EVENTS_OFF;
}

static int parse_log_level(const char *text)
{
    static const char *const LEVELS[] = {
        [LOG_ERR] = "error", [LOG_WARNING] = "warning", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"};

    for (size_t i = 0; i < ARRAY_SIZE(LEVELS); i++)
        if (LEVELS[i] && strcasecmp(text, LEVELS[i]) == 0)
            return (int)i;
    return -EINVAL;
}

/* clang-format off */
#define SETTING(name, type, ...) {#name, type, offsetof(Settings, name), __VA_ARGS__}

static const Setting SETTINGS[] = {
    SETTING(socket, TYPE_PATH, "", "PATH", .help = "the Varlink socket"),
    SETTING(dialect, TYPE_WORD, "auto", "auto|A-E|VERSION", "HTCondor's protocol, like 9.0.17",
            .parse = dialect_parse),
    SETTING(events, TYPE_WORD, "auto", "auto|on|off", "follow the kernel's process events",
            .parse = parse_events),
    SETTING(event_buffer, TYPE_SIZE, "32M", "SIZE", "the kernel's queue for them",
            .least = 4 * KIB, .most = 1024 * MIB),
    SETTING(poll_interval, TYPE_SECONDS, "1", "SECONDS", "time between polls, without events",
            .least = 10 * MSEC, .most = 3600 * SEC),
    SETTING(hang_timeout, TYPE_SECONDS, "10", "SECONDS", "replace a hung server; 0 never",
            .least = 0, .most = 86400 * SEC),
    SETTING(state, TYPE_BOOL, "yes", "yes|no", .help = "save the families for a successor"),
    SETTING(history, TYPE_BOOL, "yes", "yes|no", .help = "keep finished jobs in a database"),
    SETTING(history_file, TYPE_PATH, "", "PATH", .help = "that database"),
    SETTING(history_size, TYPE_SIZE, "512M", "SIZE", "its largest size",
            .least = MIB, .most = MIB * MIB),
    SETTING(history_age, TYPE_SECONDS, "90d", "TIME", "how long it keeps a job",
            .least = SEC, .most = 36500 * 86400L * SEC),
    SETTING(marks, TYPE_BOOL, "yes", "yes|no", .help = "mark families with a resource limit"),
    SETTING(instructions, TYPE_BOOL, "yes", "yes|no", .help = "count instructions"),
    SETTING(cgroups, TYPE_BOOL, "yes", "yes|no", .help = "use cgroups"),
    SETTING(cgroup_parent, TYPE_PATH, "", "PATH", .help = "the cgroup beneath which ours lie"),
    SETTING(cgroup_jobs, TYPE_BOOL, "no", "yes|no", .help = "count HTCondor's jobs in cgroups"),
    SETTING(log_level, TYPE_WORD, "info", "error|warning|info|debug", "what to log",
            .parse = parse_log_level),
    SETTING(connections_per_user, TYPE_COUNT, "256", "N", "for each unprivileged user",
            .least = 0, .most = 8192),
    SETTING(families_per_user, TYPE_COUNT, "1024", "N", "for each unprivileged user",
            .least = 0, .most = 16384),
};
/* clang-format on */
_Static_assert(ARRAY_SIZE(SETTINGS) <= MAX_SETTINGS, "Settings.texts is too small");

typedef struct {
    Settings *settings;
    const char *path;
    FILE *file;
    int line;
    /* The line on which the file gave each setting. */
    int lines[MAX_SETTINGS];
    char **error;
} Reader;

/* Reading goes on after a fault, and the first one is reported. */
PRINTF(2) static int fail(char **error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!*error && vasprintf(error, format, arguments) < 0)
        abort();
    va_end(arguments);
    return -EINVAL;
}

static const Setting *setting_find(const char *name, size_t length)
{
    for (const Setting *setting = SETTINGS; setting < SETTINGS + ARRAY_SIZE(SETTINGS); setting++) {
        size_t i = 0;

        while (i < length && setting->name[i] == (strchr("- ", name[i]) ? '_' : tolower(name[i])))
            i++;
        if (i == length && !setting->name[i])
            return setting;
    }
    return NULL;
}

static char *parse_number(const Setting *setting, const char *text, int64_t *ret)
{
    const char *unit = "";
    double scale = 1;

    if (setting->type == TYPE_SIZE) {
        unit = " KiB";
        scale = KIB;
        if (value_parse_size(text, ret) < 0)
            return xasprintf("is not a size like 32M");
    } else if (setting->type == TYPE_SECONDS) {
        unit = " s";
        scale = SEC;
        if (value_parse_duration(text, ret) < 0)
            return xasprintf("is not a time like 2.5 or 500ms");
    } else if (value_parse_count(text, ret) < 0) {
        return xasprintf("is not a whole number");
    }
    if (*ret < setting->least || *ret > setting->most)
        return xasprintf("is not between %.10g and %.10g%s", (double)setting->least / scale,
                         (double)setting->most / scale, unit);
    /* The loop turns ten times a second when it is idle. */
    if (setting->offset == offsetof(Settings, hang_timeout) && *ret > 0 && *ret < SEC / 2)
        return xasprintf("is neither 0 nor at least 0.5 s");
    /* Whoever means days by a bare number would lose the history. */
    if (setting->offset == offsetof(Settings, history_age) && !text[strspn(text, "0123456789.")])
        return xasprintf("needs a unit, as in 30d");
    return NULL;
}

/* Returns NULL, or what is wrong with the value. */
static char *setting_parse(const Setting *setting, const char *text, void *field)
{
    switch (setting->type) {
    case TYPE_PATH:
        string_set(field, *text ? text : NULL);
        return NULL;
    case TYPE_BOOL:
        *(bool *)field = value_parse_bool(text) > 0;
        return value_parse_bool(text) < 0 ? xasprintf("is not yes or no") : NULL;
    case TYPE_WORD:
        *(int *)field = setting->parse(text);
        return *(int *)field < 0 ? xasprintf("is not %s", setting->placeholder) : NULL;
    default:
        return parse_number(setting, text, field);
    }
}

/* The first source to give a setting wins, but a bad value is refused wherever it stands. */
static int setting_apply(Settings *settings, const Setting *setting, const char *raw,
                         const char *source, char **error)
{
    CLEANUP(freep) char *text = value_trim(raw);
    char **known = &settings->texts[setting - SETTINGS];
    union {
        char *path;
        int64_t number;
    } scratch = {0};
    CLEANUP(freep)
    char *problem = setting_parse(setting, text,
                                  *known ? (char *)&scratch : (char *)settings + setting->offset);

    if (setting->type == TYPE_PATH)
        free(scratch.path);
    if (problem)
        return fail(error, "%s: %s: \"%s\" %s", source, setting->name, text, problem);
    if (!*known) {
        string_set(known, text);
        string_set(&settings->sources[setting - SETTINGS], source);
    }
    return 0;
}

int settings_take_flag(Settings *settings, const char *flag, const char *next, char **error)
{
    size_t length = strcspn(flag, "=");
    const Setting *setting = setting_find(flag + 2, length - 2);
    const char *value = flag[length] ? flag + length + 1 : next;
    bool config = length == strlen("--config") && strncmp(flag, "--config", length) == 0;

    if ((!setting && !config) || !value)
        return fail(error, setting || config ? "%s needs a value" : "unknown option %s", flag);
    if (config) {
        string_set(&settings->config, value);
    } else {
        /* Of two flags, the later wins. */
        string_set(&settings->texts[setting - SETTINGS], NULL);
        if (setting_apply(settings, setting, value, "command line", error) < 0)
            return -EINVAL;
    }
    return flag[length] ? 0 : 1;
}

static void read_environment(Settings *settings, char **error)
{
    for (const Setting *setting = SETTINGS; setting < SETTINGS + ARRAY_SIZE(SETTINGS); setting++) {
        CLEANUP(freep) char *name = xasprintf("PROCD_%s", setting->name);

        for (char *c = name; *c; c++)
            *c = (char)toupper(*c);
        const char *value = getenv(name);
        if (value && *value)
            setting_apply(settings, setting, value, name, error);
    }
}

/* Returns EOF, a newline for any line end, or the next byte. */
static int read_byte(FILE *file)
{
    int c = getc(file);

    if (c == '\r' && (c = getc(file)) != '\n') {
        ungetc(c, file);
        return '\n';
    }
    return c;
}

/* Counts lines for the messages, and drops indentation, which inih takes for a continuation. */
static char *read_line(char *line, int size, void *data)
{
    Reader *reader = data;
    int c = read_byte(reader->file), length = 0;

    if (c == EOF)
        return NULL;
    reader->line++;
    for (; c != '\n' && c != EOF; c = read_byte(reader->file)) {
        /* What follows either fault need not be lines at all, and may never end. */
        if (c == '\0') {
            fail(reader->error, "%s:%d: not UTF-8 text", reader->path, reader->line);
            return NULL;
        }
        if (length < size - 2) {
            line[length++] = (char)c;
        } else if (!memchr(line, '#', (size_t)length)) {
            fail(reader->error, "%s:%d: longer than %d characters", reader->path, reader->line,
                 size - 2);
            return NULL;
        }
    }
    line[length] = '\0';
    /* No-break spaces come with text that was copied from a page. */
    for (char *space; (space = strstr(line, "\xc2\xa0"));)
        space[0] = space[1] = ' ';

    size_t indent = strspn(line, " \t");
    return memmove(line, line + indent, (size_t)length - indent + 1);
}

static int take_line(void *data, UNUSED const char *section, const char *name, const char *value)
{
    Reader *reader = data;
    CLEANUP(freep) char *source = xasprintf("%s:%d", reader->path, reader->line);
    const Setting *setting = setting_find(name, strlen(name));
    size_t length = 0;

    while (value[length] && !(value[length] == '#' && (!length || isblank(value[length - 1]))))
        length++;
    CLEANUP(freep) char *uncommented = xasprintf("%.*s", (int)length, value);
    if (!setting)
        fail(reader->error, "%s: unknown setting \"%s\"", source, name);
    else if (reader->lines[setting - SETTINGS])
        fail(reader->error, "%s: %s is already set on line %d", source, setting->name,
             reader->lines[setting - SETTINGS]);
    else if (setting_apply(reader->settings, setting, uncommented, source, reader->error) == 0)
        reader->lines[setting - SETTINGS] = reader->line;
    return true;
}

/* Closes the file, which is NULL if it could not be opened. */
static void read_file(Settings *settings, const char *path, FILE *file, char **error)
{
    Reader reader = {.settings = settings, .path = path, .file = file, .error = error};
    int bad_line = file ? ini_parse_stream(read_line, &reader, take_line, &reader) : 0;

    if (!file || ferror(file))
        fail(error, "cannot read the settings: %s: %s", strerror(errno), path);
    if (bad_line)
        fail(error, "%s:%d: expected NAME = VALUE", path, bad_line);
    if (file)
        fclose(file);
}

static void read_config(Settings *settings, char **error)
{
    const char *chosen = settings->config ? settings->config : getenv("PROCD_CONFIG");
    const char *path = chosen && *chosen ? chosen : DEFAULT_CONFIG;
    FILE *file = fopen(path, "re");

    if (file || errno != ENOENT || path == chosen)
        read_file(settings, path, file, error);
}

static void apply_defaults(Settings *settings, char **error)
{
    for (const Setting *setting = SETTINGS; setting < SETTINGS + ARRAY_SIZE(SETTINGS); setting++)
        setting_apply(settings, setting, setting->fallback, "default", error);
}

int settings_load(Settings *settings, int argc, char **argv, char **error)
{
    *settings = (Settings){0};
    if (options_parse(settings, argc, argv, error) < 0)
        return -EINVAL;
    if (settings->action == ACTION_HELP || settings->action == ACTION_VERSION)
        return 0;
    read_environment(settings, error);
    if (!settings->private_daemon)
        read_config(settings, error);
    apply_defaults(settings, error);
    if (settings->private_daemon) {
        settings->state = settings->history = false;
        settings->log_level = LOG_ERR;
    }
    if (settings->observed_master)
        settings->state = settings->history = settings->marks = settings->cgroups =
            settings->instructions = false;
    return *error ? -EBADMSG : 0;
}

int settings_save(const Settings *settings, const char *path)
{
    CLEANUP(freep) char *fresh = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(fresh, O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");

    if (!file)
        return -errno;
    settings_print(settings, file);
    if (fclose(file) == 0 && rename(fresh, path) == 0)
        return 0;

    int error = -errno;
    unlink(fresh);
    return error;
}

bool settings_restore(Settings *settings, const char *path)
{
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    CLEANUP(freep) char *ignored = NULL;
    struct stat info;

    /* HTCondor's user can write to the folder, and the daemon may be root. */
    if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) || info.st_uid != geteuid() ||
        info.st_mode & (S_IWGRP | S_IWOTH))
        return false;
    for (size_t i = 0; i < MAX_SETTINGS; i++)
        string_set(&settings->texts[i], NULL);
    read_file(settings, path, fdopen(fd_take(&fd), "r"), &ignored);
    apply_defaults(settings, &ignored);
    return true;
}

char *settings_describe(const Settings *settings, const char *name)
{
    ptrdiff_t i = setting_find(name, strlen(name)) - SETTINGS;

    return xasprintf("%s: %s = %s", settings->sources[i], name, settings->texts[i]);
}

void settings_deinit(Settings *settings)
{
    for (size_t i = 0; i < MAX_SETTINGS; i++) {
        free(settings->texts[i]);
        free(settings->sources[i]);
    }
    free(settings->config);
    free(settings->socket);
    free(settings->history_file);
    free(settings->cgroup_parent);
}

static void print_size(int64_t bytes, FILE *out)
{
    int64_t unit = bytes % MIB == 0 ? MIB : bytes % KIB == 0 ? KIB : 1;

    fprintf(out, "%lld%s", (long long)(bytes / unit), unit == MIB ? "M" : unit == KIB ? "K" : "");
}

void settings_print(const Settings *settings, FILE *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(SETTINGS); i++) {
        const Setting *setting = &SETTINGS[i];
        const void *field = (const char *)settings + setting->offset;
        const char *text = settings->texts[i];

        fprintf(out, "%s =%s", setting->name, *text ? " " : "");
        if (setting->type == TYPE_BOOL)
            fputs(*(const bool *)field ? "yes" : "no", out);
        else if (setting->type == TYPE_SIZE)
            print_size(*(const int64_t *)field, out);
        else if (setting->type == TYPE_SECONDS && field != &settings->history_age)
            fprintf(out, "%.10g", (double)*(const int64_t *)field / SEC);
        else if (field == &settings->events)
            fputs((const char *[]){"auto", "on", "off"}[settings->events], out);
        else if (field == &settings->dialect)
            fputs(dialect_name(settings->dialect), out);
        else
            for (; *text; text++)
                fputc(setting->type == TYPE_WORD ? tolower(*text) : *text, out);
        fputc('\n', out);
    }
}

void settings_print_help(FILE *out)
{
    options_print_help(out);
    fputs("\nSettings, which may also be given as PROCD_NAME in the environment, or "
          "in\n" DEFAULT_CONFIG ":\n",
          out);
    for (const Setting *setting = SETTINGS; setting < SETTINGS + ARRAY_SIZE(SETTINGS); setting++) {
        CLEANUP(freep) char *flag = xasprintf("--%s %s", setting->name, setting->placeholder);

        for (char *c = flag; (c = strchr(c, '_'));)
            *c = '-';
        fprintf(out, "  %-36s %s", flag, setting->help);
        fprintf(out, *setting->fallback ? " (%s)\n" : "%s\n", setting->fallback);
    }
}
