/* Integer formats whose codes pick runs of weights from a grid, as in src/format/unpack_grids.c. */
#pragma once

#include "backend/cuda/kernels/unpack_codes.cuh"

DEVICE void set_odd_multipliers(weight_group &w, float scale, uint32_t first, uint32_t second)
{
    w.scale = scale;
    w.multiplier[0] = (int)(2 * first + 1);
    w.multiplier[1] = (int)(2 * second + 1);
}

DEVICE uint2 grid_run(const uint64_t *grid, uint32_t index)
{
    return __ldg((const uint2 *)grid + index);
}

DEVICE uint2 grid_runs(const uint32_t *grid, uint32_t first, uint32_t second)
{
    return make_uint2(__ldg(grid + first), __ldg(grid + second));
}

/* Bit i of `signs` negates byte i. No magnitude is zero, so no carry leaves a byte. */
DEVICE void put_signed(weight_group &w, int run, uint2 magnitudes, uint32_t signs)
{
    const uint32_t first = spread_bits(signs), second = spread_bits(signs >> 4);
    w.values[2 * run] = (magnitudes.x ^ first * 0xff) + first;
    w.values[2 * run + 1] = (magnitudes.y ^ second * 0xff) + second;
}

DEVICE uint32_t complete_signs(uint32_t bits)
{
    const uint32_t seven = bits & 0x7f;
    return seven | (uint32_t)__popc(seven) << 7;
}

DEVICE void unpack_iq3_s(weight_group &w, stored_block<false> block, uint32_t g,
                         const card_codebooks *books)
{
    const uint32_t factor = read_32(block, 106) >> 4 * g & 15;
    const uint32_t ninth = block.bytes[66 + g], signs = read_32(block, 74 + 4 * g);
    uint32_t indices[2];
    read_words(indices, block, 2 + 8 * g);
    set_odd_multipliers(w, read_half(block, 0), factor, factor);
#pragma unroll
    for (int run = 0; run < 4; run++) {
        const uint32_t pair = indices[run / 2] >> run % 2 * 16, tops = ninth >> 2 * run;
        put_signed(w, run,
                   grid_runs(books->iq3_s, byte_of(pair, 0) | (tops & 1) << 8,
                             byte_of(pair, 1) | (tops & 2) << 7),
                   signs >> 8 * run);
    }
}

/* IQ3_XXS and E8, whose codes start at `offset`. */
DEVICE void unpack_lattice(weight_group &w, stored_block<false> block, uint32_t offset, uint32_t g,
                           float scale, const card_codebooks *books)
{
    const uint32_t word = read_32(block, offset + 64 + 4 * g);
    uint32_t indices[2];
    read_words(indices, block, offset + 8 * g);
    set_odd_multipliers(w, scale, word >> 28, word >> 28);
#pragma unroll
    for (int run = 0; run < 4; run++) {
        const uint32_t pair = indices[run / 2] >> run % 2 * 16;
        put_signed(w, run, grid_runs(books->iq3_xxs, byte_of(pair, 0), byte_of(pair, 1)),
                   complete_signs(word >> 7 * run));
    }
}

DEVICE void unpack_iq2_s(weight_group &w, stored_block<false> block, uint32_t g,
                         const card_codebooks *books)
{
    const uint32_t indices = read_32(block, 2 + 4 * g), signs = read_32(block, 34 + 4 * g);
    const uint32_t tops = block.bytes[66 + g], factors = block.bytes[74 + g];
    set_odd_multipliers(w, read_half(block, 0) * 0.125f, factors & 15, factors >> 4);
#pragma unroll
    for (int run = 0; run < 4; run++)
        put_signed(w, run,
                   grid_run(books->iq2_s, byte_of(indices, run) | (tops >> 2 * run & 3) << 8),
                   signs >> 8 * run);
}

DEVICE void unpack_iq2_xs(weight_group &w, stored_block<false> block, uint32_t g,
                          const card_codebooks *books)
{
    const uint32_t factors = block.bytes[66 + g];
    uint32_t codes[2];
    read_words(codes, block, 2 + 8 * g);
    set_odd_multipliers(w, read_half(block, 0) * 0.125f, factors & 15, factors >> 4);
#pragma unroll
    for (int run = 0; run < 4; run++) {
        const uint32_t code = codes[run / 2] >> run % 2 * 16;
        put_signed(w, run, grid_run(books->iq2_xs, code & 511), complete_signs(code >> 9));
    }
}

DEVICE void unpack_iq2_xxs(weight_group &w, stored_block<false> block, uint32_t g,
                           const card_codebooks *books)
{
    uint32_t words[2];
    read_words(words, block, 2 + 8 * g);
    set_odd_multipliers(w, read_half(block, 0) * 0.125f, words[1] >> 28, words[1] >> 28);
#pragma unroll
    for (int run = 0; run < 4; run++)
        put_signed(w, run, grid_run(books->iq2_xxs, byte_of(words[0], run)),
                   complete_signs(words[1] >> 7 * run));
}

DEVICE void put_ternary(weight_group &w, int run, uint2 codes, bool down)
{
    w.values[2 * run] = lower_bytes(8 * codes.x, down ? 9 : 7);
    w.values[2 * run + 1] = lower_bytes(8 * codes.y, down ? 9 : 7);
}

DEVICE void unpack_iq1_s(weight_group &w, stored_block<false> block, uint32_t g,
                         const card_codebooks *books)
{
    const uint32_t indices = read_32(block, 2 + 4 * g), bits = read_16(block, 34 + 2 * g);
    set_odd_multipliers(w, read_half(block, 0) * 0.125f, bits >> 12 & 7, bits >> 12 & 7);
#pragma unroll
    for (int run = 0; run < 4; run++)
        put_ternary(w, run,
                    grid_run(books->iq1, byte_of(indices, run) | (bits >> 3 * run & 7) << 8),
                    bits >> 15);
}

DEVICE void unpack_iq1_m(weight_group &w, stored_block<false> block, uint32_t g,
                         const card_codebooks *books)
{
    uint32_t tail[2];
    read_words(tail, block, 48);
    const uint32_t half = (tail[0] >> 12 & 0xf) | (tail[0] >> 24 & 0xf0) | (tail[1] >> 4 & 0xf00) |
                          (tail[1] >> 16 & 0xf000);
    const uint32_t factors = (g < 4 ? tail[0] : tail[1]) >> (g / 2 % 2 * 16 + g % 2 * 6);
    const uint32_t indices = read_32(block, 4 * g), nibbles = read_16(block, 32 + 2 * g);
    set_odd_multipliers(w, widen_half(half) * 0.125f, factors & 7, factors >> 3 & 7);
#pragma unroll
    for (int run = 0; run < 4; run++) {
        const uint32_t nibble = nibbles >> 4 * run;
        put_ternary(w, run, grid_run(books->iq1, byte_of(indices, run) | (nibble & 7) << 8),
                    nibble & 8);
    }
}
