#include "executor/process.h"

#include "base/processor.h"
#include "executor/executor.h"

static void after_fork_in_child(void)
{
    WITHOUT_TRAPS;
    models_after_fork();
    histories_after_fork();
    clients_after_fork();
    executors_after_fork();
    unlock_core();
}

void core_start(const Host *hooks, int (*allocate)(Buffer *, const char *),
                void (*release)(Buffer *))
{
    WITH_CORE_LOCK;
    if (buffer_source.allocate) return;
    host = *hooks;
    buffer_source.allocate = allocate;
    buffer_source.release = release;
    /* With the lock held over the fork, the child inherits no half-changed state. */
    pthread_atfork(lock_core, unlock_core, after_fork_in_child);
}

void core_deliver(void)
{
    WITHOUT_TRAPS;
    /* A signal handler that calls `exit` may have interrupted this thread inside the core. */
    if (!holds_core_lock()) clients_finish();
}
