/* Connects a call's rows to the statistics in uq/. The call's model has a tolerance. */
#ifndef AMS_AUDITS_H
#define AMS_AUDITS_H

#include "executor/call_state.h"

/* The chance for each row of the call to be drawn. It also readies the workspace's random
   numbers. */
double choose_audit_rate(Call *call);

/* Sets the call's audits, violations and judgement. On an alarm it tightens the threshold, or
   withdraws a model whose threshold is fixed. */
void judge_first_batch(Call *call);

/* Lets the model's adaptation learn from every row that the physics computed. Returns a status. */
int adapt_to_batches(Call *call);

#endif
