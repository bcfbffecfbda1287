#include "uq/budget.h"

#include <math.h>

/* The constants below were chosen with the simulated runs of benchmarks/promise.py. */

/* The audits to expect among as many violating rows as the reserve. None is drawn once in e^4
   times. */
#define AUDITS_PER_RESERVE 4.0
/* An audit at rate p stands for (1 - p) / p answers. A violation is charged this many times that,
   as a margin for the estimate's noise. */
#define MARKUP 1.25
/* The share of the allowance that is left over in a run that violates as often as is aimed at. */
#define USUAL_SHARE 0.5
/* A call's audits must show this many standard deviations fewer violations than would use up the
   reserve, and at most this share of them. */
#define DEVIATIONS 1.3
#define MOST_SPENT 0.7

ViolationBudget budget_new(double risk) { return (ViolationBudget){risk, GRACE, GRACE}; }

/* It is the mean of the rates that the rows would get one by one, as the reserve grows. */
double budget_audit_rate(const ViolationBudget *budget, double accepted)
{
    const double scale = budget->reserve + AUDITS_PER_RESERVE;
    const double growth = USUAL_SHARE * budget->risk * fmax(1, accepted) / scale;
    return AUDITS_PER_RESERVE / scale * log1p(growth) / growth;
}

void budget_credit(ViolationBudget *budget, double answers)
{
    budget->allowance += budget->risk * answers;
    budget->reserve = fmax(0, budget->reserve + budget->risk * answers);
}

int64_t budget_affordable(const ViolationBudget *budget, double rate)
{
    const double expected = budget->reserve * rate / (1 - rate);
    return (int64_t)fmin(fmin(expected - DEVIATIONS * sqrt(expected), MOST_SPENT * expected), 1e18);
}

static double charge_for(int64_t violations, double rate)
{
    return MARKUP * (double)violations * (1 - rate) / rate;
}

void budget_charge(ViolationBudget *budget, int64_t violations, double rate)
{
    budget->reserve -= charge_for(violations, rate);
}

void budget_withhold(ViolationBudget *budget, double answers, int64_t violations, double rate)
{
    budget_credit(budget, -answers);
    budget->reserve -= fmin(budget->reserve / 2, charge_for(violations, rate));
}

double budget_escalation(const ViolationBudget *budget)
{
    return fmax(1, USUAL_SHARE * budget->allowance / (budget->reserve + AUDITS_PER_RESERVE));
}
