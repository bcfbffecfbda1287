/* An executor as the background thread knows it: where its rows come from, and its counts. */
#ifndef AMS_STREAM_H
#define AMS_STREAM_H

#include <stdatomic.h>

#include "data/counters.h"

/* Who answered a call, and for the physics why. */
typedef enum {
    BY_SURROGATE,
    FOR_NO_MODEL,
    FOR_TOO_CHEAP,
    FOR_PASSED_OVER,
    FOR_BYPASSED,
    OUTCOMES
} Outcome;

/* Calls that one side answered whole. `work_ns` is the time of the network, or of the physics. */
typedef struct {
    int64_t calls, rows, work_ns, total_ns;
} WholeCalls;

/* The same for each outcome, counted without the lock. It has one writer at a time, and a cache
   line of its own, so that small calls on several threads do not slow each other down. */
typedef struct ThreadCounters {
    _Alignas(64) struct {
        _Atomic int64_t calls, rows, work_ns, total_ns;
    } by_outcome[OUTCOMES];
    struct ThreadCounters *next;
} ThreadCounters;

/* All that is not atomic is guarded by the core's lock. */
typedef struct Stream {
    /* It changes when the domain gets a new publication, and when the executor closes. */
    _Alignas(64) atomic_uint epoch;
    _Alignas(64) int references;
    char *header; /* of its frames; NULL until the first call */
    bool closed;
    int buffers; /* of its rows, that have not been sent yet */
    Counters counters;
    ThreadCounters *thread_counters;
    struct Stream *next; /* of the domain */
} Stream;

/* All but this need the core's lock. */
Stream *stream_new(void);
void stream_release(Stream *stream);
ThreadCounters *stream_add_thread_counters(Stream *stream);

/* In a forked child: the parent reports what happened before the fork. */
void stream_forget_counts(Stream *stream);

/* Adds the stream's counts, those of its threads too, to `total`. */
void stream_add_counters(const Stream *stream, Counters *total);

void count_whole_calls(Counters *counters, Outcome outcome, WholeCalls calls);

static inline void add_unlocked(_Atomic int64_t *sum, int64_t term)
{
    const int64_t before = atomic_load_explicit(sum, memory_order_relaxed);
    atomic_store_explicit(sum, before + term, memory_order_relaxed);
}

static inline void count_unlocked(ThreadCounters *counters, Outcome outcome, WholeCalls calls)
{
    add_unlocked(&counters->by_outcome[outcome].calls, calls.calls);
    add_unlocked(&counters->by_outcome[outcome].rows, calls.rows);
    add_unlocked(&counters->by_outcome[outcome].work_ns, calls.work_ns);
    add_unlocked(&counters->by_outcome[outcome].total_ns, calls.total_ns);
}

#endif
