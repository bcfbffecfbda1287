/* The envelope of every message. docs/formats.md gives the layout. */
#ifndef AMS_FRAME_H
#define AMS_FRAME_H

#include "base/files.h"

#define FRAME_FORMAT 1
#define MAX_HEADER_BYTES (1 << 20)

typedef enum {
    FRAME_ROWS = 1,
    FRAME_REPORT,
    FRAME_PUBLICATION,
    FRAME_READINGS,
    FRAME_PART,
    FRAME_BATCH
} FrameKind;

/* A frame's first bytes. The JSON header follows them, and then the payload. */
typedef struct __attribute__((packed)) {
    char magic[4];
    uint16_t format;
    uint32_t crc; /* of all that follows it */
    uint16_t kind;
    uint8_t producer[16];
    uint64_t sequence;
    uint32_t rank, header_bytes;
    uint64_t payload_bytes;
} Envelope;

/* `pieces` are the envelope, the header and then any pieces of the payload. Given the envelope's
   kind, producer, sequence and rank, this fills in the rest. */
void seal_frame(const Bytes *pieces, int count);

typedef struct {
    Envelope envelope;
    Bytes header, payload; /* within the frame's bytes */
} Frame;

/* Checks a frame of at most `limit` bytes. Returns a status. */
int open_frame(Bytes bytes, size_t limit, Frame *frame);

#endif
