#ifdef __x86_64__
#define ADVANCE advance_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#include "advance.h"
#endif
