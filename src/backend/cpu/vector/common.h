/* The kernels in this folder are written once, over the primitives in a tier's vector.h, which the
 * build puts on the include path. Their CPU_INLINE functions take tile shapes as constants, so
 * that arrays of vectors become registers. */
#pragma once

#include <string.h>

#include "vector.h"

enum { CACHE_LINE = 64, READ_AHEAD = 2048 /* bytes, when weights are read in order */ };

/* For a loop whose body is long enough, and would take long to compile many times. */
#define ROLLED _Pragma("GCC unroll 1")

CPU_INLINE vec_float vec_load(const void *floats)
{
    vec_float out;
    memcpy(&out, floats, sizeof out);
    return out;
}

CPU_INLINE vec_bits vec_load_bits(const void *bytes)
{
    return (vec_bits)vec_load(bytes);
}

CPU_INLINE void vec_store(float *out, vec_float value)
{
    memcpy(out, &value, sizeof value);
}

CPU_INLINE vec_float vec_to_float(vec_int value)
{
    return __builtin_convertvector(value, vec_float);
}

/* A kernel reads several rows at once, in more short streams than the hardware follows. So it
 * fetches its next rows itself, in address order, at the rate that it uses up the current ones. */
CPU_INLINE void prefetch_step(const uint8_t **cursor, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(*cursor + at);
    *cursor += bytes;
}

/* The rows that follow [row, row + count) of a tile. */
CPU_INLINE const uint8_t *rows_after(const cpu_tile *tile, size_t row, size_t count)
{
    return row + count < CPU_TILE ? tile->weights + (row + count) * tile->row_bytes : tile->next;
}

/* Reading ahead runs on past a tile, which is the wrong place if the next one lies apart. */
CPU_INLINE void prefetch_next_if_apart(const cpu_tile *tile)
{
    const uint8_t *next = tile->next;
    if (next != tile->weights + CPU_TILE * tile->row_bytes)
        prefetch_step(&next, READ_AHEAD);
}
