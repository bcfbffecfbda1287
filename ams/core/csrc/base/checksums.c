#include "base/checksums.h"

#include <pthread.h>
#include <string.h>

#define CRC_STRIDE 16

/* crc_table[k][b] is the CRC of the byte b followed by k zeros, so that many bytes can be taken
   at once (Kounavis and Berry, 2005). */
static uint32_t crc_table[CRC_STRIDE][256];
/* SHA-256's constants: the first 32 bits of the fractions of the square roots of the first 8
   primes, and of the cube roots of the first 64. */
static uint32_t initial_hash[8], round_constants[64];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static uint32_t root_fraction(unsigned number, int degree)
{
    uint64_t root = 0; /* times 2^32, found bit by bit */
    for (uint64_t bit = (uint64_t)1 << 35; bit; bit >>= 1) {
        unsigned __int128 power = 1;
        for (int i = 0; i < degree; i++) power *= root | bit;
        if (power <= (unsigned __int128)number << 32 * degree) root |= bit;
    }
    return (uint32_t)root;
}

static void fill_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < CRC_STRIDE; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1) * 0xedb88320;
            crc_table[zeros][byte] = crc;
        }
    }
    for (unsigned number = 2, primes = 0; primes < 64; number++) {
        unsigned divisor = 2;
        while (number % divisor) divisor++;
        if (divisor < number) continue;
        if (primes < 8) initial_hash[primes] = root_fraction(number, 2);
        round_constants[primes++] = root_fraction(number, 3);
    }
}

uint32_t update_crc32(uint32_t crc, const void *bytes, size_t size)
{
    pthread_once(&tables_once, fill_tables);
    const uint8_t *at = bytes;
    crc = ~crc;
    for (; size >= CRC_STRIDE; size -= CRC_STRIDE, at += CRC_STRIDE) {
        uint32_t next = 0;
        for (int i = 4; i < CRC_STRIDE; i++) next ^= crc_table[CRC_STRIDE - 1 - i][at[i]];
        for (int i = 0; i < 4; i++)
            next ^= crc_table[CRC_STRIDE - 1 - i][(uint8_t)(at[i] ^ crc >> 8 * i)];
        crc = next;
    }
    while (size--) crc = crc >> 8 ^ crc_table[0][(uint8_t)(crc ^ *at++)];
    return ~crc;
}

static uint32_t rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

static void hash_block(uint32_t hash[8], const uint8_t block[64])
{
    uint32_t schedule[64] = {0}, v[8];
    for (int i = 0; i < 64; i++) schedule[i / 4] = schedule[i / 4] << 8 | block[i];
    for (int t = 16; t < 64; t++) {
        const uint32_t far = schedule[t - 15], near = schedule[t - 2];
        schedule[t] = schedule[t - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) +
                      schedule[t - 7] + (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
    memcpy(v, hash, sizeof v);
    for (int t = 0; t < 64; t++) {
        const uint32_t a = v[0], e = v[4];
        const uint32_t first = v[7] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                               ((e & v[5]) ^ (~e & v[6])) + round_constants[t] + schedule[t];
        const uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) +
                                ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
        memmove(v + 1, v, 7 * sizeof *v);
        v[4] += first;
        v[0] = first + second;
    }
    for (int i = 0; i < 8; i++) hash[i] += v[i];
}

void sha256(const void *bytes, size_t size, uint8_t digest[32])
{
    pthread_once(&tables_once, fill_tables);
    uint32_t hash[8];
    memcpy(hash, initial_hash, sizeof hash);
    const uint8_t *at = bytes;
    size_t left = size;
    for (; left >= 64; left -= 64, at += 64) hash_block(hash, at);

    uint8_t tail[128] = {0}; /* the rest, a one bit, zeros, and the length in bits */
    const size_t tail_size = left < 56 ? 64 : 128;
    memcpy(tail, at, left);
    tail[left] = 0x80;
    for (int i = 0; i < 8; i++) tail[tail_size - 1 - i] = (uint8_t)((uint64_t)size * 8 >> 8 * i);
    for (size_t start = 0; start < tail_size; start += 64) hash_block(hash, tail + start);
    for (int i = 0; i < 32; i++) digest[i] = (uint8_t)(hash[i / 4] >> (24 - 8 * (i % 4)));
}

uint64_t fingerprint(const void *bytes, size_t size)
{
    uint64_t words[4];
    sha256(bytes, size, (uint8_t *)words);
    return words[0];
}
