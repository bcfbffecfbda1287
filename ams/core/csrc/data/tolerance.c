#include "data/tolerance.h"

#include <stdlib.h>
#include <string.h>

#include "base/processor.h"
#include "data/settings.h"

/* A new string: one number, or a list of several. */
static char *describe(const double *values, int count)
{
    Text text = {0};
    if (count == 1)
        append_number(&text, *values);
    else
        append_json_numbers(&text, values, count);
    return text.data;
}

static int check_values(const char *name, const double *values, int count)
{
    bool usable = count > 0;
    for (int i = 0; i < count; i++) usable &= isfinite(values[i]) && values[i] >= 0;
    if (usable) return 0;
    OWNED char *given = describe(values, count);
    return fail(AMS_ERROR_INPUT,
                "%s must be a finite number of at least 0, or one for each output, but got %s",
                name, given);
}

static int check_tolerance(const Tolerance *t)
{
    WITHOUT_TRAPS;
    if (check_values("rtol", t->rtol, t->n_rtol) || check_values("atol", t->atol, t->n_atol))
        return last_status();
    if (!(t->risk > 0 && t->risk < 1)) {
        OWNED char *given = describe(&t->risk, 1);
        return fail(AMS_ERROR_INPUT, "risk must be above 0 and below 1, but got %s", given);
    }
    /* Lists of other lengths can be paired only once the fields are known. */
    const bool paired = t->n_rtol == t->n_atol || t->n_rtol == 1 || t->n_atol == 1;
    for (int i = 0; paired && (i < t->n_rtol || i < t->n_atol); i++)
        if (t->rtol[i % t->n_rtol] + t->atol[i % t->n_atol] == 0) {
            OWNED char *rtol = describe(t->rtol, t->n_rtol), *atol = describe(t->atol, t->n_atol);
            return fail(AMS_ERROR_INPUT,
                        "rtol or atol must be above zero for every output, but got rtol=%.500s and "
                        "atol=%.500s; for exact answers, set AMS_MODE=off",
                        rtol, atol);
        }
    return 0;
}

Tolerance *tolerance_new(const double *rtol, int n_rtol, const double *atol, int n_atol,
                         double risk)
{
    const Tolerance given = {(double *)rtol, (double *)atol, n_rtol, n_atol, risk};
    return check_tolerance(&given) ? NULL : tolerance_copy(&given);
}

/* A new array from a number or a list of them. Anything else gives a NaN. */
static double *numbers_from_json(const Json *object, const char *key, int *count)
{
    const Json *list = json_member(object, key, JSON_ARRAY);
    double *values = new_array((size_t)(*count = list ? list->count : 1), sizeof(double));
    double *next = values;
    if (!list) *values = json_number(object, key, NAN);
    FOR_EACH_ITEM(item, list) *next++ = item->kind == JSON_NUMBER ? item->number : NAN;
    return values;
}

Tolerance *tolerance_from_json(const Json *json)
{
    int n_rtol, n_atol;
    OWNED double *rtol = numbers_from_json(json, "rtol", &n_rtol);
    OWNED double *atol = numbers_from_json(json, "atol", &n_atol);
    return tolerance_new(rtol, n_rtol, atol, n_atol, json_number(json, "risk", NAN));
}

static double *spread(const char *name, const double *values, int count, const Schema *schema)
{
    const int n_outs = schema->counts[OUTS], fields = n_outs + schema->counts[INOUTS];
    if (count != 1 && count != fields && count != schema->n_outputs) {
        fail(AMS_ERROR_INPUT,
             "%s has %d values, but there are %d outputs with %d columns; give one "
             "number, or one for each",
             name, count, fields, schema->n_outputs);
        return NULL;
    }
    double *columns = new_array((size_t)schema->n_outputs, sizeof(double));
    for (int i = 0, c = 0; i < fields; i++) {
        const Field field =
            i < n_outs ? schema->fields[OUTS][i] : schema->fields[INOUTS][i - n_outs];
        for (const int end = c + field.width; c < end; c++)
            columns[c] = values[count == 1 ? 0 : count == schema->n_outputs ? c : i];
    }
    return columns;
}

Tolerance *tolerance_by_column(const Tolerance *tolerance, const Schema *schema)
{
    OWNED double *rtol = spread("rtol", tolerance->rtol, tolerance->n_rtol, schema);
    OWNED double *atol = rtol ? spread("atol", tolerance->atol, tolerance->n_atol, schema) : NULL;
    const int count = schema->n_outputs;
    return atol ? tolerance_new(rtol, count, atol, count, tolerance->risk) : NULL;
}

Tolerance *tolerance_copy(const Tolerance *tolerance)
{
    if (!tolerance) return NULL;
    Tolerance *copy = duplicate(tolerance, sizeof *tolerance);
    copy->rtol = duplicate(copy->rtol, sizeof(double) * (size_t)copy->n_rtol);
    copy->atol = duplicate(copy->atol, sizeof(double) * (size_t)copy->n_atol);
    return copy;
}

void tolerance_free(Tolerance *tolerance)
{
    if (tolerance) free(tolerance->rtol), free(tolerance->atol), free(tolerance);
}

bool tolerance_equal(const Tolerance *a, const Tolerance *b)
{
    if (!a || !b) return a == b;
    return a->n_rtol == b->n_rtol && a->n_atol == b->n_atol && a->risk == b->risk &&
           !memcmp(a->rtol, b->rtol, sizeof(double) * (size_t)a->n_rtol) &&
           !memcmp(a->atol, b->atol, sizeof(double) * (size_t)a->n_atol);
}

void append_tolerance_json(Text *text, const Tolerance *tolerance)
{
    if (!tolerance) {
        append(text, "null");
        return;
    }
    append(text, "{\"rtol\": ");
    append_json_numbers(text, tolerance->rtol, tolerance->n_rtol);
    append(text, ", \"atol\": ");
    append_json_numbers(text, tolerance->atol, tolerance->n_atol);
    append(text, ", \"risk\": ");
    append_number(text, tolerance->risk);
    append(text, "}");
}

int tolerance_from_environment(const char *domain, Tolerance **stated)
{
    const char *text = variable("AMS_TOLERANCES");
    *stated = NULL;
    if (!*text) return 0;
    OWNED_JSON *all = json_parse(text, strlen(text));
    const Json *ours = json_member(all, domain, JSON_OBJECT);
    if (all && all->kind != JSON_OBJECT)
        fail(AMS_ERROR_INPUT, "it is not a JSON object");
    else if (all && (!ours || !ours->count || (*stated = tolerance_from_json(ours))))
        return 0;
    return fail(AMS_ERROR_INPUT, "AMS_TOLERANCES is unusable for %s: %s", domain, last_error());
}

bool tolerance_covers(const Tolerance *tolerance, const Tolerance *wanted)
{
    for (int c = 0; c < wanted->n_rtol; c++)
        if (tolerance->rtol[c] > wanted->rtol[c] || tolerance->atol[c] > wanted->atol[c])
            return false;
    return tolerance->risk <= wanted->risk;
}
