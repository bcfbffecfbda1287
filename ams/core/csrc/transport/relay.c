#include "transport/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checksums.h"
#include "base/clock.h"
#include "base/host.h"
#include "base/json.h"
#include "data/names.h"

#define CHECK_SECONDS 0.5
#define MAX_BACK_OFF_SECONDS 30
#define HEALTHY_SECONDS 10 /* a relay that has lived so long did not fail to start */
#define SMALL_FILE_BYTES (1 << 20)
#define INHERITED_LOCK 3 /* the descriptor under which a relay finds its lock */

char *user_folder(void)
{
    /* A job often inherits a TMPDIR that exists only on the login node. */
    const char *chosen = variable("TMPDIR");
    OWNED char *temporary = absolute_path(access(chosen, W_OK | X_OK) ? "/tmp" : chosen);
    return format_text("%s/ams-%u", temporary, geteuid());
}

/* The host's name counts because several hosts may share one temporary folder. A credentials file
   counts by its contents, wherever it lies. */
char *relay_folder(const char *broker, const char *namespace_name)
{
    struct utsname system;
    uname(&system);
    Text key = {0}, folder = {0};
    append(&key, "%s\n%s\n", system.nodename, namespace_name);
    Bytes file = {0};
    if (strstr(broker, "://") || read_file(broker, SMALL_FILE_BYTES, &file))
        append(&key, "%s", broker);
    else
        append_bytes(&key, file.data, file.size);
    uint8_t digest[32];
    sha256(key.data, key.size, digest);
    free(file.data);
    free(key.data);
    OWNED char *parent = user_folder();
    append(&folder, "%s/", parent);
    append_hex(&folder, digest, 16);
    return folder.data;
}

/* Anyone can make a folder of any name in the temporary folder, so its owner is checked. */
int make_private_folder(const char *folder)
{
    struct stat found;
    if ((mkdir(folder, 0700) && errno != EEXIST) || lstat(folder, &found))
        return fail_on_path(folder);
    if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid() || found.st_mode & 022)
        return errno = EPERM,
               fail(AMS_ERROR_OTHER, "it is not a private folder of this user: '%s'", folder);
    /* After a clean-up, the write of a file in it may have made it again with the usual mode. */
    return found.st_mode & 077 && chmod(folder, 0700) ? fail_on_path(folder) : 0;
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* This process's variables, but of AMS's only those that a relay needs. A password is safe there,
   and not on a command line. The list ends with NULL. */
static char **relay_environment(const Settings *settings, const char *site)
{
    Listing variables = {0};
    for (char **entry = environ; entry && *entry; entry++)
        if (!starts_with(*entry, "AMS_") && !starts_with(*entry, "PYTHONPATH=") &&
            !(host.ignores_python_home && starts_with(*entry, "PYTHONHOME=")))
            add_name(&variables, duplicate_text(*entry));
    const char *broker = settings->broker, *path = variable("PYTHONPATH");
    OWNED char *located = strstr(broker, "://") ? duplicate_text(broker) : absolute_path(broker);
    add_name(&variables, format_text("AMS_BROKER=%s", located));
    add_name(&variables, format_text("AMS_NAMESPACE=%s", settings->namespace_name));
    add_name(&variables, format_text("AMS_SPOOL=%s", settings->spool));
    /* The program may have found this package through a path that it added itself. */
    add_name(&variables, format_text("PYTHONPATH=%s%s%s", site, *site && *path ? ":" : "", path));
    add_name(&variables, NULL);
    return variables.names;
}

static void set_obstacle(RelaySupervisor *supervisor, char *obstacle)
{
    free(supervisor->obstacle);
    supervisor->obstacle = obstacle;
}

RelaySupervisor supervisor_new(const Settings *settings)
{
    RelaySupervisor supervisor = {
        .folder = relay_folder(settings->broker, settings->namespace_name), .membership = -1};
    char python[PATH_MAX], site[PATH_MAX] = "";
    if (host.find_python(python, site))
        set_obstacle(&supervisor, format_text("cannot start a relay: %s", last_error()));
    else
        supervisor.python = duplicate_text(python);
    supervisor.environment = relay_environment(settings, site);
    return supervisor;
}

/* False once the file has been removed: its lock then keeps nobody out. */
static bool is_current(int descriptor, const char *folder, const char *name)
{
    OWNED char *path = format_text("%s/%s", folder, name);
    struct stat held, named;
    return !fstat(descriptor, &held) && !stat(path, &named) && held.st_ino == named.st_ino &&
           held.st_dev == named.st_dev;
}

/* Sets `*descriptor` to a lock on a file of the folder, or to -1 if another process is in the way
   or a relay has just removed the folder. Returns a status. */
static int try_lock(const char *folder, const char *name, int kind, int *descriptor)
{
    OWNED char *parent = duplicate_text(folder), *path = format_text("%s/%s", folder, name);
    *strrchr(parent, '/') = 0;
    *descriptor = -1;
    if (make_private_folder(parent) || make_folder(folder, 0700)) return last_status();
    const int opened = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (opened < 0) return errno == ENOENT ? 0 : fail_on_path(path);
    const bool locked = !flock(opened, kind | LOCK_NB);
    const int status = locked || errno == EWOULDBLOCK ? 0 : fail_on_path(path);
    if (locked && is_current(opened, folder, name))
        *descriptor = opened;
    else
        close(opened);
    return status;
}

static void write_wish(const RelaySupervisor *supervisor, const char *domain)
{
    OWNED char *name = folder_name(domain);
    OWNED char *path = format_text("%s/wanted/%s", supervisor->folder, name);
    if (!file_exists(path)) atomic_write(path, &(Bytes){(char *)domain, strlen(domain)}, 1);
}

void supervisor_want(RelaySupervisor *supervisor, const char *domain)
{
    add_name(&supervisor->wanted, duplicate_text(domain));
    if (supervisor->membership >= 0) write_wish(supervisor, domain);
}

static int join(RelaySupervisor *supervisor)
{
    if (supervisor->membership >= 0) {
        if (is_current(supervisor->membership, supervisor->folder, "ranks.lock")) return 0;
        close(supervisor->membership); /* the folder was cleaned away */
    }
    const int status = try_lock(supervisor->folder, "ranks.lock", LOCK_SH, &supervisor->membership);
    for (int i = 0; supervisor->membership >= 0 && i < supervisor->wanted.count; i++)
        write_wish(supervisor, supervisor->wanted.names[i]);
    return status;
}

/* The shell ends at once, so the relay is no child that the program could wait for. */
static int spawn_relay(const RelaySupervisor *supervisor, int lock, const char *log)
{
    char *command[] = {"/bin/sh", "-c",        "\"$@\" &",         "sh", supervisor->python, "-P",
                       "-m",      "ams.relay", supervisor->folder, NULL};
    /* A higher number, since a descriptor that is copied onto itself may stay close-on-exec. */
    const int copy = fcntl(lock, F_DUPFD_CLOEXEC, INHERITED_LOCK + 1);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, copy, INHERITED_LOCK);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_APPEND,
                                     0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    pid_t shell;
    const int number =
        posix_spawn(&shell, *command, &files, &attributes, command, supervisor->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(copy);
    if (number) return errno = number, fail_on_path(*command);
    while (waitpid(shell, NULL, 0) < 0 && errno == EINTR) continue;
    return 0;
}

static int start_relay(RelaySupervisor *supervisor, int lock, int64_t now)
{
    OWNED char *log = format_text("%s/relay.log", supervisor->folder);
    OWNED char *status = format_text("%s/status.json", supervisor->folder);
    const bool quick =
        supervisor->last_start_ns && now - supervisor->last_start_ns < NANOSECONDS(HEALTHY_SECONDS);
    supervisor->quick_starts = quick ? supervisor->quick_starts + 1 : 0;
    supervisor->last_start_ns = now;
    if (supervisor->quick_starts >= 2) {
        set_obstacle(supervisor, format_text("the relay keeps ending; its log is %s", log));
        supervisor->next_check_ns =
            now + NANOSECONDS(fmin(MAX_BACK_OFF_SECONDS, supervisor->quick_starts));
    }
    unlink(status); /* that of a killed relay would mislead */
    return spawn_relay(supervisor, lock, log);
}

static int ensure_running(RelaySupervisor *supervisor, int64_t now)
{
    if (join(supervisor)) return last_status();
    if (supervisor->membership < 0) return 0;
    supervisor->next_check_ns = now + NANOSECONDS(CHECK_SECONDS);
    if (!supervisor->python) return 0;
    int lock;
    if (try_lock(supervisor->folder, "relay.lock", LOCK_EX, &lock)) return last_status();
    if (lock < 0) {
        if (now - supervisor->last_start_ns > NANOSECONDS(HEALTHY_SECONDS))
            set_obstacle(supervisor, NULL);
        return 0;
    }
    const int status = start_relay(supervisor, lock, now);
    close(lock);
    return status;
}

static void read_status(RelaySupervisor *supervisor)
{
    OWNED char *path = format_text("%s/status.json", supervisor->folder);
    Bytes file = {0};
    const bool found = supervisor->membership >= 0 && !read_file(path, SMALL_FILE_BYTES, &file);
    OWNED_JSON *json = found ? json_parse(file.data, file.size) : NULL;
    free(file.data);
    const Json *said = supervisor->obstacle && !json_flag(json, "connected") ? NULL : json;
    RelayStatus *status = &supervisor->status;
    free(status->spool);
    *status = (RelayStatus){
        .connected = json_flag(said, "connected"),
        .was_connected = json_flag(said, "was_connected"),
        .spool = json_string(said, "spool") ? duplicate_text(json_string(said, "spool")) : NULL,
        .spooled_frames = json_number(said, "spooled_frames", 0),
        .spooled_bytes = json_number(said, "spooled_bytes", 0),
        .parts_heard = json_number(said, "parts_heard", 0),
    };
    snprintf(status->problem, sizeof status->problem, "%s",
             (said ? json_string(said, "problem") : supervisor->obstacle) ?: "");
}

static void log_new_problem(RelaySupervisor *supervisor)
{
    /* Its kind is the text before the cause, which changes from one attempt to the next. */
    const char *problem = supervisor->status.problem, *cause = strstr(problem, ": ");
    if (!*problem) return;
    OWNED char *kind = format_text("%.*s", cause ? (int)(cause - problem) : INT_MAX, problem);
    for (int i = 0; i < supervisor->logged.count; i++)
        if (!strcmp(kind, supervisor->logged.names[i])) return;
    add_name(&supervisor->logged, duplicate_text(kind));
    log_message(LOG_WARNING, "%s; trying again", problem);
}

void supervisor_poll(RelaySupervisor *supervisor)
{
    const int64_t now = monotonic_ns();
    if (now >= supervisor->next_check_ns && ensure_running(supervisor, now)) {
        supervisor->next_check_ns = now + NANOSECONDS(HEALTHY_SECONDS);
        set_obstacle(supervisor, format_text("cannot start a relay: %s; set TMPDIR to a folder on "
                                             "this node",
                                             last_error()));
    }
    read_status(supervisor);
    log_new_problem(supervisor);
}

bool broker_unreachable(const RelayStatus *status)
{
    return *status->problem && !status->was_connected;
}

void supervisor_free(RelaySupervisor *supervisor)
{
    if (supervisor->membership >= 0) close(supervisor->membership);
    for (char **entry = supervisor->environment; *entry; entry++) free(*entry);
    free_listing(&supervisor->wanted);
    free_listing(&supervisor->logged);
    void *parts[] = {supervisor->folder, supervisor->status.spool, supervisor->environment,
                     supervisor->python, supervisor->obstacle};
    for (int i = 0; i < COUNT_OF(parts); i++) free(parts[i]);
}
