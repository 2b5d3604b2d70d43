/* The limits of one core, in trials of a millisecond or two of the thread's own CPU time. A
 * benchmark takes one beside each of its own trials, so that both see the same clock and the same
 * neighbours. Rates are a second's worth. */
#pragma once

#include "backend/cpu/kernels.h"

double thread_seconds(void);

/* Sorts the values. */
double median(double *values, size_t n);

/* The vector tier of that name, or for NULL the best; CPU_PORTABLE if this CPU has none such. */
cpu_tier core_find_tier(const char *name);

/* f32 FMAs. */
double core_fma_rate(cpu_tier tier);

/* Products of bytes, added up as fast as the tier can: on AVX2 that is in 16 bits. */
double core_int8_rate(cpu_tier tier);

/* Bytes, which no cache should hold. */
double core_read_rate(const uint8_t *from, size_t bytes);
