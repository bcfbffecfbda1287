#ifdef __x86_64__
#define PREDICT predict_avx512
#define PREDICT_SMOOTH predict_smooth_avx512
#define REMEMBER remember_avx512
#define TARGET __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")))
#define LANES 16
#define DEPTH 4
#include "predict.h"
#include "smooth.h"
#endif
