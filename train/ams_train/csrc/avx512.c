#ifdef __x86_64__
#define ADVANCE advance_avx512
#define TARGET __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")))
#define LANES 16
#include "advance.h"
#endif
