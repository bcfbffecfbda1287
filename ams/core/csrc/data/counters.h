/* What has happened to an executor's rows. `Stats` in ams/data/stats.py describes each member. */
#ifndef AMS_COUNTERS_H
#define AMS_COUNTERS_H

#include "data/tolerance.h"

/* clang-format off */
#define COUNTS(X)                                                                             \
    X(calls); X(rows); X(surrogate_rows); X(physics_rows); X(no_model); X(not_finite);        \
    X(novel); X(uncertain); X(recomputed); X(bypassed); X(too_cheap); X(passed_over);         \
    X(audits); X(violations); X(sampled_out); X(dropped); X(calls_without_physics)
#define SUMS(X)                                                                               \
    X(violation_weight); X(physics_seconds); X(predict_seconds); X(collect_seconds);          \
    X(total_seconds); X(send_seconds); X(load_seconds)
/* clang-format on */

#define BETS 5 /* of the confidence sequence in uq/confidence.h */
#define TIMING_SUMS 9
#define ERROR_BINS 12
/* Of wider outputs, the last of these columns counts the worst of all that remain. */
#define ERROR_COLUMNS 32
#define SHOWN_INPUTS 64
#define LARGEST_ERROR 1e30 /* stands for an infinite one, which JSON cannot hold */
#define CHECKS_KEPT 4
#define VERSIONS_KEPT 256

/* The upper edges, inclusive, of the bins of the error in tolerances. One more takes the rest. */
extern const double ERROR_EDGES[ERROR_BINS - 1];

/* The audits of one publication, which the orchestrator judges it by. */
typedef struct {
    uint64_t sequence;
    int64_t audits, violations, failures;
} PublicationChecks;

typedef struct {
    double error, answer, physics, inputs[SHOWN_INPUTS];
    int column, n_inputs; /* `n_inputs` is 0 until there has been an audit */
} WorstAudit;

/* The highest versions, in order. */
typedef struct {
    int count;
    uint32_t versions[VERSIONS_KEPT];
} VersionSet;

/* It starts as {0}. Not thread-safe. */
typedef struct {
#define COUNT(name) int64_t name
#define SUM(name) double name
    COUNTS(COUNT);
    SUMS(SUM);
#undef COUNT
#undef SUM
    double max_weight, risk;
    int concurrency;
    double penalties[BETS], timing_sums[TIMING_SUMS];
    PublicationChecks checks[CHECKS_KEPT];
    int n_checks;
    VersionSet models, withdrawn;
    WorstAudit worst_audit;
    int n_outputs; /* 0 until there has been an audit */
    int64_t errors[ERROR_COLUMNS][ERROR_BINS];
    double *bias_sums, *bias_variances, *magnitude_sums; /* for each output */
} Counters;

/* One audit, which stands for `weight` answers. The tolerance has a value for each output. */
void count_audit(Counters *counters, const Tolerance *tolerance, const double *inputs, int n_inputs,
                 const double *answers, const double *physics, double weight);

/* A call whose misses and audits took the physics so many seconds. */
void count_timing(Counters *counters, double misses, double audits, double seconds);

void count_checks(Counters *counters, PublicationChecks checks);
void add_version(VersionSet *set, uint32_t version);

/* One of COUNTS or SUMS, or the number of "models" or of those "withdrawn". Returns a status. */
int counter_by_name(const Counters *counters, const char *name, double *value);

void counters_merge(Counters *total, const Counters *part);
void counters_free(Counters *counters);

/* The members of a JSON object, without its braces. This is the report on the wire. */
void append_counters_json(Text *text, const Counters *counters);

#endif
