/* Strings that grow, and numbers in them that do not depend on the host's locale. */
#ifndef AMS_TEXT_H
#define AMS_TEXT_H

#include <stdint.h>

#include "base/error.h"

/* It starts as {0}. After any append, `data` ends in a zero byte, and the owner frees it. */
typedef struct {
    char *data;
    size_t size, capacity;
} Text;

void append(Text *text, const char *format, ...) PRINTF(2);
void append_bytes(Text *text, const void *bytes, size_t count);
void append_hex(Text *text, const uint8_t *bytes, size_t count);

/* With enough digits to be read back exactly. NaN and infinity are spelt as Python's JSON does. */
void append_number(Text *text, double number);

/* A new string. */
char *format_text(const char *format, ...) PRINTF(1);

/* `strtod` in the C locale. */
double parse_number(const char *text, char **end);

/* Returns the code point at `*text` and moves past it, or returns -1 if it is not UTF-8. */
int32_t next_code_point(const char **text);

#endif
