/* The C side of compiled_call.py. For each line "DOMAIN MODEL ROWS FIELDS CALLS" on its input, it
 * prints the microseconds of a call. MODEL is a path, or "-". */
#define _POSIX_C_SOURCE 200809L
#include <ams.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int physics(void *args, const AMSTensor *ins, int n_ins, const AMSTensor *inouts,
                   int n_inouts, const AMSTensor *outs, int n_outs)
{
    return 0;
}

static void check(int status)
{
    if (status) fprintf(stderr, "%s\n", AMSGetLastError()), exit(1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

int main(void)
{
    char domain[64], path[256];
    int rows, fields, calls;
    check(AMSInit());
    while (scanf("%63s %255s %d %d %d", domain, path, &rows, &fields, &calls) == 5) {
        AMSCAbstrModel model;
        AMSExecutor executor;
        check(AMSRegisterAbstractModel(domain, 0.5, strcmp(path, "-") ? path : NULL, 1, &model));
        check(AMSCreateExecutor(model, 0, 1, &executor));

        double *values = malloc(sizeof(double) * 2 * fields * rows);
        for (int i = 0; i < 2 * fields * rows; i++) values[i] = i % rows % 10 == 9;
        AMSTensor tensors[2 * fields];
        double began = 0;
        for (int call = -10; call < calls; call++) {
            if (!call) began = now();
            for (int i = 0; i < 2 * fields; i++)
                AMSTensorView(values + i * rows, AMS_DOUBLE, 1, &(int64_t){rows}, NULL, AMS_HOST,
                              &tensors[i]);
            check(AMSCExecute(executor, physics, NULL, tensors, fields, NULL, 0, tensors + fields,
                              fields));
        }
        printf("%f\n", (now() - began) / calls);
        fflush(stdout);
        free(values);
        check(AMSDestroyExecutor(executor));
    }
    return AMSFinalize();
}
