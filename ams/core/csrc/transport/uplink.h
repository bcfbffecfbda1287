/* A rank's connection to the rest of the run: the store's directory, or with a broker the folder of
   its node's relay. If the relay is missing or behind, frames wait in a spool of the rank's own. */
#ifndef AMS_UPLINK_H
#define AMS_UPLINK_H

#include "data/settings.h"
#include "transport/directory.h"

/* Not thread-safe. */
typedef struct Uplink Uplink;

Uplink *uplink_open(const Settings *settings);

/* Returns a status. Once it has succeeded, the frame outlives the process. */
int uplink_send(Uplink *uplink, const Bytes *pieces, int count);

/* Starts to follow a domain, and reads its current publication if there is one. With a broker that
   is the store's, if this rank can see the store. `publication_free` must follow. */
int uplink_follow(Uplink *uplink, const char *domain, Publication *publication);

/* Reads the domain's newest publication, if its number is above `after`. */
int uplink_latest(Uplink *uplink, const char *domain, uint64_t after, Publication *publication);

/* Looks after the relay. The owner calls it several times a second. */
void uplink_poll(Uplink *uplink);

/* Finds out which domains have been published since the last time, which `uplink_has_news` tells.
   That is only a hint: a publisher can die before it has written to the journal, and appends from
   two hosts can collide on NFS. */
void uplink_read_news(Uplink *uplink);
bool uplink_has_news(const Uplink *uplink, const char *domain);

/* Waits until the frames are delivered or the deadline has passed, since a scheduler may end the
   relay along with the rank. What is left then stays in the spool. */
void uplink_finish(Uplink *uplink, int64_t deadline_ns);

/* Frees the memory and the descriptors, and touches no file. */
void uplink_free(Uplink *uplink);

#endif
