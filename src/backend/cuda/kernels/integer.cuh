/* What the integer kernels share: int8 activations, and staging the stored weights. */
#pragma once

#include "backend/cuda/kernels/inputs.h"
#include "backend/cuda/kernels/product.cuh"
#include "backend/cuda/kernels/stored.cuh"

enum { QUAD_EIGHTHS = QUAD_COLUMNS / QUANTISE_VALUES, GROUP_EIGHTHS = QUAD_EIGHTHS / QUAD_GROUPS };

DEVICE uint32_t count_quads(uint32_t columns)
{
    return (columns + QUAD_COLUMNS - 1) / QUAD_COLUMNS;
}

DEVICE void load_eight(float (&values)[QUANTISE_VALUES], const float *from)
{
    if ((uintptr_t)from % sizeof(float4) == 0) {
        const float4 a = ((const float4 *)from)[0], b = ((const float4 *)from)[1];
        values[0] = a.x, values[1] = a.y, values[2] = a.z, values[3] = a.w;
        values[4] = b.x, values[5] = b.y, values[6] = b.z, values[7] = b.w;
    } else {
#pragma unroll
        for (int i = 0; i < QUANTISE_VALUES; i++)
            values[i] = from[i];
    }
}

/* The whole warp calls it, and each four lanes hold one block. The values are columns 8 * eighth
 * and up of `row`, which is NULL in lanes that have none. */
DEVICE void quantise_eight(input_quad *row, uint32_t eighth, const float (&values)[QUANTISE_VALUES])
{
    uint32_t largest = 0; /* magnitudes order as their bits do */
#pragma unroll
    for (int i = 0; i < QUANTISE_VALUES; i++)
        largest = max(largest, float_bits(values[i]) & 0x7fffffff);
    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
    const float peak = float_from_bits(largest), inverse = 127 / peak;
    const float scale = peak < INFINITY ? peak / 127 : NAN;

    uint32_t words[2];
    int total = 0;
#pragma unroll
    for (int word = 0; word < 2; word++) {
        uint32_t rounded[4]; /* adding 1.5 * 2^23 leaves the nearest integer in the low bits */
#pragma unroll
        for (int i = 0; i < 4; i++)
            rounded[i] = float_bits(values[4 * word + i] * inverse + 0x1.8p23f);
        const uint32_t packed = __byte_perm(__byte_perm(rounded[0], rounded[1], 0x40),
                                            __byte_perm(rounded[2], rounded[3], 0x40), 0x5410);
        words[word] = scale > 0 ? packed : 0;
        total = __dp4a((int)words[word], (int)EACH_BYTE, total);
    }
    total += __shfl_xor_sync(ALL_LANES, total, 1);
    total += __shfl_xor_sync(ALL_LANES, total, 2);
    if (!row)
        return;
    input_quad &quad = row[eighth / QUAD_EIGHTHS];
    ((uint2 *)quad.values)[eighth % QUAD_EIGHTHS] = make_uint2(words[0], words[1]);
    if (eighth % GROUP_EIGHTHS == 0)
        ((float2 *)quad.factors)[eighth / GROUP_EIGHTHS % QUAD_GROUPS] =
            make_float2(scale, scale * (float)total);
}

/* A tile is 2^shift rows of a matrix, or for EMIT_PAIRED half as many of each of the two. */
struct tile_row {
    uint32_t matrix;
    uint32_t row; /* the matrix's last, if the tile reaches past that */
    bool exists;
};

DEVICE tile_row find_tile_row(const product &p, uint32_t matrix, uint32_t tile, uint32_t shift,
                              uint32_t index)
{
    shift -= p.emit == EMIT_PAIRED;
    const uint32_t row = (tile << shift) + (index & ((1u << shift) - 1));
    const uint32_t rows = p.matrices[matrix].rows;
    return {matrix + (index >> shift), min(row, rows - 1), row < rows};
}

/* Which matrix a block works on. The blocks of matrix m are [first_block[m], first_block[m + 1]).
 */
DEVICE uint32_t find_matrix(const uint32_t (&first_block)[PRODUCT_MAX_MATRICES + 1])
{
    uint32_t matrix = 0;
#pragma unroll
    for (int m = 1; m < PRODUCT_MAX_MATRICES; m++)
        matrix += blockIdx.x >= first_block[m];
    return matrix;
}

DEVICE uint32_t skew_of(const uint8_t *bytes)
{
    return (uint32_t)(uintptr_t)bytes % 16;
}

/* n_sharing threads copy the aligned pieces that hold some bytes, which so land at to + skew. */
DEVICE void stage_bytes(uint8_t *to, const uint8_t *from, uint32_t n_bytes, uint32_t thread,
                        uint32_t n_sharing)
{
    constexpr uint32_t AT_ONCE = 4;
    const uint32_t skew = skew_of(from);
    const uint32_t stride = 16 * n_sharing;
    from += (int)(16 * thread - skew), to += 16 * thread;
#pragma unroll 1
    for (int left = (int)(skew + n_bytes - 16 * thread); left > 0;
         left -= (int)(AT_ONCE * stride)) {
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++, from += stride, to += stride)
            if (left > (int)(i * stride))
                copy_async(to, from);
    }
}

/* For a group past the row's end, the last one's. */
DEVICE float plane_scale(const product &p, uint32_t matrix, const uint8_t *scales, uint32_t group)
{
    const uint32_t column = min(group * NUMERICS_BLOCK, p.columns - 1);
    return load_float(scales + column / p.matrices[matrix].scale_columns * sizeof(float));
}
