/* Unpackers for the GGUF formats with one code for each weight. format/unpack.c and
 * format/unpack_codes.c describe the layouts. */
#pragma once

#include "backend/cpu/vector/integer_sink.h"
#include "format/grids.h"

CPU_INLINE vec_float byte_as_float(vec_bits words, int index)
{
    return vec_to_float((vec_int)(words >> 8 * index & 0xff));
}

CPU_INLINE void load_signed_bytes(const group_sink *sink, const uint8_t *block, size_t at,
                                  vec_bits codes[8])
{
    load_32_bytes(sink, block, at, codes);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        codes[word] = vec_signed_weights(codes[word]);
}

CPU_INLINE void spread_q8_0(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0);
    load_signed_bytes(sink, block, 2, group.codes);
    sink_take(sink, CODES_SIGNED, &group, 8 * 34);
}

/* 16 bytes, of which byte i holds columns i and i + 16. */
CPU_INLINE void load_nibbles(const group_sink *sink, const uint8_t *block, size_t at,
                             vec_bits codes[8])
{
    vec_bits nibbles[4];
    load_16_bytes(sink, block, at, nibbles);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        codes[word] = move_bits(nibbles[word % 4], word / 4 * 4, 0, 15);
}

/* Q4_0; with `fifth`, Q5_0; and with `shifted`, Q4_1 or Q5_1. */
CPU_INLINE void spread_nibble_block(const uint8_t *block, group_sink *sink, bool fifth,
                                    bool shifted)
{
    const size_t fifth_at = shifted ? 4 : 2, nibbles_at = fifth_at + (fifth ? 4 : 0);
    lane_group group;
    vec_bits head[4]; /* the same 16 bytes serve for all that lies before the nibbles */
    load_16_bytes(sink, block, shifted || !sink->interleaved ? 0 : fifth_at, head);
    if (shifted) {
        group.scale = vec_from_halves(head[0] & 0xffff);
        group.offset = -vec_from_halves(head[0] >> 16);
    } else {
        group.scale = load_scale(sink, block, 0);
        group.offset = group.scale * (fifth ? 16.0f : 8.0f);
    }
    const vec_bits fifth_bits = shifted             ? head[1]
                                : sink->interleaved ? head[0]
                                                    : head[0] >> 16 | head[1] << 16;
    load_nibbles(sink, block, nibbles_at, group.codes);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        if (fifth)
            group.codes[word] |= value_for_each_bit(fifth_bits, word, 16);
    sink_take(sink, fifth ? CODES_5BIT : CODES_4BIT, &group, 8 * (nibbles_at + 16));
}

CPU_INLINE void spread_q4_0(const uint8_t *block, group_sink *sink)
{
    spread_nibble_block(block, sink, false, false);
}

CPU_INLINE void spread_q5_0(const uint8_t *block, group_sink *sink)
{
    spread_nibble_block(block, sink, true, false);
}

CPU_INLINE void spread_q4_1(const uint8_t *block, group_sink *sink)
{
    spread_nibble_block(block, sink, false, true);
}

CPU_INLINE void spread_q5_1(const uint8_t *block, group_sink *sink)
{
    spread_nibble_block(block, sink, true, true);
}

/* As load_nibbles, with each nibble standing for one of the 16 bytes that `levels` repeats. */
CPU_INLINE void load_levels(const group_sink *sink, const uint8_t *block, size_t at,
                            vec_bits levels, vec_bits codes[8])
{
    load_nibbles(sink, block, at, codes);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        codes[word] = vec_shuffle_bytes(levels, codes[word]);
}

CPU_INLINE void spread_mxfp4(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    vec_bits head[4];
    load_16_bytes(sink, block, 0, head);
    /* One less than the byte, but for 0. Subnormal scales count as zero in any product. */
    const vec_bits exponent = head[0] & 0xff;
    group.scale = (vec_float)((exponent + (vec_bits)((vec_int)exponent > 0)) << 23);
    load_levels(sink, block, 1, (vec_bits)((vec_bytes)vec_splat_16_bytes(levels_fp4) + 32),
                group.codes);
    sink_take(sink, CODES_5BIT_PLUS, &group, 8 * 17);
}

CPU_INLINE void spread_iq4_nl(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0);
    load_levels(sink, block, 2, vec_signed_weights(vec_splat_16_bytes(levels_iq4)), group.codes);
    sink_take(sink, CODES_SIGNED, &group, 8 * 18);
}

CPU_INLINE void spread_iq4_xs(const uint8_t *block, group_sink *sink)
{
    const vec_bits levels = vec_signed_weights(vec_splat_16_bytes(levels_iq4));
    lane_group group;
    vec_bits head[4];
    load_16_bytes(sink, block, 0, head);
    group.scale = vec_from_halves(head[0] & 0xffff);
    vec_bits high = head[0] >> 12, low = head[1];
    ROLLED
    for (size_t g = 0; g < 8; g++, high >>= 2, low >>= 4) {
        group.multiplier[0] = group.multiplier[1] = ((low & 15) | (high & 0x30)) - 32;
        load_levels(sink, block, 8 + 16 * g, levels, group.codes);
        sink_take(sink, CODES_SIGNED_TIMES, &group, 136);
    }
}

CPU_INLINE void spread_q2_k(const uint8_t *block, group_sink *sink)
{
    const vec_bits halves = load_word(sink, block, 80);
    lane_group group;
    group.scale = vec_from_halves(halves & 0xffff);
    group.offset = vec_from_halves(halves >> 16);
    vec_bits factors[4];
    load_16_bytes(sink, block, 0, factors);
    ROLLED
    for (size_t half = 0; half < 2; half++) {
        vec_bits pairs[8];
        load_32_bytes(sink, block, 16 + 32 * half, pairs);
        CPU_UNROLL
        for (int g = 0; g < 4; g++) {
            const vec_bits four = factors[2 * half + (size_t)g / 2];
            CPU_UNROLL
            for (int i = 0; i < 2; i++) {
                group.multiplier[i] = byte_as_multiplier(move_bits(four, 0, 0, 15), g % 2 * 2 + i);
                group.minimum[i] = byte_as_multiplier(move_bits(four, 4, 0, 15), g % 2 * 2 + i);
            }
            CPU_UNROLL
            for (int word = 0; word < 8; word++)
                group.codes[word] = move_bits(pairs[word], 2 * g, 0, 3);
            sink_take(sink, CODES_2BIT, &group, 84);
        }
    }
}

CPU_INLINE void spread_q3_k(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 108);
    vec_bits third_bits[8], tail[4], multipliers[4];
    load_32_bytes(sink, block, 0, third_bits);
    load_16_bytes(sink, block, 92, tail);
    CPU_UNROLL
    for (int i = 0; i < 4; i++) {
        const vec_bits stored =
            move_bits(tail[1 + i % 2], i / 2 * 4, 0, 15) | move_bits(tail[3], 2 * i, 4, 0x30);
        multipliers[i] = (vec_bits)((vec_bytes)stored - 32);
    }
    ROLLED
    for (size_t half = 0; half < 2; half++) {
        vec_bits pairs[8];
        load_32_bytes(sink, block, 32 + 32 * half, pairs);
        CPU_UNROLL
        for (int g = 0; g < 4; g++) {
            CPU_UNROLL
            for (int i = 0; i < 2; i++)
                group.multiplier[i] =
                    signed_byte_as_multiplier(multipliers[2 * half + (size_t)g / 2], g % 2 * 2 + i);
            CPU_UNROLL
            for (int word = 0; word < 8; word++)
                group.codes[word] =
                    move_bits(pairs[word], 2 * g, 0, 3) | move_bits(third_bits[word], g, 2, 4);
            sink_take_plus(sink, CODES_6BIT_PLUS, 4, &group, 110);
        }
        CPU_UNROLL
        for (int word = 0; word < 8; word++)
            third_bits[word] >>= 4;
    }
}

/* Q4_K, or with `fifth` Q5_K. */
CPU_INLINE void spread_k_block(const uint8_t *block, group_sink *sink, bool fifth)
{
    vec_bits head[4], fifth_bits[8];
    load_16_bytes(sink, block, 0, head);
    const vec_float scale = vec_from_halves(head[0] & 0xffff);
    const vec_float minimum = vec_from_halves(head[0] >> 16);
    const vec_bits scales[2] = {head[1] & 0x3f3f3f3f,
                                move_bits(head[3], 0, 0, 15) | move_bits(head[1], 6, 4, 0x30)};
    const vec_bits minimums[2] = {head[2] & 0x3f3f3f3f,
                                  move_bits(head[3], 4, 0, 15) | move_bits(head[2], 6, 4, 0x30)};
    if (fifth)
        load_32_bytes(sink, block, 16, fifth_bits);
    CPU_UNROLL
    for (int pair = 0; pair < 4; pair++) {
        vec_bits nibbles[8];
        load_32_bytes(sink, block, (fifth ? 48 : 16) + 32 * pair, nibbles);
        CPU_UNROLL
        for (int g = 2 * pair; g < 2 * pair + 2; g++) {
            lane_group group;
            group.scale = scale * byte_as_float(scales[g / 4], g % 4);
            group.offset = minimum * byte_as_float(minimums[g / 4], g % 4);
            CPU_UNROLL
            for (int word = 0; word < 8; word++) {
                group.codes[word] = move_bits(nibbles[word], g % 2 * 4, 0, 15);
                if (fifth)
                    group.codes[word] |= move_bits(fifth_bits[word], g, 4, 0x10);
            }
            sink_take(sink, fifth ? CODES_5BIT : CODES_4BIT, &group, fifth ? 176 : 144);
        }
    }
}

CPU_INLINE void spread_q4_k(const uint8_t *block, group_sink *sink)
{
    spread_k_block(block, sink, false);
}

CPU_INLINE void spread_q5_k(const uint8_t *block, group_sink *sink)
{
    spread_k_block(block, sink, true);
}

CPU_INLINE void spread_q6_k(const uint8_t *block, group_sink *sink)
{
    vec_bits multipliers[4];
    load_16_bytes(sink, block, 192, multipliers);
    const vec_float scale = load_scale(sink, block, 208);
    for (int half = 0; half < 2; half++) {
        vec_bits low[2][8], high[8];
        load_32_bytes(sink, block, 128 + 32 * half, high);
        CPU_UNROLL
        for (int quarter = 0; quarter < 4; quarter++) {
            if (quarter < 2)
                load_32_bytes(sink, block, 64 * half + 32 * quarter, low[quarter]);
            lane_group group;
            group.scale = scale;
            CPU_UNROLL
            for (int i = 0; i < 2; i++)
                group.multiplier[i] = signed_byte_as_multiplier(multipliers[2 * half + quarter / 2],
                                                                quarter % 2 * 2 + i);
            CPU_UNROLL
            for (int word = 0; word < 8; word++)
                group.codes[word] = move_bits(low[quarter % 2][word], quarter / 2 * 4, 0, 15) |
                                    move_bits(high[word], 2 * quarter, 4, 0x30);
            sink_take(sink, CODES_6BIT_PLUS, &group, 210);
        }
    }
}
