/* What the core needs from its host, the Python binding or libams: hooks, the one lock, and the
   log. */
#ifndef AMS_HOST_H
#define AMS_HOST_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

/* The numbers are those of Python's `logging`. */
typedef enum { LOG_DEBUG = 10, LOG_INFO = 20, LOG_WARNING = 30, LOG_ERROR = 40 } LogLevel;

/* Set once, by libams or by the Python binding. No hook is called with the core's lock held. */
typedef struct {
    void (*log)(LogLevel level, const char *message);
    /* Called before and after long work or a wait, so that Python can release its GIL. */
    void *(*begin_blocking)(void);
    void (*end_blocking)(void *token);
    /* Called by the thread whose call has just started a background thread. */
    void (*client_started)(int rank, int ranks, bool supervised);
    /* Writes the paths, of PATH_MAX bytes, of the interpreter that can run a relay and of the
       folder that holds the package `ams`. Returns an AMSStatus. */
    int (*find_python)(char *python, char *site);
    bool ignores_python_home; /* since that of a compiled program may be meant for another Python */
    bool keeps_model_files;   /* for back ends in NumPy and torch */
} Host;

extern Host host;

/* One lock guards all that threads share, apart from what is marked atomic. It is held only for
   work in memory: never over the physics, a hook or a file. */
void lock_core(void);
void unlock_core(void);

/* Whether this thread is between those two, as it may be if a signal handler has interrupted it. */
bool holds_core_lock(void);

/* Waits for `condition` with the lock released. Returns false once `deadline_ns` has passed. */
bool wait_until(pthread_cond_t *condition, int64_t deadline_ns);
void init_condition(pthread_cond_t *condition);

/* With the lock held, the message waits until it is released. */
void log_message(LogLevel level, const char *format, ...) PRINTF(2);

/* These two statements last until the end of their block. */
#define WITH_CORE_LOCK \
    __attribute__((cleanup(end_locked_block), unused)) const int locked_ = (lock_core(), 0)
#define BLOCKING \
    __attribute__((cleanup(end_blocking_block), unused)) void *const token_ = begin_blocking()

static inline void end_locked_block(const int *unused) { (void)unused, unlock_core(); }

static inline void *begin_blocking(void)
{
    return host.begin_blocking ? host.begin_blocking() : NULL;
}

static inline void end_blocking_block(void *const *token)
{
    if (*token) host.end_blocking(*token);
}

#endif
