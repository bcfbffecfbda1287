#include "data/counters.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_TERM 1e140 /* so that sums of squares stay finite */

const double ERROR_EDGES[ERROR_BINS - 1] = {0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100};

/* Says whether the sums are for so many outputs. A domain's fields can differ between executors. */
static bool prepare_sums(Counters *counters, int n_outputs)
{
    if (!counters->n_outputs) {
        counters->n_outputs = n_outputs;
        counters->bias_sums = new_array(3 * (size_t)n_outputs, sizeof(double));
        counters->bias_variances = counters->bias_sums + n_outputs;
        counters->magnitude_sums = counters->bias_variances + n_outputs;
    }
    return counters->n_outputs == n_outputs;
}

static int error_bin(double error)
{
    int bin = 0;
    for (int i = 0; i < ERROR_BINS - 1; i++) bin += error > ERROR_EDGES[i];
    return bin;
}

static double summable(double value) { return fabs(value) < LARGEST_TERM ? value : 0; }

/* An audit at rate p has the weight (1 - p) / p, which makes the sums of `answer - physics` and of
   `|physics|` unbiased for the answers given out (Horvitz and Thompson, 1952). */
void count_audit(Counters *counters, const Tolerance *tolerance, const double *inputs, int n_inputs,
                 const double *answers, const double *physics, double weight)
{
    const int n_outputs = tolerance->n_rtol;
    prepare_sums(counters, n_outputs);
    WorstAudit *worst = &counters->worst_audit;
    double largest_remaining = 0;
    for (int c = 0; c < n_outputs; c++) {
        const double ratio = error_in_tolerances(tolerance, c, answers[c], physics[c]);
        const double error = ratio < LARGEST_ERROR ? ratio : LARGEST_ERROR;
        if (c < ERROR_COLUMNS - 1)
            counters->errors[c][error_bin(error)]++;
        else if (error > largest_remaining)
            largest_remaining = error;
        if (!worst->n_inputs || error > worst->error) {
            *worst = (WorstAudit){error, answers[c], physics[c], .column = c,
                                  .n_inputs = n_inputs < SHOWN_INPUTS ? n_inputs : SHOWN_INPUTS};
            memcpy(worst->inputs, inputs, sizeof(double) * (size_t)worst->n_inputs);
        }
        const double difference = summable(answers[c] - physics[c]);
        counters->bias_sums[c] += weight * difference;
        counters->bias_variances[c] += weight * (1 + weight) * difference * difference;
        counters->magnitude_sums[c] += weight * summable(fabs(physics[c]));
    }
    if (n_outputs >= ERROR_COLUMNS)
        counters->errors[ERROR_COLUMNS - 1][error_bin(largest_remaining)]++;
}

void count_timing(Counters *counters, double misses, double audits, double seconds)
{
    const double m = misses, a = audits, t = seconds;
    const double terms[TIMING_SUMS] = {1, m, a, m * m, m * a, a * a, t, t * m, t * a};
    for (int i = 0; i < TIMING_SUMS; i++) counters->timing_sums[i] += terms[i];
}

void count_checks(Counters *counters, PublicationChecks checks)
{
    PublicationChecks *oldest = counters->checks;
    for (PublicationChecks *kept = oldest; kept < counters->checks + counters->n_checks; kept++) {
        if (kept->sequence == checks.sequence) {
            kept->audits += checks.audits;
            kept->violations += checks.violations;
            kept->failures += checks.failures;
            return;
        }
        if (kept->sequence < oldest->sequence) oldest = kept;
    }
    if (counters->n_checks < CHECKS_KEPT)
        counters->checks[counters->n_checks++] = checks;
    else if (oldest->sequence < checks.sequence)
        *oldest = checks;
}

void add_version(VersionSet *set, uint32_t version)
{
    uint32_t *versions = set->versions;
    int index = set->count;
    while (index && versions[index - 1] > version) index--;
    if (index && versions[index - 1] == version) return;
    if (set->count < VERSIONS_KEPT) {
        memmove(versions + index + 1, versions + index,
                sizeof version * (size_t)(set->count++ - index));
        versions[index] = version;
    } else if (index) {
        memmove(versions, versions + 1, sizeof version * (size_t)(index - 1));
        versions[index - 1] = version;
    }
}

int counter_by_name(const Counters *counters, const char *name, double *value)
{
#define FIND_AS(key, member) \
    if (!strcmp(name, #key)) return *value = (double)counters->member, 0
#define FIND(member) FIND_AS(member, member)
    COUNTS(FIND);
    SUMS(FIND);
    FIND(concurrency);
    FIND_AS(models, models.count);
    FIND_AS(withdrawn, withdrawn.count);
    return fail(AMS_ERROR_INPUT, "there is no counter named '%.60s'", name);
}

void counters_merge(Counters *total, const Counters *part)
{
#define ADD(name) total->name += part->name
    COUNTS(ADD);
    SUMS(ADD);
    for (int i = 0; i < BETS; i++) ADD(penalties[i]);
    for (int i = 0; i < TIMING_SUMS; i++) ADD(timing_sums[i]);
    total->max_weight = fmax(total->max_weight, part->max_weight);
    total->risk = fmax(total->risk, part->risk);
    if (part->concurrency > total->concurrency) total->concurrency = part->concurrency;
    for (int i = 0; i < part->n_checks; i++) count_checks(total, part->checks[i]);
    for (int i = 0; i < part->models.count; i++)
        add_version(&total->models, part->models.versions[i]);
    for (int i = 0; i < part->withdrawn.count; i++)
        add_version(&total->withdrawn, part->withdrawn.versions[i]);

    if (!part->n_outputs || !prepare_sums(total, part->n_outputs)) return;
    for (int i = 0; i < 3 * part->n_outputs; i++) ADD(bias_sums[i]);
    for (int c = 0; c < ERROR_COLUMNS; c++)
        for (int bin = 0; bin < ERROR_BINS; bin++) ADD(errors[c][bin]);
    if (!total->worst_audit.n_inputs || part->worst_audit.error > total->worst_audit.error)
        total->worst_audit = part->worst_audit;
#undef ADD
}

void counters_free(Counters *counters)
{
    free(counters->bias_sums);
    memset(counters, 0, sizeof *counters);
}

static void append_list(Text *text, const char *name, const double *values, int count)
{
    append(text, ", \"%s\": ", name);
    append_json_numbers(text, values, count);
}

static void append_versions(Text *text, const char *name, const VersionSet *set)
{
    append(text, ", \"%s\": [", name);
    for (int i = 0; i < set->count; i++)
        append(text, "%s%" PRIu32, i ? ", " : "", set->versions[i]);
    append(text, "]");
}

static void append_audits(Text *text, const Counters *counters)
{
    const int n_outputs = counters->n_outputs;
    append_list(text, "bias_sums", counters->bias_sums, n_outputs);
    append_list(text, "bias_variances", counters->bias_variances, n_outputs);
    append_list(text, "magnitude_sums", counters->magnitude_sums, n_outputs);
    append(text, ", \"errors\": [");
    for (int c = 0; c < n_outputs && c < ERROR_COLUMNS; c++) {
        for (int bin = 0; bin < ERROR_BINS; bin++)
            append(text, "%s%" PRId64, bin ? ", " : c ? ", [" : "[", counters->errors[c][bin]);
        append(text, "]");
    }
    const WorstAudit *worst = &counters->worst_audit;
    append(text, "], \"worst_audit\": [");
    append_number(text, worst->error);
    append(text, ", %d, ", worst->column);
    append_number(text, worst->answer);
    append(text, ", %s", isfinite(worst->physics) ? "" : "null");
    if (isfinite(worst->physics)) append_number(text, worst->physics);
    append(text, ", ");
    append_json_numbers(text, worst->inputs, worst->n_inputs);
    append(text, "]");
}

void append_counters_json(Text *text, const Counters *counters)
{
    append(text, "\"concurrency\": %d", counters->concurrency);
#define COUNT(name) append(text, ", \"" #name "\": %" PRId64, counters->name)
#define SUM(name) append(text, ", \"" #name "\": "), append_number(text, counters->name)
    COUNTS(COUNT);
    SUMS(SUM);
    SUM(max_weight);
    SUM(risk);
    append_list(text, "penalties", counters->penalties, counters->violations ? BETS : 0);
    append_list(text, "timing_sums", counters->timing_sums,
                counters->timing_sums[0] ? TIMING_SUMS : 0);
    append_versions(text, "models", &counters->models);
    append_versions(text, "withdrawn", &counters->withdrawn);
    append(text, ", \"checks\": {");
    for (int i = 0; i < counters->n_checks; i++) {
        const PublicationChecks checks = counters->checks[i];
        append(text, "%s\"%" PRIu64 "\": [%" PRId64 ", %" PRId64 ", %" PRId64 "]", i ? ", " : "",
               checks.sequence, checks.audits, checks.violations, checks.failures);
    }
    append(text, "}");
    if (counters->n_outputs) append_audits(text, counters);
}
