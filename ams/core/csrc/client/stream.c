#include "client/stream.h"

#include <stdlib.h>

#include "base/clock.h"

Stream *stream_new(void)
{
    Stream *stream = NEW_ALIGNED(Stream);
    stream->references = 1;
    return stream;
}

void stream_release(Stream *stream)
{
    if (--stream->references) return;
    for (ThreadCounters *next, *each = stream->thread_counters; each; each = next) {
        next = each->next;
        free(each);
    }
    counters_free(&stream->counters);
    free(stream->header);
    free(stream);
}

ThreadCounters *stream_add_thread_counters(Stream *stream)
{
    ThreadCounters *counters = NEW_ALIGNED(ThreadCounters);
    counters->next = stream->thread_counters;
    return stream->thread_counters = counters;
}

void stream_forget_counts(Stream *stream)
{
    counters_free(&stream->counters);
    stream->thread_counters = NULL;
    stream->buffers = 0;
}

void count_whole_calls(Counters *counters, Outcome outcome, WholeCalls calls)
{
    int64_t *const rows[OUTCOMES] = {&counters->surrogate_rows, &counters->no_model,
                                     &counters->too_cheap, &counters->passed_over,
                                     &counters->bypassed};
    *rows[outcome] += calls.rows;
    counters->calls += calls.calls;
    counters->rows += calls.rows;
    counters->total_seconds += SECONDS(calls.total_ns);
    if (outcome == BY_SURROGATE) {
        counters->calls_without_physics += calls.calls;
        counters->predict_seconds += SECONDS(calls.work_ns);
    } else {
        counters->physics_rows += calls.rows;
        counters->physics_seconds += SECONDS(calls.work_ns);
    }
}

void stream_add_counters(const Stream *stream, Counters *total)
{
    counters_merge(total, &stream->counters);
    for (const ThreadCounters *each = stream->thread_counters; each; each = each->next)
        for (Outcome outcome = 0; outcome < OUTCOMES; outcome++) {
            const typeof(*each->by_outcome) *sums = &each->by_outcome[outcome];
            count_whole_calls(total, outcome,
                              (WholeCalls){sums->calls, sums->rows, sums->work_ns, sums->total_ns});
        }
}
