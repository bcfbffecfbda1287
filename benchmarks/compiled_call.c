/* The C side of compiled_call.py: `timer MODEL THREADS CALLS PHYSICS_US` calls a routine of one
 * cell.
 *
 * It prints the microseconds of a call outside the physics, the share of calls that the surrogate
 * answered, the milliseconds from `main` to the first answer, and the peak resident KiB by then. */
#define _POSIX_C_SOURCE 200809L
#include <ams.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double physics_microseconds;

static double microseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

/* It adds the time that it takes to `*spent`. Quicker physics would not be worth a model. */
static int physics(void *spent, const AMSTensor *ins, int n_ins, const AMSTensor *inouts,
                   int n_inouts, const AMSTensor *outs, int n_outs)
{
    for (int i = 0; i < n_outs; i++) *(double *)outs[i].data = 10;
    if (!physics_microseconds) return 0;
    const double began = microseconds();
    while (microseconds() < began + physics_microseconds) continue;
    *(double *)spent += microseconds() - began;
    return 0;
}

static void check(int status)
{
    if (status) fprintf(stderr, "%s\n", AMSGetLastError()), exit(1);
}

/* Returns the microseconds that went to the physics. */
static double call_cells(AMSExecutor executor, long calls)
{
    double cell[5], spent = 0;
    AMSTensor fields[5];
    for (int i = 0; i < 5; i++)
        check(AMSTensorView(cell + i, AMS_DOUBLE, 1, &(int64_t){1}, NULL, AMS_HOST, &fields[i]));
    for (long call = 0; call < calls; call++) {
        cell[0] = call % 1009 / 1009.0, cell[1] = call % 997 / 997.0;
        check(AMSCExecute(executor, physics, &spent, fields, 2, NULL, 0, fields + 2, 3));
    }
    return spent;
}

static long peak_kib(void)
{
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib;
}

int main(int argc, char **argv)
{
    const double started = microseconds();
    const int threads = atoi(argv[2]);
    const long calls = atol(argv[3]);
    physics_microseconds = atof(argv[4]);
    AMSCAbstrModel model;
    AMSExecutor executor;
    check(AMSInit());
    check(AMSRegisterAbstractModel("cell", AMS_NO_THRESHOLD, argv[1], 1, &model));
    check(AMSSetTolerance(model, 0.5, 0, AMS_DEFAULT_RISK));
    check(AMSCreateExecutor(model, 0, 1, &executor));
    call_cells(executor, 1);
    const double start_up = microseconds() - started;
    const long kib = peak_kib();

    call_cells(executor, calls / 10); /* a new model's first answers are audited more often */
    double spent = 0;
    const double began = microseconds();
#pragma omp parallel num_threads(threads) reduction(+ : spent)
    spent += call_cells(executor, calls / threads);
    const double elapsed = microseconds() - began - spent / threads;
    AMSStats stats;
    check(AMSGetStats(executor, &stats));
    printf("%f %f %f %ld\n", elapsed / (calls ? calls : 1),
           (double)stats.surrogate_rows / stats.rows, start_up / 1e3, kib);
    return AMSFinalize();
}
