#include "model/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/checksums.h"

int open_tensor_file(Bytes bytes, TensorFile *file)
{
    *file = (TensorFile){0};
    uint64_t length = 0;
    if (bytes.size >= sizeof length) memcpy(&length, bytes.data, sizeof length);
    if (!length || length > bytes.size - sizeof length)
        return fail(ERROR_FORMAT, "it does not begin with a table of tensors");
    char *header = (char *)bytes.data + sizeof length;
    if (!(file->header = json_parse(header, length))) return last_status();
    file->data = (Bytes){header + length, bytes.size - sizeof length - length};
    return file->header->kind == JSON_OBJECT ? 0 : fail(ERROR_FORMAT, "its table is not an object");
}

static int locate(const TensorFile *file, const Json *entry, Tensor *tensor)
{
    const Json *offsets = json_member(entry, "data_offsets", JSON_ARRAY);
    const int64_t size = (int64_t)file->data.size;
    const int64_t start = offsets && offsets->count == 2 ? json_count(offsets->first, size) : -1;
    const int64_t end = start < 0 ? -1 : json_count(offsets->first->next, size);
    if (start < 0 || end < start)
        return fail(ERROR_FORMAT, "the tensor %.100s is not within the file", entry->key);
    tensor->bytes = (const char *)file->data.data + start;
    tensor->size = (size_t)(end - start);
    return 0;
}

int find_tensor(const TensorFile *file, const char *name, const char *dtype, int axes,
                Tensor *tensor)
{
    const Json *entry = json_member(file->header, name, JSON_OBJECT);
    const Json *shape = json_member(entry, "shape", JSON_ARRAY);
    if (!shape || shape->count != axes || strcmp(json_string(entry, "dtype") ?: "", dtype))
        return fail(ERROR_FORMAT, "it has no tensor %s of %s with %d axes", name, dtype, axes);
    if (locate(file, entry, tensor)) return last_status();
    tensor->rows = json_count(shape->first, 1 << 28);
    tensor->columns = axes == 2 ? json_count(shape->first->next, 1 << 28) : 1;
    const int64_t bytes = tensor->rows * tensor->columns * (strcmp(dtype, "F32") ? 8 : 4);
    if (tensor->rows >= 0 && tensor->columns >= 0 && (size_t)bytes == tensor->size) return 0;
    return fail(ERROR_FORMAT, "the shape of the tensor %s does not fit its bytes", name);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp((*(const Json *const *)a)->key, (*(const Json *const *)b)->key);
}

int checksum_tensors(const TensorFile *file, uint32_t *crc)
{
    OWNED const Json **entries = new_array((size_t)file->header->count, sizeof *entries);
    size_t count = 0, total = 0;
    FOR_EACH_ITEM(entry, file->header)
    if (strcmp(entry->key, "__metadata__")) entries[count++] = entry;
    qsort(entries, count, sizeof *entries, compare_keys);
    for (size_t i = 0; i < count; i++) {
        Tensor tensor = {0};
        if (locate(file, entries[i], &tensor)) return last_status();
        if ((total += tensor.size) > file->data.size) break;
        *crc = update_crc32(*crc, tensor.bytes, tensor.size);
    }
    return total == file->data.size ? 0 : fail(ERROR_FORMAT, "its tensors do not fill the file");
}
