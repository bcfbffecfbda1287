#include "executor/columns.h"

Column *find_columns(const AMSTensor *tensor, Column *columns)
{
    const int size = dtype_size(tensor->dtype);
    for (int64_t c = 0, width = tensor_width(tensor); c < width; c++) {
        int64_t offset = 0, rest = c;
        for (int axis = tensor->ndim - 1; axis > 1; rest /= tensor->shape[axis--])
            offset += rest % tensor->shape[axis] * tensor->strides[axis];
        if (rest) offset += rest * tensor->strides[1];
        *columns++ = (Column){(char *)tensor->data + offset * size, tensor->strides[0] * size,
                              tensor->dtype};
    }
    return columns;
}

AMSTensor packed_tensor(const AMSTensor *like, int64_t rows, void *data)
{
    AMSTensor packed = {.data = data,
                        .ndim = like->ndim,
                        .dtype = like->dtype,
                        .location = AMS_HOST,
                        .pack_column_major = like->pack_column_major};
    int64_t step = 1;
    for (int i = 0; i < like->ndim; i++) {
        const int axis = like->pack_column_major ? i : like->ndim - 1 - i;
        packed.strides[axis] = step;
        step *= packed.shape[axis] = axis ? like->shape[axis] : rows;
    }
    return packed;
}

/* One loop for each size, so that the compiler sees a constant. */
#define MOVE(to, to_row, from, from_row, count)                                                    \
    if (dtype_size(to.dtype) == 4)                                                                 \
        for (ptrdiff_t i = 0; i < count; i++) memcpy(cell(&to, to_row), cell(&from, from_row), 4); \
    else                                                                                           \
        for (ptrdiff_t i = 0; i < count; i++) memcpy(cell(&to, to_row), cell(&from, from_row), 8)

void gather_column(Column packed, Column whole, const ptrdiff_t *index, ptrdiff_t count)
{
    MOVE(packed, i, whole, index[i], count);
}

void scatter_column(Column whole, Column packed, const ptrdiff_t *index, ptrdiff_t count)
{
    MOVE(whole, index[i], packed, i, count);
}

void copy_column(Column to, Column from, ptrdiff_t start, ptrdiff_t count)
{
    const ptrdiff_t size = dtype_size(to.dtype);
    if (count > 8 && to.stride == size && from.stride == size) {
        memcpy(cell(&to, start), cell(&from, start), (size_t)(count * size));
        return;
    }
    MOVE(to, start + i, from, start + i, count);
}

void join_columns(double *matrix, const Column *columns, int width, const ptrdiff_t *index,
                  ptrdiff_t count)
{
    const ptrdiff_t step = 128; /* rows at a time, to stay in the cache */
    for (ptrdiff_t start = 0; start < count; start += step)
        for (int c = 0; c < width; c++) {
            const Column from = columns[c];
            const ptrdiff_t end = count - start < step ? count : start + step;
            for (ptrdiff_t i = start; i < end; i++)
                matrix[i * width + c] = read_cell(&from, index ? index[i] : i);
        }
}

/* Column by column, `index` is narrowed to the rows that may still be inside. */
ptrdiff_t rows_in_box(const Column *columns, int width, ptrdiff_t rows, const double *box,
                      ptrdiff_t *index)
{
    ptrdiff_t inside = rows;
    for (int c = 0; c < width && inside; c++) {
        const Column column = columns[c];
        const ptrdiff_t before = inside;
        inside = 0;
        for (ptrdiff_t i = 0; i < before; i++) {
            const ptrdiff_t row = c ? index[i] : i;
            const double value = read_cell(&column, row);
            index[inside] = row;
            inside += (value >= box[c]) & (value <= box[width + c]);
        }
    }
    return inside;
}
