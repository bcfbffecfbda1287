#include "transport/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"

#define HEARTBEAT_SECONDS 30
#define SILENT_SECONDS 300 /* much longer, since the hosts' clocks differ */

void queue_push(FrameQueue *queue, char *path, size_t size)
{
    QueuedFrame *frame = duplicate(&(QueuedFrame){path, size, NULL}, sizeof *frame);
    *(queue->first ? &queue->last->next : &queue->first) = frame;
    queue->last = frame;
    queue->count++;
    queue->bytes += (int64_t)size;
}

char *queue_pop(FrameQueue *queue)
{
    OWNED QueuedFrame *frame = queue->first;
    queue->first = frame->next;
    queue->count--;
    queue->bytes -= (int64_t)frame->size;
    return frame->path;
}

Spool spool_new(const char *root)
{
    OWNED char *name = random_name();
    Spool spool = {duplicate_text(root), {.folder = format_text("%s/%s", root, name)}, .lock = -1};
    uname(&spool.host);
    return spool;
}

static void remove_if_empty(const char *folder)
{
    OWNED_LISTING frames = list_folder(folder, ".frame");
    if (frames.count) return;
    DIR *entries = opendir(folder);
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
    rmdir(folder);
}

void spool_close(Spool *spool)
{
    if (spool->lock < 0) return;
    remove_if_empty(spool->writer.folder);
    (void)!ftruncate(spool->lock, 0); /* without a host's name, any host may take it over */
    close(spool->lock);
    spool->lock = -1;
}

static int own_folder(Spool *spool)
{
    OWNED char *lock = format_text("%s/lock", spool->writer.folder);
    if (spool->lock >= 0 && file_exists(lock)) return 0;
    /* Another process may have taken this one for dead, and removed its folder. */
    spool_close(spool);
    OWNED char *draft = format_text("%s/new", spool->writer.folder);
    if (make_folder(spool->writer.folder, 0777)) return last_status();
    const int descriptor = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0) return fail_on_path(draft);
    flock(descriptor, LOCK_EX | LOCK_NB); /* the file system may have no locks */
    const char *host_name = spool->host.nodename;
    /* It gets its name last, so that it is never seen unlocked. */
    if (write(descriptor, host_name, strlen(host_name)) < 0 || rename(draft, lock)) {
        fail_on_path(lock);
        return close(descriptor), last_status();
    }
    spool->lock = descriptor;
    return 0;
}

int spool_put(Spool *spool, const Bytes *pieces, int count)
{
    char *path = own_folder(spool) ? NULL : write_frame(&spool->writer, pieces, count);
    if (!path) return last_status();
    queue_push(&spool->waiting, path, total_size(pieces, count));
    return 0;
}

char *spool_take(Spool *spool, Bytes *frame)
{
    while (spool->waiting.first) {
        char *path = queue_pop(&spool->waiting);
        if (!read_file(path, SSIZE_MAX, frame)) return path;
        free(path); /* another process has taken this one for dead, and adopted the frame */
    }
    return NULL;
}

void spool_heartbeat(Spool *spool)
{
    if (spool->lock < 0 || monotonic_ns() < spool->next_heartbeat_ns) return;
    spool->next_heartbeat_ns = monotonic_ns() + NANOSECONDS(HEARTBEAT_SECONDS);
    futimens(spool->lock, NULL);
}

static bool is_silent(const char *path)
{
    struct stat found;
    return !stat(path, &found) && time(NULL) - found.st_mtime > SILENT_SECONDS;
}

/* Takes the lock if it can. */
static bool owner_lives(const Spool *spool, int descriptor, const char *lock)
{
    const bool locked = !flock(descriptor, LOCK_EX | LOCK_NB);
    if (!locked && errno == EWOULDBLOCK) return true;
    char owner[HOST_NAME_MAX + 1] = "";
    if (pread(descriptor, owner, HOST_NAME_MAX, 0) <= 0) return false; /* it has closed its spool */
    return !(locked && !strcmp(owner, spool->host.nodename)) && !is_silent(lock);
}

static void move_frames(Spool *spool, const char *folder)
{
    OWNED_LISTING frames = list_folder(folder, ".frame");
    for (int i = 0; i < frames.count; i++) {
        OWNED char *from = format_text("%s/%s", folder, frames.names[i]);
        OWNED char *to = format_text("%s/%s", spool->writer.folder, frames.names[i]);
        struct stat found;
        if (own_folder(spool) || stat(from, &found) || rename(from, to)) return;
        queue_push(&spool->waiting, duplicate_text(to), (size_t)found.st_size);
    }
    remove_if_empty(folder);
}

/* Returns whether the folder's owner lives. */
static bool take_over(Spool *spool, const char *folder)
{
    OWNED char *lock = format_text("%s/lock", folder);
    /* Without a lock, its owner is making the folder or another process is removing it. */
    if (!file_exists(lock) && !is_silent(folder)) return false;
    const int descriptor = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return false;
    const bool lives = owner_lives(spool, descriptor, lock);
    if (!lives) move_frames(spool, folder);
    close(descriptor);
    return lives;
}

void spool_adopt(Spool *spool)
{
    OWNED_LISTING folders = list_folder(spool->root, "");
    Random random = unseeded_random();
    for (int live = 0; folders.count && live < MAX_LIVE_PROBES;) {
        char **chosen = &folders.names[random_bits(&random) % (uint64_t)folders.count];
        OWNED char *folder = format_text("%s/%s", spool->root, *chosen);
        free(*chosen);
        *chosen = folders.names[--folders.count];
        if (strcmp(folder, spool->writer.folder)) live += take_over(spool, folder);
    }
}

void spool_free(Spool *spool)
{
    while (spool->waiting.first) free(queue_pop(&spool->waiting));
    if (spool->lock >= 0) close(spool->lock);
    free(spool->writer.folder);
    free(spool->root);
}
