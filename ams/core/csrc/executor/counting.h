/* Adds a finished call to the executor's counters, and tells the overhead controller of it. */
#ifndef AMS_COUNTING_H
#define AMS_COUNTING_H

#include "executor/call_state.h"

void count_call(Call *call);

#endif
