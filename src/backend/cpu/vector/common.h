/* The kernels in this folder are written once, over the primitives in a tier's vector.h, which the
 * build puts on the include path. Their CPU_INLINE functions take tile shapes as constants, so
 * that arrays of vectors become registers. */
#pragma once

#include <string.h>

#include "base/size.h"
#include "vector.h"

enum { CACHE_LINE = 64, READ_AHEAD = 8192 /* bytes, when weights are read in order */ };

/* Bytes between the two streams of prefetch_in_two. 0, for one, where two have not been timed. */
#if defined(__AVX2__) && !defined(__AVXVNNI__) && !defined(__AVX512F__)
enum { STREAMS_APART = 8192 };
#else
enum { STREAMS_APART = 0 };
#endif
enum { ONE_INPUT_AHEAD = STREAMS_APART ? STREAMS_APART + 4096 : READ_AHEAD };

/* sum = a * b + sum. A tier may pin it to the sum's register and to its place among the others,
 * where gcc would otherwise shuffle a full register file. */
#ifndef VEC_ACCUMULATE
#define VEC_ACCUMULATE(sum, a, b) ((sum) = vec_fma(a, b, sum))
#endif

/* Keeps what reads through the pointer behind what computes the vector. gcc would otherwise gather
 * a block's prefetches into one burst, which stalls the core. Only a timed tier defines it. */
#ifndef VEC_PACE
#define VEC_PACE(pointer, vector) (void)0
#endif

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
 * fetches its next rows itself, in address order, at the rate that it uses up the current ones.
 * They go to the second-level cache, which on Intel keeps more reads in flight than the first. */
CPU_INLINE void prefetch_step(const uint8_t **cursor, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(*cursor + at, 0, 2);
    *cursor += bytes;
}

/* For one input, where memory is the limit. A Zen 3 core reads two streams a third faster than one,
 * so each aligned window is fetched as two halves, a line of each in turn. A line may thus come up
 * to STREAMS_APART later than the cursor passes it. */
CPU_INLINE void prefetch_in_two(const uint8_t **cursor, size_t bytes)
{
    for (size_t at = 0; STREAMS_APART > 0 && at < bytes; at += CACHE_LINE) {
        const size_t offset = (uintptr_t)(*cursor + at) & (2 * STREAMS_APART - 1);
        const size_t line = offset / CACHE_LINE;
        __builtin_prefetch(*cursor + at - offset + line % 2 * STREAMS_APART + line / 2 * CACHE_LINE,
                           0, 2);
    }
    if (STREAMS_APART > 0)
        *cursor += bytes;
    else
        prefetch_step(cursor, bytes);
}

/* The rows that follow [row, row + count) of a tile. */
CPU_INLINE const uint8_t *rows_after(const cpu_tile *tile, size_t row, size_t count)
{
    return row + count < CPU_TILE ? tile->weights + (row + count) * tile->row_bytes : tile->next;
}

/* Runs a fixed distance ahead of a reader, and goes on from the tile's end into the next tile. */
typedef struct {
    size_t distance;
    const uint8_t *turn; /* the reader's place when that happens */
    ptrdiff_t gap;
} read_ahead;

/* The distance is at least `least`, and whole steps of the reader's, but at most a tile. */
CPU_INLINE read_ahead read_ahead_by(const cpu_tile *tile, size_t least, size_t step)
{
    const size_t bytes = CPU_TILE * tile->row_bytes;
    const size_t distance = size_min(size_round_up(least, step), bytes);
    const uint8_t *turn = tile->weights + bytes - distance;
    return (read_ahead){distance, turn, (ptrdiff_t)((uintptr_t)tile->next - (uintptr_t)turn)};
}

CPU_INLINE const uint8_t *ahead_of(const read_ahead *ahead, const uint8_t *place)
{
    return place + (place < ahead->turn ? (ptrdiff_t)ahead->distance : ahead->gap);
}
