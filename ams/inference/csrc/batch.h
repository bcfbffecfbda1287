/* The rows of a call that go to the physics: choosing them, moving them and judging them. */
#ifndef AMS_BATCH_H
#define AMS_BATCH_H

#include "network.h"

/* A verdict with this bit is of a row that was drawn at random. */
#define DRAWN 4
/* These repeat ams.domain.rows. */
#define FAILED_AUDIT 5
typedef struct __attribute__((packed)) {
    int64_t call;
    uint32_t model;
    float probability;
    uint8_t reason, drawn;
} Provenance;

/* Rows of a call, in order, and the verdicts and scores of all its rows. */
typedef struct {
    ptrdiff_t *index, count;
    uint8_t *verdicts;
    float *scores;
} Batch;

/* Marks each row as DRAWN with the chance `rate`, and returns how many. */
ptrdiff_t draw_rows(uint8_t *verdicts, ptrdiff_t rows, double rate, uint64_t seed);

/* Lists the rows that are misses or drawn, and counts them by verdict; or else lists the rest. */
void list_rows(Batch *batch, ptrdiff_t rows, ptrdiff_t *tally);
void list_other_rows(Batch *batch, ptrdiff_t rows);

/* Each is between columns of one type. */
void gather_column(Column packed, Column whole, const Batch *batch);
void scatter_column(Column whole, Column packed, const Batch *batch);
void copy_column(Column to, Column from, ptrdiff_t rows);

/* Fills a C-ordered matrix, of floats if `single` and else of doubles. */
void join_columns(char *matrix, int single, const Column *columns, int width, ptrdiff_t rows);

/* Writes each audit's errors in tolerances, and returns how many audits violate. `bounds` holds
   each column's rtol, then each one's atol. */
ptrdiff_t judge_audits(const Batch *batch, const Column *predicted, const Column *computed,
                       int width, const double *bounds, double *ratios);

/* Writes two floats for each row of the batch: its score, or infinity if it is novel or not finite;
   and 1 if its prediction violates. `bounds` is as above. */
void compare_rows(const Batch *batch, const Column *predicted, const Column *computed, int width,
                  const double *bounds, float *compared);

#endif
