/* Random numbers that leave the application's own generators alone. */
#ifndef AMS_RANDOM_H
#define AMS_RANDOM_H

#include <stdint.h>
#include <sys/random.h>

/* SplitMix64 (Steele, Lea and Flood, 2014). Any state is a good seed. */
typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random)
{
    uint64_t bits = random->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* Above 0 and at most 1. */
static inline double random_uniform(Random *random)
{
    return (double)((random_bits(random) >> 11) + 1) * 0x1p-53;
}

/* Fills up to 256 bytes from the system's generator. */
static inline void random_bytes(void *bytes, size_t count)
{
    while (getrandom(bytes, count, 0) < 0) continue; /* a signal has interrupted it */
}

static inline Random unseeded_random(void)
{
    Random random;
    random_bytes(&random, sizeof random);
    return random;
}

#endif
