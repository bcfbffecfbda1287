#include "client/outbox.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/host.h"

#define FRAME_BYTES (1 << 20)
#define MEMORY_BYTES (8 << 20)

enum { INPUTS, OUTPUTS, PROVENANCE, PARTS };

/* The rows of one frame, in the three parts of its payload. */
struct RowBuffer {
    Stream *stream;
    struct __attribute__((packed)) {
        uint32_t rows;
        uint8_t input_size, output_size; /* of a value */
    } lead;
    size_t capacity, most_rows, row_bytes[PARTS];
    char *parts[PARTS];
    RowBuffer *next;
};

Outbox outbox_new(const Settings *settings)
{
    Outbox outbox = {.rate_limit = rate_limit_new(settings->collect_rate),
                     .random = unseeded_random()};
    outbox.last_rows.rank = outbox.last_report.rank = (uint32_t)settings->rank;
    random_bytes(outbox.last_rows.producer, sizeof outbox.last_rows.producer);
    random_bytes(outbox.last_report.producer, sizeof outbox.last_report.producer);
    return outbox;
}

static size_t bytes_in_row(const RowBuffer *buffer)
{
    return buffer->row_bytes[INPUTS] + buffer->row_bytes[OUTPUTS] + buffer->row_bytes[PROVENANCE];
}

static RowBuffer *open_buffer(Outbox *outbox, Stream *stream, const Rows *rows)
{
    const uint8_t input_size = rows->single_inputs ? 4 : 8,
                  output_size = rows->single_outputs ? 4 : 8;
    RowBuffer *buffer = outbox->buffers;
    while (buffer && (buffer->stream != stream || buffer->lead.input_size != input_size ||
                      buffer->lead.output_size != output_size))
        buffer = buffer->next;
    if (buffer && buffer->lead.rows < buffer->most_rows) return buffer;
    buffer = NEW(RowBuffer);
    *buffer = (RowBuffer){stream,
                          {0, input_size, output_size},
                          .next = outbox->buffers,
                          .row_bytes = {input_size * (size_t)rows->n_inputs,
                                        output_size * (size_t)rows->n_outputs, sizeof(Provenance)}};
    buffer->most_rows = FRAME_BYTES / bytes_in_row(buffer);
    stream->buffers++;
    return outbox->buffers = buffer;
}

static void copy_values(char *to, const double *from, size_t count, bool single)
{
    if (!single) memcpy(to, from, count * sizeof *from);
    for (size_t i = 0; single && i < count; i++) ((float *)to)[i] = (float)from[i];
}

static void append_rows(RowBuffer *buffer, const Rows *rows, size_t start, size_t count,
                        double share)
{
    const size_t held = buffer->lead.rows, n_in = (size_t)rows->n_inputs,
                 n_out = (size_t)rows->n_outputs;
    if (held + count > buffer->capacity) {
        buffer->capacity =
            4 * (held + count) < buffer->most_rows ? 4 * (held + count) : buffer->most_rows;
        for (int part = 0; part < PARTS; part++)
            buffer->parts[part] =
                resize(buffer->parts[part], buffer->capacity * buffer->row_bytes[part]);
    }
    copy_values(buffer->parts[INPUTS] + held * buffer->row_bytes[INPUTS],
                rows->inputs + start * n_in, count * n_in, rows->single_inputs);
    copy_values(buffer->parts[OUTPUTS] + held * buffer->row_bytes[OUTPUTS],
                rows->outputs + start * n_out, count * n_out, rows->single_outputs);
    Provenance *provenance = (Provenance *)buffer->parts[PROVENANCE] + held;
    memcpy(provenance, rows->provenance + start, count * sizeof *provenance);
    for (size_t i = 0; share < 1 && i < count; i++) provenance[i].probability *= (float)share;
    buffer->lead.rows += (uint32_t)count;
}

bool outbox_add(Outbox *outbox, Stream *stream, const Rows *rows, ptrdiff_t *next, double chance,
                double share)
{
    RowBuffer *buffer = NULL;
    while (*next < rows->count && !(buffer && buffer->lead.rows == buffer->most_rows)) {
        if (chance < 1 && random_uniform(&outbox->random) > chance) {
            stream->counters.sampled_out++, ++*next;
            continue;
        }
        if (!buffer) buffer = open_buffer(outbox, stream, rows);
        const size_t left = (size_t)(rows->count - *next),
                     room = buffer->most_rows - buffer->lead.rows;
        const size_t count = chance < 1 ? 1 : left < room ? left : room;
        append_rows(buffer, rows, (size_t)*next, count, chance * share);
        outbox->held_bytes += count * bytes_in_row(buffer);
        *next += (ptrdiff_t)count;
    }
    return outbox->held_bytes > MEMORY_BYTES;
}

/* `pieces` begin with the producer's last envelope, which becomes the next. */
static bool send_frame(Outbox *outbox, Uplink *uplink, FrameKind kind, const Bytes *pieces,
                       int count)
{
    Envelope *envelope = pieces[0].data;
    envelope->kind = (uint16_t)kind;
    envelope->sequence++;
    seal_frame(pieces, count);
    if (!uplink_send(uplink, pieces, count)) return true;
    if (!outbox->warned)
        log_message(LOG_WARNING, "cannot write frames, so rows are dropped for now: %s",
                    last_error());
    outbox->warned = true;
    return false;
}

static void send_buffer(Outbox *outbox, Uplink *uplink, RowBuffer *buffer)
{
    const int64_t began = monotonic_ns();
    Stream *stream = buffer->stream;
    Bytes pieces[3 + PARTS] = {{&outbox->last_rows, sizeof(Envelope)},
                               {stream->header, strlen(stream->header)},
                               {&buffer->lead, sizeof buffer->lead}};
    for (int part = 0; part < PARTS; part++)
        pieces[3 + part] =
            (Bytes){buffer->parts[part], buffer->lead.rows * buffer->row_bytes[part]};
    const bool sent = send_frame(outbox, uplink, FRAME_ROWS, pieces, COUNT_OF(pieces));
    for (int part = 0; part < PARTS; part++) free(buffer->parts[part]);

    WITH_CORE_LOCK;
    stream->counters.dropped += sent ? 0 : buffer->lead.rows;
    stream->counters.send_seconds += SECONDS(monotonic_ns() - began);
    stream->buffers--;
    free(buffer);
}

void outbox_flush(Outbox *outbox, Uplink *uplink)
{
    RowBuffer *oldest = NULL;
    lock_core();
    for (RowBuffer *buffer; (buffer = outbox->buffers); oldest = buffer) {
        outbox->buffers = buffer->next;
        buffer->next = oldest;
    }
    outbox->held_bytes = 0;
    unlock_core();
    for (RowBuffer *buffer; (buffer = oldest); send_buffer(outbox, uplink, buffer))
        oldest = buffer->next;
}

bool outbox_report(Outbox *outbox, Uplink *uplink, FrameKind kind, const char *header,
                   const char *members, int64_t began_ns)
{
    struct utsname system;
    uname(&system);
    Text payload = {0};
    append(&payload, "{%s, \"host\": ", members);
    append_json_string(&payload, system.nodename);
    append(&payload, ", \"began\": ");
    append_number(&payload, SECONDS(began_ns));
    append(&payload, ", \"time\": ");
    append_number(&payload, SECONDS(wall_clock_ns()));
    append(&payload, "}");
    const Bytes pieces[] = {{&outbox->last_report, sizeof(Envelope)},
                            {(char *)header, strlen(header)},
                            {payload.data, payload.size}};
    const bool sent = send_frame(outbox, uplink, kind, pieces, COUNT_OF(pieces));
    free(payload.data);
    return sent;
}
