/* Makes a call. call.c has its steps. */
#ifndef AMS_CALL_H
#define AMS_CALL_H

#include "executor/call_state.h"

/* A call is `call_init` and `call_begin`, then its steps in order until one fails, then `call_end`.
   Throughout, the caller masks the floating-point traps, and keeps those of the host in
   `host_floats`. */

/* Takes a workspace, and chooses the route. Returns a status. */
int call_begin(Call *call, bool precomputed);

/* For ranks that agree on a model: uses this one, or none, in place of the one that was chosen. */
void call_use_model(Call *call, ActiveModel *model);

typedef struct {
    const char *name;
    int (*run)(Call *call);
} Step;

/* Each list ends with a step that has no name. */
extern const Step STEPS_WITH_MODEL[], STEPS_WITHOUT_MODEL[];

/* Counts the call unless it has `failed`, and gives its workspace back. */
void call_end(Call *call, bool failed);

/* Makes room for what the core needs of a batch of `count` rows. Returns a status. */
int call_reserve_batch(Call *call, Batch *batch, ptrdiff_t count);

/* Hands rows to the background thread. */
void call_store_rows(Call *call, const Rows *rows);

#endif
