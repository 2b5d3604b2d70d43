/* What an unpacker works with. It reads one stored block of VEC_LANES rows, as they lie in the file
 * or interleaved, and hands each group to a sink, which either multiplies it at once by a single
 * input or keeps it in a panel. No read leaves the block. */
#pragma once

#include "backend/cpu/vector/integer_dot.h"

enum { EACH_BYTE = 0x01010101 };

/* The rows' place in a scale plane. */
typedef struct {
    const uint8_t *next, *prefetch;
    size_t row_bytes, groups_per_scale, groups_left;
    vec_float scale;
} plane_cursor;

typedef struct {
    size_t row_bytes;
    bool interleaved, to_panel; /* constants, so that only one use is compiled in */
    lane_group *panel;
    code_kind kind; /* of what went to the panel */
    const cpu_int8_block *input;
    vec_float sums[MAX_INPUTS][MAX_VECTORS];
    const uint8_t *prefetch;
    plane_cursor plane;
} group_sink;

typedef void block_unpacker(const uint8_t *block, group_sink *sink);

CPU_INLINE void keep_group(code_kind kind, int zero, const lane_group *group, lane_group *kept)
{
    CPU_UNROLL
    for (int word = 0; word < 8; word++)
        kept->codes[word] = group->codes[word] + (uint32_t)(zero_code(kind) - zero) * EACH_BYTE;
    kept->scale = group->scale;
    if (has_offset(kind) || kind == CODES_2BIT)
        kept->offset = group->offset;
    CPU_UNROLL
    for (int half = 0; half < 2; half++) {
        if (has_multipliers(kind) || kind == CODES_SIGNED_TIMES)
            kept->multiplier[half] = group->multiplier[half];
        if (multiplies_in_floats(kind))
            kept->factor[half] = vec_to_float((vec_int)group->multiplier[half]);
        if (kind == CODES_2BIT)
            kept->minimum[half] = group->minimum[half];
    }
}

/* The codes are w + `zero`. `stored_bits` is the group's share of the stored block. */
CPU_INLINE void sink_take_plus(group_sink *sink, code_kind kind, int zero, const lane_group *group,
                               size_t stored_bits)
{
    if (sink->to_panel) {
        prefetch_step(&sink->prefetch,
                      VEC_LANES * stored_bits / 16); /* multiplying fetches as much */
        keep_group(kind, zero, group, sink->panel);
        sink->panel += MAX_VECTORS;
        sink->kind = kind;
    } else {
        VEC_PACE(sink->prefetch, sink->sums[0][0]);
        prefetch_in_two(&sink->prefetch, VEC_LANES * stored_bits / 8);
        add_groups((dot_shape){kind, zero, 1, 1, 0}, group, sink->input++, sink->sums);
    }
}

CPU_INLINE void sink_take(group_sink *sink, code_kind kind, const lane_group *group,
                          size_t stored_bits)
{
    sink_take_plus(sink, kind, zero_code(kind), group, stored_bits);
}

/* For an unpacker that has multiplied a group, which has no offset, by the one input itself. */
CPU_INLINE void sink_take_dot(group_sink *sink, vec_int dot, vec_float scale, size_t stored_bits)
{
    prefetch_in_two(&sink->prefetch, VEC_LANES * stored_bits / 8);
    sink->sums[0][0] =
        vec_fma(vec_to_float(dot), scale * vec_splat(sink->input++->scale), sink->sums[0][0]);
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

CPU_INLINE vec_bits gather_rows(const uint8_t *first, size_t row_bytes)
{
    const void *words[VEC_LANES];
    CPU_UNROLL
    for (size_t lane = 0; lane < VEC_LANES; lane++)
        words[lane] = first + lane * row_bytes;
    return vec_gather(words);
}

CPU_INLINE vec_bits load_word(const group_sink *sink, const uint8_t *block, size_t at)
{
    return sink->interleaved ? vec_load_bits(block + at * VEC_LANES)
                             : gather_rows(block + at, sink->row_bytes);
}

CPU_INLINE void load_8_bytes(const group_sink *sink, const uint8_t *block, size_t at,
                             vec_bits words[2])
{
    if (sink->interleaved) {
        words[0] = load_word(sink, block, at);
        words[1] = load_word(sink, block, at + 4);
        return;
    }
    const void *pairs[VEC_LANES];
    CPU_UNROLL
    for (size_t lane = 0; lane < VEC_LANES; lane++)
        pairs[lane] = block + at + lane * sink->row_bytes;
    vec_gather_pairs(pairs, words);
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

CPU_INLINE void advance_plane(plane_cursor *plane)
{
    prefetch_step(&plane->prefetch, sizeof(vec_float));
    plane->scale = (vec_float)gather_rows(plane->next, plane->row_bytes);
    plane->next += sizeof(float);
    plane->groups_left = plane->groups_per_scale;
}

/* The scale of the next group, in a format with a plane of them. */
CPU_INLINE vec_float next_plane_scale(group_sink *sink)
{
    if (sink->plane.groups_left == 0)
        advance_plane(&sink->plane);
    sink->plane.groups_left--;
    return sink->plane.scale;
}

/* Moves the bits at `from` in each byte to `to`, and keeps those under `mask`. */
CPU_INLINE vec_bits move_bits(vec_bits words, int from, int to, uint32_t mask)
{
#ifdef VEC_MOVES_BITS
    return vec_move_bits(words, from, to, (uint8_t)mask);
#else
    return (from > to ? words >> (from - to) : words << (to - from)) & mask * EACH_BYTE;
#endif
}

/* Byte i of each lane becomes the lane's own byte number `picks` >> 8 i, or zero for 0x80. */
CPU_INLINE vec_bits pick_bytes(vec_bits words, uint32_t picks)
{
    vec_bits lane_starts;
    CPU_UNROLL
    for (uint32_t lane = 0; lane < VEC_LANES; lane++)
        lane_starts[lane] = lane % 4 * 4 * EACH_BYTE;
    return vec_shuffle_bytes(words, lane_starts + picks);
}

/* Byte i of each lane is not zero if the lane has bit 4 `word` + i set. */
CPU_INLINE vec_bits bit_for_each_byte(vec_bits bits, int word)
{
    return pick_bytes(bits, (uint32_t)word / 2 * EACH_BYTE) & 0x08040201u << word % 2 * 4;
}

/* The same, with `value` in those bytes. */
CPU_INLINE vec_bits value_for_each_bit(vec_bits bits, int word, uint32_t value)
{
    return ~(vec_bits)((vec_bytes)bit_for_each_byte(bits, word) == 0) & value * EACH_BYTE;
}

/* An unsigned byte of each lane, as vec_multiplier would leave it. */
CPU_INLINE vec_bits byte_as_multiplier(vec_bits words, int index)
{
    return pick_bytes(words, VEC_MULTIPLIER_PICKS + (uint32_t)index * 0x00010001);
}

CPU_INLINE vec_bits signed_byte_as_multiplier(vec_bits words, int index)
{
    return vec_multiplier((vec_int)(words << (24 - 8 * index)) >> 24);
}
