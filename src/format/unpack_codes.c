/* Formats with one code for each weight, beyond those in unpack.c. */
#include "format/grids.h"
#include "format/scalar.h"
#include "format/unpack.h"

/* The nibbles lie as for split_nibbles. */
static void look_up_nibbles(const uint8_t *restrict bytes, const int8_t *restrict levels,
                            int8_t *restrict values)
{
    for (int i = 0; i < 16; i++) {
        values[i] = levels[bytes[i] & 15];
        values[i + 16] = levels[bytes[i] >> 4];
    }
}

/* Q4_1 and Q5_1 open with an f16 scale and an f16 that is added to every weight. */
static void unpack_shifted(const uint8_t *block, const uint8_t *restrict nibbles,
                           format_group *restrict group)
{
    set_group(group, half_to_float(load_u16(block)), 1, 1);
    group->offset = -half_to_float(load_u16(block + 2));
    split_nibbles(nibbles, group->values);
}

void unpack_q4_1(const uint8_t *block, format_group *groups)
{
    unpack_shifted(block, block + 4, groups);
}

/* Before the nibbles come 32 fifth bits. */
void unpack_q5_1(const uint8_t *block, format_group *groups)
{
    const uint32_t fifth = load_u32(block + 4);
    unpack_shifted(block, block + 8, groups);
    for (int i = 0; i < FORMAT_GROUP; i++)
        groups->values[i] |= (int8_t)((fifth >> i & 1) << 4);
}

/* Four groups share 32 bytes, and each has one bit pair of every byte. */
static void take_bit_pairs(const uint8_t *restrict bytes, int g, int8_t *restrict values)
{
    for (int i = 0; i < FORMAT_GROUP; i++)
        values[i] = (int8_t)(bytes[g / 4 * 32 + i] >> g % 4 * 2 & 3);
}

/* 16 bytes with a multiplier below a minimum, 64 of bit pairs, f16 scale, f16 for the minimums. */
void unpack_q2_k(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block + 80));
    const float offset = half_to_float(load_u16(block + 82));
    for (int g = 0; g < 8; g++) {
        const int first = block[2 * g], second = block[2 * g + 1];
        set_group(&groups[g], scale, first & 15, second & 15);
        groups[g].minimum[0] = (int8_t)(first >> 4);
        groups[g].minimum[1] = (int8_t)(second >> 4);
        groups[g].offset = offset;
        take_bit_pairs(block + 16, g, groups[g].values);
    }
}

/* Sixteen 6-bit numbers, stored plus 32: 8 bytes of low nibbles, then 4 of top bit pairs. */
static int q3_k_multiplier(const uint8_t *packed, int i)
{
    return ((packed[i % 8] >> i / 8 * 4 & 15) | (packed[8 + i % 4] >> i / 4 * 2 & 3) << 4) - 32;
}

/* 32 bytes whose bit g is the third bit in group g, 64 of bit pairs, 12 of multipliers, f16 scale.
 * Codes are stored plus 4. */
void unpack_q3_k(const uint8_t *restrict block, format_group *restrict groups)
{
    const float scale = half_to_float(load_u16(block + 108));
    for (int g = 0; g < 8; g++) {
        int8_t *values = groups[g].values;
        set_group(&groups[g], scale, q3_k_multiplier(block + 96, 2 * g),
                  q3_k_multiplier(block + 96, 2 * g + 1));
        take_bit_pairs(block + 32, g, values);
        for (int i = 0; i < FORMAT_GROUP; i++)
            values[i] = (int8_t)(values[i] + (block[i] >> g & 1) * 4 - 4);
    }
}

/* A byte of exponent, 16 bytes of nibbles. The levels are doubled, so the scale is 2^(byte - 128),
 * which is subnormal for bytes 0 and 1. */
void unpack_mxfp4(const uint8_t *block, format_group *groups)
{
    const uint32_t exponent = block[0];
    const uint32_t bits = exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23;
    set_group(groups, float_from_bits(bits), 1, 1);
    look_up_nibbles(block + 1, levels_fp4, groups->values);
}

/* f16 scale, 16 bytes of nibbles. */
void unpack_iq4_nl(const uint8_t *block, format_group *groups)
{
    set_group(groups, half_to_float(load_u16(block)), 1, 1);
    look_up_nibbles(block + 2, levels_iq4, groups->values);
}

/* f16 scale, eight multipliers plus 32 (2 bytes of top bit pairs, 4 of low nibbles), then 16 bytes
 * of nibbles for each group. */
void unpack_iq4_xs(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block));
    const uint32_t high = load_u16(block + 2), low = load_u32(block + 4);
    for (int g = 0; g < 8; g++) {
        const int multiplier = (int)((low >> 4 * g & 15) | (high >> 2 * g & 3) << 4) - 32;
        set_group(&groups[g], scale, multiplier, multiplier);
        look_up_nibbles(block + 8 + 16 * g, levels_iq4, groups[g].values);
    }
}
