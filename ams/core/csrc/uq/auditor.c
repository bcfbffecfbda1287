#include "uq/auditor.h"

#include "uq/confidence.h"

/* The audits that a call gets, if it has the rows, until one is done and after a violation. */
#define PROBE_ROWS 12
/* A change of physics costs a few times 1 / rate wrong answers. The rate falls below STEADY_RATE
   only once the reserve is this many times 1 / rate. */
#define RESERVE_FOR_CHANGES 60
/* The most that a low reserve hastens the alarm. */
#define MAX_ESCALATION 3.0

Auditor auditor_new(ViolationBudget *budget, int ranks)
{
    return (Auditor){.budget = budget, .cusum = cusum_new(budget->risk, ranks)};
}

double auditor_rate(const Auditor *auditor, double rows, double misses)
{
    const double steady = fmin(STEADY_RATE, RESERVE_FOR_CHANGES / (1 + auditor->budget->reserve));
    /* The drawn rows are the sample that calibrates the next model, so misses make them urgent. */
    const double sampling = fmin(0.25, auditor->miss_share * auditor->miss_share / 2);
    const double for_budget = budget_audit_rate(auditor->budget, rows - misses);
    const double probe = PROBE_ROWS / rows, suspicion = cusum_highest(&auditor->cusum);
    double rate = fmax(fmax(MIN_RATE, steady), fmax(sampling, for_budget));
    if (!auditor->audited)
        rate = fmax(rate, probe);
    else if (suspicion > 0)
        rate = fmin(rate * exp(suspicion), fmax(4 * rate, probe));
    return fmin(rate, 1);
}

void auditor_count(Auditor *auditor, double rows, double misses, double rate)
{
    budget_credit(auditor->budget, (rows - misses) * (1 - rate));
    auditor->miss_share += (misses / rows - auditor->miss_share) * fmin(1, rows / 1000);
}

Judgement auditor_judge(Auditor *auditor, double accepted, int64_t audits, int64_t violations,
                        double rate)
{
    ViolationBudget *budget = auditor->budget;
    auditor->audited = true;
    Judgement judgement = {AUDITS_ALARM, cusum_update(&auditor->cusum, audits, violations,
                                                      auditor_escalation(auditor))};
    if (judgement.counted == NO_ALARM) {
        if (!violations || rate >= 1 || violations <= budget_affordable(budget, rate)) {
            budget_charge(budget, violations, rate);
            return (Judgement){AUDITS_PASS, violations};
        }
        judgement = (Judgement){AUDITS_OVER_BUDGET, budget_affordable(budget, rate) + 1};
    }
    budget_withhold(budget, accepted * (1 - rate), violations, rate);
    return judgement;
}

void auditor_restart(Auditor *auditor)
{
    for (int i = 0; i < ALTERNATIVES; i++) auditor->cusum.sums[i] = 0;
    auditor->audited = false;
}

double auditor_escalation(const Auditor *auditor)
{
    return fmin(MAX_ESCALATION, budget_escalation(auditor->budget));
}

/* The gaps between drawn rows are geometric, so only those rows cost anything. */
ptrdiff_t next_drawn_row(Random *random, double rate, ptrdiff_t row, ptrdiff_t rows)
{
    if (rate >= 1) return row;
    const double uniform = random_uniform(random), left = (double)(rows - row);
    /* (1 - rate)^left is at least this, which spares most small calls the logarithms. */
    if (uniform <= 1 - rate * left) return rows;
    const double gap = log(uniform) / log1p(-rate);
    return gap < left ? row + (ptrdiff_t)gap : rows;
}
