#include "model/model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checksums.h"
#include "base/host.h"
#include "base/processor.h"

#define NEWEST_FORMAT '2'
#define MAX_COUNTEREXAMPLES 64

static unsigned forks;

static void init_lock(LoadedModel *model)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    /* Or threads that predict all the time would keep a new neighbour out for ever. */
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&model->neighbours_lock, &attributes);
    model->lock_forks = forks;
}

LoadedModel *model_external(uint64_t identity)
{
    static _Atomic uint64_t serials;
    LoadedModel *model = NEW(LoadedModel);
    model->references = 1;
    model->serial = ++serials;
    model->identity = identity;
    model->threshold = NAN;
    init_lock(model);
    return model;
}

static int read_counterexamples(LoadedModel *model, const TensorFile *file)
{
    Tensor table;
    const int width = model->schema->n_inputs + 1;
    if (!json_member(file->header, "counterexamples", JSON_OBJECT)) return 0;
    if (find_tensor(file, "counterexamples", "F64", 2, &table)) return last_status();
    bool usable = table.columns == width && table.rows <= MAX_COUNTEREXAMPLES;
    if (usable) {
        model->n_counterexamples = (int)table.rows;
        model->counterexamples = duplicate(table.bytes, table.size);
    }
    for (int i = 0; i < model->n_counterexamples * width; i++)
        usable &=
            (i + 1) % width ? isfinite(model->counterexamples[i]) : model->counterexamples[i] > 1;
    return usable ? 0 : fail(ERROR_FORMAT, "its counterexamples do not fit its inputs");
}

static int read_description(LoadedModel *model, const TensorFile *file, const char *text)
{
    OWNED_JSON *description = json_parse(text, strlen(text));
    if (!description ||
        !(model->schema = schema_from_json(json_member(description, "schema", JSON_OBJECT))))
        return last_status();
    const Json *stated = json_member(description, "tolerance", JSON_OBJECT);
    if (stated) {
        Tolerance *tolerance = tolerance_from_json(stated);
        model->tolerance = tolerance ? tolerance_by_column(tolerance, model->schema) : NULL;
        tolerance_free(tolerance);
        if (!model->tolerance) return last_status();
    }
    model->threshold = json_number(description, "threshold", NAN);
    const Json *card = json_member(description, "card", JSON_OBJECT);
    model->tightenings = (int)fmin(64, fmax(0, json_number(card, "tightenings", 0)));
    return network_read(&model->network, file, description, model->schema, model->tolerance)
               ?: read_counterexamples(model, file);
}

static int damaged(void)
{
    if (last_status() == AMS_ERROR_OTHER) return AMS_ERROR_OTHER; /* no memory */
    return fail(ERROR_FORMAT, "it is damaged or not a native model file (%s)", last_error());
}

static int read_tensors(LoadedModel *model, const TensorFile *file)
{
    const Json *metadata = json_member(file->header, "__metadata__", JSON_OBJECT);
    const char *format = json_string(metadata, "ams_format");
    const char *description = json_string(metadata, "ams_model") ?: "";
    if (!format)
        return fail(ERROR_FORMAT,
                    "it holds tensors but no AMS model; make one with ams.export_mlp");
    if (strlen(format) != 1 || *format < '1' || *format > NEWEST_FORMAT)
        return fail(ERROR_FORMAT,
                    "it has model format '%.40s', and this version of AMS reads formats 1 to %c",
                    format, NEWEST_FORMAT);
    uint32_t crc = update_crc32(0, description, strlen(description));
    if (checksum_tensors(file, &crc)) return damaged();
    char checksum[9];
    snprintf(checksum, sizeof checksum, "%08x", crc);
    if (strcmp(checksum, json_string(metadata, "ams_checksum") ?: ""))
        return fail(ERROR_FORMAT, "its checksum does not match, so the file is damaged");
    model->identity = (uint64_t)file->data.size << 32 | crc;
    return read_description(model, file, description) ? damaged() : 0;
}

LoadedModel *model_decode(Bytes bytes, const char *kernel)
{
    WITHOUT_TRAPS;
    const InstructionSet *instruction_set = find_instruction_set(kernel);
    if (!instruction_set) return NULL;
    LoadedModel *model = model_external(0);
    model->instruction_set = instruction_set;
    TensorFile file;
    const int status = open_tensor_file(bytes, &file) ? damaged() : read_tensors(model, &file);
    json_free(file.header);
    if (status) return model_release(model), NULL;
    if (host.keeps_model_files)
        model->file = (Bytes){duplicate(bytes.data, bytes.size), bytes.size};
    return model;
}

LoadedModel *model_read(const char *path, const char *kernel)
{
    Bytes file;
    if (read_file(path, MAX_MODEL_BYTES, &file)) return NULL;
    LoadedModel *model = model_decode(file, kernel);
    free(file.data);
    return model;
}

LoadedModel *model_retain(LoadedModel *model)
{
    if (model) model->references++;
    return model;
}

void model_release(LoadedModel *model)
{
    if (!model || --model->references) return;
    network_free(&model->network);
    schema_free(model->schema);
    tolerance_free(model->tolerance);
    free(model->counterexamples);
    free(model->file.data);
    free(model);
}

bool model_estimates_error(const LoadedModel *model)
{
    return model->network.n_estimator || model->network.n_second;
}

int model_neighbours(const LoadedModel *model)
{
    return model->network.n_second ? model->network.neighbours->capacity : 0;
}

void models_after_fork(void) { forks++; }

static pthread_rwlock_t *neighbours_lock(LoadedModel *model)
{
    if (model->lock_forks != forks) {
        static atomic_flag busy = ATOMIC_FLAG_INIT; /* not the core's lock, which may be held */
        while (atomic_flag_test_and_set(&busy)) continue;
        if (model->lock_forks != forks) init_lock(model);
        atomic_flag_clear(&busy);
    }
    return &model->neighbours_lock;
}

ptrdiff_t model_predict(LoadedModel *model, const KernelCall *call)
{
    if (call->smooth) return model->instruction_set->predict_smooth(&model->network, call);
    if (!model_neighbours(model)) return model->instruction_set->predict(&model->network, call);
    pthread_rwlock_rdlock(neighbours_lock(model));
    const ptrdiff_t misses = model->instruction_set->predict(&model->network, call);
    pthread_rwlock_unlock(&model->neighbours_lock);
    return misses;
}

void model_remember(LoadedModel *model, const KernelCall *call)
{
    if (!model_neighbours(model)) return;
    pthread_rwlock_wrlock(neighbours_lock(model));
    model->instruction_set->remember(&model->network, call);
    pthread_rwlock_unlock(&model->neighbours_lock);
}

Column *matrix_columns(const Network *network, const double *inputs, const double *outputs)
{
    const int n_in = network->n_in, n_out = network->n_out;
    Column *columns = new_array((size_t)(n_in + n_out), sizeof(Column));
    for (int c = 0; c < n_in; c++)
        columns[c] = (Column){(char *)(inputs + c), 8 * n_in, AMS_DOUBLE};
    for (int c = 0; c < n_out; c++)
        columns[n_in + c] = (Column){(char *)(outputs + c), 8 * n_out, AMS_DOUBLE};
    return columns;
}

void model_remember_rows(LoadedModel *model, const double *inputs, const double *outputs,
                         ptrdiff_t count)
{
    OWNED Column *columns = matrix_columns(&model->network, inputs, outputs);
    OWNED float *scratch = aligned_alloc(64, scratch_bytes(&model->network));
    const KernelCall call = {.rows = count,
                             .inputs = columns,
                             .outputs = columns + model->network.n_in,
                             .scratch = scratch};
    if (scratch) model_remember(model, &call);
}
