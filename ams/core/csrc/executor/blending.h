/* Keeps a smooth call's answers continuous where the physics has computed a row. */
#ifndef AMS_BLENDING_H
#define AMS_BLENDING_H

#include "executor/call_state.h"

/* Replaces results of the first batch: an audit's by its prediction, and a miss near the gate by a
   blend of both. Returns a status. */
int blend_first_batch(Call *call);

#endif
