/* 128-bit vectors, which the compiler maps to SSE2 or NEON. */
#define ADVANCE advance_portable
#define TARGET
#define LANES 4
#include "advance.h"
