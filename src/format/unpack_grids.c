/* Formats whose codes pick runs of 4 or 8 weights from a grid. Their factors are odd numbers over a
 * power of two, which moves into the scale without rounding. A run is 8 bytes in one integer. */
#include "format/grids.h"
#include "format/scalar.h"
#include "format/unpack.h"

#define EACH_BYTE UINT64_C(0x0101010101010101)

static void set_odd_multipliers(format_group *group, float scale, uint32_t first, uint32_t second)
{
    set_group(group, scale, (int)(2 * first + 1), (int)(2 * second + 1));
}

/* Bit i of `signs` negates byte i. No magnitude is zero, so no carry leaves a byte. */
static void put_signed(format_group *group, int run, uint64_t magnitudes, uint32_t signs)
{
    const uint64_t own_bit = signs * EACH_BYTE & UINT64_C(0x8040201008040201);
    const uint64_t negative = (own_bit + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE;
    const uint64_t values = (magnitudes ^ negative * 0xff) + negative;
    memcpy(group->values + 8 * run, &values, sizeof values);
}

/* Seven signs are stored, and the eighth makes the number of negatives even. */
static uint32_t complete_signs(uint32_t bits)
{
    const uint32_t seven = bits & 0x7f;
    return seven | (uint32_t)__builtin_parity(seven) << 7;
}

static uint64_t join(uint32_t low, uint32_t high)
{
    return low | (uint64_t)high << 32;
}

/* f16 scale, 64 indices, 8 bytes of their ninth bits, 32 of signs, a nibble of factor per group. */
void unpack_iq3_s(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block));
    for (int g = 0; g < 8; g++) {
        const uint32_t factor = load_u32(block + 106) >> 4 * g & 15;
        set_odd_multipliers(&groups[g], scale, factor, factor);
        for (int run = 0; run < 4; run++) {
            const uint8_t *index = block + 2 + 8 * g + 2 * run;
            const int ninth = block[66 + g] >> 2 * run;
            put_signed(&groups[g], run,
                       join(grid_iq3_s[index[0] | (ninth & 1) << 8],
                            grid_iq3_s[index[1] | (ninth & 2) << 7]),
                       block[74 + 4 * g + run]);
        }
    }
}

/* 64 indices, then a word for each group: four times 7 signs, and a 4-bit factor. */
static void unpack_lattice(const uint8_t *codes, float scale, format_group *groups)
{
    for (int g = 0; g < 8; g++) {
        const uint32_t word = load_u32(codes + 64 + 4 * g);
        set_odd_multipliers(&groups[g], scale, word >> 28, word >> 28);
        for (int run = 0; run < 4; run++) {
            const uint8_t *index = codes + 8 * g + 2 * run;
            put_signed(&groups[g], run, join(grid_iq3_xxs[index[0]], grid_iq3_xxs[index[1]]),
                       complete_signs(word >> 7 * run));
        }
    }
}

void unpack_iq3_xxs(const uint8_t *block, format_group *groups)
{
    unpack_lattice(block + 2, half_to_float(load_u16(block)) / 4, groups);
}

/* The same with its f16 scale last, and values half as large. */
void unpack_e8(const uint8_t *block, format_group *groups)
{
    unpack_lattice(block, half_to_float(load_u16(block + 96)) / 8, groups);
}

/* f16 scale, 32 indices, 32 bytes of signs, 8 of the indices' top bit pairs, 8 of 4-bit factors. */
void unpack_iq2_s(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block)) / 8;
    for (int g = 0; g < 8; g++) {
        set_odd_multipliers(&groups[g], scale, block[74 + g] & 15, block[74 + g] >> 4);
        for (int run = 0; run < 4; run++) {
            const int index = block[2 + 4 * g + run] | (block[66 + g] >> 2 * run & 3) << 8;
            put_signed(&groups[g], run, grid_iq2_s[index], block[34 + 4 * g + run]);
        }
    }
}

/* f16 scale, 32 codes that are a 9-bit index below 7 signs, 8 bytes of 4-bit factors. */
void unpack_iq2_xs(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block)) / 8;
    for (int g = 0; g < 8; g++) {
        set_odd_multipliers(&groups[g], scale, block[66 + g] & 15, block[66 + g] >> 4);
        for (int run = 0; run < 4; run++) {
            const uint32_t code = load_u16(block + 2 + 8 * g + 2 * run);
            put_signed(&groups[g], run, grid_iq2_xs[code & 511], complete_signs(code >> 9));
        }
    }
}

/* f16 scale, then for each group 4 indices and a word like IQ3_XXS's. */
void unpack_iq2_xxs(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block)) / 8;
    for (int g = 0; g < 8; g++) {
        const uint8_t *index = block + 2 + 8 * g;
        const uint32_t word = load_u32(index + 4);
        set_odd_multipliers(&groups[g], scale, word >> 28, word >> 28);
        for (int run = 0; run < 4; run++)
            put_signed(&groups[g], run, grid_iq2_xxs[index[run]], complete_signs(word >> 7 * run));
    }
}

/* A weight is -1, 0 or 1, moved up or down by an eighth. This counts in eighths, from 128 so that
 * no borrow leaves a byte. */
static void put_ternary(format_group *group, int run, uint32_t index, bool down)
{
    const uint64_t raised = 8 * grid_iq1[index] + (down ? 128 - 9 : 128 - 7) * EACH_BYTE;
    const uint64_t values = raised ^ 0x80 * EACH_BYTE;
    memcpy(group->values + 8 * run, &values, sizeof values);
}

/* f16 scale, 32 indices, then 16 bits for each group: the top 3 bits of its four indices, a 3-bit
 * factor and the direction. */
void unpack_iq1_s(const uint8_t *block, format_group *groups)
{
    const float scale = half_to_float(load_u16(block)) / 8;
    for (int g = 0; g < 8; g++) {
        const uint32_t bits = load_u16(block + 34 + 2 * g);
        set_odd_multipliers(&groups[g], scale, bits >> 12 & 7, bits >> 12 & 7);
        for (int run = 0; run < 4; run++)
            put_ternary(&groups[g], run, block[2 + 4 * g + run] | (bits >> 3 * run & 7) << 8,
                        bits >> 15);
    }
}

/* 32 indices, a nibble for each (its top 3 bits and the direction), then four times 16 bits: four
 * 3-bit factors below a nibble of the f16 scale. */
void unpack_iq1_m(const uint8_t *block, format_group *groups)
{
    int half = 0;
    for (int i = 0; i < 4; i++)
        half |= block[49 + 2 * i] >> 4 << 4 * i;
    const float scale = half_to_float((uint16_t)half) / 8;
    for (int g = 0; g < 8; g++) {
        const uint32_t factors = load_u16(block + 48 + g / 2 * 2) >> g % 2 * 6;
        set_odd_multipliers(&groups[g], scale, factors & 7, factors >> 3 & 7);
        for (int run = 0; run < 4; run++) {
            const uint32_t nibble = load_u16(block + 32 + 2 * g) >> 4 * run;
            put_ternary(&groups[g], run, block[4 * g + run] | (nibble & 7) << 8, nibble & 8);
        }
    }
}
