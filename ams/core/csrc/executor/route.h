/* The one decision of what a call does. */
#ifndef AMS_ROUTE_H
#define AMS_ROUTE_H

#include "client/stream.h"

typedef struct {
    bool has_model;               /* one that fits, and has not been withdrawn */
    bool collects;                /* the executor has somewhere to send rows */
    bool foreign;                 /* the store knows the domain as another routine's */
    bool precomputed;             /* the physics has run already, and only hands over its results */
    bool in_debt, cheap, probing; /* as the overhead controller has them */
} Situation;

typedef struct {
    Outcome outcome; /* BY_SURROGATE if the model is asked; otherwise why the physics answers all
                        rows */
    bool collect;    /* the rows that the physics computes are stored */
    bool skipped;    /* the call pays off the overhead controller's debt */
} Route;

static inline Route choose_route(Situation s)
{
    if (s.in_debt) return (Route){s.cheap ? FOR_TOO_CHEAP : FOR_PASSED_OVER, .skipped = true};
    if (s.foreign) return (Route){.outcome = FOR_BYPASSED};
    if (s.cheap) return (Route){.outcome = FOR_TOO_CHEAP};
    const bool ask_model = s.has_model && !s.probing && !s.precomputed;
    return (Route){ask_model ? BY_SURROGATE : FOR_NO_MODEL, .collect = s.collects};
}

#endif
