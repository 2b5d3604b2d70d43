/* Unpackers for the grids of magnitudes, on AVX-512 with VBMI. A grid has at most eight levels, so
 * an entry packs into two bytes, and byte permutes look up 64 entries at once with no gather. */
#pragma once

#include "backend/cpu/vector/spread_grids.h"

enum { PACKED_MOST_ENTRIES = 1024, PERMUTE_ENTRIES = sizeof(vec_bytes) };

/* An entry's level numbers, first column lowest: 2 bits each if it has 8 columns, and else 4. */
typedef struct {
    _Alignas(CACHE_LINE) uint8_t planes[2][PACKED_MOST_ENTRIES]; /* its low and its high byte */
    uint8_t levels[PERMUTE_ENTRIES]; /* repeated, so that bits above a number do not matter */
} packed_grid;

static packed_grid packed_iq2_xxs, packed_iq2_xs, packed_iq2_s, packed_iq3_xxs, packed_iq3_s;

static void pack_grid(packed_grid *out, const void *grid, size_t n_entries, size_t n_columns)
{
    const uint8_t *magnitudes = grid;
    const size_t bits = 16 / n_columns;
    size_t n_levels = 0;
    for (size_t i = 0; i < n_entries * n_columns; i++) {
        size_t number = 0;
        while (number < n_levels && out->levels[number] != magnitudes[i])
            number++;
        out->levels[number] = magnitudes[i];
        n_levels += number == n_levels;
        const size_t bit = i % n_columns * bits;
        out->planes[bit / 8][i / n_columns] |= (uint8_t)(number << bit % 8);
    }
    for (size_t i = (size_t)1 << bits; i < PERMUTE_ENTRIES; i++)
        out->levels[i] = out->levels[i % ((size_t)1 << bits)];
}

static void pack_grids(void)
{
    pack_grid(&packed_iq2_xxs, grid_iq2_xxs, COUNT_OF(grid_iq2_xxs), 8);
    pack_grid(&packed_iq2_xs, grid_iq2_xs, COUNT_OF(grid_iq2_xs), 8);
    pack_grid(&packed_iq2_s, grid_iq2_s, COUNT_OF(grid_iq2_s), 8);
    pack_grid(&packed_iq3_xxs, grid_iq3_xxs, COUNT_OF(grid_iq3_xxs), 4);
    pack_grid(&packed_iq3_s, grid_iq3_s, COUNT_OF(grid_iq3_s), 4);
}

/* The bytes that share a bit with their own byte of `bits`. */
CPU_INLINE __mmask64 bytes_with(vec_bits bytes, uint32_t bits)
{
    return _mm512_test_epi8_mask((__m512i)bytes, _mm512_set1_epi32((int)bits));
}

/* Four indices in each lane: their low bytes, and which have bit 8 and bit 9. */
typedef struct {
    int n_bits;
    vec_bits low;
    __mmask64 tops[2];
} grid_indices;

/* Gives both bytes of each index's entry. */
CPU_INLINE void permute_entries(const packed_grid *grid, grid_indices indices, vec_bits planes[2])
{
    const __m512i low = (__m512i)indices.low;
    const __mmask64 bits[] = {bytes_with(indices.low, 0x40 * EACH_BYTE), _mm512_movepi8_mask(low),
                              indices.tops[0], indices.tops[1]};
    __asm__("" : "+r"(grid)); /* or the planes are loaded before the loop, and spilled */
    CPU_UNROLL
    for (int plane = 0; plane < 2; plane++) {
        const __m512i *parts = (const __m512i *)grid->planes[plane];
        __m512i found[PACKED_MOST_ENTRIES / PERMUTE_ENTRIES / 2];
        const int n_levels = indices.n_bits - 7, n_found = 1 << n_levels;
        CPU_UNROLL
        for (int i = 0; i < n_found; i++)
            found[i] = _mm512_mask_permutexvar_epi8(_mm512_permutexvar_epi8(low, parts[2 * i]),
                                                    bits[0], low, parts[2 * i + 1]);
        CPU_UNROLL
        for (int level = 1; level <= n_levels; level++) {
            const int n_left = n_found >> level;
            CPU_UNROLL
            for (int i = 0; i < n_left; i++)
                found[i] = _mm512_mask_blend_epi8(bits[level], found[2 * i], found[2 * i + 1]);
        }
        planes[plane] = (vec_bits)found[0];
    }
}

/* Byte i of each lane gets the lane's bits from `first` + i `step` on. */
CPU_INLINE vec_bits spread_fields(vec_bits words, uint32_t first, uint32_t step)
{
    const uint64_t starts = first * EACH_BYTE + step * 0x03020100;
    return (vec_bits)_mm512_multishift_epi64_epi8(
        _mm512_set1_epi64((long long)(starts | (starts + 32 * EACH_BYTE) << 32)), (__m512i)words);
}

/* The level numbers of a group, from its four entries of eight columns. */
CPU_INLINE void number_eights(const packed_grid *grid, grid_indices indices, vec_bits numbers[8])
{
    vec_bits planes[2];
    permute_entries(grid, indices, planes);
    CPU_UNROLL
    for (uint32_t word = 0; word < 8; word++)
        numbers[word] = spread_fields(planes[word % 2], word / 2 * 8, 2);
}

/* Those of half a group, from four entries of four columns. */
CPU_INLINE void number_fours(const packed_grid *grid, grid_indices indices, vec_bits numbers[4])
{
    vec_bits planes[2];
    permute_entries(grid, indices, planes);
    const vec_bits entries[2] = {(planes[0] & 0x00ff00ff) | (planes[1] << 8 & ~0x00ff00ffu),
                                 (planes[0] >> 8 & 0x00ff00ff) | (planes[1] & ~0x00ff00ffu)};
    CPU_UNROLL
    for (uint32_t word = 0; word < 4; word++)
        numbers[word] = spread_fields(entries[word % 2], word / 2 * 16, 4);
}

/* The group's codes hold level numbers, and bit i of `signs` negates column i. The kind is
 * CODES_7BIT_PLUS for two multipliers, or CODES_SIGNED_TIMES for one. */
CPU_INLINE void take_levels(group_sink *sink, const packed_grid *grid, code_kind kind,
                            lane_group *group, vec_bits signs, size_t stored_bits)
{
    const vec_bytes levels = (vec_bytes)vec_load_bits(grid->levels);
    const int8_t zero = !sink->to_panel ? 0 : is_signed(kind) ? INT8_MIN : (int8_t)zero_code(kind);
    vec_bits partials[2] = {{0}, {0}};
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        const __m512i numbers = (__m512i)group->codes[word];
        const __mmask64 negative = bytes_with(pick_bytes(signs, (uint32_t)word / 2 * EACH_BYTE),
                                              0x08040201u << word % 2 * 4);
        const __m512i raised = _mm512_permutexvar_epi8(numbers, (__m512i)(zero + levels));
        if (sink->to_panel) {
            const __m512i lowered = _mm512_sub_epi8(_mm512_set1_epi8(zero), (__m512i)levels);
            group->codes[word] =
                (vec_bits)_mm512_mask_permutexvar_epi8(raised, negative, numbers, lowered);
            continue;
        }
        const __m512i inputs = (__m512i)vec_splat_word(sink->input->values + 4 * word);
        vec_bits *partial = &partials[is_signed(kind) ? 0 : word / 4];
        *partial = vec_dot4(
            *partial, (vec_bits)raised,
            (vec_bits)_mm512_mask_sub_epi8(inputs, negative, _mm512_setzero_si512(), inputs));
    }
    if (sink->to_panel)
        sink_take(sink, kind, group, stored_bits);
    else
        sink_take_dot(sink,
                      vec_total_times(partials[0], group->multiplier[0]) +
                          vec_total_times(partials[1], group->multiplier[1]),
                      group->scale, stored_bits);
}

CPU_INLINE void permute_iq3_s(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0);
    vec_bits low[16], ninth_bits[2], signs[8], factors = load_word(sink, block, 106);
    load_words(sink, block, 2, 16, low);
    load_8_bytes(sink, block, 66, ninth_bits);
    load_words(sink, block, 74, 8, signs);
    ROLLED
    for (size_t g = 0; g < 8; g++, factors >>= 4) {
        const vec_bits ninth = pick_bytes(ninth_bits[g / 4] >> g % 4 * 8, 0);
        CPU_UNROLL
        for (size_t half = 0; half < 2; half++)
            number_fours(
                &packed_iq3_s,
                (grid_indices){9, low[2 * g + half], {bytes_with(ninth, 0x08040201u << 4 * half)}},
                group.codes + 4 * half);
        set_one_multiplier(&group, factors << 28);
        take_levels(sink, &packed_iq3_s, CODES_SIGNED_TIMES, &group, signs[g], 110);
    }
}

/* IQ3_XXS or e8, whose codes start at `at`. */
CPU_INLINE void permute_lattice(const uint8_t *block, group_sink *sink, size_t at, vec_float scale)
{
    lane_group group;
    group.scale = scale;
    vec_bits words[24];
    load_words(sink, block, at, 24, words);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        CPU_UNROLL
        for (size_t half = 0; half < 2; half++)
            number_fours(&packed_iq3_xxs, (grid_indices){8, words[2 * g + half], {0}},
                         group.codes + 4 * half);
        set_one_multiplier(&group, words[16 + g]);
        take_levels(sink, &packed_iq3_xxs, CODES_SIGNED_TIMES, &group, spread_signs(words[16 + g]),
                    98);
    }
}

CPU_INLINE void permute_iq3_xxs(const uint8_t *block, group_sink *sink)
{
    permute_lattice(block, sink, 2, load_scale(sink, block, 0) / 4);
}

CPU_INLINE void permute_e8(const uint8_t *block, group_sink *sink)
{
    permute_lattice(block, sink, 0, load_scale(sink, block, 96) / 8);
}

CPU_INLINE void permute_iq2_s(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[20]; /* 8 of indices, 8 of signs, 2 of top bits and 2 of factors */
    load_words(sink, block, 2, 20, words);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits tops = pick_bytes(words[16 + g / 4] >> g % 4 * 8, 0);
        number_eights(&packed_iq2_s,
                      (grid_indices){10,
                                     words[g],
                                     {bytes_with(tops, 0x40100401), bytes_with(tops, 0x80200802)}},
                      group.codes);
        set_two_multipliers(&group, words[18 + g / 4] >> g % 4 * 8);
        take_levels(sink, &packed_iq2_s, CODES_7BIT_PLUS, &group, words[8 + g], 82);
    }
}

/* Of each lane's four 16-bit codes, which lie in two vectors: the low bytes, or the high ones. */
CPU_INLINE vec_bits bytes_of_codes(const vec_bits codes[2], uint32_t high)
{
    return pick_bytes(codes[0], 0x80800200 + high * 0x00000101) |
           pick_bytes(codes[1], 0x02008080 + high * 0x01010000);
}

CPU_INLINE void permute_iq2_xs(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[16], factors[2];
    load_words(sink, block, 2, 16, words);
    load_8_bytes(sink, block, 66, factors);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        const vec_bits low = bytes_of_codes(&words[2 * g], 0),
                       high = bytes_of_codes(&words[2 * g], 1);
        number_eights(&packed_iq2_xs, (grid_indices){9, low, {bytes_with(high, EACH_BYTE)}},
                      group.codes);
        set_two_multipliers(&group, factors[g / 4] >> g % 4 * 8);
        take_levels(sink, &packed_iq2_xs, CODES_7BIT_PLUS, &group,
                    complete_signs(move_bits(high, 1, 0, 0x7f)), 74);
    }
}

CPU_INLINE void permute_iq2_xxs(const uint8_t *block, group_sink *sink)
{
    lane_group group;
    group.scale = load_scale(sink, block, 0) / 8;
    vec_bits words[16];
    load_words(sink, block, 2, 16, words);
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        number_eights(&packed_iq2_xxs, (grid_indices){8, words[2 * g], {0}}, group.codes);
        set_one_multiplier(&group, words[2 * g + 1]);
        take_levels(sink, &packed_iq2_xxs, CODES_SIGNED_TIMES, &group,
                    spread_signs(words[2 * g + 1]), 66);
    }
}
