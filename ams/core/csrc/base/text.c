#include "base/text.h"

#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The host's settings that change how numbers are printed and parsed. */
typedef struct {
    locale_t locale;
    fenv_t floats;
} NumberSettings;

static NumberSettings use_default_settings(void)
{
    NumberSettings hosts = {.locale = uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0))};
    fegetenv(&hosts.floats);
    fesetenv(FE_DFL_ENV);
    return hosts;
}

static void restore_settings(const NumberSettings *hosts)
{
    fesetenv(&hosts->floats);
    freelocale(uselocale(hosts->locale));
}

/* Returns the place for `count` more bytes, which are followed by a zero. */
static char *extend(Text *text, size_t count)
{
    if (text->size + count >= text->capacity)
        text->data = resize(text->data, text->capacity = 2 * (text->size + count) + 32);
    text->size += count;
    text->data[text->size] = 0;
    return text->data + text->size - count;
}

static void append_values(Text *text, const char *format, va_list values)
{
    va_list again;
    va_copy(again, values);
    const size_t count = (size_t)vsnprintf(NULL, 0, format, values);
    vsnprintf(extend(text, count), count + 1, format, again);
    va_end(again);
}

void append(Text *text, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    append_values(text, format, values);
    va_end(values);
}

char *format_text(const char *format, ...)
{
    Text text = {0};
    va_list values;
    va_start(values, format);
    append_values(&text, format, values);
    va_end(values);
    return text.data;
}

void append_bytes(Text *text, const void *bytes, size_t count)
{
    memcpy(extend(text, count), bytes, count);
}

void append_hex(Text *text, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        append_bytes(text,
                     (char[]){"0123456789abcdef"[bytes[i] >> 4], "0123456789abcdef"[bytes[i] & 15]},
                     2);
}

void append_number(Text *text, double number)
{
    const NumberSettings hosts = use_default_settings();
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", number); /* which keeps 0.01 readable */
    if (strtod(digits, NULL) != number) snprintf(digits, sizeof digits, "%.17g", number);
    if (isfinite(number))
        append(text, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
    else
        append(text, "%s", isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
    restore_settings(&hosts);
}

double parse_number(const char *text, char **end)
{
    const NumberSettings hosts = use_default_settings();
    const double number = strtod(text, end);
    restore_settings(&hosts);
    return number;
}

int32_t next_code_point(const char **text)
{
    static const int32_t SMALLEST[] = {0, 0x80, 0x800, 0x10000}; /* by the bytes that follow */
    const uint8_t first = (uint8_t)*(*text)++;
    if (first < 0x80) return first;
    if (first < 0xc0 || first >= 0xf8) return -1;
    const int following = 1 + (first >= 0xe0) + (first >= 0xf0);
    int32_t point = first & (0x3f >> following);
    for (int i = 0; i < following; i++) {
        if ((**text & 0xc0) != 0x80) return -1;
        point = point << 6 | (*(*text)++ & 0x3f);
    }
    const bool surrogate = point >= 0xd800 && point < 0xe000;
    return point < SMALLEST[following] || point > 0x10ffff || surrogate ? -1 : point;
}
