/* A rank's end of the directory transport: frames out and publications in, as files that appear by
   rename in `exchange/` of a store or of a relay's folder. */
#ifndef AMS_DIRECTORY_H
#define AMS_DIRECTORY_H

#include "base/text.h"
#include "transport/frame.h"

/* Adds frames to a folder, under names that sort by time. It starts as {folder}. */
typedef struct {
    char *folder;
    double allowance; /* bytes that may be written before the disk is asked for its space again */
    int64_t next_check_ns;
} FrameWriter;

/* The frame's path as a new string, or NULL with an error, such as that the disk is nearly full. */
char *write_frame(FrameWriter *writer, const Bytes *pieces, int count);

size_t total_size(const Bytes *pieces, int count);

/* Which model a domain is to use. The highest `sequence` counts. */
typedef struct {
    uint64_t sequence; /* 0 if there is no publication */
    uint32_t version;  /* 0 if there is no model */
    char *schema;      /* as JSON, or NULL once the domain has been removed */
    Bytes model, file; /* the first is within the second */
} Publication;

/* Takes over `file`. Whatever the status, `publication_free` must follow. */
int decode_publication(Bytes file, Publication *publication);
void publication_free(Publication *publication);

/* The number of a domain's newest publication under `root`, or 0. */
uint64_t last_sequence(const char *root, const char *domain);

/* Reads that publication, if its number is above `after`. `publication_free` must follow. */
int read_publication(const char *root, const char *domain, uint64_t after,
                     Publication *publication);

/* Follows the journal in which publishers name each domain that they publish, so that a rank need
   not look into every folder. It starts as {0}. */
typedef struct {
    int64_t offset;
    Text names; /* the lines that the last read found */
} Journal;

void journal_read(Journal *journal, const char *root);
bool journal_names(const Journal *journal, const char *domain);

#endif
