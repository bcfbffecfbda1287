#include "client/channel.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/host.h"

static void replace_text(char **kept, const char *text)
{
    free(*kept);
    *kept = text ? duplicate_text(text) : NULL;
}

static int take_schema(Channel *channel, const char *text)
{
    OWNED_JSON *json = text ? json_parse(text, strlen(text)) : NULL;
    Schema *schema = json ? schema_from_json(json) : NULL;
    if (text && !schema) return last_status();
    WITH_CORE_LOCK;
    schema_free(channel->schema);
    channel->schema = schema;
    replace_text(&channel->schema_json, text);
    for (Stream *stream = channel->streams; stream; stream = stream->next) stream->epoch++;
    return 0;
}

static int take_model(Channel *channel, const Publication *publication, const Settings *settings)
{
    const int64_t began = monotonic_ns();
    LoadedModel *model = NULL;
    if (publication->version && settings->mode != MODE_COLLECT) {
        if (!(model = model_decode(publication->model, settings->kernel))) return last_status();
        model->version = publication->version;
        model->sequence = publication->sequence;
        model->identity ^= random_bits(&(Random){publication->sequence});
    }
    lock_core();
    LoadedModel *old = channel->model;
    channel->model = model;
    if (model) channel->retired.load_seconds += SECONDS(monotonic_ns() - began);
    for (Stream *stream = channel->streams; stream; stream = stream->next) stream->epoch++;
    unlock_core();
    model_release(old);
    return 0;
}

void channel_refresh(Channel *channel, Uplink *uplink, const Settings *settings)
{
    Publication publication;
    int status = channel->followed
                     ? uplink_latest(uplink, channel->domain, channel->sequence, &publication)
                     : uplink_follow(uplink, channel->domain, &publication);
    if (!status && publication.sequence > channel->sequence) {
        channel->sequence = publication.sequence;
        status =
            take_schema(channel, publication.schema) ?: take_model(channel, &publication, settings);
    }
    publication_free(&publication);
    channel->followed = true;
    if (status && strcmp(last_error(), channel->last_problem ?: "")) {
        replace_text(&channel->last_problem, last_error());
        log_message(LOG_WARNING, "%s: cannot use the published model: %s", channel->domain,
                    last_error());
    }
}

bool channel_inspect(Channel *channel)
{
    bool any_closed = false;
    for (const Stream *stream = channel->streams; stream; stream = stream->next) {
        any_closed |= stream->closed;
        if (!stream->header || channel->began_ns) continue;
        replace_text(&channel->header, stream->header);
        channel->began_ns = wall_clock_ns() - NANOSECONDS(stream->counters.total_seconds);
    }
    return any_closed;
}

/* The header of the newest executor that has had a call, which has the latest tolerance. */
static void note_header(Channel *channel)
{
    const Stream *stream = channel->streams;
    while (stream && !stream->header) stream = stream->next;
    if (stream) replace_text(&channel->header, stream->header);
}

void channel_retire_closed(Channel *channel)
{
    channel_inspect(channel);
    note_header(channel);
    for (Stream **link = &channel->streams, *stream; (stream = *link);)
        if (stream->closed && !stream->buffers) {
            *link = stream->next;
            stream_add_counters(stream, &channel->retired);
            stream_release(stream);
        } else {
            link = &stream->next;
        }
}

void channel_report(Channel *channel, Outbox *outbox, Uplink *uplink)
{
    Counters total = {0};
    lock_core();
    channel_inspect(channel);
    note_header(channel);
    counters_merge(&total, &channel->retired);
    for (const Stream *stream = channel->streams; stream; stream = stream->next)
        stream_add_counters(stream, &total);
    OWNED char *header = channel->header && total.calls ? duplicate_text(channel->header) : NULL;
    const int64_t began = channel->began_ns;
    unlock_core();

    /* Counts grow, and so does any time that has been spent on the domain. */
    const double progress =
        (double)(total.calls + total.dropped) + total.send_seconds + total.load_seconds;
    if (header && progress != channel->reported_progress) {
        Text members = {0};
        append_counters_json(&members, &total);
        if (outbox_report(outbox, uplink, FRAME_REPORT, header, members.data, began))
            channel->reported_progress = progress;
        free(members.data);
    }
    counters_free(&total);
}

void channel_free(Channel *channel)
{
    for (Stream *stream; (stream = channel->streams); stream_release(stream))
        channel->streams = stream->next;
    model_release(channel->model);
    schema_free(channel->schema);
    counters_free(&channel->retired);
    void *parts[] = {channel->domain, channel->schema_json, channel->header, channel->last_problem,
                     channel};
    for (int i = 0; i < COUNT_OF(parts); i++) free(parts[i]);
}
