#include "core_limits.h"

#include <stdlib.h>
#include <time.h>

enum { STEPS = 200000, READ_AHEAD = 8192 };

double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t n)
{
    qsort(values, n, sizeof *values, by_value);
    return values[n / 2];
}

cpu_tier core_find_tier(const char *name)
{
    cpu_tier found = CPU_PORTABLE;
    for (cpu_tier tier = 0; tier < CPU_TIER_COUNT; tier++)
        if (cpu_tier_present(tier) && (!name || !strcmp(name, cpu_tier_name(tier))))
            found = tier;
    return found;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are attributes and assembly */

/* Defines a function that repeats `step` on independent sums, with %1 as a spare register. A step
 * takes one product for every `operand_bytes` of a vector. */
#define PEAK(name, attributes, vector_bytes, operand_bytes, step)                                  \
    static attributes double name(void)                                                            \
    {                                                                                              \
        typedef float vector __attribute__((vector_size(vector_bytes)));                           \
        vector sums[CHAINS] = {0}, spare;                                                          \
        const double began = thread_seconds();                                                     \
        for (int round = 0; round < STEPS; round++) {                                              \
            _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++) __asm__ volatile(            \
                step : "+" REGISTER(sums[i]), "=" REGISTER(spare));                                \
        }                                                                                          \
        return (double)STEPS * CHAINS * vector_bytes / operand_bytes / (thread_seconds() - began); \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

#ifdef __x86_64__

#define REGISTER "x"
#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f")))
enum { CHAINS = 12 };

PEAK(fma_avx2, AVX2, 32, 4, "vfmadd231ps %0, %0, %0")
PEAK(fma_avx512, AVX512, 64, 4, "vfmadd231ps %0, %0, %0")
PEAK(int8_avx2, AVX2, 32, 1, "vpmaddubsw %0, %0, %1; vpaddw %1, %0, %0")
PEAK(int8_avx512, AVX512, 64, 1, "vpdpbusd %0, %0, %0")
#ifdef WEIR_HAS_AVXVNNI
PEAK(int8_avxvnni, AVX2, 32, 1, "%{vex%} vpdpbusd %0, %0, %0")
#endif

double core_fma_rate(cpu_tier tier)
{
    return tier == CPU_AVX512 ? fma_avx512() : fma_avx2();
}

double core_int8_rate(cpu_tier tier)
{
#ifdef WEIR_HAS_AVXVNNI
    if (tier == CPU_AVXVNNI)
        return int8_avxvnni();
#endif
    return tier == CPU_AVX512 ? int8_avx512() : int8_avx2();
}

#else

#define REGISTER "w"
enum { CHAINS = 24 };

PEAK(fma_neon, , 16, 4, "fmla %0.4s, %0.4s, %0.4s")
PEAK(int8_neon, __attribute__((target("arch=armv8.2-a+dotprod"))), 16, 1,
     "sdot %0.4s, %0.16b, %0.16b")

double core_fma_rate(cpu_tier tier)
{
    (void)tier;
    return fma_neon();
}

double core_int8_rate(cpu_tier tier)
{
    (void)tier;
    return int8_neon();
}

#endif

/* One byte of each cache line, asked for well ahead. */
double core_read_rate(const uint8_t *from, size_t bytes)
{
    const double began = thread_seconds();
    for (size_t at = READ_AHEAD; at < bytes; at += 64) {
        __builtin_prefetch(from + at, 0, 2);
        (void)*(const volatile uint8_t *)(from + at - READ_AHEAD);
    }
    return (double)(bytes - READ_AHEAD) / (thread_seconds() - began);
}
