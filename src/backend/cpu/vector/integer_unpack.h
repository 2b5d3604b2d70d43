/* Each integer format, read as it lies in the file, VEC_LANES rows at a time; format/unpack.c
 * describes the layouts. An unpacker hands each group of one stored block to a sink, which either
 * multiplies it at once by a single input or keeps it in a panel for many. */
#pragma once

#include "backend/cpu/vector/integer_dot.h"

typedef struct {
    size_t row_bytes;
    bool to_panel; /* a constant, so that only one of the two uses is compiled in */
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

CPU_INLINE void load_32_bytes(const uint8_t *first, size_t row_bytes, vec_bits words[8])
{
    vec_transpose(first, row_bytes, words);
    vec_transpose(first + 16, row_bytes, words + 4);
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
    vec_bits head[4];
    vec_transpose(block, sink->row_bytes, head);
    group.scale = vec_from_halves(head[0] & 0xffff);
    load_32_bytes(block + 2, sink->row_bytes, group.codes);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        group.codes[word] = vec_signed_weights(group.codes[word]);
    sink_take(sink, CODES_SIGNED, &group, 34);
}

/* Q4_0, or with `fifth` Q5_0. */
CPU_INLINE void unpack_nibble_block(const uint8_t *block, group_sink *sink, bool fifth)
{
    lane_group group;
    vec_bits head[4], nibbles[4];
    vec_transpose(block, sink->row_bytes, head);
    vec_transpose(block + (fifth ? 6 : 2), sink->row_bytes, nibbles);
    group.scale = vec_from_halves(head[0] & 0xffff);
    group.offset = group.scale * (fifth ? 16.0f : 8.0f);
    const vec_bits fifth_bits = head[0] >> 16 | head[1] << 16;
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        group.codes[word] = move_bits(nibbles[word % 4], word / 4 * 4, 0, 15);
        if (fifth) /* the product sends bit i of four to bit 4 of byte i */
            group.codes[word] |= (fifth_bits >> 4 * word & 15) * 0x02040810 & 0x10101010;
    }
    sink_take(sink, fifth ? CODES_5BIT : CODES_4BIT, &group, fifth ? 22 : 18);
}

/* Q4_K, or with `fifth` Q5_K. */
CPU_INLINE void unpack_k_block(const uint8_t *block, group_sink *sink, bool fifth)
{
    vec_bits head[4], fifth_bits[8];
    vec_transpose(block, sink->row_bytes, head);
    const vec_float scale = vec_from_halves(head[0] & 0xffff);
    const vec_float minimum = vec_from_halves(head[0] >> 16);
    const vec_bits scales[2] = {head[1] & 0x3f3f3f3f,
                                move_bits(head[3], 0, 0, 15) | move_bits(head[1], 6, 4, 0x30)};
    const vec_bits minimums[2] = {head[2] & 0x3f3f3f3f,
                                  move_bits(head[3], 4, 0, 15) | move_bits(head[2], 6, 4, 0x30)};
    if (fifth)
        load_32_bytes(block + 16, sink->row_bytes, fifth_bits);
    CPU_UNROLL
    for (int pair = 0; pair < 4; pair++) {
        vec_bits nibbles[8];
        load_32_bytes(block + (fifth ? 48 : 16) + 32 * pair, sink->row_bytes, nibbles);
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
    vec_bits multipliers[4], tail[4];
    vec_transpose(block + 192, sink->row_bytes, multipliers);
    vec_transpose(block + 194, sink->row_bytes, tail);
    const vec_float scale = vec_from_halves(tail[3] >> 16);
    for (int half = 0; half < 2; half++) {
        vec_bits low[2][8], high[8];
        load_32_bytes(block + 128 + 32 * half, sink->row_bytes, high);
        CPU_UNROLL
        for (int quarter = 0; quarter < 4; quarter++) {
            if (quarter < 2)
                load_32_bytes(block + 64 * half + 32 * quarter, sink->row_bytes, low[quarter]);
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
