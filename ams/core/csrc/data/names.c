#include "data/names.h"

#include <string.h>

#include "base/checksums.h"
#include "base/text.h"

#define MAX_NAME_BYTES 255
#define MAX_NAMESPACE_BYTES 100
#define READABLE_BYTES 32

static bool is_ascii_alphanumeric(int32_t point)
{
    return (point >= '0' && point <= '9') || ((point | 32) >= 'a' && (point | 32) <= 'z');
}

/* Unicode's categories Cc, Zl and Zp. */
static bool is_control(int32_t point)
{
    return point < ' ' || (point >= 0x7f && point < 0xa0) || point == 0x2028 || point == 0x2029;
}

/* Unicode's category Zs. */
static bool is_space(int32_t point)
{
    return point == ' ' || point == 0xa0 || point == 0x1680 ||
           (point >= 0x2000 && point <= 0x200a) || point == 0x202f || point == 0x205f ||
           point == 0x3000;
}

const char *domain_name_problem(const char *name)
{
    if (strlen(name) > MAX_NAME_BYTES) return "must be at most 255 bytes long";
    if (strpbrk(name, "/\\")) return "must not contain a slash";
    bool blank = true;
    for (const char *at = name; *at;) {
        const int32_t point = next_code_point(&at);
        if (point < 0) return "must not contain stray bytes: it must be UTF-8";
        if (is_control(point)) return "must not contain control characters";
        blank &= is_space(point);
    }
    return blank || !strcmp(name, ".") || !strcmp(name, "..") ? "must not be blank, '.' or '..'"
                                                              : NULL;
}

int check_label(const char *what, const char *label, int limit)
{
    bool usable = label && *label;
    int length = 0;
    for (const char *at = label; usable && *at;) /* a stray byte counts as a control character */
        usable = !is_control(next_code_point(&at)) && ++length <= limit;
    if (usable) return 0;
    return fail(AMS_ERROR_INPUT, "%s has 1 to %d printable characters in UTF-8, but got '%.60s'",
                what, limit, label ?: "");
}

int check_namespace(const char *name)
{
    bool usable = *name && strlen(name) <= MAX_NAMESPACE_BYTES && !strchr(".@+-", *name);
    for (const char *at = name; usable && *at;) {
        const int32_t point = next_code_point(&at);
        usable = !is_control(point) && !is_space(point) &&
                 (point >= 0x80 || is_ascii_alphanumeric(point) || strchr("_.@+-", point));
    }
    if (usable) return 0;
    return fail(AMS_ERROR_INPUT,
                "a namespace is up to %d bytes of letters, digits and _.@+-, but got '%.60s'",
                MAX_NAMESPACE_BYTES, name);
}

char *folder_name(const char *domain)
{
    Text name = {0};
    for (const char *at = domain; *at && name.size < READABLE_BYTES; at++)
        if (is_ascii_alphanumeric((uint8_t)*at))
            append_bytes(&name, at, 1);
        else if (at == domain || is_ascii_alphanumeric((uint8_t)at[-1]))
            append(&name, "_");
    uint8_t digest[32];
    sha256(domain, strlen(domain), digest);
    append(&name, "-");
    append_hex(&name, digest, 6);
    return name.data;
}
