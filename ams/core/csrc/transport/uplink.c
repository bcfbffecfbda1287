#include "transport/uplink.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "transport/relay.h"
#include "transport/spool.h"

/* Of one rank's frames in the node's folder, which is often in memory. More go to the spool. */
#define NODE_BYTES (16 << 20)
#define FROZEN_WAIT_SECONDS 10
#define WAIT_MICROSECONDS 10000 /* between polls while a rank waits, at its start or its end */
#define POLL_SECONDS 0.25       /* otherwise */

struct Uplink {
    Settings settings;
    const char *root; /* the store, or the relay's folder */
    FrameWriter writer;
    Journal journal;

    bool relayed; /* only then is the rest used */
    RelaySupervisor supervisor;
    Spool spool;
    FrameQueue pending; /* in the node's folder, until the relay has delivered them */
    int64_t next_poll_ns;
    bool adopted;
};

/* Whether `root` may be used. A relay's folder is not known to be the user's own until then. */
static bool is_open(const Uplink *uplink)
{
    return !uplink->relayed || uplink->supervisor.membership >= 0;
}

static bool hand_to_relay(Uplink *uplink, const Bytes *pieces, int count)
{
    const size_t size = total_size(pieces, count);
    if (!is_open(uplink) || (size_t)uplink->pending.bytes + size > NODE_BYTES) return false;
    char *path = write_frame(&uplink->writer, pieces, count);
    if (path) queue_push(&uplink->pending, path, size);
    return path;
}

/* Learns what the relay has delivered, and gives it more of what waits in the spool. */
static void poll_relay(Uplink *uplink)
{
    Spool *spool = &uplink->spool;
    uplink->next_poll_ns = monotonic_ns() + NANOSECONDS(POLL_SECONDS);
    /* The status is read second: if a frame has gone, it says whether that was into the spool. */
    while (uplink->pending.first && !file_exists(uplink->pending.first->path))
        free(queue_pop(&uplink->pending));
    supervisor_poll(&uplink->supervisor);
    spool_heartbeat(spool);
    const RelayStatus *status = &uplink->supervisor.status;
    if (!status->connected) return;
    /* The relay adopts what earlier runs have left in its own spool, but knows of no other. */
    if (!uplink->adopted && strcmp(status->spool ?: "", spool->root)) spool_adopt(spool);
    uplink->adopted = true;

    while (spool->waiting.first &&
           uplink->pending.bytes + (int64_t)spool->waiting.first->size <= NODE_BYTES) {
        Bytes frame;
        OWNED char *path = spool_take(spool, &frame);
        if (!path) return;
        const bool handed = hand_to_relay(uplink, &frame, 1);
        free(frame.data);
        if (!handed) return queue_push(&spool->waiting, duplicate_text(path), frame.size);
        unlink(path);
    }
}

void uplink_poll(Uplink *uplink)
{
    if (uplink->relayed && (uplink->spool.waiting.count || monotonic_ns() >= uplink->next_poll_ns))
        poll_relay(uplink);
}

Uplink *uplink_open(const Settings *settings)
{
    Uplink *uplink = NEW(Uplink);
    uplink->settings = settings_copy(settings);
    uplink->root = uplink->settings.store;
    if ((uplink->relayed = *settings->broker)) {
        OWNED char *spool = format_text("%s/%s", settings->spool, settings->namespace_name);
        uplink->spool = spool_new(spool);
        uplink->supervisor = supervisor_new(settings);
        uplink->root = uplink->supervisor.folder;
        log_message(LOG_DEBUG, "frames go to the broker through the relay in %s", uplink->root);
    }
    uplink->writer.folder = format_text("%s/exchange/frames", uplink->root);
    uplink_poll(uplink);
    return uplink;
}

/* The limit covers the relay's spool, and all that this rank may yet add to it. */
static bool exceeds_spool_limit(const Uplink *uplink, size_t size)
{
    const RelayStatus *status = &uplink->supervisor.status;
    const int64_t held =
        uplink->pending.bytes + uplink->spool.waiting.bytes + status->spooled_bytes;
    const int64_t in_flight = status->connected && !*status->problem ? NODE_BYTES : 0;
    return (double)(held + (int64_t)size - in_flight) > uplink->settings.spool_bytes;
}

int uplink_send(Uplink *uplink, const Bytes *pieces, int count)
{
    if (!uplink->relayed) {
        OWNED char *path = write_frame(&uplink->writer, pieces, count);
        return path ? 0 : last_status();
    }
    const size_t size = total_size(pieces, count);
    const bool crowded =
        (size_t)uplink->pending.bytes + size > NODE_BYTES || exceeds_spool_limit(uplink, size);
    if (crowded || monotonic_ns() >= uplink->next_poll_ns) poll_relay(uplink);
    if (exceeds_spool_limit(uplink, size))
        return fail(AMS_ERROR_OTHER, "the spool is at its limit, AMS_SPOOL_MB: '%s'",
                    uplink->spool.root);
    return hand_to_relay(uplink, pieces, count) ? 0 : spool_put(&uplink->spool, pieces, count);
}

int uplink_latest(Uplink *uplink, const char *domain, uint64_t after, Publication *publication)
{
    *publication = (Publication){0};
    return is_open(uplink) ? read_publication(uplink->root, domain, after, publication) : 0;
}

/* Waits for a domain's first publication, and for longer while parts of it keep coming. */
static void wait_for_publication(Uplink *uplink, const char *domain)
{
    const RelayStatus *status = &uplink->supervisor.status;
    int64_t heard = 0, deadline = monotonic_ns() + NANOSECONDS(FROZEN_WAIT_SECONDS);
    while (monotonic_ns() < deadline && !broker_unreachable(status) &&
           !(is_open(uplink) && last_sequence(uplink->root, domain))) {
        usleep(WAIT_MICROSECONDS);
        poll_relay(uplink);
        if (status->parts_heard > heard)
            deadline = monotonic_ns() + NANOSECONDS(FROZEN_WAIT_SECONDS);
        heard = status->parts_heard;
    }
}

int uplink_follow(Uplink *uplink, const char *domain, Publication *publication)
{
    if (!uplink->relayed) return uplink_latest(uplink, domain, 0, publication);
    supervisor_want(&uplink->supervisor, domain);
    const char *store = uplink->settings.store;
    const uint64_t stored = *store ? last_sequence(store, domain) : 0;
    /* A frozen rank asks only once. */
    if (!stored && uplink->settings.mode == MODE_FROZEN) wait_for_publication(uplink, domain);
    const int status = uplink_latest(uplink, domain, stored, publication);
    if (status || publication->sequence || !stored) return status;
    return read_publication(store, domain, 0, publication);
}

void uplink_read_news(Uplink *uplink)
{
    if (is_open(uplink)) journal_read(&uplink->journal, uplink->root);
}

bool uplink_has_news(const Uplink *uplink, const char *domain)
{
    return journal_names(&uplink->journal, domain);
}

/* Whether all is delivered, or nothing more can be. */
static bool is_settled(const Uplink *uplink)
{
    const RelayStatus *status = &uplink->supervisor.status;
    if (broker_unreachable(status)) /* a relay that runs is about to spool the pending frames */
        return !(uplink->pending.count && status->spool);
    return status->connected &&
           !(uplink->pending.count || uplink->spool.waiting.count || status->spooled_frames);
}

/* Moves what the relay has not delivered off the node, whose folder may end with the job. */
static void rescue_pending(Uplink *uplink)
{
    while (uplink->pending.first) {
        OWNED char *path = queue_pop(&uplink->pending);
        Bytes frame;
        if (read_file(path, NODE_BYTES, &frame)) continue; /* the relay has just delivered it */
        const int status = spool_put(&uplink->spool, &frame, 1);
        free(frame.data);
        if (status)
            return log_message(LOG_ERROR, "%" PRId64 " frames stay in %s: the spool fails: %s",
                               uplink->pending.count + 1, uplink->writer.folder, last_error());
        unlink(path);
    }
}

void uplink_finish(Uplink *uplink, int64_t deadline_ns)
{
    if (!uplink->relayed) return;
    for (poll_relay(uplink); !is_settled(uplink) && monotonic_ns() < deadline_ns;
         poll_relay(uplink))
        usleep(WAIT_MICROSECONDS);
    rescue_pending(uplink);
    spool_close(&uplink->spool);

    const RelayStatus *status = &uplink->supervisor.status;
    const int64_t own = uplink->spool.waiting.count, relays = status->spooled_frames;
    const char *first = own ? uplink->spool.root : status->spool ?: "";
    const bool two_places = relays && strcmp(first, status->spool ?: "");
    if (own || relays)
        log_message(
            LOG_WARNING,
            "%" PRId64 " frames could not be delivered and wait in %s%s%s; the next run sends "
            "them, or `ams import` stores them",
            own + relays, first, two_places ? " and " : "", two_places ? status->spool : "");
}

void uplink_free(Uplink *uplink)
{
    if (uplink->relayed) {
        supervisor_free(&uplink->supervisor);
        spool_free(&uplink->spool);
    }
    while (uplink->pending.first) free(queue_pop(&uplink->pending));
    free(uplink->journal.names.data);
    free(uplink->writer.folder);
    settings_free(&uplink->settings);
    free(uplink);
}
