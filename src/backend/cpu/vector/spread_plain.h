/* Unpackers for colibri's integer formats, which format/unpack_plain.c describes. */
#pragma once

#include "backend/cpu/vector/integer_sink.h"

CPU_INLINE void spread_int8(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = next_plane_scale(sink);
    load_32_bytes(sink, block, 0, group.codes);
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        group.codes[word] = vec_signed_weights(group.codes[word]);
    sink_take(sink, CODES_SIGNED, &group, 8 * 32);
}

/* Gives a tile of int4 a copy of its one input, in its panel, in the order of the nibbles: of each
 * eight columns, the even ones and then the odd. */
static void deal_input(cpu_tile *tile)
{
    static const uint8_t order[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    const cpu_int8_block *from = (const cpu_int8_block *)tile->inputs, *end = from + tile->n_blocks;
    cpu_int8_block *to = (cpu_int8_block *)tile->panel;
    tile->inputs = tile->panel;
    for (; from < end; from++, to++) {
        cpu_int8_block block = *from;
        CPU_UNROLL
        for (size_t at = 0; at < FORMAT_GROUP; at += 16) {
            const vec_bits dealt =
                vec_shuffle_bytes(vec_splat_16_bytes(from->values + at), vec_splat_16_bytes(order));
            memcpy(block.values + at, &dealt, 16);
        }
        *to = block;
    }
}

CPU_INLINE void spread_int4(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    vec_bits nibbles[4], partial = {0};
    group.scale = next_plane_scale(sink);
    load_16_bytes(sink, block, 0, nibbles);
    if (sink->to_panel) {
        CPU_UNROLL
        for (int word = 0; word < 8; word++) {
            const vec_bits apart =
                pick_bytes(nibbles[word / 2], word % 2 ? 0x80038002 : 0x80018000);
            group.codes[word] = (apart | apart << 4) & 15 * EACH_BYTE;
        }
        sink_take_plus(sink, CODES_5BIT_PLUS, 8, &group, 8 * 16);
        return;
    }
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        const vec_bits codes = move_bits(nibbles[word / 2], word % 2 * 4, 0, 15);
        const vec_input inputs = vec_input_word(sink->input, word);
        partial = word ? vec_dot4(partial, codes, inputs) : vec_first_dot4(codes, inputs);
    }
    /* The input is dealt, so only the bias's total is right for it. */
    sink_take_dot(sink, vec_total(partial) + vec_total(vec_block_bias(sink->input, 8)), group.scale,
                  8 * 16);
}

/* 16 columns of two bits, from one word to four. */
CPU_INLINE void spread_bit_pairs(vec_bits pairs, vec_bits codes[4])
{
    CPU_UNROLL
    for (uint32_t i = 0; i < 2; i++) {
        const vec_bits apart = pick_bytes(pairs, 0x80018000 + i * 0x00020002);
        const vec_bits nibbles = apart | apart << 4; /* in the low half of each byte */
        CPU_UNROLL
        for (uint32_t j = 0; j < 2; j++) {
            const vec_bits two = pick_bytes(nibbles, 0x80018000 + j * 0x00020002);
            codes[2 * i + j] = (two | two << 6) & 3 * EACH_BYTE;
        }
    }
}

CPU_INLINE void spread_int3(const uint8_t *block, group_sink *sink)
{
    vec_bits pairs[4], tail[4];
    load_16_bytes(sink, block, 0, pairs);
    load_16_bytes(sink, block, 8, tail);
    CPU_UNROLL
    for (int g = 0; g < 2; g++) {
        lane_group group;
        group.scale = next_plane_scale(sink);
        spread_bit_pairs(pairs[2 * g], group.codes);
        spread_bit_pairs(pairs[2 * g + 1], group.codes + 4);
        CPU_UNROLL
        for (int word = 0; word < 8; word++)
            group.codes[word] |= value_for_each_bit(tail[2 + g], word, 4);
        sink_take_plus(sink, CODES_5BIT_PLUS, 4, &group, 8 * 12);
    }
}

CPU_INLINE void spread_int2(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    vec_bits pairs[2];
    group.scale = next_plane_scale(sink);
    load_8_bytes(sink, block, 0, pairs);
    spread_bit_pairs(pairs[0], group.codes);
    spread_bit_pairs(pairs[1], group.codes + 4);
    sink_take_plus(sink, CODES_5BIT_PLUS, 2, &group, 8 * 8);
}
