#include "format/unpack.h"

#include "format/scalar.h"

static void set_scales(format_group *group, float scale, float offset)
{
    group->multiplier[0] = group->multiplier[1] = 1;
    group->scale = scale;
    group->offset = offset;
}

/* f16 scale, 32 signed bytes. */
void unpack_q8_0(const uint8_t *block, format_group *groups)
{
    set_scales(groups, half_to_float(load_u16(block)), 0);
    memcpy(groups->values, block + 2, FORMAT_GROUP);
}

/* f16 scale, 16 bytes of nibbles. */
void unpack_q4_0(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block));
    set_scales(groups, scale, 8 * scale);
    split_nibbles(block + 2, groups->values);
}

/* f16 scale, 32 fifth bits, 16 bytes of nibbles. */
void unpack_q5_0(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block));
    set_scales(groups, scale, 16 * scale);
    split_nibbles(block + 6, groups->values);
    for (int i = 0; i < FORMAT_GROUP; i++)
        groups->values[i] |= (int8_t)((block[2 + i / 8] >> i % 8 & 1) << 4);
}

/* The part that Q4_K and Q5_K share. The block opens with an f16 scale, an f16 minimum and 12
 * bytes that hold a 6-bit factor of each for every group. Two groups share 32 bytes of nibbles. */
static void unpack_k_nibbles(const uint8_t *block, const uint8_t *restrict nibbles,
                             format_group *restrict groups)
{
    const float scale = half_to_float(load_u16(block));
    const float minimum = half_to_float(load_u16(block + 2));
    const uint8_t *packed = block + 4;
    for (int g = 0; g < 4; g++) {
        const int scales = packed[g], minimums = packed[g + 4], rest = packed[g + 8];
        set_scales(&groups[g], scale * (float)(scales & 63), minimum * (float)(minimums & 63));
        set_scales(&groups[g + 4], scale * (float)((rest & 15) | scales >> 6 << 4),
                   minimum * (float)(rest >> 4 | minimums >> 6 << 4));
    }
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < FORMAT_GROUP; i++)
            groups[g].values[i] = (int8_t)(nibbles[g / 2 * 32 + i] >> g % 2 * 4 & 15);
}

void unpack_q4_k(const uint8_t *block, format_group *groups)
{
    unpack_k_nibbles(block, block + 16, groups);
}

/* Before the nibbles come 32 bytes, whose bit g is the fifth bit in group g. */
void unpack_q5_k(const uint8_t *block, format_group *groups)
{
    unpack_k_nibbles(block, block + 48, groups);
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < FORMAT_GROUP; i++)
            groups[g].values[i] |= (int8_t)((block[16 + i] >> g & 1) << 4);
}

/* 128 bytes of low nibbles, 64 of top bit pairs, 16 signed multipliers, f16 scale. */
void unpack_q6_k(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block + 208));
    for (int g = 0; g < 8; g++) {
        const int half = g / 4, quarter = g % 4;
        const uint8_t *low = block + 64 * half + 32 * (quarter % 2);
        const uint8_t *high = block + 128 + 32 * half;
        set_scales(&groups[g], scale, 0);
        memcpy(groups[g].multiplier, block + 192 + 2 * g, 2);
        for (int i = 0; i < FORMAT_GROUP; i++) {
            const int code = (low[i] >> quarter / 2 * 4 & 15) | (high[i] >> 2 * quarter & 3) << 4;
            groups[g].values[i] = (int8_t)(code - 32);
        }
    }
}
