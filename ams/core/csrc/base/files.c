#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"

/* For a larger write Linux takes huge pages, which a virtual machine can be slow to provide. */
#define WRITE_BYTES (1 << 18)

static int read_all(int descriptor, const char *path, size_t limit, Bytes *file)
{
    struct stat found;
    if (fstat(descriptor, &found)) return fail_on_path(path);
    const size_t size = (size_t)found.st_size;
    if (size > limit)
        return errno = EFBIG,
               fail(ERROR_FORMAT, "it is larger than the limit of %zu MiB", limit >> 20);
    if (!(file->data = malloc(size + 1))) return fail_on_path(path);
    for (ssize_t got = 1; got && file->size < size; file->size += got > 0 ? (size_t)got : 0) {
        got = read(descriptor, (char *)file->data + file->size, size - file->size);
        if (got < 0 && errno != EINTR) return fail_on_path(path);
    }
    return 0;
}

int read_file(const char *path, size_t limit, Bytes *file)
{
    *file = (Bytes){0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return fail_on_path(path);
    const int status = read_all(descriptor, path, limit, file), number = errno;
    close(descriptor);
    if (status) free(file->data), *file = (Bytes){0};
    errno = number;
    return status;
}

static bool write_all(int descriptor, Bytes piece)
{
    for (size_t done = 0; done < piece.size;) {
        const size_t left = piece.size - done;
        const ssize_t written =
            write(descriptor, (char *)piece.data + done, left < WRITE_BYTES ? left : WRITE_BYTES);
        if (written < 0 && errno != EINTR) return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

int atomic_write(const char *path, const Bytes *pieces, int count)
{
    OWNED char *folder = duplicate_text(path), *name = random_name();
    *strrchr(folder, '/') = 0;
    OWNED char *draft = format_text("%s/.%s.part", folder, name);
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    /* The folder is made only if it is missing: on a shared file system each call is slow. */
    int descriptor = open(draft, flags, 0666);
    if (descriptor < 0 && errno == ENOENT && !make_folder(folder, 0777))
        descriptor = open(draft, flags, 0666);
    if (descriptor < 0) return fail_on_path(folder);

    bool written = true;
    for (int i = 0; written && i < count; i++) written = write_all(descriptor, pieces[i]);
    if (!close(descriptor) && written && !rename(draft, path)) return 0;
    const int number = errno;
    unlink(draft);
    errno = number;
    return fail_on_path(path);
}

int make_folder(const char *path, int mode)
{
    if (!mkdir(path, (mode_t)mode) || errno == EEXIST) return 0;
    const char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path) return fail_on_path(path);
    OWNED char *parent = format_text("%.*s", (int)(slash - path), path);
    if (make_folder(parent, 0777)) return last_status();
    return !mkdir(path, (mode_t)mode) || errno == EEXIST ? 0 : fail_on_path(path);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void add_name(Listing *listing, char *name)
{
    listing->names = resize(listing->names, sizeof name * (size_t)(listing->count + 1));
    listing->names[listing->count++] = name;
}

Listing list_folder(const char *folder, const char *suffix)
{
    Listing listing = {0};
    DIR *entries = opendir(folder);
    if (!entries) return listing;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        const size_t length = strlen(name), wanted = strlen(suffix);
        if (*name == '.' || length < wanted || strcmp(name + length - wanted, suffix)) continue;
        add_name(&listing, duplicate_text(name));
    }
    closedir(entries);
    if (listing.count) qsort(listing.names, (size_t)listing.count, sizeof(char *), compare_names);
    return listing;
}

void free_listing(Listing *listing)
{
    while (listing->count) free(listing->names[--listing->count]);
    free(listing->names);
}

bool file_exists(const char *path) { return !access(path, F_OK); }

char *absolute_path(const char *path)
{
    OWNED char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    return here ? format_text("%s/%s", here, path) : duplicate_text(path);
}

char *random_name(void)
{
    uint8_t bytes[16];
    Text name = {0};
    random_bytes(bytes, sizeof bytes);
    append_hex(&name, bytes, sizeof bytes);
    return name.data;
}
