#include "jacobian.h"

#include <stdlib.h>

#include "executor/columns.h"

/* These are as in ams/executor/jacobian.py, which explains them. */
#define DOUBLE_STEP 6e-6
#define SINGLE_STEP 5e-3
#define SMALLEST_SIZE 1e-3

/* A packed copy of a call's fields with twice its rows: all rows moved up in one column, and then
   all moved down. Both halves are in one call, so one model answers both. */
typedef struct {
    AMSTensor *tensors;
    Column *given, *copies; /* in the order ins, inouts, outs */
    char *memory;
    ptrdiff_t rows;
    int columns[KINDS];
} Stencil;

static void free_stencil(Stencil *s) { free(s->tensors), free(s->given), free(s->memory); }

static int make_stencil(const Fields *fields, Stencil *s)
{
    int n = 0;
    int64_t width = 0;
    s->rows = fields->tensors[fields->counts[INS] ? INS : INOUTS]->shape[0];
    for (FieldKind kind = INS; kind < KINDS; n += fields->counts[kind++])
        for (int i = 0; i < fields->counts[kind]; i++) {
            const AMSTensor *tensor = &fields->tensors[kind][i];
            if (tensor->shape[0] != s->rows || (width += tensor_width(tensor)) > 2 * MAX_COLUMNS)
                return s->rows = 0; /* the call itself says what is wrong */
            s->columns[kind] += (int)tensor_width(tensor);
        }
    s->tensors = new_array((size_t)n, sizeof *s->tensors);
    s->given = new_array(2 * (size_t)width, sizeof *s->given), s->copies = s->given + width;
    if (!(s->memory = malloc(16 * (size_t)(width * s->rows) + 1)))
        return fail(AMS_ERROR_OTHER, "there is no memory for the differences");
    AMSTensor *copy = s->tensors;
    for (ptrdiff_t kind = INS, c = 0; kind < KINDS; kind++)
        for (int i = 0; i < fields->counts[kind]; i++, copy++) {
            *copy =
                packed_tensor(&fields->tensors[kind][i], 2 * s->rows, s->memory + 16 * c * s->rows);
            find_columns(copy, s->copies + c);
            c = find_columns(&fields->tensors[kind][i], s->given + c) - s->given;
        }
    return 0;
}

/* Copies all fields, and moves one column. `spans` gets the distance between the halves. */
static void fill_stencil(const Stencil *s, int moved, double *spans)
{
    WITHOUT_TRAPS;
    for (int c = 0; c < s->columns[INS] + s->columns[INOUTS] + s->columns[OUTS]; c++) {
        Column lower = s->copies[c];
        lower.first = cell(&lower, s->rows);
        copy_column(s->copies[c], s->given[c], 0, s->rows);
        copy_column(lower, s->given[c], 0, s->rows);
    }
    const Column *from = &s->given[moved], *to = &s->copies[moved];
    double largest = 0;
    for (ptrdiff_t row = 0; row < s->rows; row++)
        if (isfinite(read_cell(from, row))) largest = fmax(largest, fabs(read_cell(from, row)));
    for (ptrdiff_t row = 0; row < s->rows; row++) {
        const double x = read_cell(from, row), size = fmax(fabs(x), SMALLEST_SIZE * largest) ?: 1;
        const double step = (from->dtype == AMS_SINGLE ? SINGLE_STEP : DOUBLE_STEP) * size;
        write_cell(to, row, x + step);
        write_cell(to, s->rows + row, x >= 0 && x < step ? x : x - step);
        spans[row] = read_cell(to, row) - read_cell(to, s->rows + row);
    }
}

static void take_differences(const Stencil *s, int moved, const double *spans, double *derivatives)
{
    WITHOUT_TRAPS;
    const int n_in = s->columns[INS] + s->columns[INOUTS],
              n_out = s->columns[OUTS] + s->columns[INOUTS];
    for (int c = 0; c < n_out; c++) {
        const Column *output =
            &s->copies[c < s->columns[OUTS] ? n_in + c : s->columns[INS] + c - s->columns[OUTS]];
        for (ptrdiff_t row = 0; row < s->rows; row++)
            derivatives[(row * n_out + c) * n_in + moved] =
                spans ? (read_cell(output, row) - read_cell(output, s->rows + row)) / spans[row]
                      : 0;
    }
}

static int call_with(const Request *request, const AMSTensor *ins, const AMSTensor *inouts,
                     const AMSTensor *outs)
{
    const int *counts = request->fields.counts;
    return AMSCExecute(request->executor, request->physics, request->args, ins, counts[INS], inouts,
                       counts[INOUTS], outs, counts[OUTS]);
}

/* The call itself comes last, since it overwrites the inouts. */
int differentiate(const Request *request, double *derivatives)
{
    const Fields *fields = &request->fields;
    const int *counts = fields->counts;
    bool on_device;
    if (check_request(request, &on_device)) return last_status();
    if (on_device) return fail(AMS_ERROR_INPUT, "AMSJacobian needs tensors on the host");
    __attribute__((cleanup(free_stencil))) Stencil s = {0};
    if ((counts[INS] || counts[INOUTS]) && make_stencil(fields, &s)) return last_status();
    if (s.rows) REQUIRE(derivatives);
    OWNED double *spans = new_array((size_t)s.rows + 1, sizeof *spans);
    for (int c = 0; s.rows && c < s.columns[INS] + s.columns[INOUTS]; c++) {
        const bool real = s.given[c].dtype == AMS_SINGLE || s.given[c].dtype == AMS_DOUBLE;
        if (real) fill_stencil(&s, c, spans);
        if (real && call_with(request, s.tensors, s.tensors + counts[INS],
                              s.tensors + counts[INS] + counts[INOUTS]))
            return last_status();
        take_differences(&s, c, real ? spans : NULL, derivatives);
    }
    return call_with(request, fields->tensors[INS], fields->tensors[INOUTS], fields->tensors[OUTS]);
}
