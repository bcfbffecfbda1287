/* How often to check one model against the physics, and when to stop trusting it. */
#ifndef AMS_AUDITOR_H
#define AMS_AUDITOR_H

#include <stdbool.h>
#include <stddef.h>

#include "base/random.h"
#include "uq/budget.h"
#include "uq/cusum.h"

typedef struct {
    ViolationBudget *budget; /* the run's, which outlasts the model */
    Cusum cusum;
    double miss_share; /* over about the last 1,000 rows */
    bool audited;
} Auditor;

/* What a call's audits mean. Unless they PASS, the physics finishes the call. */
typedef enum {
    AUDITS_PASS,
    AUDITS_OVER_BUDGET, /* the call may hold more violations than the run can afford */
    AUDITS_ALARM        /* the model violates too often at this threshold */
} Finding;

typedef struct {
    Finding finding;
    int64_t counted; /* the violations up to the one that failed the call, or all if it passed */
} Judgement;

Auditor auditor_new(ViolationBudget *budget, int ranks);

/* The chance for each row of a call to be drawn. */
double auditor_rate(const Auditor *auditor, double rows, double misses);

/* Counts rows that were drawn from at `rate`. It must precede the judgement of their audits. */
void auditor_count(Auditor *auditor, double rows, double misses, double rate);

/* Takes the audits that were drawn at `rate` from the `accepted` rows of a call. */
Judgement auditor_judge(Auditor *auditor, double accepted, int64_t audits, int64_t violations,
                        double rate);

/* After an alarm, puts the model on trial at its new threshold. */
void auditor_restart(Auditor *auditor);

/* Above 1 while the run has more violations than are aimed at. */
double auditor_escalation(const Auditor *auditor);

/* Each row is drawn with the chance `rate`. Returns the first such row from `row` on, or `rows`. */
ptrdiff_t next_drawn_row(Random *random, double rate, ptrdiff_t row, ptrdiff_t rows);

#endif
