/* Makes a call from compiled code in the core. */
#ifndef AMS_EXECUTION_H
#define AMS_EXECUTION_H

#include "handles.h"
#include "request.h"

/* The request has been checked, and its tensors are on the host. Returns a status. */
int execute_in_core(const ExecutorEntry *entry, const Request *request, int64_t began_ns);

#endif
