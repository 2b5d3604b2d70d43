/* Unpackers for the formats whose codes pick runs of weights from a grid, in the file's order only.
 * format/unpack_grids.c describes the layouts. A block's indices are worked out in vectors and
 * stored, and then each is loaded back to fetch its run, so these formats are bound by loads. */
#pragma once

#include "backend/cpu/vector/integer_sink.h"
#include "format/grids.h"

/* Four indices in each lane. */
typedef union {
    vec_bits words[2]; /* indices 0 and 2, then 1 and 3; or, if they fit bytes, all in the first */
    uint16_t wide[2][VEC_LANES][2];
    uint8_t narrow[VEC_LANES][4];
} four_indices;

/* Index i is byte i of `low`, under `width` bits from bit i * `stride` of `tops`. */
CPU_INLINE void join_indices(vec_bits low, vec_bits tops, int width, int stride, four_indices *out)
{
    const vec_bits placed = (tops << 8 & 0xff00) | (tops << (24 - 2 * stride) & 0xff000000);
    const uint32_t mask = ((1u << width) - 1) * 0x01000100;
    out->words[0] = (low & 0x00ff00ff) | (placed & mask);
    out->words[1] = (low >> 8 & 0x00ff00ff) | (placed >> stride & mask);
}

/* Puts the runs that four indices pick into `codes`. A run fills `words` of them, 1 or 2. */
CPU_INLINE void look_up(const void *grid, int words, const four_indices *indices, bool wide,
                        vec_bits *codes)
{
    __asm__("" : "+r"(indices) : "m"(*indices)); /* a load is cheaper than taking a lane out */
    CPU_UNROLL
    for (int i = 0; i < 4; i++) {
        const void *runs[VEC_LANES];
        CPU_UNROLL
        for (int lane = 0; lane < VEC_LANES; lane++) {
            const size_t index =
                wide ? indices->wide[i % 2][lane][i / 2] : indices->narrow[lane][i];
            runs[lane] = (const uint8_t *)grid + index * 4 * (size_t)words;
        }
        if (words == 2)
            vec_gather_pairs(runs, codes + 2 * i);
        else
            codes[i] = vec_gather(runs);
    }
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

/* Each byte's low `width` bits, from bit `from`, are a factor f, and become 2 f + 1. */
CPU_INLINE vec_bits odd_factors(vec_bits words, int from, int width)
{
    return move_bits(words, from, 1, (2u << width) - 2) | EACH_BYTE;
}

/* The group's codes are magnitudes, and bit i of `signs` negates column i. */
CPU_INLINE void take_magnitudes(group_sink *sink, code_kind kind, lane_group *group, vec_bits signs,
                                size_t stored_bits)
{
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        const vec_bits values =
            vec_negate_bytes(group->codes[word], bit_for_each_byte(signs, word));
        group->codes[word] = (vec_bits)((vec_bytes)values + (int8_t)zero_code(kind));
    }
    sink_take(sink, kind, group, stored_bits);
}

/* `count` words from `at`, a multiple of four. */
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
    four_indices indices[16];
    load_words(sink, block, 2, 16, low);
    load_8_bytes(sink, block, 66, ninth_bits);
    load_words(sink, block, 74, 8, signs);
    ROLLED
    for (int i = 0; i < 16; i++)
        join_indices(low[i], ninth_bits[i / 8] >> i % 8 * 4, 1, 1, &indices[i]);
    ROLLED
    for (size_t g = 0; g < 8; g++, factors >>= 4) {
        set_one_multiplier(&group, factors << 28);
        look_up(grid_iq3_s, 1, &indices[2 * g], true, group.codes);
        look_up(grid_iq3_s, 1, &indices[2 * g + 1], true, group.codes + 4);
        take_magnitudes(sink, CODES_6BIT_PLUS, &group, signs[g], 110);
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
        look_up(grid_iq3_xxs, 1, (const four_indices *)&words[2 * g], false, group.codes);
        look_up(grid_iq3_xxs, 1, (const four_indices *)&words[2 * g + 1], false, group.codes + 4);
        take_magnitudes(sink, CODES_7BIT_PLUS, &group, spread_signs(words[16 + g]), 98);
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
    four_indices indices[8];
    load_words(sink, block, 2, 20, words);
    ROLLED
    for (int g = 0; g < 8; g++)
        join_indices(words[g], words[16 + g / 4] >> g % 4 * 8, 2, 2, &indices[g]);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        set_two_multipliers(&group, words[18 + g / 4] >> g % 4 * 8);
        look_up(grid_iq2_s, 2, &indices[g], true, group.codes);
        take_magnitudes(sink, CODES_7BIT_PLUS, &group, words[8 + g], 82);
    }
}

CPU_INLINE void spread_iq2_xs(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[16], factors[2], signs[8];
    four_indices indices[8];
    load_words(sink, block, 2, 16, words);
    load_8_bytes(sink, block, 66, factors);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits even = (words[2 * g] & 0xffff) | words[2 * g + 1] << 16;
        const vec_bits odd = words[2 * g] >> 16 | (words[2 * g + 1] & 0xffff0000);
        indices[g].words[0] = even & 0x01ff01ff;
        indices[g].words[1] = odd & 0x01ff01ff;
        signs[g] = complete_signs((even >> 9 & 0x007f007f) | (odd >> 1 & 0x7f007f00));
    }
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        set_two_multipliers(&group, factors[g / 4] >> g % 4 * 8);
        look_up(grid_iq2_xs, 2, &indices[g], true, group.codes);
        take_magnitudes(sink, CODES_7BIT_PLUS, &group, signs[g], 74);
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
        look_up(grid_iq2_xxs, 2, (const four_indices *)&words[2 * g], false, group.codes);
        take_magnitudes(sink, CODES_7BIT_PLUS, &group, spread_signs(words[2 * g + 1]), 66);
    }
}

/* The group's codes are 0, 1 or 2. Each byte of `down` is 1 if its run moves down, and else 0. */
CPU_INLINE void take_ternary(group_sink *sink, lane_group *group, vec_bits down, bool each_run,
                             size_t stored_bits)
{
    const vec_bits starts = (32 - 7) * EACH_BYTE - 2 * down;
    CPU_UNROLL
    for (uint32_t word = 0; word < 8; word++)
        group->codes[word] =
            (group->codes[word] << 3) + pick_bytes(starts, each_run ? word / 2 * EACH_BYTE : 0);
    sink_take(sink, CODES_6BIT_PLUS, group, stored_bits);
}

CPU_INLINE void spread_iq1_s(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[12];
    four_indices indices[8];
    load_words(sink, block, 2, 12, words);
    ROLLED
    for (int g = 0; g < 8; g++)
        join_indices(words[g], words[8 + g / 2] >> g % 2 * 16, 3, 3, &indices[g]);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits bits = words[8 + g / 2] >> g % 2 * 16;
        group.multiplier[0] = group.multiplier[1] = byte_as_multiplier(odd_factors(bits, 4, 3), 1);
        look_up(grid_iq1, 2, &indices[g], true, group.codes);
        take_ternary(sink, &group, bits >> 15 & 1, false, 50);
    }
}

CPU_INLINE void spread_iq1_m(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    vec_bits words[12], factors[2];
    four_indices indices[8];
    load_words(sink, block, 0, 12, words);
    load_8_bytes(sink, block, 48, factors);
    const vec_bits nibbles = (factors[0] >> 12 & 0x000f000f) | (factors[1] >> 4 & 0x0f000f00);
    group.scale = vec_from_halves((nibbles | nibbles >> 12) & 0xffff) / 8;
    ROLLED
    for (int g = 0; g < 8; g++)
        join_indices(words[g], words[8 + g / 2] >> g % 2 * 16, 3, 4, &indices[g]);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits two = factors[g / 4] >> (g / 2 % 2 * 16 + g % 2 * 6);
        const vec_bits apart = pick_bytes(words[8 + g / 2] >> g % 2 * 16, 0x80018000);
        group.multiplier[0] = byte_as_multiplier(odd_factors(two, 0, 3), 0);
        group.multiplier[1] = byte_as_multiplier(odd_factors(two, 3, 3), 0);
        look_up(grid_iq1, 2, &indices[g], true, group.codes);
        take_ternary(sink, &group, move_bits(apart | apart << 4, 3, 0, 1), true, 56);
    }
}
