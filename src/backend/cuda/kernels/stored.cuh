/* Reading a file's bytes, which are aligned to nothing, and working on four codes in one word. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

enum : uint32_t { EACH_BYTE = 0x01010101 };

/* A stored block, in global or shared memory. If ALIGNED, it starts on 16 bytes. */
template <bool ALIGNED> struct stored_block {
    const uint8_t *bytes;
};

/* Touches only the aligned words that hold a wanted byte. */
template <int N>
DEVICE void read_words(uint32_t (&words)[N], stored_block<false> block, uint32_t offset)
{
    const uint32_t skew = ((uint32_t)(uintptr_t)block.bytes + offset) % 4;
    const uint32_t *aligned = (const uint32_t *)(block.bytes + offset - skew);
#pragma unroll
    for (int i = 0; i < N; i++)
        words[i] = __funnelshift_r(aligned[i], aligned[i + 1 < N || skew ? i + 1 : i], 8 * skew);
}

/* The offset is a multiple of 16 too. */
template <int N>
DEVICE void read_words(uint32_t (&words)[N], stored_block<true> block, uint32_t offset)
{
#pragma unroll
    for (int i = 0; i < N; i += 4) {
        const uint4 four = *(const uint4 *)(block.bytes + offset + 4 * i);
        words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
    }
}

DEVICE uint32_t read_32(stored_block<false> block, uint32_t offset)
{
    uint32_t word[1];
    read_words(word, block, offset);
    return word[0];
}

DEVICE uint32_t read_16(stored_block<false> block, uint32_t offset)
{
    return block.bytes[offset] | (uint32_t)block.bytes[offset + 1] << 8;
}

DEVICE float read_half(stored_block<false> block, uint32_t offset)
{
    return widen_half(read_16(block, offset));
}

DEVICE float load_float(const uint8_t *bytes)
{
    return float_from_bits(read_32({bytes}, 0));
}

DEVICE uint32_t byte_of(uint32_t word, uint32_t index)
{
    return word >> 8 * index & 0xff;
}

/* Takes `amount` off each byte, leaving signed bytes. No byte may reach 128 + amount. */
DEVICE uint32_t lower_bytes(uint32_t word, uint32_t amount)
{
    return (word + (128 - amount) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
}

/* Byte i gets bit i. */
DEVICE uint32_t spread_bits(uint32_t bits)
{
    return (bits & 15) * 0x00204081 & EACH_BYTE;
}

/* Byte i gets pair i of a byte's bits. */
DEVICE uint32_t spread_pairs(uint32_t byte)
{
    const uint32_t twice = byte | byte << 12;
    return (twice | twice << 6) & 3 * EACH_BYTE;
}
