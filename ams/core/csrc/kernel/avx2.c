#ifdef __x86_64__
#define PREDICT predict_avx2
#define PREDICT_SMOOTH predict_smooth_avx2
#define REMEMBER remember_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define DEPTH 2
#include "predict.h"
#include "smooth.h"
#endif
