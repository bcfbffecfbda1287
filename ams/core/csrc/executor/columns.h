/* Moves values between strided columns. */
#ifndef AMS_COLUMNS_H
#define AMS_COLUMNS_H

#include "base/error.h"
#include "kernel/network.h"

/* The number of values in a row of the tensor. */
static inline int64_t tensor_width(const AMSTensor *tensor)
{
    int64_t width = 1;
    for (int axis = 1; axis < tensor->ndim; axis++) width *= tensor->shape[axis];
    return width;
}

/* Describes a tensor's columns, in the row-major order of its other axes. Returns the place after
   them. */
Column *find_columns(const AMSTensor *tensor, Column *columns);

/* A tensor like `like` with so many rows, contiguous in the order that `like` asks for. */
AMSTensor packed_tensor(const AMSTensor *like, int64_t rows, void *data);

/* These three are between columns of one type. `index` has the rows of `whole`. */
void gather_column(Column packed, Column whole, const ptrdiff_t *index, ptrdiff_t count);
void scatter_column(Column whole, Column packed, const ptrdiff_t *index, ptrdiff_t count);
void copy_column(Column to, Column from, ptrdiff_t start, ptrdiff_t count);

/* Fills a row-major matrix with the rows in `index`, or with the first `count` if that is NULL. */
void join_columns(double *matrix, const Column *columns, int width, const ptrdiff_t *index,
                  ptrdiff_t count);

/* Lists the rows that lie in a box, which is each column's lowest value and then each one's
   highest. */
ptrdiff_t rows_in_box(const Column *columns, int width, ptrdiff_t rows, const double *box,
                      ptrdiff_t *index);

#endif
