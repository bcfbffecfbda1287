/* The state that an executor keeps from call to call. call.h has the steps of a call. */
#ifndef AMS_EXECUTOR_H
#define AMS_EXECUTOR_H

#include "client/client.h"
#include "executor/hold.h"
#include "executor/overhead.h"
#include "executor/route.h"
#include "executor/workspace.h"

/* A compiled program's hook, as AMSSetCorrection describes it. */
typedef struct {
    AMSCellFn function; /* or NULL */
    void *args;
} Correction;

/* What a user asks of an executor: a tolerance, or a given model and a raw threshold, or both. */
typedef struct {
    const char *domain;
    const Tolerance *tolerance; /* or NULL */
    double threshold;           /* or NaN */
    LoadedModel *given;         /* or NULL */
    const char *given_name;     /* NULL unless the user gave a model, usable or not */
    bool store_data;
    /* Whether it may skip the model to save time. Ranks that wait for each other must not. */
    bool may_skip;
    double call_seconds; /* what the host's own layers add to a call with a model */
    Correction correction;
    bool smooth;
} ExecutorConfig;

typedef struct Executor {
    /* These do not change once it is open, or for the last two once they are set. */
    char *domain, *given_name;
    Settings settings;
    Tolerance *stated;
    double raw_threshold;
    Correction correction;
    bool collects, limits_overhead, smooth;
    Stream *stream;
    RankClient *client; /* NULL without a store and a broker, and then so is the channel */
    Channel *channel;
    Tolerance *tolerance; /* by column, or NULL */
    Schema *_Atomic schema;

    /* What each call reads without the lock. */
    uint64_t serial; /* no other executor has it, and it changes at a fork */
    atomic_bool closed, foreign, in_debt, cheap, probing, warned_of_differences;
    Hold *_Atomic holds; /* the list itself needs the lock */
    Workspace *_Atomic workspaces;

    /* Guarded by the core's lock. */
    _Alignas(64) int references;
    struct Executor *next, **link;
    LoadedModel *given, *shipped; /* the second is from AMS_MODELS */
    AuditHistory *history;
    ActiveModel *active;
    uint64_t published_serial; /* of the publication's model that `active` was chosen from, or 0 */
    bool chosen;
    OverheadController overhead;
    Hold standing_hold;
    unsigned gate_changes;     /* how often a hold has had to change */
    double seconds_until_hint; /* of calls with nothing learning; infinite if that is meant */
} Executor;

/* Returns it with one reference, or NULL with an error. AMS_TOLERANCES replaces the tolerance,
   and AMS_MODELS supplies a model if none is given. */
Executor *executor_open(const ExecutorConfig *config, const Settings *settings);

/* Fixes the domain's fields, given as JSON, at the first call, and holds later calls to them. */
int executor_bind(Executor *executor, const char *schema_json);

/* For a given model that turns out not to run. It must precede the first call. */
void executor_drop_given_model(Executor *executor);

/* Takes an idle workspace, with the executor's current model. The fields must have been bound. */
Workspace *executor_take_workspace(Executor *executor);
void executor_return_workspace(Executor *executor, Workspace *workspace);

/* These two need the core's lock. They tell the overhead controller of calls, and of those that a
   workspace has counted by itself. */
void executor_record_timing(Executor *executor, Timing timing, Outcome outcome, bool skipped);
void executor_record_unreported(Executor *executor, Workspace *workspace);

/* Counts a call that the host has sent straight to the physics: for the executor's debt if
   `skipped`, and otherwise because the model could not have answered it. */
void executor_count_direct_call(Executor *executor, int64_t rows, int64_t nanoseconds,
                                bool skipped);

/* `counters` starts as {0}, and `counters_free` must follow. */
void executor_counters(Executor *executor, Counters *counters);

/* Gives the buffers of idle workspaces back to their allocators. */
void executor_release_buffers(Executor *executor);

/* Frees the buffers. With `wait`, the rows have been delivered when it returns. */
void executor_close(Executor *executor, bool wait);

Executor *executor_retain(Executor *executor);
void executor_release(Executor *executor); /* the last reference closes it, without waiting */

/* In a forked child, with the core's lock: every executor goes on with counts of its own. */
void executors_after_fork(void);

#endif
