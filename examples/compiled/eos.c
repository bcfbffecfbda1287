/* The equation of state of a gas whose molecules vibrate: from density and energy to pressure and
 * temperature, by bisection.
 *
 *     cc -O2 eos.c -o eos $(ams config --cflags --libs) -lm
 *     ams run -- ./eos [STEPS]     # 0 steps: until the surrogate has answered 20,000 rows
 */
#include <ams.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define CELLS 500
#define GAS_CONSTANT 188.9 /* CO2, in J/(kg K) */

static void state(double density, double energy, double *pressure, double *temperature)
{
    static const double modes[] = {960, 960, 1997, 3380}; /* K */
    const double attraction = 188.0, volume = 9.7e-4;     /* van der Waals */
    double low = 1, high = 1e4;
    for (int step = 0; step < 60; step++) {
        double middle = (low + high) / 2, sum = 2.5 * middle;
        for (int m = 0; m < 4; m++) sum += modes[m] / expm1(modes[m] / middle);
        *(GAS_CONSTANT * sum - attraction * density > energy ? &high : &low) = middle;
    }
    *temperature = low;
    *pressure = density * (GAS_CONSTANT * low / (1 - volume * density) - attraction * density);
}

static int physics(void *args, const AMSTensor *ins, int n_ins, const AMSTensor *inouts,
                   int n_inouts, const AMSTensor *outs, int n_outs)
{
    (void)args, (void)n_ins, (void)inouts, (void)n_inouts, (void)n_outs;
    for (int64_t row = 0; row < ins[0].shape[0]; row++)
        state(AMS_AT(double, ins[0], row, 0), AMS_AT(double, ins[1], row, 0),
              &AMS_AT(double, outs[0], row, 0), &AMS_AT(double, outs[0], row, 1));
    return 0;
}

static void check(int status)
{
    if (status == AMS_SUCCESS) return;
    fprintf(stderr, "eos: %s\n", AMSGetLastError());
    exit(1);
}

int main(int argc, char **argv)
{
    static double density[CELLS], energy[CELLS], results[CELLS][2];
    const int64_t shape[] = {CELLS, 2};
    AMSTensor ins[2], out;
    check(AMSTensorView(density, AMS_DOUBLE, 1, shape, NULL, AMS_HOST, &ins[0]));
    check(AMSTensorView(energy, AMS_DOUBLE, 1, shape, NULL, AMS_HOST, &ins[1]));
    check(AMSTensorView(results, AMS_DOUBLE, 2, shape, NULL, AMS_HOST, &out));

    AMSCAbstrModel model;
    AMSExecutor executor;
    check(AMSInit());
    check(AMSRegisterAbstractModel("eos", AMS_NO_THRESHOLD, NULL, 1, &model));
    check(AMSSetTolerance(model, 1e-3, 0, AMS_DEFAULT_RISK));
    check(AMSCreateExecutor(model, 0, 1, &executor));

    AMSStats stats = {0};
    int steps = argc > 1 ? atoi(argv[1]) : 6000, checked = 0, wrong = 0;
    for (int step = 0; steps ? step < steps : stats.surrogate_rows < 20000; step++) {
        for (int i = 0; i < CELLS; i++) {
            density[i] = 1 + 99.0 * rand() / RAND_MAX;
            energy[i] = 2e5 + 8e5 * rand() / RAND_MAX;
        }
        int64_t before = stats.surrogate_rows;
        check(AMSCExecute(executor, physics, NULL, ins, 2, NULL, 0, &out, 1));
        check(AMSGetStats(executor, &stats));

        for (int i = 0; i < 10 && stats.surrogate_rows > before; i++, checked++) {
            double p, t;
            state(density[i], energy[i], &p, &t);
            wrong += fabs(results[i][0] / p - 1) > 1e-3 || fabs(results[i][1] / t - 1) > 1e-3;
        }
    }
    printf("eos: the surrogate answered %lld of %lld rows; %d of %d checked rows were off\n",
           (long long)stats.surrogate_rows, (long long)stats.rows, wrong, checked);
    check(AMSFinalize());
    return 0;
}
