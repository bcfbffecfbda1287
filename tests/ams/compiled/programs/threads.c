/* Threads share an executor while models are swapped in, and others come and go. It prints the number of
   models that it has used whenever that grows, and ends once that is its argument. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

#include "common.h"

#define THREADS 4
#define MOST_ROWS 300

static AMSExecutor shared;
static AMSCAbstrModel model;
static int done;

/* It is wrong in a corner, which keeps the threshold and the exclusion zones busy. */
static int plane(void *args, const AMSTensor *x, int a, const AMSTensor *inouts, int b, const AMSTensor *y, int c)
{
    (void)args, (void)a, (void)inouts, (void)b, (void)c;
    for (int64_t i = 0; i < x->shape[0]; i++) put(*y, i, 0, get(*x, i, 0) + get(*x, i, 1) < 0.05 ? 9 : 1);
    return usleep(200 + 30 * (unsigned)x->shape[0]); /* or a model would not be worth asking */
}

static void *work(void *state)
{
    double x[MOST_ROWS][2], y[MOST_ROWS];
    for (int call = 0; !__atomic_load_n(&done, __ATOMIC_RELAXED); call++) {
        const int rows = call % 8 ? 1 : 1 + rand_r(state) % MOST_ROWS;
        for (int i = 0; i < 2 * rows; i++) x[i / 2][i % 2] = rand_r(state) / (double)RAND_MAX;
        AMSTensor in = view(x, AMS_DOUBLE, rows, 2, NULL), out = view(y, AMS_DOUBLE, rows, 1, NULL);
        AMSExecutor executor = shared;
        if (call % 200 == 199) OK(AMSCreateExecutor(model, -1, -1, &executor));
        OK(AMSCExecute(executor, plane, NULL, &in, 1, NULL, 0, &out, 1));
        if (executor != shared) OK(AMSDestroyExecutor(executor));
    }
    return NULL;
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    model = model_of(0);
    OK(AMSSetTolerance(model, 0, 1, AMS_DEFAULT_RISK));
    OK(AMSCreateExecutor(model, -1, -1, &shared));
    pthread_t threads[THREADS];
    unsigned seeds[THREADS] = {1, 2, 3, 4};
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, &seeds[i]);
    AMSStats stats = {0};
    for (int64_t seen = 0; stats.models < atoi(argv[1]); usleep(1000)) {
        OK(AMSGetStats(shared, &stats));
        EXPECT(stats.rows == stats.surrogate_rows + stats.physics_rows);
        if (stats.models > seen) printf("%d\n", (int)(seen = stats.models)), fflush(stdout);
    }
    __atomic_store_n(&done, 1, __ATOMIC_RELAXED);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    EXPECT(stats.surrogate_rows && stats.audits);
    return AMSFinalize();
}
