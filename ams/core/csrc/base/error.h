/* How the core reports failures, and how it allocates. */
#ifndef AMS_ERROR_H
#define AMS_ERROR_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(default)
#include "ams.h"
#pragma GCC visibility pop

#define MESSAGE_BYTES 2048
#define PRINTF(position) __attribute__((format(printf, position, position + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* A status beside those of AMSStatus: a frame or a model cannot be read. */
enum { ERROR_FORMAT = 100 };

/* Sets this thread's last error, and returns `status`. The arguments may include `last_error()`. */
int fail(int status, const char *format, ...) PRINTF(2);

/* The same for a system call on `path` that has set errno. */
int fail_on_path(const char *path);

/* Puts "SUBJECT: " before the last error, and returns its status. */
int name_error(const char *subject);

const char *last_error(void);
int last_status(void);

/* Counts this thread's failures, which shows whether one has happened in a callback. */
unsigned failure_count(void);

/* Zeroed memory for the core's own small records. The process aborts if there is none. Memory
   that grows with a call or a model comes from `malloc`, and its lack is an ordinary error. */
void *new_array(size_t count, size_t size);
#define NEW(type) ((type *)new_array(1, sizeof(type)))
void *new_aligned(size_t bytes); /* on a cache line; `bytes` is a multiple of 64 */
#define NEW_ALIGNED(type) ((type *)new_aligned(sizeof(type)))
void *resize(void *memory, size_t bytes);
void *duplicate(const void *memory, size_t bytes);
char *duplicate_text(const char *text);

/* Declares a pointer that is freed when it goes out of scope. */
#define OWNED __attribute__((cleanup(free_owned)))
void free_owned(void *pointer_to_pointer);

#endif
