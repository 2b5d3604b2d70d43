/* The float mode that Weir's results are defined in: round to nearest even, denormals flushed. */
#pragma once

#include <stdint.h>

typedef uint64_t float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>

static inline float_mode float_mode_get(void)
{
    return _mm_getcsr();
}

static inline void float_mode_set(float_mode mode)
{
    _mm_setcsr((unsigned)mode);
}

#define FLOAT_MODE_WEIR 0x9fc0 /* flush results and inputs; every exception masked */

#elif defined(__aarch64__)

static inline float_mode float_mode_get(void)
{
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(float_mode mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#define FLOAT_MODE_WEIR (1u << 24)

#else
#error "Weir needs x86-64 or AArch64"
#endif

/* Returns the caller's mode, for float_mode_set to restore. */
static inline float_mode float_mode_enter(void)
{
    const float_mode before = float_mode_get();
    float_mode_set(FLOAT_MODE_WEIR);
    return before;
}
