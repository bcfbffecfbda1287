/* The one place that handles a process's forks and its exit. */
#ifndef AMS_PROCESS_H
#define AMS_PROCESS_H

#include "base/host.h"
#include "executor/workspace.h"

/* Must precede any other use of the core. Later calls do nothing. */
void core_start(const Host *hooks, int (*allocate)(Buffer *, const char *),
                void (*release)(Buffer *));

/* Delivers all rows and counts. The host calls it at exit, and before a signal ends the process. */
void core_deliver(void);

#endif
