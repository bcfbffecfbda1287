/* Keeps collection within a number of rows a second, by sampling at the source.

   Rows get about the same chance, whichever call they come in: the rate allowed over the rate
   offered, both averaged over a window. Spending credit as it comes would keep only the first call
   of each burst, such as a mesh's first block. */
#ifndef AMS_RATE_LIMIT_H
#define AMS_RATE_LIMIT_H

#include <math.h>

#define RATE_WINDOW_SECONDS 60.0

typedef struct {
    double rows_per_second, allowed, offered;
    double credit; /* the rows allowed, less those kept */
    double time;
} RateLimit;

static inline RateLimit rate_limit_new(double rows_per_second)
{
    return (RateLimit){.rows_per_second = rows_per_second, .allowed = rows_per_second};
}

/* The chance for each of a call's rows to be kept. `now` is in seconds. */
static inline double rate_limit_chance(RateLimit *limit, double rows, double now)
{
    if (isinf(limit->rows_per_second)) return 1;
    const double elapsed = limit->offered ? now - limit->time : 0;
    const double faded = -expm1(-elapsed / RATE_WINDOW_SECONDS);
    limit->time = now;
    limit->allowed += faded * (limit->rows_per_second * RATE_WINDOW_SECONDS - limit->allowed);
    limit->offered += rows - faded * limit->offered;
    limit->credit = fmin(limit->allowed, limit->credit + elapsed * limit->rows_per_second);
    const double chance = fmin(1, fmax(0, limit->allowed + limit->credit) / limit->offered);
    limit->credit -= chance * rows;
    return chance;
}

#endif
