/* Rows that the physics computed, and why it did. */
#ifndef AMS_ROWS_H
#define AMS_ROWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a row went to the physics, as `Reason` in ams/data/rows.py. The first four are also the
   kernel's verdicts. A stored row that was ACCEPTED is an audit. */
enum { ACCEPTED, NOT_FINITE, NOVEL, UNCERTAIN, NO_MODEL, FAILED_AUDIT };

/* One record for each stored row. docs/formats.md describes the members. */
typedef struct __attribute__((packed)) {
    int64_t call;
    uint32_t model;
    float probability;
    uint8_t reason, drawn;
} Provenance;

/* `inputs` and `outputs` are row-major matrices. A side that is `single` is stored as float32. */
typedef struct {
    ptrdiff_t count;
    int n_inputs, n_outputs;
    const double *inputs, *outputs;
    const Provenance *provenance;
    bool single_inputs, single_outputs;
} Rows;

#endif
