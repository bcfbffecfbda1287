/* Physics of one cell, integer fields, the correction, names, counters and monitors. */
#include "common.h"

static int one_cell(void *calls, const double *x, double *z)
{
    ++*(int *)calls;
    z[0] = x[0] + 2 * x[1] + 3 * x[2], z[1] = x[1] - x[2], z[2] = x[0] + 2 * x[3];
    return x[1] < 0 ? 5 : 0;
}

static void plain_cells(void)
{
    double x[ROWS][4], z[ROWS][3];
    int calls = 0;
    for (int i = 0; i < ROWS; i++) x[i][0] = i % 2, x[i][1] = i, x[i][2] = 10 - i, x[i][3] = 1;
    OK(AMSExecuteCells(executor_of(1), one_cell, &calls, ROWS, *x, 4, *z, 3));
    EXPECT(calls == ROWS / 2);
    for (int i = 0; i < ROWS; i++) EXPECT(z[i][1] == (i % 2 ? 0 : 100) + 2 * i - 10);

    AMSExecutor executor;
    OK(AMSOpen("opened", 1e-3, 0, &executor));
    OK(AMSExecuteCells(executor, one_cell, &calls, ROWS, *x, 4, *z, 3));
    OK(AMSExecuteCells(executor, one_cell, &calls, 0, NULL, 4, NULL, 3));
    EXPECT(calls == ROWS / 2 + ROWS && z[6][1] == 2);
    x[2][1] = -1;
    FAILS(AMS_ERROR_PHYSICS, "returned 5", AMSExecuteCells(executor, one_cell, &calls, ROWS, *x, 4, *z, 3));
    REFUSED("null pointer", AMSExecuteCells(executor, NULL, NULL, ROWS, *x, 4, *z, 3));
    REFUSED("negative", AMSExecuteCells(executor, one_cell, NULL, ROWS, *x, -4, *z, 3));
    REFUSED("rtol", AMSOpen("bad", -1, 0, &executor));
    EXPECT(executor == -1);
}

#define HUGE_ID 9007199254740993 /* which no double holds */

static int mixed_cell(void *calls, void *const *fields)
{
    const int32_t *x = fields[0];
    int64_t *y = fields[1];
    float *z = fields[2];
    ++*(int *)calls;
    z[0] = (float)(x[0] + 2 * x[1] + 3 * x[2]), z[1] = (float)(x[1] - x[2]);
    *y = x[1] == 3 ? HUGE_ID : x[0] + 2 * *y;
    return 0;
}

/* The 2 by 3 cells inside a grid with ghost cells, whose x has its columns first. */
static void integers_on_a_grid(void)
{
    for (int with_model = 0; with_model < 2; with_model++) {
        int32_t x[3][4][5] = {{{0}}};
        int64_t y[2][3];
        float z[2][3][2];
        for (int n = 0; n < 6; n++) {
            const int i = n / 3 + 1, j = n % 3 + 1;
            x[0][i][j] = n % 2, x[1][i][j] = n, x[2][i][j] = 10 - n, y[i - 1][j - 1] = -3 * n;
        }
        y[1][1] = INT64_MAX / 4; /* a prediction of this size is not exact, so it is refused */
        AMSTensor in, inout, out;
        OK(AMSTensorView(&x[0][1][1], AMS_INT32, 3, (int64_t[]){2, 3, 3}, (int64_t[]){5, 1, 20}, AMS_HOST, &in));
        OK(AMSTensorView(y, AMS_INT64, 2, (int64_t[]){2, 3}, NULL, AMS_HOST, &inout));
        OK(AMSTensorView(z, AMS_SINGLE, 3, (int64_t[]){2, 3, 2}, NULL, AMS_HOST, &out));
        int calls = 0;
        OK(AMSExecuteGridCells(executor_of(with_model), 2, mixed_cell, &calls, &in, 1, &inout, 1, &out, 1));
        EXPECT(calls == (with_model ? 4 : 6));
        for (int n = 0; n < 6; n++) {
            const int mark = with_model && (n == 0 || n == 2) ? 100 : 0;
            EXPECT(z[n / 3][n % 3][1] == mark + 2 * n - 10);
            EXPECT(y[n / 3][n % 3] == (n == 3 ? HUGE_ID : n == 4 ? INT64_MAX / 4 * 2 : mark + n % 2 - 6 * n));
        }
        void *data;
        REFUSED("is AMS_INT32", AMSTensorData(&in, AMS_INT64, 3, &data));
    }
}

/* Takes the model's mark off, but refuses row 2 and spoils row 4. */
static int unmark(void *calls, const double *inputs, double *outputs)
{
    ++*(int *)calls;
    EXPECT(inputs[0] == 0 && inputs[3] == 3 * inputs[1]);
    for (int c = 0; c < 3; c++) outputs[c] -= inputs[1] == 2 ? 7 : inputs[1] == 4 ? NAN : 100;
    return inputs[1] == 2;
}

static double counter(AMSExecutor executor, const char *name)
{
    double value;
    OK(AMSGetCounter(executor, name, &value));
    return value;
}

static void correction_and_counters(void)
{
    int calls = 0;
    OK(AMSSetCorrection(model_of(1), unmark, &calls));
    const AMSExecutor executor = executor_of(1);
    one_call(executor, 0);
    EXPECT(calls == 4 && counter(executor, "surrogate_rows") == 2 && counter(executor, "not_finite") == 2);
    EXPECT(counter(executor, "too_cheap") + counter(executor, "passed_over") == 0);
    EXPECT(counter(executor, "models") == 1 && counter(executor, "predict_seconds") > 0);
    double value;
    REFUSED("no counter named 'row'", AMSGetCounter(executor, "row", &value));
    REFUSED("not a model", AMSSetCorrection(99, unmark, NULL));

    OK(AMSSetCorrection(model_of(1), NULL, NULL));
    one_call(executor_of(1), 1);
}

static void names_and_monitors(void)
{
    REFUSED("AMSInit", AMSMonitorStart("early"));
    const AMSCAbstrModel model = model_of(0);
    REFUSED("printable", AMSSetOutputNames(model, 2, (const char *[]){"z", "new\nline"}));
    REFUSED("printable", AMSSetOutputNames(model, 2, (const char *[]){"z", NULL}));
    OK(AMSSetOutputNames(model, 1, (const char *[]){"z"}));
    Fields f;
    lay_out(&f);
    REFUSED("has 1 names", execute(executor_of(0), physics, NULL, &f));
    OK(AMSSetOutputNames(model, 2, (const char *[]){"flux \"F\"", "\xcf\x81"}));

    OK(AMSMonitorStart("step"));
    OK(AMSMonitorStart("eos"));
    one_call(executor_of(0), 0);
    OK(AMSMonitorStop("step"));
    OK(AMSMonitorStop("eos"));
    REFUSED("has not started", AMSMonitorStop("eos"));
    OK(AMSMonitorCount("iterations", 3));
    OK(AMSMonitorCount("iterations", 4));
    REFUSED("from 0 to 1e15", AMSMonitorCount("iterations", -1));
    REFUSED("1 to 100", AMSMonitorStart(""));
}

/* The model's mark of 100 fades out between x[0] = 0.5 and 0.625. */
static void smooth_and_derivatives(void)
{
    double x[3][4] = {{0.25, 1, 2, 3}, {0.5625, 1, 2, 3}, {1, 1, 2, 0}}, z[3][3], d[3][3][4];
    int calls = 0;
    OK(AMSSetSmooth(model_of(1), 1));
    const AMSExecutor executor = executor_of(1);
    OK(AMSHold(executor));
    OK(AMSJacobianCells(executor, one_cell, &calls, 3, *x, 4, *z, 3, **d));
    OK(AMSRelease(executor));
    REFUSED("has not called AMSHold", AMSRelease(executor));
    EXPECT(z[0][1] == 99 && z[1][1] == 49 && z[2][1] == -1);
    for (int i = 0; i < 3; i++) {
        EXPECT(fabs(d[i][0][2] - 3) < 1e-6 && fabs(d[i][2][3] - 2) < 1e-6);
        EXPECT(fabs(d[i][1][0] - (i == 1 ? -1200 : 0)) < 1e-3);
    }
    x[0][1] += 1e-10;
    OK(AMSExecuteCells(executor, one_cell, &calls, 1, *x, 4, *z, 3));
    EXPECT(fabs(z[0][1] - 99 - 1e-10) < 1e-13);

    Fields f;
    double of_fields[ROWS][3][4];
    lay_out(&f);
    OK(AMSJacobian(executor_of(0), physics, NULL, &f.in, 1, &f.inout, 1, &f.out, 1, **of_fields));
    verify(f.inout, f.out, 0);
    EXPECT(fabs(of_fields[6][2][3] - 2) < 1e-8 && fabs(of_fields[0][1][2] + 1) < 1e-8);
    f.out.shape[0]--;
    REFUSED("rows", AMSJacobian(executor, physics, NULL, &f.in, 1, &f.inout, 1, &f.out, 1, **of_fields));
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    SCENARIO(plain_cells);
    SCENARIO(integers_on_a_grid);
    SCENARIO(correction_and_counters);
    SCENARIO(smooth_and_derivatives);
    SCENARIO(names_and_monitors);
    return 1;
}
