#include "data/schema.h"

#include <stdlib.h>
#include <string.h>

#define MANY_COLUMNS ((int64_t)1 << 30) /* sums and products stop here, so that none overflows */

const char *const KIND_NAMES[KINDS] = {"ins", "inouts", "outs"};

static int64_t capped(int64_t columns) { return columns < MANY_COLUMNS ? columns : MANY_COLUMNS; }

static int read_fields(Schema *schema, FieldKind kind, const Json *list)
{
    if (!list) return fail(ERROR_FORMAT, "the fields lack their %s", KIND_NAMES[kind]);
    schema->fields[kind] = new_array((size_t)list->count, sizeof(Field));
    FOR_EACH_ITEM(item, list)
    {
        const Json *shape = json_member(item, "shape", JSON_ARRAY);
        int64_t width = shape && json_string(item, "name") ? 1 : -1;
        FOR_EACH_ITEM(length, shape)
        {
            const int64_t count = json_count(length, (int64_t)1 << 53);
            width = width < 0 || count < 0 ? -1 : capped(width * capped(count));
        }
        if (width < 0) return fail(ERROR_FORMAT, "a field lacks its name or its shape");
        schema->fields[kind][schema->counts[kind]++] =
            (Field){duplicate_text(json_string(item, "name")), (int)width};
        schema->columns[kind] = (int)capped(schema->columns[kind] + width);
    }
    return 0;
}

static int count_columns(const Schema *schema, const char *side, FieldKind kind, int *count)
{
    *count = (int)capped((int64_t)schema->columns[kind] + schema->columns[INOUTS]);
    if (*count >= 1 && *count <= MAX_COLUMNS) return 0;
    return fail(AMS_ERROR_INPUT, "a domain takes 1 to %d %s columns, but got %d", MAX_COLUMNS, side,
                *count);
}

Schema *schema_from_json(const Json *json)
{
    Schema *schema = NEW(Schema);
    schema->flat = json_flag(json, "flat");
    schema->compiled = json_flag(json, "compiled");
    schema->context = duplicate_text(json_string(json, "context") ?: "");
    int status = 0;
    for (FieldKind kind = INS; !status && kind < KINDS; kind++)
        status = read_fields(schema, kind, json_member(json, KIND_NAMES[kind], JSON_ARRAY));
    if (status || count_columns(schema, "input", INS, &schema->n_inputs) ||
        count_columns(schema, "output", OUTS, &schema->n_outputs))
        return schema_free(schema), NULL;
    return schema;
}

void schema_free(Schema *schema)
{
    if (!schema) return;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        for (int i = 0; i < schema->counts[kind]; i++) free(schema->fields[kind][i].name);
        free(schema->fields[kind]);
    }
    free(schema->context);
    free(schema);
}

static char *side_difference(const Schema *schema, FieldKind kind, int came, int wanted)
{
    if (came == wanted) return NULL;
    Text text = {0};
    append(&text, "the %s fields (", kind == INS ? "input" : "output");
    const FieldKind kinds[] = {kind, INOUTS};
    for (int k = 0, listed = 0; k < 2; k++)
        for (int i = 0; i < schema->counts[kinds[k]]; i++)
            append(&text, "%s%s", listed++ ? ", " : "", schema->fields[kinds[k]][i].name);
    append(&text, ") have %d columns, not %d", came, wanted);
    return text.data;
}

char *schema_difference(const Schema *schema, const Schema *known)
{
    if (schema->flat || known->flat)
        return side_difference(schema, INS, schema->n_inputs, known->n_inputs)
                   ?: side_difference(schema, OUTS, schema->n_outputs, known->n_outputs);
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        if (schema->counts[kind] != known->counts[kind])
            return format_text("%s has %d fields, not %d", KIND_NAMES[kind], schema->counts[kind],
                               known->counts[kind]);
        for (int i = 0; i < schema->counts[kind]; i++) {
            const Field ours = schema->fields[kind][i], theirs = known->fields[kind][i];
            if (ours.width != theirs.width)
                return format_text("%s has %d columns, not %d", ours.name, ours.width,
                                   theirs.width);
        }
    }
    return NULL;
}

bool schema_same_context(const Schema *schema, const Schema *known)
{
    return schema->flat || known->flat || !strcmp(schema->context, known->context);
}
