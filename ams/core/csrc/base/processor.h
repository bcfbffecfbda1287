/* What the processor can do, and its floating-point traps, which a host may have turned on. */
#ifndef AMS_PROCESSOR_H
#define AMS_PROCESSOR_H

#ifdef __x86_64__
#include <xmmintrin.h>

static inline int has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static inline int has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
}

/* Nothing here uses the x87 unit, whose state takes longer to save than a row to predict. */
typedef unsigned FloatState;

static inline FloatState mask_traps(void)
{
    const FloatState state = _mm_getcsr(), masked = (state | _MM_MASK_MASK) & ~_MM_ROUND_MASK;
    if (masked != state) _mm_setcsr(masked);
    return state;
}

static inline void restore_traps(FloatState state) { _mm_setcsr(state); }
#else
#include <fenv.h>

typedef fenv_t FloatState;

static inline FloatState mask_traps(void)
{
    FloatState state;
    feholdexcept(&state);
    fesetround(FE_TONEAREST);
    return state;
}

static inline void restore_traps(FloatState state) { fesetenv(&state); }
#endif

/* Masks the traps until the end of the block, and then restores them and the host's flags. */
#define WITHOUT_TRAPS \
    __attribute__((cleanup(end_masked_block), unused)) const FloatState traps_ = mask_traps()

static inline void end_masked_block(const FloatState *state) { restore_traps(*state); }

#endif
