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

/* Turns accepted rows that lie in a box into uncertain ones with an infinite score, and returns how
   many. Each of the `count` boxes is the lowest value of each input, then the highest. */
ptrdiff_t exclude_rows(const Batch *batch, ptrdiff_t rows, const Column *inputs, int width,
                       const double *boxes, ptrdiff_t count);

/* Writes each audit's inputs, predictions and computed outputs to `table`, and returns how many
   audits violate. `bounds` holds each output's rtol, then each one's atol. */
ptrdiff_t judge_audits(const Batch *batch, const Column *inputs, int n_in, const Column *predicted,
                       const Column *computed, int n_out, const double *bounds, double *table);

/* Writes two values for each row of the batch: its score, and its largest error in tolerances. They
   are NaN and 0 if the row is novel or not finite. `bounds` is as above. */
void compare_rows(const Batch *batch, const Column *predicted, const Column *computed, int width,
                  const double *bounds, double *compared);

#endif
