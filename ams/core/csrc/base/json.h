/* A minimal JSON reader, and the quoting of strings. It also takes Python's NaN and Infinity. */
#ifndef AMS_JSON_H
#define AMS_JSON_H

#include "base/text.h"

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

typedef struct Json {
    JsonKind kind;
    char *key;     /* if it is a member of an object */
    double number; /* 0 or 1 for a boolean */
    char *string;
    size_t start, length; /* of an object's own text, within what was parsed */
    int count; /* of an array's or an object's items, which `first` and `next` lead through */
    struct Json *first, *next;
} Json;

/* NULL, with ERROR_FORMAT, unless the bytes are one JSON value of bounded size and depth. */
Json *json_parse(const void *bytes, size_t size);
void json_free(Json *json);

/* Declares a parsed value that is freed when it goes out of scope. */
#define OWNED_JSON __attribute__((cleanup(json_free_owned))) Json
void json_free_owned(Json **json);

/* These accept NULL, so that lookups can be chained. A member of another kind counts as missing. */
const Json *json_member(const Json *object, const char *key, JsonKind kind);
const char *json_string(const Json *object, const char *key);
bool json_flag(const Json *object, const char *key);
double json_number(const Json *object, const char *key, double missing);

/* The value if it is a whole number from 0 to `most`, and otherwise -1. */
int64_t json_count(const Json *json, int64_t most);

#define FOR_EACH_ITEM(item, container) \
    for (const Json *item = (container) ? (container)->first : NULL; item; item = item->next)

/* Bytes that are not UTF-8 become U+FFFD. */
void append_json_string(Text *text, const char *string);
void append_json_numbers(Text *text, const double *numbers, int count);

#endif
