#include "executor/native.h"

#include "base/clock.h"
#include "base/host.h"
#include "executor/columns.h"
#include "executor/differences.h"

/* Between columns of answers, or at a power of two all would fall into one set of the cache. */
#define SPARE_ROWS 8
/* The kernel is done with fewer rows before another Python thread could make use of the GIL. */
#define BLOCKING_ROWS 16

/* A workspace's buffers: these two, then one for each field of each batch. */
enum { VERDICTS_BUFFER, ANSWERS_BUFFER, FIELD_BUFFERS };

/* Fields as the model sees them: the inouts are among both. */
typedef struct {
    Column *inputs, *outputs;
} ColumnSet;

typedef struct {
    Call call;
    const Fields *fields;
    Physics physics;
    void *context;

    int n_inputs, n_outputs, n_fields;
    ColumnSet given, packed[2];
    Column *answers;
    Fields packed_fields;
    uint8_t *verdicts;
    float *scores;
    ptrdiff_t *index; /* the rows of the first batch, and then those of the second */
} NativeCall;

ptrdiff_t rows_of_known_fields(const Executor *executor, const Fields *fields)
{
    const Schema *schema = executor->schema;
    if (!schema) return -1;
    ptrdiff_t rows = -1;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        if (fields->counts[kind] != schema->counts[kind]) return -1;
        for (int i = 0; i < fields->counts[kind]; i++) {
            const AMSTensor *tensor = &fields->tensors[kind][i];
            if (rows < 0) rows = tensor->shape[0];
            if (tensor->shape[0] != rows || tensor_width(tensor) != schema->fields[kind][i].width)
                return -1;
        }
    }
    return rows;
}

static Column *find_kind(const Fields *fields, FieldKind kind, Column *columns)
{
    for (int i = 0; i < fields->counts[kind]; i++)
        columns = find_columns(&fields->tensors[kind][i], columns);
    return columns;
}

static void find_column_set(const Fields *fields, ColumnSet set)
{
    find_kind(fields, INOUTS, find_kind(fields, INS, set.inputs));
    find_kind(fields, INOUTS, find_kind(fields, OUTS, set.outputs));
}

static bool all_single(const Column *columns, int count)
{
    while (count && columns[count - 1].dtype == AMS_SINGLE) count--;
    return !count;
}

static int describe_fields(NativeCall *native)
{
    const Schema *schema = native->call.executor->schema;
    const int n_in = native->n_inputs = schema->n_inputs,
              n_out = native->n_outputs = schema->n_outputs;
    native->n_fields = schema->counts[INS] + schema->counts[INOUTS] + schema->counts[OUTS];
    Column *next = workspace_scratch(native->call.workspace, SCRATCH_COLUMNS,
                                     sizeof *next * (size_t)(3 * n_in + 4 * n_out));
    if (!next) return last_status();
    ColumnSet *sets[] = {&native->given, &native->packed[0], &native->packed[1]};
    for (int i = 0; i < COUNT_OF(sets); i++, next += n_in + n_out)
        *sets[i] = (ColumnSet){next, next + n_in};
    native->answers = next;
    find_column_set(native->fields, native->given);
    return 0;
}

static int lay_out_answers(NativeCall *native)
{
    Workspace *workspace = native->call.workspace;
    if (workspace->buffer_epoch != buffer_source.epoch) {
        workspace->buffer_epoch = buffer_source.epoch;
        workspace_release_buffers(workspace, 0);
    }
    const char *domain = native->call.executor->domain;
    const size_t rows = (size_t)native->call.rows, pitch = rows + SPARE_ROWS;
    /* With one more index, which listing the rows may write to. */
    const size_t index_bytes = (rows + 1) * sizeof *native->index;
    char *by_row = workspace_buffer(workspace, VERDICTS_BUFFER, index_bytes + rows * 5, domain,
                                    "verdicts", -1);
    if (!by_row) return last_status();
    native->index = (ptrdiff_t *)by_row;
    native->scores = (float *)(by_row + index_bytes);
    native->verdicts = (uint8_t *)(native->scores + rows);
    char *next = workspace_buffer(workspace, ANSWERS_BUFFER, pitch * 8 * (size_t)native->n_outputs,
                                  domain, "answers", -1);
    if (!next) return last_status();
    for (int c = 0; c < native->n_outputs; c++) {
        const AMSDType dtype = native->given.outputs[c].dtype;
        native->answers[c] = (Column){next, dtype_size(dtype), dtype};
        next += pitch * (size_t)dtype_size(dtype);
    }
    return 0;
}

static int predict(Call *call)
{
    NativeCall *native = (NativeCall *)call;
    LoadedModel *model = call->model->model;
    float *scratch =
        workspace_scratch(call->workspace, SCRATCH_KERNEL, scratch_bytes(&model->network));
    if (!scratch || describe_fields(native) || lay_out_answers(native)) return last_status();
    const KernelCall kernel = {call->rows,      native->given.inputs,  native->answers,
                               call->threshold, native->verdicts,      native->scores,
                               scratch,         .smooth = call->smooth};
    if (!call->smooth && call->workspace->watch.calls++ % WATCH_PERIOD < WATCHED_CALLS &&
        watch_for_differences(call, native->given.inputs))
        return last_status();
    const int64_t began = monotonic_ns();
    if (call->rows < BLOCKING_ROWS) {
        call->misses = model_predict(model, &kernel);
    } else {
        BLOCKING;
        call->misses = model_predict(model, &kernel);
    }
    const int64_t ended = monotonic_ns();
    call->predict_ns = ended - began;
    if (call->rows < BLOCKING_ROWS) call->ended_ns = ended; /* until there is a batch */
    return 0;
}

static int exclude(Call *call, const double *boxes, int count)
{
    const NativeCall *native = (NativeCall *)call;
    for (; count--; boxes += 2 * native->n_inputs)
        for (ptrdiff_t i = rows_in_box(native->given.inputs, native->n_inputs, call->rows, boxes,
                                       native->index);
             i--;) {
            const ptrdiff_t row = native->index[i];
            if (native->verdicts[row] != ACCEPTED) continue;
            native->verdicts[row] = UNCERTAIN;
            native->scores[row] = INFINITY;
            call->excluded++, call->misses++;
        }
    return 0;
}

static int correct(Call *call)
{
    const NativeCall *native = (NativeCall *)call;
    const Correction hook = call->executor->correction;
    double *inputs =
        workspace_scratch(call->workspace, SCRATCH_CORRECTED,
                          sizeof(double) * (size_t)(native->n_inputs + native->n_outputs));
    if (!inputs) return last_status();
    double *outputs = inputs + native->n_inputs;
    for (ptrdiff_t row = 0; row < call->rows; row++) {
        if (native->verdicts[row] != ACCEPTED) continue;
        join_columns(inputs, native->given.inputs, native->n_inputs, &row, 1);
        join_columns(outputs, native->answers, native->n_outputs, &row, 1);
        bool usable = !hook.function(hook.args, inputs, outputs);
        WITHOUT_TRAPS;
        for (int c = 0; usable && c < native->n_outputs; c++) {
            usable = fabs(outputs[c]) <= largest_value(native->answers[c].dtype);
            write_cell(&native->answers[c], row, outputs[c]);
        }
        if (!usable) native->verdicts[row] = NOT_FINITE, call->misses++;
    }
    call->ended_ns = 0;
    return 0;
}

static int mark_drawn(Call *call, const ptrdiff_t *rows, ptrdiff_t count)
{
    while (count) ((NativeCall *)call)->verdicts[rows[--count]] |= DRAWN;
    return 0;
}

static ptrdiff_t *index_of(const NativeCall *native, const Batch *batch)
{
    return native->index + (batch->kind == OTHER_ROWS ? native->call.batches[0].count : 0);
}

static ptrdiff_t list_rows(const uint8_t *verdicts, ptrdiff_t rows, bool unchecked,
                           ptrdiff_t *index)
{
    ptrdiff_t count = 0;
    for (ptrdiff_t row = 0; row < rows; row++) { /* without a branch, which would be mispredicted */
        index[count] = row;
        count += (verdicts[row] == ACCEPTED) == unchecked;
    }
    return count;
}

static int first_buffer(const NativeCall *native, const Batch *batch)
{
    return FIELD_BUFFERS + (batch->kind == OTHER_ROWS) * native->n_fields;
}

/* The outs are gathered too, since the physics may leave some of their values as they were. */
static int gather_fields(NativeCall *native, const Batch *batch)
{
    Workspace *workspace = native->call.workspace;
    const Fields *given = native->fields;
    AMSTensor *packed =
        workspace_scratch(workspace, SCRATCH_TENSORS, sizeof *packed * (size_t)native->n_fields);
    if (!packed) return last_status();
    int slot = first_buffer(native, batch);
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        native->packed_fields.tensors[kind] = packed;
        native->packed_fields.counts[kind] = given->counts[kind];
        for (int i = 0; i < given->counts[kind]; i++) {
            const AMSTensor *field = &given->tensors[kind][i];
            const size_t bytes = 8 * (size_t)(batch->count * tensor_width(field));
            char *memory = workspace_buffer(workspace, slot++, bytes, native->call.executor->domain,
                                            KIND_NAMES[kind], i);
            if (!memory) return last_status();
            *packed++ = packed_tensor(field, batch->count, memory);
        }
    }
    const ColumnSet to = native->packed[batch->kind], from = native->given;
    const ptrdiff_t *index = index_of(native, batch);
    const int out_columns = ((const Schema *)native->call.executor->schema)->columns[OUTS];
    find_column_set(&native->packed_fields, to);
    for (int c = 0; c < native->n_inputs; c++)
        gather_column(to.inputs[c], from.inputs[c], index, batch->count);
    for (int c = 0; c < out_columns; c++)
        gather_column(to.outputs[c], from.outputs[c], index, batch->count);
    return 0;
}

static int pack(Call *call, Batch *batch)
{
    NativeCall *native = (NativeCall *)call;
    call->ended_ns = 0;
    if (batch->kind == ALL_ROWS) {
        if (describe_fields(native) || call_reserve_batch(call, batch, call->rows))
            return last_status();
        join_columns(batch->inputs, native->given.inputs, native->n_inputs, NULL, batch->count);
        return 0;
    }
    ptrdiff_t *index = index_of(native, batch);
    const ptrdiff_t count =
        list_rows(native->verdicts, call->rows, batch->kind == OTHER_ROWS, index);
    if (!count) return 0;
    if (call_reserve_batch(call, batch, count) || gather_fields(native, batch))
        return last_status();
    for (ptrdiff_t i = 0; i < count; i++) batch->verdicts[i] = native->verdicts[index[i]];
    if (batch->inputs)
        join_columns(batch->inputs, native->packed[batch->kind].inputs, native->n_inputs, NULL,
                     count);
    return 0;
}

static int run_physics(Call *call, Batch *batch)
{
    const NativeCall *native = (NativeCall *)call;
    /* If nothing is done around the physics, two readings of the clock serve the whole call. */
    const bool alone = batch->kind == ALL_ROWS && !batch->outputs;
    const int64_t began =
        alone && call->executor->settings.mode == MODE_OFF ? call->began_ns : monotonic_ns();
    const int status =
        batch->kind == ALL_ROWS
            ? native->physics(native->context, native->fields, NULL)
            : native->physics(native->context, &native->packed_fields,
                              call->workspace->buffers + first_buffer(native, batch));
    const int64_t ended = monotonic_ns();
    call->physics_ns += ended - began;
    if (alone) call->ended_ns = ended;
    return status;
}

static int fetch_results(Call *call, Batch *batch)
{
    const NativeCall *native = (NativeCall *)call;
    const ColumnSet computed =
        batch->kind == ALL_ROWS ? native->given : native->packed[batch->kind];
    join_columns(batch->outputs, computed.outputs, native->n_outputs, NULL, batch->count);
    if (batch->predicted)
        join_columns(batch->predicted, native->answers, native->n_outputs, index_of(native, batch),
                     batch->count);
    for (ptrdiff_t i = 0; batch->scores && i < batch->count; i++)
        batch->scores[i] = native->scores[index_of(native, batch)[i]];
    return 0;
}

static int replace_results(Call *call, const ptrdiff_t *rows, ptrdiff_t count, const double *values)
{
    const NativeCall *native = (NativeCall *)call;
    for (ptrdiff_t i = 0; i < count; i++)
        for (int c = 0; c < native->n_outputs; c++)
            write_cell(&native->packed[WANTED_ROWS].outputs[c], rows[i], *values++);
    return 0;
}

static int scatter(Call *call)
{
    const NativeCall *native = (NativeCall *)call;
    if (!call->model) return 0;
    for (const Batch *batch = call->batches; batch < call->batches + call->n_batches; batch++)
        for (int c = 0; c < native->n_outputs; c++)
            scatter_column(native->answers[c], native->packed[batch->kind].outputs[c],
                           index_of(native, batch), batch->count);
    /* In parts, so that the columns of a wide field share their cache lines. */
    const int *counts = native->fields->counts;
    const ptrdiff_t step = native->n_outputs > counts[OUTS] + counts[INOUTS] ? 256 : call->rows;
    for (ptrdiff_t start = 0; start < call->rows; start += step)
        for (int c = 0; c < native->n_outputs; c++)
            copy_column(native->given.outputs[c], native->answers[c], start,
                        call->rows - start < step ? call->rows - start : step);
    if (call->n_batches == 2) /* a second copy of nearly all rows is not worth keeping */
        workspace_release_buffers(call->workspace, FIELD_BUFFERS + native->n_fields);
    return 0;
}

static int keep_rows(Call *call, const Batch *batch)
{
    const NativeCall *native = (NativeCall *)call;
    const int n_in = native->n_inputs, n_out = native->n_outputs;
    call_store_rows(call, &(Rows){batch->count, n_in, n_out, batch->inputs, batch->outputs,
                                  batch->provenance, all_single(native->given.inputs, n_in),
                                  all_single(native->given.outputs, n_out)});
    return 0;
}

static const CallOps NATIVE_OPS = {
    .predict = predict,
    .exclude = exclude,
    .correct = correct,
    .mark_drawn = mark_drawn,
    .pack = pack,
    .run_physics = run_physics,
    .fetch_results = fetch_results,
    .replace_results = replace_results,
    .scatter = scatter,
    .keep_rows = keep_rows,
};

int execute_native(Executor *executor, const Fields *fields, ptrdiff_t rows, Physics physics,
                   void *context, int64_t began_ns)
{
    NativeCall native; /* the rest of it is set as it is needed */
    Call *call = &native.call;
    call_init(call, &NATIVE_OPS, executor, rows, began_ns);
    call->corrects = executor->correction.function;
    native.fields = fields, native.physics = physics, native.context = context;
    call->host_floats = mask_traps();
    int status = call_begin(call, false);
    if (!status) {
        for (const Step *step = call->model ? STEPS_WITH_MODEL : STEPS_WITHOUT_MODEL;
             !status && step->run; step++)
            status = step->run(call);
        call_end(call, status);
    }
    restore_traps(call->host_floats);
    return status;
}
