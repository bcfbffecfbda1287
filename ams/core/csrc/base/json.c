#include "base/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* These bound the stack and the memory that a damaged file can take. */
#define MAX_DEPTH 200
#define MAX_VALUES (1 << 20)
#define MAX_BYTES (1 << 26)

typedef struct {
    const char *text, *at; /* the text ends with a zero byte */
    int values;
} Parser;

static bool skip(Parser *parser, const char *word)
{
    parser->at += strspn(parser->at, " \t\r\n");
    if (strncmp(parser->at, word, strlen(word))) return false;
    parser->at += strlen(word);
    return true;
}

/* The value of an escape such as \u00e9, or -1 without moving on. */
static int32_t parse_unit(Parser *parser)
{
    if (strncmp(parser->at, "\\u", 2)) return -1;
    char digits[5] = {0};
    for (int i = 0; i < 4; i++)
        if (!isxdigit((unsigned char)(digits[i] = parser->at[2 + i]))) return -1;
    parser->at += 6;
    return (int32_t)strtol(digits, NULL, 16);
}

static void append_utf8(Text *text, int32_t point)
{
    const int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)("\0\xc0\xe0\xf0"[following] | point >> 6 * following)};
    for (int i = 1; i <= following; i++) bytes[i] = 0x80 | (point >> 6 * (following - i) & 0x3f);
    append_bytes(text, bytes, 1 + (size_t)following);
}

static bool parse_escape(Parser *parser, Text *text)
{
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    const char *letter = parser->at[1] ? strchr(LETTERS, parser->at[1]) : NULL;
    if (letter) {
        append_bytes(text, &MEANINGS[letter - LETTERS], 1);
        parser->at += 2;
        return true;
    }
    int32_t point = parse_unit(parser);
    if (point < 0) return false;
    if (point >> 10 == 0xd800 >> 10) { /* the first of a UTF-16 surrogate pair */
        const int32_t second = parse_unit(parser);
        const bool paired = second >> 10 == 0xdc00 >> 10;
        point = paired ? 0x10000 + ((point & 0x3ff) << 10 | (second & 0x3ff)) : 0xfffd;
    }
    append_utf8(text, point);
    return true;
}

/* From just after the opening quote. */
static char *parse_string(Parser *parser)
{
    Text text = {0};
    for (;;) {
        const size_t plain = strcspn(parser->at, "\"\\");
        append_bytes(&text, parser->at, plain);
        parser->at += plain;
        if (*parser->at == '"') return parser->at++, text.data;
        if (!*parser->at || !parse_escape(parser, &text)) return free(text.data), NULL;
    }
}

static bool parse_value(Parser *parser, Json *json, int depth);

static bool parse_items(Parser *parser, Json *json, const char *closing, int depth)
{
    if (skip(parser, closing)) return true;
    Json **end = &json->first;
    do {
        Json *item = *end = NEW(Json);
        end = &item->next;
        json->count++;
        if (json->kind == JSON_OBJECT &&
            !(skip(parser, "\"") && (item->key = parse_string(parser)) && skip(parser, ":")))
            return false;
        if (!parse_value(parser, item, depth + 1)) return false;
    } while (skip(parser, ","));
    return skip(parser, closing);
}

static bool parse_value(Parser *parser, Json *json, int depth)
{
    if (depth > MAX_DEPTH || ++parser->values > MAX_VALUES) return false;
    if (skip(parser, "{")) {
        json->kind = JSON_OBJECT;
        json->start = (size_t)(parser->at - parser->text) - 1;
        const bool parsed = parse_items(parser, json, "}", depth);
        json->length = (size_t)(parser->at - parser->text) - json->start;
        return parsed;
    }
    if (skip(parser, "[")) return json->kind = JSON_ARRAY, parse_items(parser, json, "]", depth);
    if (skip(parser, "\"")) return json->kind = JSON_STRING, json->string = parse_string(parser);
    if (skip(parser, "null")) return true;
    if ((json->number = skip(parser, "true")) || skip(parser, "false"))
        return json->kind = JSON_BOOL, true;
    char *end;
    json->kind = JSON_NUMBER;
    json->number = parse_number(parser->at, &end);
    if (end == parser->at) return false;
    parser->at = end;
    return true;
}

Json *json_parse(const void *bytes, size_t size)
{
    if (size > MAX_BYTES) return fail(ERROR_FORMAT, "its JSON is too long"), NULL;
    OWNED char *text = memcpy(new_array(size + 1, 1), bytes, size);
    Parser parser = {text, text, 0};
    Json *json = NEW(Json);
    if (parse_value(&parser, json, 0) && skip(&parser, "") && parser.at == text + size) return json;
    json_free(json);
    return fail(ERROR_FORMAT, "its JSON is malformed at byte %td", parser.at - text), NULL;
}

void json_free(Json *json)
{
    for (Json *next; json; json = next) {
        next = json->next;
        json_free(json->first);
        free(json->key);
        free(json->string);
        free(json);
    }
}

void json_free_owned(Json **json) { json_free(*json); }

const Json *json_member(const Json *object, const char *key, JsonKind kind)
{
    FOR_EACH_ITEM(item, object)
    if (item->key && item->kind == kind && !strcmp(item->key, key)) return item;
    return NULL;
}

const char *json_string(const Json *object, const char *key)
{
    const Json *found = json_member(object, key, JSON_STRING);
    return found ? found->string : NULL;
}

bool json_flag(const Json *object, const char *key)
{
    const Json *found = json_member(object, key, JSON_BOOL);
    return found && found->number;
}

double json_number(const Json *object, const char *key, double missing)
{
    const Json *found = json_member(object, key, JSON_NUMBER);
    return found ? found->number : missing;
}

int64_t json_count(const Json *json, int64_t most)
{
    if (!json || json->kind != JSON_NUMBER || !(json->number >= 0 && json->number <= (double)most))
        return -1;
    return (double)(int64_t)json->number == json->number ? (int64_t)json->number : -1;
}

void append_json_string(Text *text, const char *string)
{
    append(text, "\"");
    while (*string) {
        const char *start = string;
        const int32_t point = next_code_point(&string);
        if (point < ' ' || point == '"' || point == '\\')
            append(text, "\\u%04x", point < 0 ? 0xfffd : point);
        else
            append_bytes(text, start, (size_t)(string - start));
    }
    append(text, "\"");
}

void append_json_numbers(Text *text, const double *numbers, int count)
{
    append(text, "[");
    for (int i = 0; i < count; i++) {
        if (i) append(text, ", ");
        append_number(text, numbers[i]);
    }
    append(text, "]");
}
