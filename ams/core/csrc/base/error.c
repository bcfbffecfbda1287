#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct {
    char message[MESSAGE_BYTES];
    int status;
    unsigned count;
} error;

int fail(int status, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    strcpy(error.message, message);
    error.count++;
    return error.status = status;
}

int fail_on_path(const char *path)
{
    const int number = errno;
    fail(AMS_ERROR_OTHER, "%m: '%s'", path);
    errno = number;
    return AMS_ERROR_OTHER;
}

int name_error(const char *subject) { return fail(error.status, "%s: %s", subject, error.message); }

const char *last_error(void) { return error.message; }

int last_status(void) { return error.status; }

unsigned failure_count(void) { return error.count; }

static void *checked(void *memory)
{
    if (memory) return memory;
    fputs("AMS: out of memory\n", stderr);
    abort();
}

void *resize(void *memory, size_t bytes) { return checked(realloc(memory, bytes ? bytes : 1)); }

void *new_aligned(size_t bytes) { return memset(checked(aligned_alloc(64, bytes)), 0, bytes); }

void *new_array(size_t count, size_t size)
{
    return memset(resize(NULL, count * size), 0, count * size);
}

void *duplicate(const void *memory, size_t bytes)
{
    return bytes ? memcpy(resize(NULL, bytes), memory, bytes) : resize(NULL, 0);
}

char *duplicate_text(const char *text) { return duplicate(text, strlen(text) + 1); }

void free_owned(void *pointer_to_pointer) { free(*(void **)pointer_to_pointer); }
