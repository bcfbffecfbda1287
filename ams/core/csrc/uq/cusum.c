#include "uq/cusum.h"

#include <math.h>

/* A sound model goes through at least this many audits, summed over the detectors, on average,
   before one of them raises an alarm. */
#define AUDITS_PER_FALSE_ALARM 10000.0

/* Violation rates to watch for, as multiples of the aim. */
static const double FACTORS[ALTERNATIVES] = {4, 20, 100};

Cusum cusum_new(double risk, int detectors)
{
    Cusum cusum = {0};
    const double aim = risk / 2, highest = (1 + aim) / 2;
    for (double rate = 0; cusum.count < ALTERNATIVES && rate < highest; cusum.count++) {
        rate = fmin(aim * FACTORS[cusum.count], highest);
        cusum.violation_steps[cusum.count] = log(rate / aim);
        cusum.pass_steps[cusum.count] = log((1 - rate) / (1 - aim));
    }
    cusum.alarm_level = log(AUDITS_PER_FALSE_ALARM * cusum.count * detectors);
    return cusum;
}

int64_t cusum_update(Cusum *cusum, int64_t audits, int64_t violations, double escalation)
{
    const double level = cusum->alarm_level / escalation;
    double needed = INFINITY;
    for (int i = 0; i < cusum->count; i++) {
        const double if_all_passed = cusum->sums[i] + (double)audits * cusum->pass_steps[i];
        const double step = cusum->violation_steps[i] - cusum->pass_steps[i];
        const double total = if_all_passed + (double)violations * step;
        cusum->sums[i] = fmin(cusum->alarm_level, fmax(0, total));
        if (total >= level) needed = fmin(needed, fmax(0, ceil((level - if_all_passed) / step)));
    }
    return isinf(needed) ? NO_ALARM : (int64_t)fmin(needed, (double)violations);
}

double cusum_highest(const Cusum *cusum)
{
    double highest = 0;
    for (int i = 0; i < cusum->count; i++) highest = fmax(highest, cusum->sums[i]);
    return highest;
}
