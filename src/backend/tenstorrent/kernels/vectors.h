/* Arithmetic on arrays in the workspace. An array starts a tile, has at most one tile's length
 * unless it says otherwise, and the rest of its last tile is lost. The controller has no float
 * unit, so its own arithmetic is slow, and is kept for a few scalars in each row. */
#pragma once

#include "backend/tenstorrent/kernels/memory.h"

static request &begin_request(routine kind, uint32_t n_words)
{
    request &job = next_request();
    job.routine = kind;
    job.loaded = job.stored = 0;
    job.n_chunks = divide_up(n_words, CHUNK);
    return job;
}

enum slot_use { READ = 1, WRITTEN = 2, UPDATED = READ | WRITTEN };

static void bind(request &job, uint32_t slot, const void *tile, slot_use use)
{
    job.tiles[slot] = ((const uint8_t *)tile - workspace()) / TILE_BYTES;
    job.loaded |= (use & READ) << slot;
    job.stored |= use / WRITTEN << slot;
}

static void bind_rows(request &job, const void *rows, uint32_t n_rows, uint32_t row_words,
                      slot_use use)
{
    job.n_rows = n_rows;
    for (uint32_t i = 0; i * CARD_TILE < n_rows * row_words; i++)
        bind(job, SLOT_ROWS + i, (const word *)rows + i * CARD_TILE, use);
}

/* Of any length. `b` and `c` may be null. */
static void map(routine kind, uint32_t n, float *a, const float *b, const float *c, float s,
                float t)
{
    for (uint32_t at = 0; at < n; at += CARD_TILE) {
        request &job = begin_request(kind, least_of(n - at, CARD_TILE));
        bind(job, SLOT_A, a + at, UPDATED);
        if (b)
            bind(job, SLOT_B, b + at, READ);
        if (c)
            bind(job, SLOT_C, c + at, READ);
        job.s = s;
        job.t = t;
        run_request();
    }
}

static void scale_by(float *a, float s, uint32_t n)
{
    map(ROUTINE_AFFINE, n, a, nullptr, nullptr, s, 0);
}

static void add_scaled(float *a, float s, const float *b, uint32_t n)
{
    map(ROUTINE_ADD, n, a, b, nullptr, s, 1);
}

static void multiply_by(float *a, float s, const float *b, uint32_t n)
{
    map(ROUTINE_MULTIPLY, n, a, b, nullptr, s, 0);
}

static void gate_by_sigmoid(float *a, const float *gates, uint32_t n)
{
    map(ROUTINE_GATE, n, a, gates, nullptr, 0, 0);
}

static void gate_by_silu(float *a, const float *gates, uint32_t n)
{
    multiply_by(a, 1, gates, n);
    gate_by_sigmoid(a, gates, n);
}

enum : uint32_t { BITS_OF_ONE = 0x3f800000 };

static void take_sigmoids(float *out, const float *of, uint32_t n)
{
    fill(out, BITS_OF_ONE, n);
    gate_by_sigmoid(out, of, n);
}

static inline uint32_t padded(uint32_t n_words)
{
    return divide_up(n_words, CHUNK) * CHUNK;
}

/* A dot product reads whole chunks. */
static void pad_with_zeros(void *a, uint32_t n_words)
{
    fill((word *)a + n_words, 0, padded(n_words) - n_words);
}

/* Where a request that folds leaves row r's sum. */
static inline float folded(const float *sums, uint32_t r)
{
    return sums[r / 2 * CHUNK + r % 2];
}

static float dot(float *a, float *b, uint32_t n)
{
    const borrowing scope;
    float *sums = take();
    pad_with_zeros(a, n);
    pad_with_zeros(b, n);
    request &job = begin_request(ROUTINE_DOT, n);
    bind(job, SLOT_A, sums, WRITTEN);
    bind(job, SLOT_B, b, READ);
    bind_rows(job, a, 1, n, READ);
    job.code = CODE_F32;
    job.folds = true;
    run_request();
    return folded(sums, 0);
}

static float sum_of(float *a, uint32_t n)
{
    const borrowing scope;
    float *ones = take();
    fill(ones, BITS_OF_ONE, n);
    return dot(a, ones, n);
}

/* How many rows of padded words one request takes: a power of two. */
static uint32_t rows_at_once(uint32_t row_words)
{
    uint32_t n_rows = TILE_VECTORS;
    while (n_rows * row_words > ROWS_TILES * CARD_TILE)
        n_rows /= 2;
    return n_rows;
}

/* Rows that lie end to end in DRAM become rows that each start a chunk. */
static void load_padded_rows(float *to, card_address from, uint32_t n_rows, uint32_t width)
{
    if (width == padded(width))
        return load(to, from, 4 * n_rows * width);
    for (uint32_t r = 0; r < n_rows; r++, to += padded(width)) {
        load_floats(to, from, r * width, width);
        pad_with_zeros(to, width);
    }
}

/* ROUTINE_WEIGH or ROUTINE_OUTER. The weights may lie anywhere in the workspace. */
static void combine_rows(routine kind, float *vector, float s, const float *weights, float *rows,
                         uint32_t n_rows, uint32_t width)
{
    const bool weighs = kind == ROUTINE_WEIGH;
    request &job = begin_request(kind, width);
    bind(job, weighs ? SLOT_A : SLOT_B, vector, weighs ? UPDATED : READ);
    bind_rows(job, rows, n_rows, padded(width), weighs ? READ : UPDATED);
    job.s = s;
    job.weights = weights;
    run_request();
}

/* ---- Scalars ---- */

static inline uint32_t bits_of(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

/* Compares as the floats do, without the float library. */
static inline int32_t order_of(float value)
{
    const int32_t magnitude = (int32_t)(bits_of(value) & 0x7fffffff);
    return bits_of(value) >> 31 ? -magnitude : magnitude;
}

/* Halving the bits guesses within a sixteenth, and Heron does the rest. */
static float square_root(float x)
{
    float root = __builtin_bit_cast(float, (bits_of(x) >> 1) + 0x1fbd1df5);
    for (int step = 0; step < 3; step++)
        root = 0.5f * (root + x / root);
    return root;
}

static float norm_factor(float squares, uint32_t n, float epsilon)
{
    return 1 / square_root(squares / (float)n + epsilon);
}

static void normalise(float *a, card_address weights, uint32_t n, float epsilon)
{
    const borrowing scope;
    float *loaded = take();
    load_floats(loaded, weights, 0, n);
    multiply_by(a, norm_factor(dot(a, a, n), n, epsilon), loaded, n);
}
