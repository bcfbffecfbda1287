/* 128-bit vectors, which the compiler maps to SSE2 or NEON. */
#define PREDICT predict_portable
#define PREDICT_SMOOTH predict_smooth_portable
#define REMEMBER remember_portable
#define TARGET
#define LANES 4
#define DEPTH 2
#include "predict.h"
#include "smooth.h"
