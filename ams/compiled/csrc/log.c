#include "log.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "data/settings.h"

static const char *const LEVEL_NAMES[] = {"DEBUG", "INFO", "WARNING",
                                          "ERROR"}; /* 10 apart, from 10 */

/* Guarded by the core's lock. Without any of the variables, messages go bare to standard error. */
static struct {
    char *variables; /* that it was made from */
    bool configured;
    int lowest_level, rank;
    char *path; /* or NULL */
} config = {.lowest_level = LOG_WARNING};

static char *file_name(const char *prefix, int rank)
{
    struct utsname system;
    uname(&system);
    Text name = {0};
    bool placed = false;
    while (*prefix)
        if (!strncmp(prefix, "<RID>", 5) || !strncmp(prefix, "<PID>", 5)) {
            append(&name, ".%s.%d", system.nodename, prefix[1] == 'R' ? rank : getpid());
            prefix += 5, placed = true;
        } else {
            append_bytes(&name, prefix++, 1);
        }
    if (!placed) append(&name, ".%s.%d", system.nodename, rank);
    append(&name, ".log");
    return name.data;
}

static int open_log(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

/* A new string, or NULL if the file cannot be written. */
static char *log_path(const char *folder, const char *prefix, int rank)
{
    OWNED char *name = file_name(*prefix ? prefix : "ams", rank);
    OWNED char *joined =
        *folder && *name != '/' ? format_text("%s/%s", folder, name) : duplicate_text(name);
    char *path = absolute_path(joined);
    OWNED char *parent = format_text("%.*s", (int)(strrchr(path, '/') - path) + 1, path);
    const int descriptor = make_folder(parent, 0777) ? -1 : open_log(path);
    if (descriptor >= 0) return close(descriptor), path;
    log_message(LOG_WARNING, "cannot write the log to %s: %m", path);
    return free(path), NULL;
}

void configure_log(void)
{
    const char *level = variable("AMS_LOG_LEVEL"), *folder = variable("AMS_LOG_DIR"),
               *prefix = variable("AMS_LOG_PREFIX");
    OWNED char *variables = format_text("%s\n%s\n%s\n%d", level, folder, prefix, detect_rank());
    WITH_CORE_LOCK;
    if (config.variables && !strcmp(variables, config.variables)) return;
    free(config.variables), free(config.path);
    config.variables = duplicate_text(variables);
    config.configured = *level || *folder || *prefix;
    config.rank = detect_rank();
    config.path = *folder || *prefix ? log_path(folder, prefix, config.rank) : NULL;
    config.lowest_level = 0;
    for (int i = 0; i < COUNT_OF(LEVEL_NAMES); i++)
        if (!strcasecmp(*level ? level : "warning", LEVEL_NAMES[i]))
            config.lowest_level = 10 * (i + 1);
    if (config.lowest_level) return;
    config.lowest_level = LOG_WARNING;
    log_message(LOG_WARNING, "AMS_LOG_LEVEL is '%s', but must be debug, info, warning, error",
                level);
}

static void append_prefix(Text *line, LogLevel level, int rank)
{
    struct utsname system;
    uname(&system);
    const int64_t milliseconds = wall_clock_ns() / 1000000;
    struct tm parts;
    char when[32];
    strftime(when, sizeof when, "%F %T", localtime_r(&(time_t){milliseconds / 1000}, &parts));
    append(line, "[AMS:%s:%s:%d:%d] %s,%03d ", LEVEL_NAMES[level / 10 - 1], system.nodename, rank,
           getpid(), when, (int)(milliseconds % 1000));
}

/* No control character from a name or a path may reach a terminal. */
static void append_printable(Text *line, const char *text)
{
    while (*text) {
        const char *start = text;
        const int32_t point = next_code_point(&text);
        if ((point < ' ' && point != '\n' && point != '\t') || (point >= 0x7f && point < 0xa0))
            append(line, "\\x%02x", point < 0 ? (uint8_t)*start : point);
        else
            append_bytes(line, start, (size_t)(text - start));
    }
}

void write_log(LogLevel level, const char *message)
{
    lock_core();
    const bool wanted = (int)level >= config.lowest_level, prefixed = config.configured;
    const int rank = config.rank;
    OWNED char *path = wanted && config.path ? duplicate_text(config.path) : NULL;
    unlock_core();
    if (!wanted) return;
    Text line = {0};
    if (prefixed) append_prefix(&line, level, rank);
    append_printable(&line, message);
    append(&line, "\n");
    const int descriptor = path ? open_log(path) : STDERR_FILENO;
    (void)!write(descriptor, line.data, line.size);
    if (path && descriptor >= 0) close(descriptor);
    free(line.data);
}
