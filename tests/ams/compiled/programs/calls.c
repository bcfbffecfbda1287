/* What each function of ams.h does, and what it refuses. */
#include "common.h"

static void layouts(void)
{
    for (int with_model = 0; with_model < 2; with_model++) {
        AMSExecutor executor = executor_of(with_model);
        one_call(executor, with_model);
        for (int by_column = 0; by_column < 2; by_column++) {
            float x[3][ROWS + 2]; /* column-major, with padding */
            double y[ROWS], z[2][2 * ROWS];
            Fields f = {.in = view(x, AMS_SINGLE, ROWS, 3, (int64_t[]){1, ROWS + 2}),
                        .inout = view(&y[ROWS - 1], AMS_DOUBLE, ROWS, 1, (int64_t[]){-1}),
                        .out = view(z, AMS_DOUBLE, ROWS, 2, (int64_t[]){2, 2 * ROWS})};
            f.in.pack_column_major = f.out.pack_column_major = by_column;
            fill(f.in, f.inout);
            Seen seen = {0};
            OK(execute(executor, physics, &seen, &f));
            verify(f.inout, f.out, with_model);
            const int64_t *strides = seen.in.strides;
            if (!with_model)
                EXPECT(seen.rows == ROWS && seen.in.data == x && strides[1] == ROWS + 2);
            else
                EXPECT(seen.rows == 3 && strides[!by_column] == 1 && strides[by_column] == 3);

            f.in = view(NULL, AMS_SINGLE, 0, 3, NULL);
            f.inout.shape[0] = f.out.shape[0] = 0;
            OK(execute(executor, physics, NULL, &f));
        }
        AMSStats stats;
        OK(AMSGetStats(executor, &stats));
        EXPECT(stats.calls == 3 && stats.rows == 21 && stats.surrogate_rows == 12 * with_model);
        EXPECT(stats.uncertain == 9 * with_model && stats.no_model == 21 * !with_model);
        EXPECT(stats.models == with_model && stats.total_seconds > stats.physics_seconds);
    }
    OK(AMSFinalize());
}

static void grids(void)
{
    for (int with_model = 0; with_model < 2; with_model++) {
        Fields f; /* the first six rows as 2 x 3, with the axes swapped so that it cannot flatten */
        lay_out(&f);
        AMSTensor x, y, z;
        OK(AMSTensorView(f.x, AMS_DOUBLE, 3, (int64_t[]){3, 2, 3}, (int64_t[]){3, 9, 1}, 0, &x));
        OK(AMSTensorView(f.y, AMS_DOUBLE, 2, (int64_t[]){3, 2}, (int64_t[]){1, 3}, 0, &y));
        OK(AMSTensorView(f.z, AMS_DOUBLE, 3, (int64_t[]){3, 2, 2}, (int64_t[]){2, 6, 1}, 0, &z));
        OK(AMSCExecuteGrid(executor_of(with_model), 2, physics, NULL, &x, 1, &y, 1, &z, 1));
        f.inout.shape[0] = 6;
        verify(f.inout, f.out, with_model);
        EXPECT(f.y[6] == 18);
    }
}

static int failing(void *args, const AMSTensor *x, int a, const AMSTensor *y, int b,
                   const AMSTensor *z, int c)
{
    void *data;
    physics(NULL, x, a, y, b, z, c);
    return args ? AMSTensorData(x, AMS_SINGLE, 2, &data) : 42;
}

static void bad_calls(void)
{
    AMSExecutor executor = executor_of(1);
    Fields f;
#define WITH(change, words) \
    lay_out(&f), change;    \
    REFUSED(words, execute(executor, physics, NULL, &f))
    WITH(f.in.data = NULL, "ins[0] has a null data pointer");
    WITH(f.in.data = (char *)f.x + 1, "not aligned");
    WITH(f.out.ndim = 9, "outs[0] must have from 1 to 8 axes");
    WITH(f.out.shape[0] = -2, "negative length");
    WITH(f.out.shape[1] = INT64_MAX, "beyond any memory");
    WITH(f.out.strides[0] = INT64_MIN, "beyond any memory");
    WITH(f.inout.strides[0] = 0, "inouts[0] has a stride of 0");
    WITH(f.in.dtype = AMS_UNKNOWN_TYPE, "must have the dtype");
    WITH(f.in.location = AMS_UNKNOWN, "must have the location");
    WITH(f.in.location = AMS_DEVICE, "some on a device");
    WITH(f.out.shape[0] = 4, "marked: outs[0] has 4 rows, but ins[0] has 7");
    WITH(f.in.shape[1] = 2, "do not fit the model");
    lay_out(&f);
    REFUSED("physics is a null pointer", execute(executor, NULL, NULL, &f));
    REFUSED("outs is a null", AMSCExecute(executor, physics, NULL, &f.in, 1, NULL, 0, NULL, 1));
    REFUSED("n_ins is -1", AMSCExecute(executor, physics, NULL, &f.in, -1, NULL, 0, NULL, 0));
    REFUSED("at least one field", AMSCExecute(executor, physics, NULL, NULL, 0, NULL, 0, NULL, 0));
    REFUSED("row_dims", AMSCExecuteGrid(executor, 0, physics, NULL, &f.in, 1, NULL, 0, NULL, 0));

    FAILS(AMS_ERROR_PHYSICS, "the physics returned 42", execute(executor, failing, NULL, &f));
    FAILS(AMS_ERROR_PHYSICS, "was taken for AMS_SINGLE", execute(executor, failing, &f, &f));
    OK(execute(executor, physics, NULL, &f)); /* none of those has changed y */
    verify(f.inout, f.out, 1);

    OK(AMSDestroyExecutor(executor));
    REFUSED("not a live executor", execute(executor, physics, NULL, &f));
    REFUSED("not a live executor", AMSDestroyExecutor(executor));
}

static void bad_arguments(void)
{
    AMSCAbstrModel model;
    AMSExecutor executor;
    AMSTensor tensor;
    char name[4];
    EXPECT(!*AMSGetLastError());
    REFUSED("call AMSInit first", AMSQueryModel("d", &model));
    OK(AMSFinalize());
    OK(AMSInit());
    OK(AMSQueryModel("d", &model));
    EXPECT(model == -1);
    REFUSED("domain_name is a null", AMSRegisterAbstractModel(NULL, 0, NULL, 1, &model));
    REFUSED("model is a null", AMSRegisterAbstractModel("d", 0, NULL, 1, NULL));
    REFUSED("must be UTF-8", AMSRegisterAbstractModel("\xff", 0, NULL, 1, &model));
    REFUSED("does not exist", AMSRegisterAbstractModel("d", 0, "\xff.pt", 1, &model));
    REFUSED("-1 is not a model", AMSCreateExecutor(model, 0, 1, &executor));
    EXPECT(executor == -1);
    model = model_of(0);
    REFUSED("rtol must be", AMSSetTolerance(model, -1, 0, 0.01));
    REFUSED("count must be", AMSSetTolerances(model, 0, NULL, NULL, 0.01));
    REFUSED("both null", AMSSetTolerances(model, 1, NULL, NULL, 0.01));
    REFUSED("process_id must be", AMSCreateExecutor(model, 2, 2, &executor));
    REFUSED("executor is a null", AMSCreateExecutor(model, 0, 1, NULL));
    OK(AMSCreateExecutor(model, 0, 1, &executor));
    REFUSED("before making an executor", AMSSetTolerance(model, 1e-3, 0, 0.01));
    REFUSED("stats is a null", AMSGetStats(executor, NULL));
    REFUSED("shape is a null", AMSTensorView(name, AMS_SINGLE, 1, NULL, NULL, AMS_HOST, &tensor));
    REFUSED("needs 5 bytes, but size is 4", AMSGetAllocatorName(AMS_HOST, name, sizeof name));
    REFUSED("there are HOST", AMSSetAllocator(AMS_HOST, "pool"));
    REFUSED("a resource is", AMSSetAllocator(AMS_UNKNOWN, "HOST"));
    REFUSED("allocate is a null", AMSRegisterAllocator(AMS_HOST, "pool", NULL, NULL, NULL, 0));
    REFUSED("path is a null", AMSConfigureFSDatabase(AMS_HDF5, NULL));
    OK(AMSFinalize());
    REFUSED("call AMSInit first", AMSDestroyExecutor(executor));
    one_call(executor_of(0), 0);
}

static void tolerances(void)
{
    AMSCAbstrModel model;
    AMSExecutor executor;
    OK(AMSInit());
    OK(AMSRegisterAbstractModel("\xc3\xa9tat", AMS_NO_THRESHOLD, "", 1, &model));
    OK(AMSSetTolerances(model, 2, (double[]){1e-2, 1e-4}, NULL, 0.05));
    OK(AMSCreateExecutor(model, 0, 1, &executor));
    one_call(executor, 0);
    OK(AMSFinalize());
}

typedef struct {
    int made, freed, exhausted;
} Pool;

static void *take(void *pool, size_t bytes)
{
    return ((Pool *)pool)->exhausted ? NULL : (((Pool *)pool)->made++, malloc(bytes));
}

static void give_back(void *pool, void *memory)
{
    ((Pool *)pool)->freed++;
    free(memory);
}

static void allocators(void)
{
    Pool low = {0}, high = {0};
    char name[16];
    AMSExecutor executor = executor_of(1);
    OK(AMSRegisterAllocator(AMS_HOST, "high", take, give_back, &high, 2));
    OK(AMSRegisterAllocator(AMS_HOST, "low", take, give_back, &low, 1));
    OK(AMSGetAllocatorName(AMS_HOST, name, sizeof name));
    EXPECT(!strcmp(name, "high"));
    one_call(executor, 1);
    int made = high.made;
    one_call(executor, 1);
    EXPECT(made && high.made == made && !low.made);

    OK(AMSSetAllocator(AMS_HOST, "low"));
    Fields f;
    lay_out(&f);
    low.exhausted = 1;
    FAILS(AMS_ERROR_OTHER, "allocator low gave no", execute(executor_of(1), physics, NULL, &f));
    low.exhausted = 0;
    one_call(executor_of(1), 1);
    OK(AMSFinalize());
    EXPECT(low.made && low.freed == low.made && high.freed == high.made);
}

/* It does not finalise. */
static void database(void)
{
    char name[4096];
    OK(AMSInit());
    OK(AMSGetDatabaseName(executor_of(1), name, sizeof name));
    EXPECT(!*name);
    OK(AMSConfigureFSDatabase(AMS_HDF5, "."));
    AMSExecutor executor = executor_of(0);
    one_call(executor, 0);
    OK(AMSGetDatabaseName(executor, name, sizeof name));
    puts(name);
    one_call(executor, 0);
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    SCENARIO(layouts);
    SCENARIO(grids);
    SCENARIO(bad_calls);
    SCENARIO(bad_arguments);
    SCENARIO(tolerances);
    SCENARIO(allocators);
    SCENARIO(database);
    return 1;
}
