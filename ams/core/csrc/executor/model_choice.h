/* Chooses among an executor's models: the published one, the shipped one and the given one. */
#ifndef AMS_MODEL_CHOICE_H
#define AMS_MODEL_CHOICE_H

#include "executor/executor.h"

/* Gives a workspace the executor's model as of now. The background thread has loaded any new one,
   so nothing waits here. */
void update_model(Executor *executor, Workspace *workspace);

#endif
