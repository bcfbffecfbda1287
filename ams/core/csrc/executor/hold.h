/* Keeps one model and one gate from call to call, so that a solver sees one function.

   A thread's hold lasts until it is released, and also serves the threads that have none. A smooth
   executor has a standing hold besides, which follows new models. Either changes when audits
   fail. */
#ifndef AMS_HOLD_H
#define AMS_HOLD_H

#include "executor/active_model.h"

/* Guarded by the core's lock. */
typedef struct Hold {
    struct Hold *next;
    pthread_t thread;
    int depth;
    int smooth_depth;   /* the depth from which on its calls are smooth, or 0 */
    bool has_begun;     /* it has had a call, so `model` is chosen */
    ActiveModel *model; /* or NULL */
    double threshold;
    double *boxes; /* of the exclusion zones */
    int n_boxes;
} Hold;

struct Executor;
struct Call;

/* Holds nest. With `smooth`, calls are smooth until the release, whatever the executor is. */
void executor_hold(struct Executor *executor, bool smooth);

/* Says whether this thread had a hold. */
bool executor_release_hold(struct Executor *executor);

/* Gives a call that has its workspace the held model and gate, if there is a hold. Returns a
   status. */
int hold_begin_call(struct Call *call);

/* After audits that did not pass: the holds of the call's model take its tightened gate, and after
   an alarm a thread's hold drops it. */
void hold_note_failure(const struct Call *call);

/* Needs the core's lock. */
void executor_drop_holds(struct Executor *executor);

#endif
