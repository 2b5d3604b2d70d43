/* Unpackers for the formats whose codes pick runs of weights from a grid, in the file's order only.
 * format/unpack_grids.c describes the layouts. A block's indices are worked out in vectors and
 * stored, and then each is loaded back to fetch its run, so these formats are bound by loads. */
#pragma once

#include "backend/cpu/vector/integer_sink.h"
#include "format/grids.h"
#include "format/scalar.h"

/* A row's i-th index. A lane holds four if they fit bytes. Four wider ones take two vectors, the
 * first with indices 0 and 2 and the second with 1 and 3. */
CPU_INLINE size_t index_at(const vec_bits *indices, bool wide, int lane, int i)
{
    if (wide)
        return load_u16((const uint8_t *)&indices[i / 4 * 2 + i % 2] + 4 * lane + i % 4 / 2 * 2);
    return ((const uint8_t *)&indices[i / 4])[4 * lane + i % 4];
}

/* Index i is byte i of `low`, under `width` bits from bit i * `stride` of `tops`. */
CPU_INLINE void join_indices(vec_bits low, vec_bits tops, int width, int stride, vec_bits out[2])
{
    const vec_bits placed = (tops << 8 & 0xff00) | (tops << (24 - 2 * stride) & 0xff000000);
    const uint32_t mask = ((1u << width) - 1) * 0x01000100;
    out[0] = (low & 0x00ff00ff) | (placed & mask);
    out[1] = (low >> 8 & 0x00ff00ff) | (placed >> stride & mask);
}

/* A grid whose entries fill `words` of a group's codes, 1 or 2. */
typedef struct {
    const void *entries;
    int words;
    bool wide; /* its indices do not fit bytes */
    int largest;
} grid_shape;

/* Fetches entry `run` of a group. */
CPU_INLINE void look_up(grid_shape grid, const vec_bits *indices, int run, vec_bits *codes)
{
    const void *entries[VEC_LANES];
    CPU_UNROLL
    for (int lane = 0; lane < VEC_LANES; lane++) {
        const size_t index = index_at(indices, grid.wide, lane, run);
        entries[lane] = (const uint8_t *)grid.entries + index * 4 * (size_t)grid.words;
    }
    if (grid.words == 2)
        vec_gather_pairs(entries, codes);
    else
        codes[0] = vec_gather(entries);
}

/* Makes the compiler load indices, which is cheaper than taking them out of a vector. */
CPU_INLINE const vec_bits *from_memory(const vec_bits *indices)
{
    __asm__("" : "+r"(indices) : : "memory");
    return indices;
}

/* Each byte holds seven signs, and gains the eighth that makes the number of negatives even. */
CPU_INLINE vec_bits complete_signs(vec_bits sevens)
{
    static const uint8_t odd[16] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return sevens |
           vec_shuffle_bytes(vec_splat_16_bytes(odd), (sevens ^ sevens >> 4) & 15 * EACH_BYTE);
}

/* From four times seven signs in the low 28 bits. */
CPU_INLINE vec_bits spread_signs(vec_bits word)
{
    const vec_bits halves = (word & 0x3fff) | (word << 2 & 0x3fff0000);
    return complete_signs(halves + (halves & 0x3f803f80));
}

/* In each byte, `width` bits from bit `from` are a factor f, and become 2 f + 1. */
CPU_INLINE vec_bits odd_factors(vec_bits words, int from, int width)
{
    return move_bits(words, from, 1, (2u << width) - 2) | EACH_BYTE;
}

/* The grid holds magnitudes, and bit i of `signs` negates column i. A lone input takes the signs
 * instead, word by word, which needs no bias and gives the arithmetic units work between loads. */
CPU_INLINE void take_magnitudes(group_sink *sink, grid_shape grid, lane_group *group,
                                const vec_bits *indices, vec_bits signs, size_t stored_bits)
{
    const code_kind kind = grid.largest < 32 ? CODES_6BIT_PLUS : CODES_7BIT_PLUS;
    const int steps = vec_partial_steps(grid.largest) < 4 ? 2 : 4;
    vec_bits partial = {0};
    vec_int dot = {0};
    indices = from_memory(indices);
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        vec_bits *codes = &group->codes[word];
        if (word % grid.words == 0)
            look_up(grid, indices, word / grid.words, codes);
        const vec_bits flags = bit_for_each_byte(signs, word);
        if (sink->to_panel) {
            *codes =
                (vec_bits)((vec_bytes)vec_negate_bytes(*codes, flags) + (int8_t)zero_code(kind));
            VEC_HOLD(*codes);
            continue;
        }
        const vec_bits inputs =
            vec_negate_bytes(vec_splat_word(sink->input->values + 4 * word), flags);
        partial = word % steps ? vec_dot4(partial, *codes, inputs) : vec_first_dot4(*codes, inputs);
        if (word % steps == steps - 1)
            dot += vec_total_times(partial, group->multiplier[word / 4]);
        VEC_HOLD(dot);
    }
    if (sink->to_panel)
        sink_take(sink, kind, group, stored_bits);
    else
        sink_take_dot(sink, dot, group->scale, stored_bits);
}

/* Words from byte `at`; `count` is a multiple of four. */
CPU_INLINE void load_words(const group_sink *sink, const uint8_t *block, size_t at, size_t count,
                           vec_bits *words)
{
    ROLLED
    for (size_t i = 0; i < count; i += 4)
        load_16_bytes(sink, block, at + 4 * i, words + i);
}

/* The lowest byte has a 4-bit factor for each half of the group. */
CPU_INLINE void set_two_multipliers(lane_group *group, vec_bits factors)
{
    group->multiplier[0] = byte_as_multiplier(odd_factors(factors, 0, 4), 0);
    group->multiplier[1] = byte_as_multiplier(odd_factors(factors, 4, 4), 0);
}

/* The top four bits are the factor of the whole group. */
CPU_INLINE void set_one_multiplier(lane_group *group, vec_bits word)
{
    group->multiplier[0] = group->multiplier[1] = byte_as_multiplier(word >> 27 | 1, 0);
}

CPU_INLINE void spread_iq3_s(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0);
    vec_bits low[16], ninth_bits[2], signs[8], factors = load_word(sink, block, 106);
    vec_bits indices[8][4];
    load_words(sink, block, 2, 16, low);
    load_8_bytes(sink, block, 66, ninth_bits);
    load_words(sink, block, 74, 8, signs);
    ROLLED
    for (int i = 0; i < 16; i++)
        join_indices(low[i], ninth_bits[i / 8] >> i % 8 * 4, 1, 1, indices[i / 2] + i % 2 * 2);
    ROLLED
    for (size_t g = 0; g < 8; g++, factors >>= 4) {
        set_one_multiplier(&group, factors << 28);
        take_magnitudes(sink, (grid_shape){grid_iq3_s, 1, true, 15}, &group, indices[g], signs[g],
                        110);
    }
}

/* IQ3_XXS or e8, whose codes start at `at`. */
CPU_INLINE void spread_lattice(const uint8_t *block, group_sink *sink, size_t at, vec_float scale)
{
    lane_group group;
    group.scale = scale;
    vec_bits words[24];
    load_words(sink, block, at, 24, words);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        set_one_multiplier(&group, words[16 + g]);
        take_magnitudes(sink, (grid_shape){grid_iq3_xxs, 1, false, 62}, &group, &words[2 * g],
                        spread_signs(words[16 + g]), 98);
    }
}

CPU_INLINE void spread_iq3_xxs(const uint8_t *block, group_sink *sink)
{
    spread_lattice(block, sink, 2, load_scale(sink, block, 0) / 4);
}

CPU_INLINE void spread_e8(const uint8_t *block, group_sink *sink)
{
    spread_lattice(block, sink, 0, load_scale(sink, block, 96) / 8);
}

CPU_INLINE void spread_iq2_s(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[20]; /* 8 of indices, 8 of signs, 2 of top bits and 2 of factors */
    vec_bits indices[8][2];
    load_words(sink, block, 2, 20, words);
    ROLLED
    for (int g = 0; g < 8; g++)
        join_indices(words[g], words[16 + g / 4] >> g % 4 * 8, 2, 2, indices[g]);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        set_two_multipliers(&group, words[18 + g / 4] >> g % 4 * 8);
        take_magnitudes(sink, (grid_shape){grid_iq2_s, 2, true, 43}, &group, indices[g],
                        words[8 + g], 82);
    }
}

CPU_INLINE void spread_iq2_xs(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[16], factors[2], signs[8];
    vec_bits indices[8][2];
    load_words(sink, block, 2, 16, words);
    load_8_bytes(sink, block, 66, factors);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits even = (words[2 * g] & 0xffff) | words[2 * g + 1] << 16;
        const vec_bits odd = words[2 * g] >> 16 | (words[2 * g + 1] & 0xffff0000);
        indices[g][0] = even & 0x01ff01ff;
        indices[g][1] = odd & 0x01ff01ff;
        signs[g] = complete_signs((even >> 9 & 0x007f007f) | (odd >> 1 & 0x7f007f00));
    }
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        set_two_multipliers(&group, factors[g / 4] >> g % 4 * 8);
        take_magnitudes(sink, (grid_shape){grid_iq2_xs, 2, true, 43}, &group, indices[g], signs[g],
                        74);
    }
}

CPU_INLINE void spread_iq2_xxs(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[16];
    load_words(sink, block, 2, 16, words);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        set_one_multiplier(&group, words[2 * g + 1]);
        take_magnitudes(sink, (grid_shape){grid_iq2_xxs, 2, false, 43}, &group, &words[2 * g],
                        spread_signs(words[2 * g + 1]), 66);
    }
}

/* The group's codes are 0, 1 or 2. Each byte of `down` is 1 if its run moves down, and else 0. */
CPU_INLINE void take_ternary(group_sink *sink, lane_group *group, const vec_bits *indices,
                             vec_bits down, bool each_run, size_t stored_bits)
{
    const vec_bits starts = (32 - 7) * EACH_BYTE - 2 * down;
    indices = from_memory(indices);
    CPU_UNROLL
    for (uint32_t word = 0; word < 8; word++) {
        if (word % 2 == 0)
            look_up((grid_shape){grid_iq1, 2, true, 2}, indices, (int)word / 2,
                    &group->codes[word]);
        group->codes[word] =
            (group->codes[word] << 3) + pick_bytes(starts, each_run ? word / 2 * EACH_BYTE : 0);
        VEC_HOLD(group->codes[word]);
    }
    sink_take(sink, CODES_6BIT_PLUS, group, stored_bits);
}

CPU_INLINE void spread_iq1_s(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[12];
    vec_bits indices[8][2];
    load_words(sink, block, 2, 12, words);
    ROLLED
    for (int g = 0; g < 8; g++)
        join_indices(words[g], words[8 + g / 2] >> g % 2 * 16, 3, 3, indices[g]);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits bits = words[8 + g / 2] >> g % 2 * 16;
        group.multiplier[0] = group.multiplier[1] = byte_as_multiplier(odd_factors(bits, 4, 3), 1);
        take_ternary(sink, &group, indices[g], bits >> 15 & 1, false, 50);
    }
}

CPU_INLINE void spread_iq1_m(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    vec_bits words[12], factors[2];
    vec_bits indices[8][2];
    load_words(sink, block, 0, 12, words);
    load_8_bytes(sink, block, 48, factors);
    const vec_bits nibbles = (factors[0] >> 12 & 0x000f000f) | (factors[1] >> 4 & 0x0f000f00);
    group.scale = vec_from_halves((nibbles | nibbles >> 12) & 0xffff) / 8;
    ROLLED
    for (int g = 0; g < 8; g++)
        join_indices(words[g], words[8 + g / 2] >> g % 2 * 16, 3, 4, indices[g]);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits two = factors[g / 4] >> (g / 2 % 2 * 16 + g % 2 * 6);
        const vec_bits apart = pick_bytes(words[8 + g / 2] >> g % 2 * 16, 0x80018000);
        group.multiplier[0] = byte_as_multiplier(odd_factors(two, 0, 3), 0);
        group.multiplier[1] = byte_as_multiplier(odd_factors(two, 3, 3), 0);
        take_ternary(sink, &group, indices[g], move_bits(apart | apart << 4, 3, 0, 1), true, 56);
    }
}
