/* Feeds the core's readers with mutations of real files: fuzz RUNS FILE...

   A damaged checksum would stop nearly every mutation at the door, so most get theirs mended. */
#include <stdio.h>
#include <stdlib.h>

#include "base/checksums.h"
#include "base/random.h"
#include "model/model.h"
#include "transport/directory.h"

#define ROWS 70

static Random generator = {1};
static int models_run, publications_read;

static size_t below(size_t limit) { return limit ? random_bits(&generator) % limit : 0; }

static void mutate(Bytes *file, size_t header_bytes)
{
    static const char *const WORDS[] = {"0", "9", "-1", "1e99", "NaN", "null", "[", "]", "{", "}",
                                        "\\\"", "\\u", ",", " ", "F32", "\xff"};
    char *bytes = file->data;
    size_t at = below(below(4) ? header_bytes : file->size);
    const char *word = WORDS[below(COUNT_OF(WORDS))];
    switch (below(8)) {
    case 0: file->size = at + 1; break;
    case 1: bytes[at] ^= (char)(1 << below(8)); break;
    case 2: memcpy(bytes + at, word, strlen(word) <= file->size - at ? strlen(word) : 0); break;
    case 3: memset(bytes + at, 0xff, file->size - at < 8 ? 1 : 8); break;
    default: /* another digit keeps the JSON whole, and changes a size, an offset or an index */
        while (at < file->size - 1 && (bytes[at] < '0' || bytes[at] > '9')) at++;
        bytes[at] = (char)('0' + below(10));
    }
}

static void mend_model(Bytes bytes)
{
    TensorFile file;
    char *stated = memmem(bytes.data, bytes.size, "ams_checksum\":\"", 15), digits[9];
    if (!open_tensor_file(bytes, &file) && stated && stated + 23 < (char *)bytes.data + bytes.size) {
        const char *text = json_string(json_member(file.header, "__metadata__", JSON_OBJECT), "ams_model") ?: "";
        uint32_t crc = update_crc32(0, text, strlen(text));
        checksum_tensors(&file, &crc);
        snprintf(digits, sizeof digits, "%08x", crc);
        memcpy(stated + 15, digits, 8);
    }
    json_free(file.header);
}

static void run_model(Bytes bytes)
{
    const InstructionSet *set = instruction_sets();
    while (set[1].name && below(2)) set++;
    LoadedModel *model = model_decode(bytes, set->name);
    if (!model) return;
    const int n_in = model->network.n_in, n_out = model->network.n_out;
    OWNED double *values = new_array(ROWS * (size_t)(n_in + n_out), sizeof(double));
    OWNED Column *columns = new_array((size_t)(n_in + n_out), sizeof(Column));
    OWNED float *scratch = aligned_alloc(64, scratch_bytes(&model->network));
    for (int i = 0; i < ROWS * (n_in + n_out); i++) values[i] = random_uniform(&generator);
    for (int c = 0; c < n_in + n_out; c++) columns[c] = (Column){(char *)(values + c * ROWS), 8, AMS_DOUBLE};
    uint8_t verdicts[ROWS];
    float scores[ROWS];
    double weights[ROWS];
    const KernelCall call = {1 + (ptrdiff_t)below(ROWS), columns, columns + n_in, 0, verdicts, scores,
                             scratch, .smooth = below(3) == 0, .weights = weights};
    model_remember(model, &call);
    for (int i = 0; i < ROWS; i += 2) values[i] += 0.01; /* so that neighbours are interpolated */
    model_predict(model, &call);
    model_release(model);
    models_run++;
}

static void read_publication_bytes(Bytes bytes)
{
    const Envelope *envelope = bytes.data;
    const size_t start = bytes.size < sizeof *envelope ? SIZE_MAX : sizeof *envelope + envelope->header_bytes;
    if (start <= bytes.size && below(8))
        seal_frame((Bytes[]){{bytes.data, sizeof *envelope}, {(Envelope *)bytes.data + 1, envelope->header_bytes},
                             {(char *)bytes.data + start, bytes.size - start}}, 3);
    Publication publication;
    if (!decode_publication((Bytes){duplicate(bytes.data, bytes.size), bytes.size}, &publication) && publication.schema) {
        OWNED_JSON *json = json_parse(publication.schema, strlen(publication.schema));
        schema_free(schema_from_json(json));
        publications_read++;
    }
    publication_free(&publication);
}

int main(int argc, char **argv)
{
    for (int i = 2; i < argc; i++) {
        Bytes seed;
        if (read_file(argv[i], MAX_MODEL_BYTES, &seed)) return puts(last_error());
        const bool is_frame = !memcmp(seed.data, "AMSF", 4);
        const size_t header_bytes = is_frame ? sizeof(Envelope) + ((Envelope *)seed.data)->header_bytes : 8 + *(uint64_t *)seed.data;
        for (int run = atoi(argv[1]); run--;) {
            Bytes draft = {duplicate(seed.data, seed.size), seed.size};
            for (size_t n = 1 + below(2); n--;) mutate(&draft, header_bytes < draft.size ? header_bytes : draft.size);
            const Bytes exact = {duplicate(draft.data, draft.size), draft.size}; /* so that ASan sees its end */
            if (!is_frame && below(8)) mend_model(exact);
            is_frame ? read_publication_bytes(exact) : run_model(exact);
            free(draft.data), free(exact.data);
        }
        free(seed.data);
    }
    printf("%d %d\n", models_run, publications_read);
    return 0;
}
