/* Each integer format, as it lies in the file or interleaved, VEC_LANES rows at a time;
 * format/unpack.c describes the layouts. An unpacker hands each group of one stored block to a
 * sink, which either multiplies it at once by a single input or keeps it in a panel for many. */
#pragma once

#include "backend/cpu/vector/integer_dot.h"

typedef struct {
    size_t row_bytes;
    bool interleaved, to_panel; /* constants, so that only one use is compiled in */
    lane_group *panel;
    const cpu_int8_block *input;
    vec_float sums[MAX_INPUTS][MAX_VECTORS];
    const uint8_t *prefetch;
} group_sink;

/* `stored_bytes` is the group's share of the stored block. */
CPU_INLINE void sink_take(group_sink *sink, code_kind kind, const lane_group *group,
                          size_t stored_bytes)
{
    if (sink->to_panel) {
        CPU_UNROLL
        for (int word = 0; word < 8; word++)
            sink->panel->codes[word] = group->codes[word];
        sink->panel->scale = group->scale;
        if (kind == CODES_6BIT_PLUS) {
            sink->panel->multiplier[0] = group->multiplier[0];
            sink->panel->multiplier[1] = group->multiplier[1];
        } else if (kind != CODES_SIGNED) {
            sink->panel->offset = group->offset;
        }
        sink->panel += MAX_VECTORS;
    } else {
        prefetch_step(&sink->prefetch, VEC_LANES * stored_bytes);
        add_groups((dot_shape){kind, 1, 1, 0}, group, sink->input++, sink->sums);
    }
}

/* 16 bytes from `at` in each row's block; words[i] holds the i-th word of every row. */
CPU_INLINE void load_16_bytes(const group_sink *sink, const uint8_t *block, size_t at,
                              vec_bits words[4])
{
    if (!sink->interleaved) {
        vec_transpose(block + at, sink->row_bytes, words);
        return;
    }
    CPU_UNROLL
    for (size_t i = 0; i < 4; i++)
        words[i] = vec_load_bits(block + (at + 4 * i) * VEC_LANES);
}

CPU_INLINE void load_32_bytes(const group_sink *sink, const uint8_t *block, size_t at,
                              vec_bits words[8])
{
    load_16_bytes(sink, block, at, words);
    load_16_bytes(sink, block, at + 16, words + 4);
}

/* The unpaired f16 that opens or closes each row's block. */
CPU_INLINE vec_float load_scale(const group_sink *sink, const uint8_t *block, size_t at)
{
    if (sink->interleaved)
        return vec_load_halves(block + at * VEC_LANES);
    vec_bits words[4];
    load_16_bytes(sink, block, at ? at - 14 : 0, words);
    return vec_from_halves(at ? words[3] >> 16 : words[0] & 0xffff);
}

CPU_INLINE vec_float byte_as_float(vec_bits words, int index)
{
    return vec_to_float((vec_int)(words >> 8 * index & 0xff));
}

/* Moves the bits at `from` in each byte to `to`, and keeps those under `mask`. */
CPU_INLINE vec_bits move_bits(vec_bits words, int from, int to, uint32_t mask)
{
    return (from > to ? words >> (from - to) : words << (to - from)) & mask * 0x01010101;
}

CPU_INLINE void unpack_q8_0(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0);
    load_32_bytes(sink, block, 2, group.codes);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        group.codes[word] = vec_signed_weights(group.codes[word]);
    sink_take(sink, CODES_SIGNED, &group, 34);
}

/* Q4_0, or with `fifth` Q5_0. */
CPU_INLINE void unpack_nibble_block(const uint8_t *block, group_sink *sink, bool fifth)
{
    lane_group group;
    vec_bits fifth_bits[4], nibbles[4]; /* the former in its first word */
    load_16_bytes(sink, block, 2, fifth_bits);
    load_16_bytes(sink, block, (fifth ? 6 : 2), nibbles);
    group.scale = load_scale(sink, block, 0);
    group.offset = group.scale * (fifth ? 16.0f : 8.0f);
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        group.codes[word] = move_bits(nibbles[word % 4], word / 4 * 4, 0, 15);
        if (fifth) /* the product sends bit i of four to bit 4 of byte i */
            group.codes[word] |= (fifth_bits[0] >> 4 * word & 15) * 0x02040810 & 0x10101010;
    }
    sink_take(sink, fifth ? CODES_5BIT : CODES_4BIT, &group, fifth ? 22 : 18);
}

/* Q4_K, or with `fifth` Q5_K. */
CPU_INLINE void unpack_k_block(const uint8_t *block, group_sink *sink, bool fifth)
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
            sink_take(sink, fifth ? CODES_5BIT : CODES_4BIT, &group, fifth ? 22 : 18);
        }
    }
}

CPU_INLINE void unpack_q6_k(const uint8_t *block, group_sink *sink)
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
            for (int i = 0; i < 2; i++) {
                const int byte = quarter % 2 * 2 + i;
                const vec_bits on_top = multipliers[2 * half + quarter / 2] << (24 - 8 * byte);
                group.multiplier[i] = vec_multiplier((vec_int)on_top >> 24);
            }
            CPU_UNROLL
            for (int word = 0; word < 8; word++)
                group.codes[word] = move_bits(low[quarter % 2][word], quarter / 2 * 4, 0, 15) |
                                    move_bits(high[word], 2 * quarter, 4, 0x30);
            sink_take(sink, CODES_6BIT_PLUS, &group, quarter ? 26 : 27);
        }
    }
}
