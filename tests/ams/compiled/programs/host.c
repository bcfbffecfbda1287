/* The library as a guest: of the host's signals, locale, traps, threads, forks and exit. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

#define TRAPS (FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW)

static void on_signal(int number)
{
    (void)number;
}

/* How many other threads there are. Each must have blocked SIGTERM and SIGPIPE. */
static int deaf_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        if (!atoi(task->d_name) || atoi(task->d_name) == getpid()) continue;
        char text[512];
        unsigned long long blocked = 0;
        snprintf(text, sizeof text, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(text, "r");
        while (fgets(text, sizeof text, status)) sscanf(text, "SigBlk: %llx", &blocked);
        fclose(status);
        EXPECT(blocked >> (SIGTERM - 1) & blocked >> (SIGPIPE - 1) & 1);
        count++;
    }
    closedir(tasks);
    return count;
}

static void settings(void)
{
    struct sigaction before[32], after;
    signal(SIGINT, SIG_DFL), signal(SIGPIPE, SIG_DFL), signal(SIGUSR1, on_signal);
    for (int i = 1; i < 32; i++) sigaction(i, NULL, &before[i]);
    AMSExecutor executor = executor_of(0);
    one_call(executor, 0);
    OK(AMSDestroyExecutor(executor_of(0))); /* which waits for the background thread */
    EXPECT(deaf_threads() == 1);
    OK(AMSFinalize());
    for (int i = 1; i < 32; i++) {
        sigaction(i, NULL, &after);
        EXPECT(after.sa_handler == before[i].sa_handler);
    }
    EXPECT(!strcmp(setlocale(LC_ALL, NULL), "C") && !getenv("OPENBLAS_NUM_THREADS"));

    setenv("AMS_MODE", "nonsense", 1);
    REFUSED("AMS_MODE is 'nonsense'", AMSInit());
    unsetenv("AMS_MODE");
    OK(AMSInit());
}

static int trapped(void *args, const AMSTensor *x, int a, const AMSTensor *y, int b,
                   const AMSTensor *z, int c)
{
    EXPECT(fegetexcept() == TRAPS && fegetround() == FE_UPWARD);
    feraiseexcept(FE_UNDERFLOW);
    return physics(args, x, a, y, b, z, c);
}

static void traps(void)
{
    feenableexcept(TRAPS);
    fesetround(FE_UPWARD);
    for (int with_model = 0; with_model < 2; with_model++) {
        Fields f;
        lay_out(&f);
        f.x[0][1] = NAN, f.x[2][1] = INFINITY, f.x[4][1] = 1e300;
        feclearexcept(FE_ALL_EXCEPT);
        OK(execute(executor_of(with_model), trapped, NULL, &f));
        EXPECT(isnan(f.z[0][0]) && isinf(f.z[2][0]) && f.z[4][1] > 1e299);
        EXPECT(fetestexcept(FE_UNDERFLOW) && fegetexcept() == TRAPS && fegetround() == FE_UPWARD);
    }
}

/* Every thread waits here for all the others, which it could not if one held the GIL. */
static int meeting(void *barrier, const AMSTensor *x, int a, const AMSTensor *y, int b,
                   const AMSTensor *z, int c)
{
    pthread_barrier_wait(barrier);
    one_call(executor_of(0), 0); /* and the physics may itself call the library */
    return physics(NULL, x, a, y, b, z, c);
}

static void *briefly(void *executor)
{
    one_call(*(AMSExecutor *)executor, 1);
    return NULL;
}

static int thread_states(void)
{
    void *(*interpreter)(void), *(*first)(void *), *(*next)(void *);
    *(void **)&interpreter = dlsym(RTLD_DEFAULT, "PyInterpreterState_Main");
    *(void **)&first = dlsym(RTLD_DEFAULT, "PyInterpreterState_ThreadHead");
    *(void **)&next = dlsym(RTLD_DEFAULT, "PyThreadState_Next");
    int count = 0;
    for (void *state = interpreter ? first(interpreter()) : NULL; state; state = next(state)) count++;
    return count;
}

static void threads(void)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 4);
    AMSExecutor shared = -1;
#pragma omp parallel num_threads(4)
    {
        OK(AMSInit());
#pragma omp single
        shared = executor_of(1);
        Fields f;
        lay_out(&f);
        OK(execute(shared, meeting, &barrier, &f));
        verify(f.inout, f.out, 1);
        for (int i = 0; i < 50; i++) one_call(shared, 1);
    }
    int states = thread_states();
    for (int i = 0; i < 6; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, briefly, &shared);
        pthread_join(thread, NULL);
    }
    EXPECT(thread_states() == states);
    AMSStats stats;
    OK(AMSGetStats(shared, &stats));
    EXPECT(stats.calls == 4 * 51 + 6);
    OK(AMSFinalize());
}

static int slowly(void *args, const AMSTensor *x, int a, const AMSTensor *y, int b,
                  const AMSTensor *z, int c)
{
    return usleep(10000), physics(args, x, a, y, b, z, c);
}

/* It goes on until a model has come, has been audited and has answered. */
static void learns(void)
{
    OK(AMSSetTolerance(model_of(0), 1e-3, 0, AMS_DEFAULT_RISK));
    AMSExecutor executor = executor_of(0);
    for (AMSStats stats = {0}; !stats.surrogate_rows;) {
        Fields f;
        lay_out(&f);
        OK(execute(executor, slowly, NULL, &f));
        verify(f.inout, f.out, 0);
        OK(AMSGetStats(executor, &stats));
    }
    EXPECT(!dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
}

static void torch_model(void)
{
    AMSCAbstrModel model;
    AMSExecutor executor;
    omp_set_num_threads(97);
    feenableexcept(TRAPS);
    OK(AMSInit());
    OK(AMSRegisterAbstractModel("d", 0.5, "model.pt", 1, &model));
    OK(AMSCreateExecutor(model, 0, 1, &executor));
    one_call(executor, 1);
    EXPECT(omp_get_max_threads() == 97);
}

static int stopping(void *args, const AMSTensor *x, int a, const AMSTensor *y, int b,
                    const AMSTensor *z, int c)
{
    physics(args, x, a, y, b, z, c);
    exit(puts("passed") < 0);
}

/* This process and its children make a call each and never finalise. It exits inside the physics. */
static void exit_after_forks(int children)
{
    AMSExecutor executor = executor_of(0);
    one_call(executor, 0);
    for (int i = 0, status; i < children; i++) {
        pid_t child = fork();
        if (!child) one_call(executor, 0), exit(0);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    Fields f;
    lay_out(&f);
    execute(executor, stopping, NULL, &f);
    EXPECT(0);
}

static void exits(void)
{
    exit_after_forks(0);
}

static void forks(void)
{
    exit_after_forks(2);
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    SCENARIO(settings);
    SCENARIO(traps);
    SCENARIO(threads);
    SCENARIO(learns);
    SCENARIO(torch_model);
    SCENARIO(exits);
    SCENARIO(forks);
    return 1;
}
