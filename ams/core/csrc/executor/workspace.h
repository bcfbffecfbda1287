/* What one call at a time works with. An executor has as many as it has had calls at once.

   A workspace keeps copies of the shared state that a call reads, and gathers what small calls
   count. So a small call that needs no physics takes no lock, and writes to no memory of another
   thread. */
#ifndef AMS_WORKSPACE_H
#define AMS_WORKSPACE_H

#include "client/stream.h"
#include "executor/active_model.h"

/* Small calls go without the lock for up to this many rows, or this long. */
#define UNLOCKED_ROWS 256
#define UNLOCKED_SECONDS 1e-3

/* Memory from the application's allocator, in which the physics sees its rows and answers
   gather. */
typedef struct {
    char *memory;
    size_t bytes;
    void *owner; /* for the allocator's own use */
} Buffer;

/* Set once, by libams or by the Python binding. */
typedef struct {
    /* Sets `memory` and `owner` for `buffer->bytes`, and returns a status. `use` names it in
       errors. */
    int (*allocate)(Buffer *buffer, const char *use);
    void (*release)(Buffer *buffer);
    atomic_uint epoch; /* changes when the application chooses another allocator */
} BufferSource;

extern BufferSource buffer_source;

/* Memory of the core's own, which grows as it is needed. */
typedef struct {
    void *memory;
    size_t bytes;
} ScratchMemory;

enum {
    SCRATCH_KERNEL,
    SCRATCH_COLUMNS,
    SCRATCH_TENSORS,
    SCRATCH_BOXES,
    SCRATCH_CORRECTED,
    SCRATCH_WATCHED,
    SCRATCH_DRAWN,
    SCRATCH_COMPARED,
    SCRATCH_BLENDED,
    SCRATCH_BATCH,
    SCRATCH_SECOND_BATCH,
    SCRATCHES
};

/* An audit rate that further calls of the same size may use, as long as they have no misses. It is
   never too low for them, since the rate only falls as answers add up. */
typedef struct {
    double rate;
    ptrdiff_t rows, calls_left;
    double uncounted_rows; /* that the auditor has not been told of */
    Random random;
} RateLease;

/* For differences.h. The last watched call's inputs are in SCRATCH_WATCHED. */
typedef struct {
    unsigned calls, probes;
    ptrdiff_t values; /* of that call */
    ptrdiff_t probed; /* the value that it had moved by `step`, unless that is 0 */
    double step;
} DifferenceWatch;

typedef struct Workspace {
    _Alignas(64) atomic_bool busy;
    struct Workspace *next;

    /* The executor's model as of the stream's epoch, and its gate as of the history's. */
    unsigned stream_epoch, history_epoch;
    ActiveModel *model;
    bool has_gate;
    double threshold;
    int n_boxes; /* in SCRATCH_BOXES */
    RateLease lease;
    DifferenceWatch watch;

    /* Calls that have been counted without the lock, and that the overhead controller has yet to
       hear of. All had the same outcome. */
    ThreadCounters *counters;
    Outcome outcome;
    bool skipped;
    WholeCalls unreported;
    ptrdiff_t unlocked_rows_left;

    Buffer *buffers;
    int n_buffers;
    unsigned buffer_epoch;
    ScratchMemory scratch[SCRATCHES];
} Workspace;

/* These return memory with stale contents, or NULL with an error. It is valid until the same slot
   is asked for again. Scratch memory starts on a cache line. */
void *grow_scratch(ScratchMemory *scratch, size_t bytes);

static inline void *workspace_scratch(Workspace *workspace, int slot, size_t bytes)
{
    ScratchMemory *scratch = &workspace->scratch[slot];
    return bytes < scratch->bytes ? scratch->memory : grow_scratch(scratch, bytes);
}

/* The buffer is named `domain: name`, or `domain: name[index]` unless `index` is negative. */
char *workspace_buffer(Workspace *workspace, int slot, size_t bytes, const char *domain,
                       const char *name, int index);

/* Gives back the buffers from this slot on. */
void workspace_release_buffers(Workspace *workspace, int first);

/* Frees the scratch memory of batches that were unusually large, or with `all` all of it. */
void workspace_trim(Workspace *workspace, bool all);

/* These two need the core's lock. */

/* Tells the auditor of the rows that were drawn under the lease, and ends the lease. */
void workspace_end_lease(Workspace *workspace);

/* Takes a reference to `model`, which may be NULL. */
void workspace_use_model(Workspace *workspace, ActiveModel *model);

#endif
