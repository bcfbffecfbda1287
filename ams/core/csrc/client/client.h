/* A rank's client of the services: the one background thread that a process runs for each store or
   broker that it uses. It sends rows and reports, and loads published models. */
#ifndef AMS_CLIENT_H
#define AMS_CLIENT_H

#include "client/channel.h"

/* Shared by the executors and monitors of a process that have equal settings. Its thread ends when
   the last executor closes, or with the process if a monitor has been used. */
typedef struct RankClient RankClient;

/* Adds an executor, and returns a reference. A model that is in the store is in `*channel` by
   then. */
RankClient *client_attach(const Settings *settings, const char *domain, Stream *stream,
                          Channel **channel);

/* Starts the thread at the first call of a process, forked or not. */
void client_ensure_running(RankClient *client);

/* Takes a copy of rows. Their probabilities are multiplied by `share`. Past the limit of memory,
   the caller's own thread sends them. */
void client_add_rows(RankClient *client, Stream *stream, const Rows *rows, double share);

/* Has rows and counts sent now, and does not wait for that. The caller holds the core's lock. */
void client_request_flush(RankClient *client);

/* For an executor whose stream has been closed. With `wait`, its rows have left the process when
   this returns, within a limit of time. */
void client_detach(RankClient *client, bool wait);
void client_release(RankClient *client);

/* A client that lasts as long as the process, for `client_add_reading`. */
RankClient *client_for_monitors(const Settings *settings);
void client_add_reading(RankClient *client, bool timer, const char *tag, double amount);

/* At exit: delivers all rows and counts, and ends the threads. */
void clients_finish(void);

/* In a forked child, with the core's lock: the parent delivers what was collected before the
   fork. */
void clients_after_fork(void);

#endif
