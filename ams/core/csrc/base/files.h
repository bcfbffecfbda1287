/* Whole files and folders. Functions that return a status leave errno set when they fail. */
#ifndef AMS_FILES_H
#define AMS_FILES_H

#include <stdint.h>

#include "base/error.h"

typedef struct {
    void *data;
    size_t size;
} Bytes;

/* The caller frees `file->data`. A file of more than `limit` bytes is an ERROR_FORMAT. */
int read_file(const char *path, size_t limit, Bytes *file);

/* Writes the pieces to a hidden name and renames that, so that a reader sees all or nothing.
   It makes the folder if it is missing. It does not sync. */
int atomic_write(const char *path, const Bytes *pieces, int count);

/* With its parents. One that exists is no error. */
int make_folder(const char *path, int mode);

/* A list of strings. It starts as {0}. */
typedef struct {
    char **names;
    int count;
} Listing;

/* The list takes over `name`. */
void add_name(Listing *listing, char *name);

/* The sorted names in a folder that end in `suffix` and are not hidden. A missing one has none. */
Listing list_folder(const char *folder, const char *suffix);
void free_listing(Listing *listing);
#define OWNED_LISTING __attribute__((cleanup(free_listing))) Listing

bool file_exists(const char *path);

/* A new string: the path from the root, with no link resolved. */
char *absolute_path(const char *path);

/* A new string of 32 random hex digits. */
char *random_name(void);

#endif
