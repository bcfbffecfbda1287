#include "transport/frame.h"

#include <inttypes.h>
#include <string.h>

#include "base/checksums.h"

#define MAGIC "AMSF"
#define CHECKED_FROM offsetof(Envelope, kind)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the stored formats are little-endian");

void seal_frame(const Bytes *pieces, int count)
{
    Envelope *envelope = pieces[0].data;
    memcpy(envelope->magic, MAGIC, sizeof envelope->magic);
    envelope->format = FRAME_FORMAT;
    envelope->header_bytes = (uint32_t)pieces[1].size;
    envelope->payload_bytes = 0;
    for (int i = 2; i < count; i++) envelope->payload_bytes += pieces[i].size;
    uint32_t crc =
        update_crc32(0, (char *)envelope + CHECKED_FROM, sizeof *envelope - CHECKED_FROM);
    for (int i = 1; i < count; i++) crc = update_crc32(crc, pieces[i].data, pieces[i].size);
    envelope->crc = crc;
}

int open_frame(Bytes bytes, size_t limit, Frame *frame)
{
    Envelope *envelope = &frame->envelope;
    if (bytes.size < sizeof *envelope || bytes.size > limit)
        return fail(ERROR_FORMAT, "a frame has %zu to %zu bytes: %zu came", sizeof *envelope, limit,
                    bytes.size);
    memcpy(envelope, bytes.data, sizeof *envelope);
    if (memcmp(envelope->magic, MAGIC, sizeof envelope->magic))
        return fail(ERROR_FORMAT, "not a frame: it does not start with " MAGIC);
    if (envelope->format != FRAME_FORMAT)
        return fail(ERROR_FORMAT,
                    "the frame has format %d, and this version of AMS reads format %d",
                    envelope->format, FRAME_FORMAT);
    const uint64_t claimed = sizeof *envelope + envelope->header_bytes + envelope->payload_bytes;
    if (claimed != bytes.size || envelope->payload_bytes > bytes.size)
        return fail(ERROR_FORMAT, "the frame claims %" PRIu64 " bytes, but has %zu", claimed,
                    bytes.size);
    char *start = bytes.data;
    if (update_crc32(0, start + CHECKED_FROM, bytes.size - CHECKED_FROM) != envelope->crc)
        return fail(ERROR_FORMAT, "the frame's checksum does not match");
    if (envelope->kind < FRAME_ROWS || envelope->kind > FRAME_BATCH)
        return fail(ERROR_FORMAT, "the frame is of the unknown kind %d", envelope->kind);
    if (envelope->header_bytes > MAX_HEADER_BYTES || envelope->sequence > INT64_MAX)
        return fail(ERROR_FORMAT, "the frame's header or sequence number is beyond the limit");
    frame->header = (Bytes){start + sizeof *envelope, envelope->header_bytes};
    frame->payload =
        (Bytes){start + sizeof *envelope + envelope->header_bytes, envelope->payload_bytes};
    return 0;
}
