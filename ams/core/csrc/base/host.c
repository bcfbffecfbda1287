#include "base/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct Message {
    LogLevel level;
    char *text;
    struct Message *next;
} Message;

Host host;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool holding;
static _Thread_local Message *deferred; /* the oldest first */

static void write_deferred(void)
{
    while (deferred) {
        Message *message = deferred;
        deferred = message->next;
        if (host.log) host.log(message->level, message->text);
        free(message->text);
        free(message);
    }
}

void lock_core(void)
{
    holding = true;
    pthread_mutex_lock(&mutex);
}

void unlock_core(void)
{
    pthread_mutex_unlock(&mutex);
    holding = false;
    write_deferred();
}

bool holds_core_lock(void) { return holding; }

bool wait_until(pthread_cond_t *condition, int64_t deadline_ns)
{
    const struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    return !pthread_cond_timedwait(condition, &mutex, &deadline);
}

void init_condition(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
}

void log_message(LogLevel level, const char *format, ...)
{
    char text[2 * MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    Message **end = &deferred;
    while (*end) end = &(*end)->next;
    *end = duplicate(&(Message){level, duplicate_text(text), NULL}, sizeof(Message));
    if (!holding) write_deferred();
}
