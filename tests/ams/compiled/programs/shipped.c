/* A production code: it prints how many of its rows were answered, audited and wrong. */
#include <ams.h>
#include <stdio.h>

#define CELLS 1000

/* The core has inner functions of these names. */
int fail, append, host;

static int physics(void *factor, const double *x, double *y)
{
    volatile double cost = 0;
    for (int i = 0; i < 5000; i++) cost += i;
    y[0] = *(double *)factor * x[1];
    return 0;
}

int main(int argc, char **argv)
{
    static double x[CELLS][2], y[CELLS];
    double factor = argc > 1 ? 3 : 2; /* the model gives 2 */
    AMSExecutor executor;
    AMSStats stats;
    int wrong = 0;
    (void)argv;
    if (AMSOpen("d", 1e-3, 0, &executor)) return puts(AMSGetLastError()), 1;
    for (int step = 0; step < 20; step++) {
        for (int i = 0; i < CELLS; i++) x[i][1] = 1 + i + step * CELLS;
        if (AMSExecuteCells(executor, physics, &factor, CELLS, *x, 2, y, 1)) return 1;
        for (int i = 0; i < CELLS; i++) wrong += y[i] != factor * x[i][1];
    }
    if (AMSGetStats(executor, &stats)) return 1;
    printf("%d %d %d\n", (int)stats.surrogate_rows, (int)stats.audits, wrong);
    return AMSFinalize();
}
