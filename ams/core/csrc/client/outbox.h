/* Holds collected rows in bounded memory, and turns rows and counts into frames. */
#ifndef AMS_OUTBOX_H
#define AMS_OUTBOX_H

#include "base/random.h"
#include "client/rate_limit.h"
#include "client/stream.h"
#include "data/rows.h"
#include "transport/uplink.h"

typedef struct RowBuffer RowBuffer;

/* One producer: its frames share a random id and are numbered in turn. */
typedef struct {
    /* Guarded by the core's lock. */
    RowBuffer *buffers; /* the newest first */
    size_t held_bytes;
    RateLimit rate_limit;
    Random random;

    /* For the one thread at a time that sends. Reports are numbered apart from rows, since each gap
       between frames of rows costs the catalog a record. */
    Envelope last_rows, last_report;
    bool warned;
} Outbox;

Outbox outbox_new(const Settings *settings);

/* Copies rows from `*next` on until a frame is full, and moves `*next` past them. Each row is kept
   with `chance`, and its probability is multiplied by `chance * share`. The caller holds the core's
   lock. Returns whether so much is held that the caller should flush. */
bool outbox_add(Outbox *outbox, Stream *stream, const Rows *rows, ptrdiff_t *next, double chance,
                double share);

/* Sends all that is held. Rows that the uplink refuses are dropped and counted. */
void outbox_flush(Outbox *outbox, Uplink *uplink);

/* Sends a report or a monitor's readings, and says whether that worked. `members` are those of the
   JSON payload, which also gets the host's name and the times. */
bool outbox_report(Outbox *outbox, Uplink *uplink, FrameKind kind, const char *header,
                   const char *members, int64_t began_ns);

#endif
