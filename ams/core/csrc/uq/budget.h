/* The violations that a rank can still afford, and the audit rate that follows from them.

   The promise allows `risk` violations for each answer, and GRACE more. The *reserve* is that
   allowance less an estimate of the violations so far. Audits are frequent enough to notice a fault
   before it has used up the reserve. docs/promise.md states the method. */
#ifndef AMS_BUDGET_H
#define AMS_BUDGET_H

#include <stdint.h>

#define GRACE 10

/* One rank's account for one domain, over all of its models. */
typedef struct {
    double risk, allowance, reserve;
} ViolationBudget;

ViolationBudget budget_new(double risk);

/* The audit rate for a call in which the gate has accepted so many rows. */
double budget_audit_rate(const ViolationBudget *budget, double accepted);

/* Counts a call's answers, before its audits are known. */
void budget_credit(ViolationBudget *budget, double answers);

/* The most violations that a call's audits may show, if its answers are to be given out. */
int64_t budget_affordable(const ViolationBudget *budget, double rate);

/* Counts the audited violations of a call that gives out its answers. */
void budget_charge(ViolationBudget *budget, int64_t violations, double rate);

/* Takes back the credit of a call that the physics finishes. Its violations still cost up to half
   of the reserve: they stand for those of similar calls whose audits were lucky. */
void budget_withhold(ViolationBudget *budget, double answers, int64_t violations, double rate);

/* How many times smaller the reserve is than in a usual run, and at least 1. */
double budget_escalation(const ViolationBudget *budget);

#endif
