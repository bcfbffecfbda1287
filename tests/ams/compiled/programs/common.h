/* The fields and the physics that `marked_model` in tests/compilers.py describes. */
#include <ams.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                             \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition,       \
                    AMSGetLastError());                                               \
            exit(9);                                                                  \
        }                                                                             \
    } while (0)
#define OK(call) EXPECT((call) == AMS_SUCCESS)
#define FAILS(status, words, call) EXPECT((call) == (status) && strstr(AMSGetLastError(), words))
#define REFUSED(words, call) FAILS(AMS_ERROR_INPUT, words, call)
#define SCENARIO(function) if (!strcmp(argv[1], #function)) return function(), puts("passed") < 0

#define ROWS 7

typedef struct {
    double x[ROWS][3], y[ROWS], z[ROWS][2];
    AMSTensor in, inout, out;
} Fields;

/* What the physics saw, if it is given one of these. */
typedef struct {
    int64_t rows;
    AMSTensor in;
} Seen;

static inline double get(AMSTensor t, int64_t row, int column)
{
    return t.dtype == AMS_SINGLE ? AMS_AT(float, t, row, column) : AMS_AT(double, t, row, column);
}

static inline void put(AMSTensor t, int64_t row, int column, double value)
{
    if (t.dtype == AMS_SINGLE)
        AMS_AT(float, t, row, column) = (float)value;
    else
        AMS_AT(double, t, row, column) = value;
}

static inline int physics(void *seen, const AMSTensor *x, int n_ins, const AMSTensor *y,
                          int n_inouts, const AMSTensor *z, int n_outs)
{
    EXPECT(n_ins == 1 && n_inouts == 1 && n_outs == 1);
    for (int64_t i = 0; i < x->shape[0]; i++) {
        put(*z, i, 0, get(*x, i, 0) + 2 * get(*x, i, 1) + 3 * get(*x, i, 2));
        put(*z, i, 1, get(*x, i, 1) - get(*x, i, 2));
        put(*y, i, 0, get(*x, i, 0) + 2 * get(*y, i, 0));
    }
    if (seen) *(Seen *)seen = (Seen){((Seen *)seen)->rows + x->shape[0], *x};
    return 0;
}

static inline AMSTensor view(void *data, AMSDType dtype, int64_t rows, int64_t columns,
                             const int64_t *strides)
{
    AMSTensor t;
    OK(AMSTensorView(data, dtype, columns > 1 ? 2 : 1, (int64_t[]){rows, columns}, strides,
                     AMS_HOST, &t));
    return t;
}

/* The model accepts the even rows. */
static inline void fill(AMSTensor x, AMSTensor y)
{
    for (int i = 0; i < x.shape[0]; i++)
        put(x, i, 0, i % 2), put(x, i, 1, i), put(x, i, 2, 10 - i), put(y, i, 0, 3 * i);
}

static inline void verify(AMSTensor y, AMSTensor z, int with_model)
{
    for (int i = 0; i < y.shape[0]; i++) {
        int mark = with_model && i % 2 == 0 ? 100 : 0;
        EXPECT(get(z, i, 0) == mark + i % 2 + 30 - i && get(z, i, 1) == mark + 2 * i - 10);
        EXPECT(get(y, i, 0) == mark + i % 2 + 6 * i);
    }
}

static inline void lay_out(Fields *f)
{
    f->in = view(f->x, AMS_DOUBLE, ROWS, 3, NULL);
    f->inout = view(f->y, AMS_DOUBLE, ROWS, 1, NULL);
    f->out = view(f->z, AMS_DOUBLE, ROWS, 2, NULL);
    fill(f->in, f->inout);
}

static inline int execute(AMSExecutor executor, DomainCFn function, void *args, Fields *f)
{
    return AMSCExecute(executor, function, args, &f->in, 1, &f->inout, 1, &f->out, 1);
}

static inline void one_call(AMSExecutor executor, int with_model)
{
    Fields f;
    lay_out(&f);
    OK(execute(executor, physics, NULL, &f));
    verify(f.inout, f.out, with_model);
}

static inline AMSCAbstrModel model_of(int with_model)
{
    AMSCAbstrModel model;
    OK(AMSInit());
    if (with_model)
        OK(AMSRegisterAbstractModel("marked", 0.5, "model.safetensors", 1, &model));
    else
        OK(AMSRegisterAbstractModel("d", AMS_NO_THRESHOLD, NULL, 1, &model));
    return model;
}

static inline AMSExecutor executor_of(int with_model)
{
    AMSExecutor executor;
    OK(AMSCreateExecutor(model_of(with_model), -1, -1, &executor));
    return executor;
}
