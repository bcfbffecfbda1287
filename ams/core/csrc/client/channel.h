/* What a process knows of one domain: the published model, and the counts to report. */
#ifndef AMS_CHANNEL_H
#define AMS_CHANNEL_H

#include "client/outbox.h"
#include "model/model.h"

typedef struct Channel {
    char *domain;
    struct Channel *next;
    atomic_int calls_in_physics; /* of all its executors */

    /* Guarded by the core's lock. */
    LoadedModel *model; /* or NULL */
    Schema *schema;     /* as the store knows the fields, or NULL */
    char *schema_json;
    Stream *streams;
    Counters retired; /* of executors that have closed */
    char *header;     /* of an executor that has had a call */
    int64_t began_ns; /* when its first call began, since 1970 */

    /* For the one thread at a time that uses the uplink. */
    atomic_bool followed;
    bool looked_at;
    uint64_t sequence;
    char *last_problem;
    double reported_progress;
} Channel;

/* Takes up a new publication. If that is unusable, the old model goes on serving. */
void channel_refresh(Channel *channel, Uplink *uplink, const Settings *settings);

/* Sends the counts of all the domain's executors, open or closed, unless they are the ones sent
   last. */
void channel_report(Channel *channel, Outbox *outbox, Uplink *uplink);

/* These need the core's lock. */

/* Notes the header and the time of the first call, once there has been one. Returns whether an
   executor has closed. */
bool channel_inspect(Channel *channel);

/* Keeps the counts of closed executors whose rows have been sent, and forgets those executors. */
void channel_retire_closed(Channel *channel);

void channel_free(Channel *channel);

#endif
