#include "batch.h"

#include <float.h>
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

/* Whether row `i` of the batch violates. `ratios`, unless NULL, gets its errors in tolerances. */
static int violates(const Batch *batch, ptrdiff_t i, const Column *predicted,
                    const Column *computed, int width, const double *bounds, double *ratios)
{
    int found = 0;
    for (int c = 0; c < width; c++) {
        double physics = read_cell(&computed[c], i);
        double error = fabs(read_cell(&predicted[c], batch->index[i]) - physics);
        double allowed = bounds[width + c] + bounds[c] * fabs(physics);
        found |= !(error <= allowed && error <= DBL_MAX);
        if (ratios) ratios[c] = error == 0 ? 0 : error / allowed;
    }
    return found;
}

ptrdiff_t judge_audits(const Batch *batch, const Column *predicted, const Column *computed,
                       int width, const double *bounds, double *ratios)
{
    ptrdiff_t violations = 0;
    for (ptrdiff_t i = 0; i < batch->count; i++) {
        if (batch->verdicts[batch->index[i]] != (ACCEPTED | DRAWN)) continue;
        violations += violates(batch, i, predicted, computed, width, bounds, ratios);
        ratios += width;
    }
    return violations;
}

void compare_rows(const Batch *batch, const Column *predicted, const Column *computed, int width,
                  const double *bounds, float *compared)
{
    for (ptrdiff_t i = 0; i < batch->count; i++) {
        const int verdict = batch->verdicts[batch->index[i]] & ~DRAWN;
        const int scored = verdict == ACCEPTED || verdict == UNCERTAIN;
        *compared++ = scored ? batch->scores[batch->index[i]] : INFINITY;
        *compared++ = scored && violates(batch, i, predicted, computed, width, bounds, NULL);
    }
}
