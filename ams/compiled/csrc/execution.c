#include "execution.h"

#include <inttypes.h>
#include <stdlib.h>

#include "executor/columns.h"

static int call_physics(void *context, const Fields *fields, const Buffer *buffers)
{
    (void)buffers;
    const Request *request = context;
    const AMSTensor *const *tensors = fields->tensors;
    const unsigned failures = failure_count();
    const int code =
        request->physics(request->args, tensors[INS], fields->counts[INS], tensors[INOUTS],
                         fields->counts[INOUTS], tensors[OUTS], fields->counts[OUTS]);
    return code ? physics_failed(code, failures) : 0;
}

static void append_grid(Text *text, const AMSTensor *tensor, int row_dims)
{
    for (int axis = 0; axis < row_dims; axis++)
        append(text, "%s%" PRId64, axis ? "x" : "", tensor->shape[axis]);
}

static bool has_grid_at(const AMSTensor *tensor, int axis, const AMSTensor *like, int row_dims)
{
    return !memcmp(tensor->shape + axis, like->shape, sizeof *like->shape * (size_t)row_dims);
}

static int refuse_rows(const char *name, const AMSTensor *tensor, const char *first_name,
                       const AMSTensor *first, int row_dims)
{
    Text text = {0};
    append(&text, "%s has ", name);
    append_grid(&text, tensor, row_dims);
    append(&text, " rows, but %s has ", first_name);
    append_grid(&text, first, row_dims);
    const char *transposed = has_grid_at(tensor, tensor->ndim - row_dims, first, row_dims) ? name
                             : has_grid_at(first, first->ndim - row_dims, tensor, row_dims)
                                 ? first_name
                                 : NULL;
    if (transposed)
        append(&text, "; the rows must be on the first axis, so transpose %s", transposed);
    OWNED char *message = text.data;
    return fail(AMS_ERROR_INPUT, "%s", message);
}

/* All fields must have the same row axes. */
static int check_grids(const Request *request)
{
    const Fields *fields = &request->fields;
    const int row_dims = request->row_dims;
    if (row_dims < 1)
        return fail(AMS_ERROR_INPUT, "row_dims must be a whole number of at least 1, but got %d",
                    row_dims);
    if (!fields->counts[INS] && !fields->counts[INOUTS])
        return fail(AMS_ERROR_INPUT,
                    "there must be at least one field in ins or inouts, but none came");
    const AMSTensor *first = fields->tensors[fields->counts[INS] ? INS : INOUTS];
    for (FieldKind kind = INS; kind < KINDS; kind++)
        for (int i = 0; i < fields->counts[kind]; i++) {
            const AMSTensor *tensor = &fields->tensors[kind][i];
            if (tensor->ndim >= row_dims && has_grid_at(tensor, 0, first, row_dims)) continue;
            OWNED char *name = format_text("%s[%d]", KIND_NAMES[kind], i);
            if (tensor->ndim < row_dims)
                return fail(AMS_ERROR_INPUT, "%s has %d axes, but needs at least %d row axes", name,
                            tensor->ndim, row_dims);
            return refuse_rows(name, tensor, fields->counts[INS] ? "ins[0]" : "inouts[0]", first,
                               row_dims);
        }
    return 0;
}

static int check_name_count(const Fields *fields, int count)
{
    const int outputs = fields->counts[OUTS] + fields->counts[INOUTS];
    int64_t columns = 0;
    for (FieldKind kind = INOUTS; kind < KINDS; kind++)
        for (int i = 0; i < fields->counts[kind]; i++)
            columns += tensor_width(&fields->tensors[kind][i]);
    if (!count || count == outputs || count == columns) return 0;
    return fail(AMS_ERROR_INPUT,
                "AMSSetOutputNames has %d names, but there are %d outputs with %" PRId64
                " columns; give one for each output, or for each column",
                count, outputs, columns);
}

static int bind_fields(const ExecutorEntry *entry, const Fields *fields)
{
    const Registration *registration = &entry->registration;
    if (check_name_count(fields, registration->n_names)) return name_error(registration->domain);
    Text json = {0};
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        append(&json, "%s\"%s\": [", kind == INS ? "{" : "], ", KIND_NAMES[kind]);
        for (int i = 0; i < fields->counts[kind]; i++) {
            const AMSTensor *tensor = &fields->tensors[kind][i];
            append(&json, "%s{\"name\": \"%s[%d]\", \"shape\": [", i ? ", " : "", KIND_NAMES[kind],
                   i);
            for (int axis = 1; axis < tensor->ndim; axis++)
                append(&json, "%s%" PRId64, axis > 1 ? ", " : "", tensor->shape[axis]);
            append(&json, "], \"dtype\": \"%s%d\"}", tensor->dtype < AMS_INT32 ? "float" : "int",
                   8 * dtype_size(tensor->dtype));
        }
    }
    append(&json, "], \"context\": \"\", \"flat\": false, \"compiled\": true, \"names\": %s}",
           registration->names_json ?: "[]");
    OWNED char *text = json.data;
    return executor_bind(entry->core, text);
}

/* The first axis of each field is its rows, and they have equally many. */
static int execute_rows(const ExecutorEntry *entry, const Request *request, const Fields *fields,
                        int64_t began_ns)
{
    Executor *executor = entry->core;
    ptrdiff_t rows = rows_of_known_fields(executor, fields);
    if (rows < 0 && bind_fields(entry, fields)) return last_status();
    if (rows < 0) rows = fields->tensors[fields->counts[INS] ? INS : INOUTS]->shape[0];
    return rows ? execute_native(executor, fields, rows, call_physics, (void *)request, began_ns)
                : 0;
}

/* The grid's axes as one, packed as the physics is promised. Its data is still the grid's. */
static AMSTensor flattened(const AMSTensor *grid, int row_dims)
{
    AMSTensor like = *grid;
    int64_t rows = 1;
    for (int axis = 0; axis < row_dims; axis++) rows *= grid->shape[axis];
    like.ndim -= row_dims - 1;
    memcpy(like.shape + 1, grid->shape + row_dims, sizeof *like.shape * (size_t)(like.ndim - 1));
    return packed_tensor(&like, rows, grid->data);
}

/* The strides with which `flat` would be indexed as the grid. */
static void strides_as_grid(const AMSTensor *flat, const AMSTensor *grid, int row_dims,
                            int64_t *strides)
{
    for (int axis = grid->ndim - 1; axis >= 0; axis--)
        strides[axis] = axis >= row_dims - 1 ? flat->strides[axis - row_dims + 1]
                                             : strides[axis + 1] * grid->shape[axis + 1];
}

/* Copies the elements of `like`'s shape, from axis `axis` on. */
static void copy_elements(char *to, const int64_t *to_strides, const char *from,
                          const int64_t *from_strides, const AMSTensor *like, int axis)
{
    const int64_t size = dtype_size(like->dtype);
    if (axis == like->ndim - 1)
        return copy_column((Column){to, to_strides[axis] * size, like->dtype},
                           (Column){(char *)from, from_strides[axis] * size, like->dtype}, 0,
                           like->shape[axis]);
    for (int64_t i = 0; i < like->shape[axis]; i++)
        copy_elements(to + i * to_strides[axis] * size, to_strides,
                      from + i * from_strides[axis] * size, from_strides, like, axis + 1);
}

/* Sets `flat` to the grid's own memory if that is packed already, and otherwise to a copy. */
static int flatten(const AMSTensor *grid, int row_dims, AMSTensor *flat)
{
    *flat = flattened(grid, row_dims);
    const int64_t elements = flat->shape[0] * tensor_width(flat);
    int64_t strides[AMS_MAX_DIMS];
    strides_as_grid(flat, grid, row_dims, strides);
    bool packed = true;
    for (int axis = 0; axis < grid->ndim; axis++)
        packed &= grid->shape[axis] == 1 || strides[axis] == grid->strides[axis];
    if (packed || !elements) return 0;
    if (!(flat->data = malloc((size_t)elements * (size_t)dtype_size(grid->dtype))))
        return fail(AMS_ERROR_OTHER, "there is no memory to copy a grid");
    copy_elements(flat->data, strides, grid->data, grid->strides, grid, 0);
    return 0;
}

static int execute_grids(const ExecutorEntry *entry, const Request *request, int64_t began_ns)
{
    const Fields *given = &request->fields;
    Fields fields = *given;
    OWNED AMSTensor *flat = new_array((size_t)given->counts[INS] + (size_t)given->counts[INOUTS] +
                                          (size_t)given->counts[OUTS],
                                      sizeof *flat);
    int status = 0, n = 0;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        fields.tensors[kind] = flat + n;
        for (int i = 0; !status && i < given->counts[kind]; i++)
            status = flatten(&given->tensors[kind][i], request->row_dims, &flat[n++]);
    }
    if (!status) status = execute_rows(entry, request, &fields, began_ns);
    /* The inouts come last, as they do in a model's outputs. */
    for (int kind = OUTS; kind >= INS; kind--)
        for (int i = 0; i < given->counts[kind]; i++) {
            const AMSTensor *grid = &given->tensors[kind][i], *copy = &fields.tensors[kind][i];
            if (copy >= flat + n || copy->data == grid->data) continue;
            int64_t strides[AMS_MAX_DIMS];
            strides_as_grid(copy, grid, request->row_dims, strides);
            if (kind != INS && !status)
                copy_elements(grid->data, grid->strides, copy->data, strides, grid, 0);
            free(copy->data);
        }
    return status;
}

int execute_in_core(const ExecutorEntry *entry, const Request *request, int64_t began_ns)
{
    Executor *executor = entry->core;
    const ptrdiff_t rows =
        request->row_dims == 1 ? rows_of_known_fields(executor, &request->fields) : -1;
    if (rows > 0)
        return execute_native(executor, &request->fields, rows, call_physics, (void *)request,
                              began_ns);
    if (check_grids(request)) return name_error(executor->domain);
    return request->row_dims == 1 ? execute_rows(entry, request, &request->fields, began_ns)
                                  : execute_grids(entry, request, began_ns);
}
