#include "transport/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "data/names.h"

/* The simulation needs the disk for its own output, so frames leave this much of it free. */
#define RESERVE_BYTES (1 << 30)
#define RESERVE_SHARE 0.02
/* Asking a parallel file system for its free space is slow. A writer asks again after this time, or
   once it has used its share of the space, if so many others write too. */
#define CHECK_SECONDS 60
#define ASSUMED_WRITERS 1000

#define MAX_PUBLICATION_BYTES ((1 << 28) + 2 * MAX_HEADER_BYTES)
#define MAX_JOURNAL_BYTES (1 << 20)

size_t total_size(const Bytes *pieces, int count)
{
    size_t size = 0;
    while (count) size += pieces[--count].size;
    return size;
}

static int check_space(FrameWriter *writer, double needed)
{
    struct statvfs disk;
    if (make_folder(writer->folder, 0777)) return last_status();
    if (statvfs(writer->folder, &disk)) return fail_on_path(writer->folder);
    const double block = (double)disk.f_frsize, total = block * (double)disk.f_blocks;
    const double spare = block * (double)disk.f_bavail - fmin(RESERVE_BYTES, RESERVE_SHARE * total);
    writer->allowance = spare / ASSUMED_WRITERS;
    writer->next_check_ns = monotonic_ns() + NANOSECONDS(CHECK_SECONDS);
    if (needed <= spare) return 0;
    return errno = ENOSPC, fail(AMS_ERROR_OTHER, "the disk is nearly full: '%s'", writer->folder);
}

char *write_frame(FrameWriter *writer, const Bytes *pieces, int count)
{
    const double size = (double)total_size(pieces, count);
    const bool due = size > writer->allowance || monotonic_ns() >= writer->next_check_ns;
    if (due && check_space(writer, size)) return NULL;
    writer->allowance -= size;
    OWNED char *name = random_name();
    char *path = format_text("%s/%020" PRId64 "-%s.frame", writer->folder, wall_clock_ns(), name);
    return atomic_write(path, pieces, count) ? free(path), NULL : path;
}

int decode_publication(Bytes file, Publication *publication)
{
    *publication = (Publication){.file = file};
    Frame frame;
    if (open_frame(file, MAX_PUBLICATION_BYTES, &frame)) return last_status();
    OWNED_JSON *header = json_parse(frame.header.data, frame.header.size);
    const int64_t version = json_count(json_member(header, "version", JSON_NUMBER), UINT32_MAX);
    if (version < 0) return fail(ERROR_FORMAT, "the publication is malformed: it has no version");
    const Json *schema = json_member(header, "schema", JSON_OBJECT);
    if (schema)
        publication->schema =
            format_text("%.*s", (int)schema->length, (char *)frame.header.data + schema->start);
    publication->sequence = frame.envelope.sequence;
    publication->version = (uint32_t)version;
    publication->model = frame.payload;
    return 0;
}

void publication_free(Publication *publication)
{
    free(publication->schema);
    free(publication->file.data);
    *publication = (Publication){0};
}

static char *publications_folder(const char *root, const char *domain)
{
    OWNED char *name = folder_name(domain);
    return format_text("%s/exchange/published/%s", root, name);
}

uint64_t last_sequence(const char *root, const char *domain)
{
    OWNED char *folder = publications_folder(root, domain);
    OWNED_LISTING files = list_folder(folder, ".frame");
    uint64_t last = 0;
    for (int i = 0; i < files.count; i++) {
        const char *name = files.names[i];
        const uint64_t number = strtoull(name, NULL, 10);
        if (!strcmp(name + strspn(name, "0123456789"), ".frame") && number > last) last = number;
    }
    return last;
}

int read_publication(const char *root, const char *domain, uint64_t after, Publication *publication)
{
    *publication = (Publication){0};
    OWNED char *folder = publications_folder(root, domain);
    for (uint64_t sequence; (sequence = last_sequence(root, domain)) > after; after = sequence) {
        OWNED char *path = format_text("%s/%020" PRIu64 ".frame", folder, sequence);
        Bytes file;
        if (!read_file(path, MAX_PUBLICATION_BYTES, &file))
            return decode_publication(file, publication);
        if (errno != ENOENT) return last_status(); /* or else a newer one has just replaced it */
    }
    return 0;
}

void journal_read(Journal *journal, const char *root)
{
    journal->names.size = 0;
    OWNED char *path = format_text("%s/exchange/published/journal", root);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC); /* NFS looks for changes only at an open */
    if (descriptor < 0 && errno == ENOENT) { /* and would go on reporting it missing for a minute */
        OWNED char *folder = format_text("%s/exchange/published", root);
        if (!make_folder(folder, 0777))
            descriptor = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    }
    if (descriptor < 0) return;
    struct stat found;
    if (!fstat(descriptor, &found) && found.st_size != journal->offset) {
        const int64_t start =
            journal->offset < found.st_size ? journal->offset : 0; /* if emptied */
        const size_t size = (size_t)fmin((double)(found.st_size - start), MAX_JOURNAL_BYTES);
        OWNED char *lines = new_array(size, 1);
        if (pread(descriptor, lines, size, start) > 0) append_bytes(&journal->names, lines, size);
        journal->offset = found.st_size;
    }
    close(descriptor);
}

bool journal_names(const Journal *journal, const char *domain)
{
    if (!journal->names.size) return false;
    OWNED char *name = folder_name(domain);
    return memmem(journal->names.data, journal->names.size, name, strlen(name));
}
