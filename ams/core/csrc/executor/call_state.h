/* One call: its state, and the array operations that its steps are made of. call.c has the
   steps. */
#ifndef AMS_CALL_STATE_H
#define AMS_CALL_STATE_H

#include "base/processor.h"
#include "executor/executor.h"

/* A verdict with this bit is of a row that was drawn at random. */
#define DRAWN 4

/* Rows that go to the physics together. The core sees them on the host, as row-major matrices. */
typedef enum {
    WANTED_ROWS, /* the misses and the audits */
    OTHER_ROWS,  /* the rest, if the audits did not pass */
    ALL_ROWS     /* without a model, in the caller's own arrays */
} BatchKind;

typedef struct {
    BatchKind kind;
    ptrdiff_t count;
    uint8_t *verdicts; /* NULL for ALL_ROWS */
    /* NULL unless the core needs them. The inputs are from before the physics ran. */
    double *inputs, *outputs, *predicted;
    float *scores;
    Provenance *provenance;
} Batch;

typedef struct Call Call;

/* What is done differently for native arrays (native.c) and for those of NumPy and torch
   (ams/executor/call_ops.py). Each returns a status, and those that a host lacks may be NULL. */
typedef struct {
    /* Runs the model and its gate on every row at `call->threshold`. Sets `misses` and
       `predict_ns`. */
    int (*predict)(Call *call);
    /* Makes the accepted rows in the boxes uncertain, with an infinite score, and counts them in
       `call->excluded` and `call->misses`. A box is each input's lowest value, then each one's
       highest. */
    int (*exclude)(Call *call, const double *boxes, int count);
    /* Runs the user's hook on the accepted rows. */
    int (*correct)(Call *call);
    int (*mark_drawn)(Call *call, const ptrdiff_t *rows, ptrdiff_t count);
    /* Gathers the batch's rows, calls `call_reserve_batch`, and fills in the verdicts and the
       inputs. */
    int (*pack)(Call *call, Batch *batch);
    /* Runs the physics on the batch, and adds its time to `call->physics_ns`. */
    int (*run_physics)(Call *call, Batch *batch);
    /* Fills in the batch's outputs, predictions and scores. */
    int (*fetch_results)(Call *call, Batch *batch);
    /* Computes rows for the other ranks of a balanced call. */
    int (*help_other_ranks)(Call *call);
    /* Overwrites the physics' results for these rows of the first batch with a row-major matrix. */
    int (*replace_results)(Call *call, const ptrdiff_t *rows, ptrdiff_t count,
                           const double *values);
    /* Puts the physics' rows among the predictions, and hands all of them to the caller. */
    int (*scatter)(Call *call);
    /* Passes the batch's rows to `call_store_rows`, now or before the call ends. */
    int (*keep_rows)(Call *call, const Batch *batch);
} CallOps;

struct Call {
    const CallOps *ops;
    Executor *executor;
    Workspace *workspace;
    ActiveModel *model; /* NULL unless the route asks it */
    Route route;
    ptrdiff_t rows;
    bool on_device, corrects; /* the second if the user has a hook */
    bool held, smooth;        /* as hold.h sets them */
    FloatState host_floats;   /* the traps to run the user's code with */
    int64_t began_ns;

    /* The steps fill in the rest. */
    double threshold, rate; /* `rate` is each row's chance of being drawn */
    ptrdiff_t misses, excluded, drawn, audits, violations;
    Judgement judgement;
    int concurrency;
    int64_t predict_ns, physics_ns, collect_ns;
    int64_t ended_ns; /* set by a step that knows that only a little work follows it; otherwise 0 */
    int n_batches;
    Batch batches[2];
};

/* The rate that an audit is accounted with. Drawn at p, it stands for (1 - p) / p unseen answers. A
   smooth call gives out the audited answers too, which makes that 1 / p. */
static inline double accounted_rate(const Call *call, double rate)
{
    return call->smooth ? rate / (1 + rate) : rate;
}

/* Member by member: clearing the whole struct would take a good part of a small call. */
static inline void call_init(Call *call, const CallOps *ops, Executor *executor, ptrdiff_t rows,
                             int64_t began_ns)
{
    call->ops = ops, call->executor = executor, call->rows = rows, call->began_ns = began_ns;
    call->on_device = call->corrects = call->held = call->smooth = false;
    call->threshold = call->rate = 0;
    call->misses = call->excluded = call->drawn = call->audits = call->violations = 0;
    call->judgement = (Judgement){AUDITS_PASS, 0};
    call->predict_ns = call->physics_ns = call->collect_ns = call->ended_ns = 0;
    call->concurrency = call->n_batches = 0;
}

#endif
