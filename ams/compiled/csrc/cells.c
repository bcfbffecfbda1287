/* The short forms of ams.h, for physics of one cell. They are made of its other functions. */
#include "executor/columns.h"
#include "request.h"

int AMSOpen(const char *domain_name, double rtol, double atol, AMSExecutor *executor)
{
    REQUIRE(executor);
    *executor = -1;
    AMSCAbstrModel model;
    return AMSInit()
               ?: AMSRegisterAbstractModel(domain_name, AMS_NO_THRESHOLD, NULL, 1, &model)
               ?: AMSSetTolerance(model, rtol, atol, AMS_DEFAULT_RISK)
               ?: AMSCreateExecutor(model, -1, -1, executor);
}

typedef struct {
    AMSCellFn function;
    void *args;
} CellPhysics;

static int compute_rows(void *context, const AMSTensor *in, int n_ins, const AMSTensor *inouts,
                        int n_inouts, const AMSTensor *out, int n_outs)
{
    (void)n_ins, (void)inouts, (void)n_inouts, (void)n_outs;
    const CellPhysics *physics = context;
    int code = 0;
    for (int64_t row = 0; !code && row < in->shape[0]; row++)
        code = physics->function(physics->args, &AMS_AT(double, *in, row, 0),
                                 &AMS_AT(double, *out, row, 0));
    return code;
}

static AMSTensor matrix(const double *values, int64_t rows, int columns)
{
    return (AMSTensor){(double *)values, {rows, columns}, {columns, 1}, 2, AMS_DOUBLE, AMS_HOST, 0};
}

int AMSExecuteCells(AMSExecutor executor, AMSCellFn physics, void *args, int64_t cells,
                    const double *inputs, int n_inputs, double *outputs, int n_outputs)
{
    const AMSTensor in = matrix(inputs, cells, n_inputs), out = matrix(outputs, cells, n_outputs);
    return AMSCExecute(executor, physics ? compute_rows : NULL, &(CellPhysics){physics, args}, &in,
                       1, NULL, 0, &out, 1);
}

int AMSJacobianCells(AMSExecutor executor, AMSCellFn physics, void *args, int64_t cells,
                     const double *inputs, int n_inputs, double *outputs, int n_outputs,
                     double *derivatives)
{
    const AMSTensor in = matrix(inputs, cells, n_inputs), out = matrix(outputs, cells, n_outputs);
    return AMSJacobian(executor, physics ? compute_rows : NULL, &(CellPhysics){physics, args}, &in,
                       1, NULL, 0, &out, 1, derivatives);
}

typedef struct {
    AMSGridCellFn function;
    void *args;
} GridCellPhysics;

/* Each cell is copied to contiguous memory and back, since the tensors may have any strides. */
static int compute_cells(void *context, const AMSTensor *ins, int n_ins, const AMSTensor *inouts,
                         int n_inouts, const AMSTensor *outs, int n_outs)
{
    const GridCellPhysics *physics = context;
    const Fields fields = {{ins, inouts, outs}, {n_ins, n_inouts, n_outs}};
    size_t width = 0, first_written = 0;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        for (int i = 0; i < fields.counts[kind]; i++)
            width += (size_t)tensor_width(&fields.tensors[kind][i]);
        if (kind == INS) first_written = width;
    }
    OWNED double *values = new_array(width, sizeof *values);
    OWNED void **pointers = new_array((size_t)(n_ins + n_inouts + n_outs), sizeof *pointers);
    OWNED Column *whole = new_array(2 * width, sizeof *whole);
    Column *one = whole + width;
    for (size_t kind = INS, n = 0, c = 0; kind < KINDS; kind++)
        for (int i = 0; i < fields.counts[kind]; i++) {
            const AMSTensor *tensor = &fields.tensors[kind][i];
            if (tensor->location == AMS_DEVICE)
                return fail(AMS_ERROR_INPUT, "physics of one cell needs tensors on the host");
            const AMSTensor packed = packed_tensor(tensor, 1, pointers[n++] = values + c);
            find_columns(&packed, one + c);
            c = (size_t)(find_columns(tensor, whole + c) - whole);
        }

    int code = 0;
    for (ptrdiff_t row = 0; !code && row < (n_ins ? ins : inouts)->shape[0]; row++) {
        for (size_t c = 0; c < width; c++) gather_column(one[c], whole[c], &row, 1);
        code = physics->function(physics->args, pointers);
        for (size_t c = first_written; !code && c < width; c++)
            scatter_column(whole[c], one[c], &row, 1);
    }
    return code;
}

int AMSExecuteGridCells(AMSExecutor executor, int row_dims, AMSGridCellFn physics, void *args,
                        const AMSTensor *ins, int n_ins, const AMSTensor *inouts, int n_inouts,
                        const AMSTensor *outs, int n_outs)
{
    return AMSCExecuteGrid(executor, row_dims, physics ? compute_cells : NULL,
                           &(GridCellPhysics){physics, args}, ins, n_ins, inouts, n_inouts, outs,
                           n_outs);
}
