/* CRC-32 and SHA-256, which the stored formats use. The core links no library for them. */
#ifndef AMS_CHECKSUMS_H
#define AMS_CHECKSUMS_H

#include <stddef.h>
#include <stdint.h>

/* As zlib's `crc32`: `crc` is that of the bytes before, or 0. */
uint32_t update_crc32(uint32_t crc, const void *bytes, size_t size);

/* FIPS 180-4. */
void sha256(const void *bytes, size_t size, uint8_t digest[32]);

/* The first 64 bits of that, to tell things apart. */
uint64_t fingerprint(const void *bytes, size_t size);

#endif
