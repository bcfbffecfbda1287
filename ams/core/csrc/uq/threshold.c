#include "uq/threshold.h"

#include <stdlib.h>

#include "base/error.h"
#include "uq/cusum.h"

/* The constants below were chosen on the examples and the hard cases in benchmarks/. */
#define AIM 0.4      /* the violation rate to steer for, as a share of `risk` */
#define WORST_BIN 25 /* times the aim: rows that violate more often are not worth accepting */
#define MEMORY                                                                        \
    40 /* times 1 / risk: the checked rows over which evidence fades by a factor of e \
        */
/* Before there is evidence, a bin is taken to violate at this share of the rate of the bin
   above. */
#define PRIOR_DECAY 0.8
/* The share of the evidence that is kept when the model is replaced, and after an alarm. */
#define KEPT_FOR_SUCCESSOR 0.6
#define KEPT_AFTER_ALARM 0.1
/* Short of an alarm, the threshold falls by at most this much for each violation near or below it.
   One violation is little evidence, and each step down sends many sound rows to the physics. */
#define STEP_PER_VIOLATION M_LN2
#define ALARM_STEP (2 * M_LN2)
#define REFUTING_ESCALATION 1.25 /* a run with so many violations no longer trusts calibration */
/* After an alarm, the threshold rises by at most one level for this many checked rows. */
#define ROWS_PER_LEVEL 32
#define BEST_SHARE 0.1
#define LEAST_BEST_ROWS 12

ThresholdController threshold_new(double risk)
{
    return (ThresholdController){.threshold = ACCEPT_NOTHING,
                                 .calibrated = ACCEPT_NOTHING,
                                 .loosest = ACCEPT_NOTHING,
                                 .limit = INFINITY,
                                 .risk = risk,
                                 .aim = AIM * risk};
}

/* The rate is (violated + k m) / (checked + k), the mean of a beta posterior. The prior's mean m is
   a share of the rate above, and it counts as k rows: those of one violation, and at most 1 / risk.
   A bin that comes out worse than the one above is pooled with it, as in isotonic regression. */
void violation_rates(const double checked[LEVELS + 1], const double violated[LEVELS + 1],
                     double risk, double rates[LEVELS + 1])
{
    struct Pool {
        double rate, weight;
        int lowest_bin;
    } pools[LEVELS + 1]; /* from the top */
    int count = 0;
    for (int bin = LEVELS; bin >= 0; bin--) {
        const double prior = count ? PRIOR_DECAY * pools[count - 1].rate : 0.5;
        const double strength = 1 / fmax(prior, risk), weight = checked[bin] + strength;
        struct Pool pool = {(violated[bin] + strength * prior) / weight, weight, bin};
        while (count && pool.rate > pools[count - 1].rate) {
            const struct Pool above = pools[--count];
            pool.rate = pool.rate * pool.weight + above.rate * above.weight;
            pool.rate /= pool.weight += above.weight;
        }
        pools[count++] = pool;
    }
    for (int i = 0, bin = LEVELS; i < count; i++)
        while (bin >= pools[i].lowest_bin) rates[bin--] = pools[i].rate;
}

/* The loosest level that keeps the aim. An empty range of scores is judged by its bins' rates. */
static double loosest_level(const double *rows, const double *rates, double aim)
{
    double level = ACCEPT_NOTHING, excess = 0;
    for (int bin = 0; bin < LEVELS && rates[bin] <= WORST_BIN * aim; bin++)
        if ((excess += (rows[bin] + 1e-9) * (rates[bin] - aim)) <= 0) level = threshold_level(bin);
    return level;
}

static void choose_threshold(ThresholdController *controller, double escalation,
                             double longest_fall)
{
    double rates[LEVELS + 1];
    violation_rates(controller->checked, controller->violated, controller->risk, rates);
    double level =
        loosest_level(controller->rows, rates, controller->aim / (escalation * escalation));
    level = fmax(level, fmax(controller->calibrated, controller->threshold - longest_fall));
    controller->threshold = fmin(level, fmin(controller->limit, controller->loosest));
}

static void fade(ThresholdController *controller, double kept)
{
    for (int bin = 0; bin <= LEVELS; bin++) {
        /* An empty bin's counts would otherwise become subnormal, and slow. */
        const double share = controller->checked[bin] > 1e-100 ? kept : 0;
        controller->rows[bin] *= share;
        controller->checked[bin] *= share;
        controller->violated[bin] *= controller->violated[bin] > 1e-100 ? share : 0;
    }
}

/* An ensemble is calibrated without its neighbours and before its answers have fed back, so a
   rank's own evidence counts for more, once there is any. */
void threshold_begin_model(ThresholdController *controller, double calibrated, int tightenings,
                           bool ensemble)
{
    bool experienced = false;
    for (int bin = 0; bin <= LEVELS; bin++) experienced |= ensemble && controller->checked[bin] > 0;
    fade(controller, KEPT_FOR_SUCCESSOR);
    controller->calibrated = experienced ? ACCEPT_NOTHING : calibrated;
    /* Two members differ by more than their mean errs. An error estimator's score is the error. */
    controller->loosest = ensemble ? threshold_level(LEVELS - 1) : fmax(calibrated, 0);
    controller->aim = ldexp(AIM * controller->risk, -tightenings);
    controller->forgiven = ensemble ? 0 : 1;
    controller->forgiven_rate = ensemble ? 0 : controller->aim;
    choose_threshold(controller, 1, experienced && !tightenings ? 0 : INFINITY);
}

static int bin_of(double score)
{
    const double above_first = (score - threshold_level(0)) / (M_LN2 / 2);
    return above_first < 0 ? 0 : above_first >= LEVELS ? LEVELS : 1 + (int)above_first;
}

void threshold_update(ThresholdController *controller, const ComparedRow *rows, ptrdiff_t count,
                      double escalation)
{
    double usable = 0, violations_near = 0;
    for (ptrdiff_t i = 0; i < count; i++) usable += isfinite(rows[i].score) != 0;
    fade(controller, exp(-usable * controller->risk / MEMORY));
    for (const ComparedRow *row = rows; row < rows + count; row++) {
        if (!isfinite(row->score)) continue;
        const int bin = bin_of(row->score), violated = row->error > 1;
        controller->rows[bin] += row->weight;
        controller->checked[bin] += 1;
        controller->violated[bin] += violated;
        if (row->score < controller->calibrated)
            controller->forgiven += controller->forgiven_rate - violated;
        violations_near += violated && row->score < controller->threshold + STEP_PER_VIOLATION;
    }
    controller->limit += usable / ROWS_PER_LEVEL * M_LN2 / 2;
    if (controller->forgiven < 0 || escalation > REFUTING_ESCALATION)
        controller->calibrated = ACCEPT_NOTHING;
    choose_threshold(controller, escalation, violations_near * STEP_PER_VIOLATION);
}

void threshold_tighten(ThresholdController *controller)
{
    fade(controller, KEPT_AFTER_ALARM);
    controller->calibrated = ACCEPT_NOTHING;
    controller->limit = fmax(threshold_level(0), controller->threshold - ALARM_STEP);
    controller->threshold = controller->limit;
}

/* Of equal scores, the earlier row comes first. */
static int compare_scores(const void *a, const void *b)
{
    const ComparedRow *x = *(const ComparedRow *const *)a, *y = *(const ComparedRow *const *)b;
    return x->score != y->score ? (x->score > y->score) - (x->score < y->score) : (x > y) - (x < y);
}

bool fails_at_its_tightest(const ComparedRow *rows, ptrdiff_t count, double risk)
{
    OWNED const ComparedRow **sorted = new_array((size_t)count, sizeof *sorted);
    int64_t usable = 0, violations = 0;
    for (ptrdiff_t i = 0; i < count; i++)
        if (isfinite(rows[i].score)) sorted[usable++] = &rows[i];
    qsort(sorted, (size_t)usable, sizeof *sorted, compare_scores);
    const double wanted = fmax(LEAST_BEST_ROWS, round(BEST_SHARE * (double)usable));
    const int64_t best = (int64_t)fmin(wanted, (double)usable);
    for (int64_t i = 0; i < best; i++) violations += sorted[i]->error > 1;
    Cusum cusum = cusum_new(risk, 1);
    return 2 * violations > best && cusum_update(&cusum, best, violations, 1) > 0;
}
