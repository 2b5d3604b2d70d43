/* Integer formats with one code for each weight. The layouts are described in src/format. */
#pragma once

#include "backend/cuda/kernels/stored.cuh"

/* A format_group, with four values in each word. */
struct weight_group {
    uint32_t values[8];
    int multiplier[2], minimum[2];
    float scale, offset;
};

DEVICE void split_nibbles(weight_group &w, stored_block<false> block, uint32_t offset)
{
    uint32_t words[4];
    read_words(words, block, offset);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        w.values[i] = words[i] & 15 * EACH_BYTE;
        w.values[i + 4] = words[i] >> 4 & 15 * EACH_BYTE;
    }
}

DEVICE void add_fifth_bits(weight_group &w, uint32_t bits)
{
#pragma unroll
    for (int i = 0; i < 8; i++)
        w.values[i] |= spread_bits(bits >> 4 * i) << 4;
}

/* Q4_0 and Q5_0. */
template <int BITS> DEVICE void unpack_centred(weight_group &w, stored_block<false> block)
{
    w.scale = read_half(block, 0);
    w.offset = (1 << (BITS - 1)) * w.scale;
    split_nibbles(w, block, BITS == 5 ? 6 : 2);
    if (BITS == 5)
        add_fifth_bits(w, read_32(block, 2));
}

/* Q4_1 and Q5_1. */
template <int BITS> DEVICE void unpack_shifted(weight_group &w, stored_block<false> block)
{
    const uint32_t halves = read_32(block, 0);
    w.scale = widen_half(halves);
    w.offset = -widen_half(halves >> 16);
    split_nibbles(w, block, BITS == 5 ? 8 : 4);
    if (BITS == 5)
        add_fifth_bits(w, read_32(block, 4));
}

/* Q4_K and Q5_K. Here and below, the group is 4 * half + quarter of its block. */
template <int BITS, bool ALIGNED>
DEVICE void unpack_k_nibbles(weight_group &w, stored_block<ALIGNED> block, uint32_t half,
                             uint32_t quarter)
{
    uint32_t head[4];
    read_words(head, block, 0);
    const uint32_t low = 15 * EACH_BYTE, top = 0x30 * EACH_BYTE;
    const uint32_t scales = half ? (head[3] & low) | (head[1] >> 2 & top) : head[1] & (low | top);
    const uint32_t minimums =
        half ? (head[3] >> 4 & low) | (head[2] >> 2 & top) : head[2] & (low | top);
    w.scale = widen_half(head[0]) * (float)(int)byte_of(scales, quarter);
    w.offset = widen_half(head[0] >> 16) * (float)(int)byte_of(minimums, quarter);

    read_words(w.values, block, (BITS == 5 ? 48 : 16) + 64 * half + quarter / 2 * 32);
#pragma unroll
    for (int i = 0; i < 8; i++)
        w.values[i] = w.values[i] >> quarter % 2 * 4 & low;
    if (BITS == 5) {
        uint32_t fifth[8];
        read_words(fifth, block, 16);
#pragma unroll
        for (int i = 0; i < 8; i++)
            w.values[i] |= (fifth[i] >> 4 * half) << (4 - quarter) & 16 * EACH_BYTE;
    }
}

DEVICE void unpack_q6_k(weight_group &w, stored_block<false> block, uint32_t half, uint32_t quarter)
{
    uint32_t low[8], high[8];
    read_words(low, block, 64 * half + quarter % 2 * 32);
    read_words(high, block, 128 + 32 * half);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const uint32_t top = __funnelshift_l(high[i], high[i], 4 - 2 * quarter);
        w.values[i] = lower_bytes(
            (low[i] >> quarter / 2 * 4 & 15 * EACH_BYTE) | (top & 0x30 * EACH_BYTE), 32);
    }
    const uint32_t multipliers = read_32(block, 192 + 8 * half + quarter / 2 * 4);
    w.multiplier[0] = (int8_t)byte_of(multipliers, quarter % 2 * 2);
    w.multiplier[1] = (int8_t)byte_of(multipliers, quarter % 2 * 2 + 1);
    w.scale = read_half(block, 208);
}

DEVICE void take_bit_pairs(weight_group &w, stored_block<false> block, uint32_t offset,
                           uint32_t quarter)
{
    read_words(w.values, block, offset);
#pragma unroll
    for (int i = 0; i < 8; i++)
        w.values[i] = w.values[i] >> 2 * quarter & 3 * EACH_BYTE;
}

DEVICE void unpack_q2_k(weight_group &w, stored_block<false> block, uint32_t half, uint32_t quarter)
{
    const uint32_t factors = read_32(block, 8 * half + quarter / 2 * 4) >> quarter % 2 * 16;
    const uint32_t halves = read_32(block, 80);
    take_bit_pairs(w, block, 16 + 32 * half, quarter);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        w.multiplier[i] = (int)(factors >> 8 * i & 15);
        w.minimum[i] = (int)(factors >> (8 * i + 4) & 15);
    }
    w.scale = widen_half(halves);
    w.offset = widen_half(halves >> 16);
}

DEVICE void unpack_q3_k(weight_group &w, stored_block<false> block, uint32_t half, uint32_t quarter)
{
    uint32_t third[8];
    read_words(third, block, 0);
    take_bit_pairs(w, block, 32 + 32 * half, quarter);
#pragma unroll
    for (int i = 0; i < 8; i++)
        w.values[i] =
            lower_bytes(w.values[i] | ((third[i] >> 4 * half) >> quarter & EACH_BYTE) << 2, 4);
    const uint32_t low = read_32(block, 96 + quarter / 2 * 4) >> 4 * half & 15 * EACH_BYTE;
    const uint32_t top = read_32(block, 104) >> (4 * half + quarter / 2 * 2) & 3 * EACH_BYTE;
#pragma unroll
    for (int i = 0; i < 2; i++)
        w.multiplier[i] = (int)byte_of(low | top << 4, quarter % 2 * 2 + i) - 32;
    w.scale = read_half(block, 108);
}

/* The levels of the four lowest nibbles. A permutation picks among 8 bytes, so it takes three. */
DEVICE uint32_t pick_levels(uint4 levels, uint32_t nibbles)
{
    const uint32_t within = nibbles & 0x7777;
    return __byte_perm(__byte_perm(levels.x, levels.y, within),
                       __byte_perm(levels.z, levels.w, within), 0x3210 | (nibbles >> 1 & 0x4444));
}

DEVICE void look_up_nibbles(weight_group &w, stored_block<false> block, uint32_t offset,
                            const int8_t *table)
{
    const uint4 levels = __ldg((const uint4 *)table);
    uint32_t words[4];
    read_words(words, block, offset);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint32_t first = pick_levels(levels, words[i]);
        const uint32_t second = pick_levels(levels, words[i] >> 16);
        w.values[i] = __byte_perm(first, second, 0x6420);
        w.values[i + 4] = __byte_perm(first, second, 0x7531);
    }
}

DEVICE void unpack_mxfp4(weight_group &w, stored_block<false> block, const card_codebooks *books)
{
    const uint32_t exponent = block.bytes[0];
    w.scale = float_from_bits(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
    look_up_nibbles(w, block, 1, books->fp4);
}

DEVICE void unpack_iq4_xs(weight_group &w, stored_block<false> block, uint32_t g,
                          const card_codebooks *books)
{
    uint32_t head[2];
    read_words(head, block, 0);
    w.scale = widen_half(head[0]);
    w.multiplier[0] = w.multiplier[1] =
        (int)((head[1] >> 4 * g & 15) | (head[0] >> (16 + 2 * g) & 3) << 4) - 32;
    look_up_nibbles(w, block, 8 + 16 * g, books->iq4);
}

DEVICE void unpack_int4(weight_group &w, stored_block<false> block)
{
    uint32_t words[4];
    read_words(words, block, 0);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint32_t even = lower_bytes(words[i] & 15 * EACH_BYTE, 8);
        const uint32_t odd = lower_bytes(words[i] >> 4 & 15 * EACH_BYTE, 8);
        w.values[2 * i] = __byte_perm(even, odd, 0x5140);
        w.values[2 * i + 1] = __byte_perm(even, odd, 0x7362);
    }
}

/* int2 and int3. */
template <int BITS>
DEVICE void unpack_narrow(weight_group &w, stored_block<false> block, uint32_t g)
{
    uint32_t pairs[2];
    read_words(pairs, block, 8 * g);
    const uint32_t third = BITS == 3 ? read_32(block, 16 + 4 * g) : 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        w.values[i] = lower_bytes(spread_pairs(byte_of(pairs[i / 4], i % 4)) |
                                      spread_bits(third >> 4 * i) << 2,
                                  1 << (BITS - 1));
}
