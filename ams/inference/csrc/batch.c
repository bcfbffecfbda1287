#include "batch.h"

#include <math.h>

/* Above 0 and at most 1, by SplitMix64 (Steele, Lea and Flood, 2014). */
static double uniform(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)(((bits ^ bits >> 31) >> 11) + 1) * 0x1p-53;
}

/* The gaps between drawn rows are geometric, so only those rows cost anything. */
ptrdiff_t draw_rows(uint8_t *verdicts, ptrdiff_t rows, double rate, uint64_t seed)
{
    const double scale = rate < 1 ? 1 / log1p(-rate) : 0;
    ptrdiff_t drawn = 0;
    for (ptrdiff_t row = 0;; row++, drawn++) {
        double gap = log(uniform(&seed)) * scale;
        if (!(gap < (double)(rows - row))) return drawn;
        row += (ptrdiff_t)gap;
        verdicts[row] |= DRAWN;
    }
}

void list_rows(Batch *batch, ptrdiff_t rows, ptrdiff_t *tally)
{
    const uint8_t *verdicts = batch->verdicts;
    ptrdiff_t count = 0, *index = batch->index;
    for (ptrdiff_t row = 0; row < rows; row++) { /* without a branch, which would be mispredicted */
        index[count] = row;
        count += verdicts[row] != ACCEPTED;
    }
    for (ptrdiff_t i = 0; i < count; i++) tally[verdicts[index[i]] & ~DRAWN]++;
    batch->count = count;
}

void list_other_rows(Batch *batch, ptrdiff_t rows)
{
    batch->count = 0;
    for (ptrdiff_t row = 0; row < rows; row++)
        if (batch->verdicts[row] == ACCEPTED) batch->index[batch->count++] = row;
}

#define MOVE(to, to_row, from, from_row, count)                                                 \
    if (to.single)                                                                              \
        for (ptrdiff_t i = 0; i < count; i++) memcpy(cell(&to, to_row), cell(&from, from_row), 4); \
    else                                                                                        \
        for (ptrdiff_t i = 0; i < count; i++) memcpy(cell(&to, to_row), cell(&from, from_row), 8)

void gather_column(Column packed, Column whole, const Batch *batch)
{
    const ptrdiff_t *index = batch->index, count = batch->count;
    MOVE(packed, i, whole, index[i], count);
}

void scatter_column(Column whole, Column packed, const Batch *batch)
{
    const ptrdiff_t *index = batch->index, count = batch->count;
    MOVE(whole, index[i], packed, i, count);
}

void copy_column(Column to, Column from, ptrdiff_t rows)
{
    const ptrdiff_t size = to.single ? 4 : 8;
    if (to.stride == size && from.stride == size) {
        memcpy(to.first, from.first, rows * size);
        return;
    }
    MOVE(to, i, from, i, rows);
}

void join_columns(char *matrix, int single, const Column *columns, int width, ptrdiff_t rows)
{
    const ptrdiff_t size = single ? 4 : 8, step = 128; /* rows at a time, to stay in the cache */
    for (ptrdiff_t start = 0; start < rows; start += step)
        for (int c = 0; c < width; c++) {
            const Column to = {matrix + c * size, width * size, single}, from = columns[c];
            const ptrdiff_t count = rows - start < step ? rows - start : step;
            if (from.single == single) {
                MOVE(to, start + i, from, start + i, count);
            } else {
                for (ptrdiff_t row = start; row < start + count; row++)
                    write_cell(&to, row, read_cell(&from, row));
            }
        }
}

ptrdiff_t exclude_rows(const Batch *batch, ptrdiff_t rows, const Column *inputs, int width,
                       const double *boxes, ptrdiff_t count)
{
    ptrdiff_t excluded = 0;
    for (const double *low = boxes; low < boxes + 2 * width * count; low += 2 * width) {
        /* Column by column, `index` is narrowed to the rows that may still be inside. */
        ptrdiff_t *index = batch->index, inside = rows;
        for (int c = 0; c < width; c++) {
            const ptrdiff_t before = inside;
            inside = 0;
            for (ptrdiff_t i = 0; i < before; i++) {
                const ptrdiff_t row = c ? index[i] : i;
                const double value = read_cell(&inputs[c], row);
                index[inside] = row;
                inside += (value >= low[c]) & (value <= low[width + c]);
            }
        }
        for (ptrdiff_t i = 0; i < inside; i++)
            if (batch->verdicts[index[i]] == ACCEPTED) {
                batch->verdicts[index[i]] = UNCERTAIN;
                batch->scores[index[i]] = INFINITY;
                excluded++;
            }
    }
    return excluded;
}

/* The largest error of row `i` of the batch, in tolerances. It is infinite for a NaN. */
static double largest_error(const Batch *batch, ptrdiff_t i, const Column *predicted,
                            const Column *computed, int width, const double *bounds)
{
    double largest = 0;
    for (int c = 0; c < width; c++) {
        const double physics = read_cell(&computed[c], i);
        const double error = fabs(read_cell(&predicted[c], batch->index[i]) - physics);
        const double ratio = error == 0 ? 0 : error / (bounds[width + c] + bounds[c] * fabs(physics));
        if (!(ratio <= largest)) largest = isnan(ratio) ? INFINITY : ratio;
    }
    return largest;
}

ptrdiff_t judge_audits(const Batch *batch, const Column *inputs, int n_in, const Column *predicted,
                       const Column *computed, int n_out, const double *bounds, double *table)
{
    ptrdiff_t violations = 0;
    for (ptrdiff_t i = 0; i < batch->count; i++) {
        const ptrdiff_t row = batch->index[i];
        if (batch->verdicts[row] != (ACCEPTED | DRAWN)) continue;
        violations += largest_error(batch, i, predicted, computed, n_out, bounds) > 1;
        for (int c = 0; c < n_in; c++) *table++ = read_cell(&inputs[c], row);
        for (int c = 0; c < n_out; c++) *table++ = read_cell(&predicted[c], row);
        for (int c = 0; c < n_out; c++) *table++ = read_cell(&computed[c], i);
    }
    return violations;
}

void compare_rows(const Batch *batch, const Column *predicted, const Column *computed, int width,
                  const double *bounds, double *compared)
{
    for (ptrdiff_t i = 0; i < batch->count; i++) {
        const int verdict = batch->verdicts[batch->index[i]] & ~DRAWN;
        const int scored = verdict == ACCEPTED || verdict == UNCERTAIN;
        *compared++ = scored ? batch->scores[batch->index[i]] : NAN;
        *compared++ = scored ? largest_error(batch, i, predicted, computed, width, bounds) : 0;
    }
}
