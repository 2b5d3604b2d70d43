/* The primitives of NEON with the dot-product extension; avx2/vector.h describes each. A partial is
 * one int32. Both sides of SDOT are signed, which suits every unsigned code too: none is above 127.
 */
#pragma once

#include <arm_neon.h>

#include "backend/cpu/kernels.h"
#include "format/scalar.h"

enum { VEC_LANES = 4, VEC_REGISTERS = 32 };
typedef float vec_float __attribute__((vector_size(16)));
typedef uint32_t vec_bits __attribute__((vector_size(16)));
typedef int32_t vec_int __attribute__((vector_size(16)));
typedef int16_t vec_shorts __attribute__((vector_size(16)));
typedef int8_t vec_bytes __attribute__((vector_size(16)));

#define VEC_HOLD(vector) __asm__("" : "+w"(vector))
#define VEC_ACCUMULATE(sum, a, b)                                                                  \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b))

CPU_INLINE vec_float vec_splat(float value)
{
    return vdupq_n_f32(value);
}

CPU_INLINE vec_float vec_fma(vec_float a, vec_float b, vec_float c)
{
    return vfmaq_f32(c, a, b);
}

CPU_INLINE vec_float vec_fnma(vec_float a, vec_float b, vec_float c)
{
    return vfmsq_f32(c, a, b);
}

CPU_INLINE vec_float vec_load_halves(const void *halves)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(halves)));
}

CPU_INLINE vec_float vec_from_halves(vec_bits halves)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(halves)));
}

CPU_INLINE vec_float vec_widen_halves(vec_shorts halves, bool second)
{
    const float16x8_t all = vreinterpretq_f16_s16(halves);
    return second ? vcvt_high_f32_f16(all) : vcvt_f32_f16(vget_low_f16(all));
}

CPU_INLINE vec_int vec_bytes_to_int(const void *bytes)
{
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(load_u32(bytes))))));
}

CPU_INLINE vec_shorts vec_bytes_to_shorts(const void *bytes)
{
    return vmovl_s8(vld1_s8(bytes));
}

CPU_INLINE vec_bits vec_shorts_to_bits(const void *shorts)
{
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(shorts)));
}

CPU_INLINE vec_bits vec_splat_16_bytes(const void *bytes)
{
    return (vec_bits)vld1q_u8(bytes);
}

CPU_INLINE vec_shorts vec_split_byte_pairs(const void *pairs)
{
    const int8x8_t odd_then_even = {1, 3, 5, 7, 0, 2, 4, 6};
    return vshll_n_s8(vtbl1_s8(vld1_s8(pairs), odd_then_even), 7);
}

CPU_INLINE vec_float vec_alternate(vec_float a, vec_float b, bool odd)
{
    return odd ? vuzp2q_f32(a, b) : vuzp1q_f32(a, b);
}

CPU_INLINE vec_float vec_sum_rows(const float *rows)
{
    float64x2_t fours[4]; /* a row's four sums, as two pairs */
    CPU_UNROLL
    for (int i = 0; i < 4; i++, rows += NUMERICS_LANES)
        fours[i] = (float64x2_t)((vld1q_f32(rows) + vld1q_f32(rows + 8)) +
                                 (vld1q_f32(rows + 4) + vld1q_f32(rows + 12)));
    vec_float twos[2];
    CPU_UNROLL
    for (int i = 0; i < 2; i++)
        twos[i] = (vec_float)vzip1q_f64(fours[2 * i], fours[2 * i + 1]) +
                  (vec_float)vzip2q_f64(fours[2 * i], fours[2 * i + 1]);
    return vpaddq_f32(twos[0], twos[1]);
}

CPU_INLINE void vec_transpose_words(const vec_bits in[4], vec_bits out[4])
{
    const vec_bits a = vzip1q_u32(in[0], in[2]), b = vzip2q_u32(in[0], in[2]);
    const vec_bits c = vzip1q_u32(in[1], in[3]), d = vzip2q_u32(in[1], in[3]);
    out[0] = vzip1q_u32(a, c);
    out[1] = vzip2q_u32(a, c);
    out[2] = vzip1q_u32(b, d);
    out[3] = vzip2q_u32(b, d);
}

CPU_INLINE void vec_transpose(const uint8_t *first, size_t row_bytes, vec_bits out[4])
{
    vec_bits rows[4];
    CPU_UNROLL
    for (size_t i = 0; i < 4; i++)
        rows[i] = vec_splat_16_bytes(first + i * row_bytes);
    vec_transpose_words(rows, out);
}

CPU_INLINE vec_bits vec_gather(const void *const from[VEC_LANES])
{
    return (vec_bits){load_u32(from[0]), load_u32(from[1]), load_u32(from[2]), load_u32(from[3])};
}

CPU_INLINE void vec_gather_pairs(const void *const from[VEC_LANES], vec_bits out[2])
{
    const vec_bits a = (vec_bits)vcombine_u8(vld1_u8(from[0]), vld1_u8(from[1]));
    const vec_bits b = (vec_bits)vcombine_u8(vld1_u8(from[2]), vld1_u8(from[3]));
    out[0] = vuzp1q_u32(a, b);
    out[1] = vuzp2q_u32(a, b);
}

/* Any index from 16 up gives zero here. The kernels have none between 16 and 127. */
CPU_INLINE vec_bits vec_shuffle_bytes(vec_bits table, vec_bits indices)
{
    return (vec_bits)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

/* As move_bits in vector/integer_sink.h. Bytes shift by themselves here, so some need no mask. */
#define VEC_MOVES_BITS
CPU_INLINE vec_bits vec_move_bits(vec_bits words, int from, int to, uint8_t mask)
{
    const uint8x16_t bytes = (uint8x16_t)words;
    const uint8x16_t moved = from > to ? bytes >> (from - to) : bytes << (to - from);
    const uint8_t left = (uint8_t)(from > to ? 0xff >> (from - to) : 0xff << (to - from));
    return (vec_bits)(left & ~mask ? moved & mask : moved);
}

CPU_INLINE vec_bits vec_negate_bytes(vec_bits bytes, vec_bits flags)
{
    const vec_bytes kept = (vec_bytes)flags == 0;
    return (vec_bits)(kept - ((vec_bytes)bytes ^ kept));
}

CPU_INLINE vec_bits vec_splat_word(const void *word)
{
    return vdupq_n_u32(load_u32(word));
}

CPU_INLINE vec_bits vec_splat_for_eights(const uint8_t *word, size_t step)
{
    (void)step;
    return vec_splat_word(word);
}

CPU_INLINE int vec_partial_steps(int largest)
{
    return INT32_MAX / (4 * largest * 127);
}

/* SDOT can take its inputs from one word of a vector, so one load serves four steps and nothing is
 * broadcast. */
#define VEC_OWN_INPUT
typedef struct {
    vec_bytes words;
    int index; /* a constant, once the loops are unrolled */
} vec_input;

CPU_INLINE vec_input vec_input_word(const cpu_int8_block *block, int word)
{
    return (vec_input){vld1q_s8(block->values + word / 4 * 16), word % 4};
}

CPU_INLINE vec_bits dot_input(vec_bits partial, vec_bits weights, vec_input inputs)
{
    const vec_int sum = (vec_int)partial;
    const vec_bytes w = (vec_bytes)weights, x = inputs.words;
    return (vec_bits)(inputs.index == 0   ? vdotq_laneq_s32(sum, w, x, 0)
                      : inputs.index == 1 ? vdotq_laneq_s32(sum, w, x, 1)
                      : inputs.index == 2 ? vdotq_laneq_s32(sum, w, x, 2)
                                          : vdotq_laneq_s32(sum, w, x, 3));
}

CPU_INLINE vec_bits dot_vector(vec_bits partial, vec_bits weights, vec_bits inputs)
{
    return (vec_bits)vdotq_s32((vec_int)partial, (vec_bytes)weights, (vec_bytes)inputs);
}

/* These take a vec_input or a vec_bits, which are one type on x86. */
#define vec_dot4(partial, weights, inputs)                                                         \
    _Generic(inputs, vec_input : dot_input, default : dot_vector)(partial, weights, inputs)
#define vec_first_dot4(weights, inputs) vec_dot4((vec_bits){0}, weights, inputs)
#define vec_signed_dot4(sum, weights, inputs) ((vec_int)vec_dot4((vec_bits)(sum), weights, inputs))

CPU_INLINE vec_bits scale_bias(vec_int sum, int zero)
{
    return (vec_bits)(zero < 32 ? sum >> __builtin_ctz(32u / (unsigned)zero) : sum * (zero / 32));
}

CPU_INLINE vec_bits vec_bias(const int16_t bias[2], int zero)
{
    return scale_bias(vpaddlq_s16((vec_shorts)vec_splat_word(bias)), zero);
}

CPU_INLINE vec_bits vec_block_bias(const cpu_int8_block *block, int zero)
{
    const int16x4_t all = vld1_s16((const int16_t *)block->bias);
    return scale_bias(vdupq_n_s32(vaddlv_s16(all)), zero);
}

CPU_INLINE vec_bits vec_multiplier(vec_int values)
{
    return (vec_bits)values;
}

#define VEC_MULTIPLIER_PICKS 0x80808000

CPU_INLINE vec_int vec_total_times(vec_bits partial, vec_bits multiplier)
{
    return (vec_int)(partial * multiplier);
}

CPU_INLINE vec_int vec_total(vec_bits partial)
{
    return (vec_int)partial;
}

CPU_INLINE vec_bits vec_signed_weights(vec_bits bytes)
{
    return bytes;
}

CPU_INLINE vec_int vec_signed_start(const cpu_int8_block *block)
{
    (void)block;
    return (vec_int){0};
}
