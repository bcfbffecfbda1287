/* A rank's part in keeping its node's relay alive. The relay itself is ams/relay/, and
   docs/formats.md lists the files of the folder in which they meet. */
#ifndef AMS_RELAY_H
#define AMS_RELAY_H

#include "base/files.h"
#include "data/settings.h"

/* New strings: this user's folder in the node's temporary folder; and the folder within it that all
   processes with this broker and namespace share. Neither is made. */
char *user_folder(void);
char *relay_folder(const char *broker, const char *namespace_name);

/* Makes the user's folder, and checks that only the user can enter it. Returns a status. */
int make_private_folder(const char *folder);

/* What a relay tells its ranks in status.json. All zeros stand for one that has not yet started. */
typedef struct {
    bool connected, was_connected;
    char problem[MESSAGE_BYTES / 2]; /* why frames do not reach the broker now */
    char *spool;                     /* or NULL */
    int64_t spooled_frames, spooled_bytes;
    int64_t parts_heard; /* of large models; it grows while one is arriving */
} RelayStatus;

/* Not thread-safe. */
typedef struct {
    char *folder;
    int membership; /* the descriptor of the shared lock that counts this rank, or -1 */
    RelayStatus status;
    char **environment; /* for a relay */
    char *python;       /* or NULL if there is none, for the reason in `obstacle` */
    char *obstacle;     /* why there is no relay, or NULL */
    Listing wanted;     /* domains */
    Listing logged;     /* kinds of problem */
    int64_t next_check_ns, last_start_ns;
    int quick_starts;
} RelaySupervisor;

RelaySupervisor supervisor_new(const Settings *settings);

/* Joins the node's folder, starts a relay if none runs, and reads its status. It never waits for
   the relay, and logs each kind of problem once. */
void supervisor_poll(RelaySupervisor *supervisor);

/* Asks the relay for a domain's models. */
void supervisor_want(RelaySupervisor *supervisor, const char *domain);

/* Whether the broker has refused every attempt, so that waiting for it is in vain. */
bool broker_unreachable(const RelayStatus *status);

/* The process no longer counts as a rank. */
void supervisor_free(RelaySupervisor *supervisor);

#endif
