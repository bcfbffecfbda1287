/* The container of a model's file: a JSON table of tensors, and then their bytes. */
#ifndef AMS_SAFETENSORS_H
#define AMS_SAFETENSORS_H

#include "base/files.h"
#include "base/json.h"

typedef struct {
    Json *header;
    Bytes data; /* within the file's bytes */
} TensorFile;

/* A vector has one column. `bytes` need not be aligned. */
typedef struct {
    const char *bytes;
    size_t size;
    int64_t rows, columns;
} Tensor;

/* Returns a status. Whatever that is, the caller frees `file->header`. */
int open_tensor_file(Bytes bytes, TensorFile *file);

/* Finds a tensor of this dtype, "F32" or "F64", and so many axes. Returns a status. */
int find_tensor(const TensorFile *file, const char *name, const char *dtype, int axes,
                Tensor *tensor);

/* Continues a CRC-32 over the bytes of all tensors, in the order of their names. */
int checksum_tensors(const TensorFile *file, uint32_t *crc);

#endif
