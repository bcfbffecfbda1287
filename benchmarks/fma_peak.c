/* Prints the GFLOP/s of independent multiply-adds on vectors of LANES floats, with no memory. */
#include <stdio.h>
#include <time.h>

#define CHAINS 12
#define STEPS 2000000

typedef float Floats __attribute__((vector_size(4 * LANES)));

int main(int count, char **words)
{
    double best = 0;
    Floats sums[CHAINS], factor = 0.5f * count - (Floats){0}, term = factor * factor;
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;
    for (int repeat = 0; repeat < 10; repeat++) {
        struct timespec from, to;
        clock_gettime(CLOCK_MONOTONIC, &from);
        for (long step = 0; step < STEPS; step++)
            for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + term;
        clock_gettime(CLOCK_MONOTONIC, &to);
        double nanoseconds = 1e9 * (to.tv_sec - from.tv_sec) + (to.tv_nsec - from.tv_nsec);
        double speed = 2.0 * LANES * CHAINS * STEPS / nanoseconds;
        if (speed > best) best = speed;
    }
    float used = 0; /* or the compiler would drop the work */
    for (int i = 0; i < CHAINS; i++)
        for (int lane = 0; lane < LANES; lane++) used += sums[i][lane];
    printf("%g\n", best);
    return !(used > 0 && words);
}
