/* Clocks, in whole nanoseconds so that reading one cannot raise a floating-point trap. */
#ifndef AMS_CLOCK_H
#define AMS_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NANOSECONDS(seconds) ((int64_t)((seconds) * 1e9))
#define SECONDS(nanoseconds) ((double)(nanoseconds) * 1e-9)

static inline int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The clock of Python's `time.perf_counter`. */
static inline int64_t monotonic_ns(void) { return read_clock(CLOCK_MONOTONIC); }

/* Since 1970. */
static inline int64_t wall_clock_ns(void) { return read_clock(CLOCK_REALTIME); }

#endif
