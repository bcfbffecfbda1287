/* Frames on the disk, while the broker cannot take them.

   Each process has a folder under the spool's root, locked while it lives, and a later process
   takes over what is left. A lock may not be visible from another host. So until its owner ends,
   the lock file also holds the name of the owner's host, and its modification time is the owner's
   heartbeat. */
#ifndef AMS_SPOOL_H
#define AMS_SPOOL_H

#include <sys/utsname.h>

#include "transport/directory.h"

/* A process looks at only so many live folders, in an order of its own. All live processes together
   miss a dead one with a chance of about exp(-16). */
#define MAX_LIVE_PROBES 16

typedef struct QueuedFrame {
    char *path;
    size_t size;
    struct QueuedFrame *next;
} QueuedFrame;

/* Files in order, with their number and their bytes. It starts as {0}. */
typedef struct {
    QueuedFrame *first, *last;
    int64_t count, bytes;
} FrameQueue;

/* The queue takes over `path`, and gives it back. */
void queue_push(FrameQueue *queue, char *path, size_t size);
char *queue_pop(FrameQueue *queue);

/* Not thread-safe. */
typedef struct {
    char *root;
    FrameWriter writer;
    int lock; /* a descriptor, or -1 until the folder is needed */
    int64_t next_heartbeat_ns;
    FrameQueue waiting;
    struct utsname host;
} Spool;

Spool spool_new(const char *root);

/* Returns a status. */
int spool_put(Spool *spool, const Bytes *pieces, int count);

/* Reads the oldest frame and takes it off the queue, or returns NULL. Its file stays. The caller
   frees the frame and the path that is returned, or pushes that back. */
char *spool_take(Spool *spool, Bytes *frame);

/* Takes over the frames of processes that have ended. */
void spool_adopt(Spool *spool);

/* The owner calls this at least every minute, and as often as it likes. */
void spool_heartbeat(Spool *spool);

/* Leaves the frames to the next process. The spool may be used again. */
void spool_close(Spool *spool);

/* Frees the memory and the descriptor, and touches no file. */
void spool_free(Spool *spool);

#endif
