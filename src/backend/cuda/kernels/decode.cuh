/* Decodes weights of any format exactly, as format_decode does, and applies their scale plane. */
#pragma once

#include "backend/cuda/kernels/float_weights.cuh"
#include "backend/cuda/kernels/unpack.cuh"

enum { HALF_GROUP = FORMAT_GROUP / 2 };

template <float_weights WEIGHTS>
DEVICE void widen_group(const uint8_t *row, uint32_t group, float (&values)[FORMAT_GROUP])
{
    constexpr int BYTES = WEIGHT_BYTES<WEIGHTS>, PER_PIECE = PIECE_BYTES / BYTES;
#pragma unroll
    for (int first = 0; first < FORMAT_GROUP; first += PER_PIECE) {
        const uint4 piece = load_piece(row + (group * FORMAT_GROUP + first) * BYTES);
        const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
        for (int i = 0; i < PER_PIECE; i += 2) {
            const int word = i * BYTES / 4;
            float2 pair;
            if constexpr (BYTES == 4)
                pair = make_float2(float_from_bits(words[word]), float_from_bits(words[word + 1]));
            else
                pair = widen_pair<WEIGHTS>(words[word] >> (i * BYTES % 4 * 8));
            values[first + i] = pair.x;
            values[first + i + 1] = pair.y;
        }
    }
}

DEVICE void decode_integer_group(uint32_t id, const uint8_t *row, uint32_t group,
                                 const card_codebooks *codebooks, float (&values)[FORMAT_GROUP])
{
    weight_group unpacked = {};
    int zero_point = 0;
    bool has_minimums = false;
    with_integer_format(id, [&](auto kind) {
        using kind_type = decltype(kind);
        unpacked = unpack_group<kind_type::id>(row, group, codebooks);
        zero_point = kind_type::zero_point;
        has_minimums = kind_type::has_minimums;
    });
    const float unit = zero_point ? 0 : unpacked.offset;
#pragma unroll
    for (int i = 0; i < FORMAT_GROUP; i++) {
        const int half = i / HALF_GROUP, value = (int8_t)(unpacked.values[i / 4] >> (i % 4 * 8));
        const float offset = has_minimums ? unit * (float)unpacked.minimum[half] : unit;
        const float scale = unpacked.scale * (float)unpacked.multiplier[half];
        values[i] = scale * (float)(value - zero_point) - offset;
    }
}

/* One group of a row, to 16 aligned bytes. A scale may change in the middle of it. */
DEVICE void decode_group(const product_matrix &m, const product_part &part, uint32_t row,
                         uint32_t group, const card_codebooks *codebooks, uint8_t *out)
{
    float scales[2] = {1, 1};
    if (m.scale_rows) {
        const uint8_t *line = row_scales(m, part, row);
#pragma unroll
        for (uint32_t half = 0; half < 2; half++)
            scales[half] = load_plane_scale(line, m.scale_format,
                                            (2 * group + half) * HALF_GROUP / m.scale_columns);
    }
    const uint8_t *stored = row_weights(m, part, row);
    float values[FORMAT_GROUP];
    if (m.format == FORMAT_F32)
        widen_group<WEIGHTS_F32>(stored, group, values);
    else if (m.format == FORMAT_F16)
        widen_group<WEIGHTS_F16>(stored, group, values);
    else if (m.format == FORMAT_BF16)
        widen_group<WEIGHTS_BF16>(stored, group, values);
    else if (m.format == FORMAT_FP8)
        widen_group<WEIGHTS_FP8>(stored, group, values);
    else
        decode_integer_group(m.format, stored, group, codebooks, values);
#pragma unroll
    for (int i = 0; i < FORMAT_GROUP; i += 4) {
        /* A scale of 1 changes only a denormal, which the FMA after it would flush anyway. */
        const float scale = scales[i / HALF_GROUP];
        ((float4 *)out)[i / 4] = make_float4(values[i] * scale, values[i + 1] * scale,
                                             values[i + 2] * scale, values[i + 3] * scale);
    }
}
