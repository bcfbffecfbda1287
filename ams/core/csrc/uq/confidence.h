/* A rank's part in the confidence sequence that bounds a run's violations. ams/uq/confidence.py
   turns the sums of all ranks into the bound, and explains it. */
#ifndef AMS_CONFIDENCE_H
#define AMS_CONFIDENCE_H

#include "data/counters.h"

/* The audit rate of a model that has earned trust, and that of a long run which can afford to
   notice a change later. They cap the gain at 200x and 800x. */
#define STEADY_RATE 0.005
#define MIN_RATE 0.00125

/* Each bet gives a bound. A large one suits few violations, but holds only while the audit rate is
   above it. */
static inline double bet_size(int bet) { return 0.9 * MIN_RATE * pow(4, bet - 1); }

/* Adds what violations that were audited at this rate cost each bet. */
static inline void add_penalties(double penalties[BETS], int64_t violations, double rate)
{
    for (int bet = 0; bet < BETS; bet++) {
        const double share = -expm1(-bet_size(bet)) / rate;
        if (share < 1) penalties[bet] -= (double)violations * log1p(-share);
    }
}

#endif
