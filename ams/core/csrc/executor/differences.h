/* Notices a caller that takes finite differences of answers that are not smooth.

   Such a caller moves a few of its inputs by a tiny step, and does not go on in that direction at
   that pace, as a slowly changing simulation would. */
#ifndef AMS_DIFFERENCES_H
#define AMS_DIFFERENCES_H

#include "executor/call_state.h"

/* Of each so many calls of a workspace, the first few are compared with their predecessors. */
#define WATCH_PERIOD 4096
#define WATCHED_CALLS 64

/* Warns once for each executor. Returns a status. */
int watch_for_differences(Call *call, const Column *inputs);

#endif
