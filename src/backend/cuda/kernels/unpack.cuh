/* Unpacks each integer format of formats.h from its stored bytes. */
#pragma once

#include "backend/cuda/kernels/formats.h"
#include "backend/cuda/kernels/unpack_grids.cuh"

template <int FORMAT> struct integer_format;

#define DESCRIBE_FORMAT(ID, GROUPS, BYTES, FLAGS, ZERO_POINT)                                      \
    template <> struct integer_format<ID> {                                                        \
        static constexpr int id = ID, flags = FLAGS, zero_point = ZERO_POINT;                      \
        static constexpr uint32_t block_groups = GROUPS, block_bytes = BYTES;                      \
        static constexpr bool reads_aligned = (flags & WITH_ALIGNED_READS) != 0;                   \
        static constexpr bool has_offset = (flags & WITH_OFFSET) != 0,                             \
                              has_minimums = (flags & WITH_MINIMUMS) != 0,                         \
                              has_multipliers = (flags & WITH_MULTIPLIERS) != 0,                   \
                              has_scale_plane = (flags & WITH_PLANE) != 0;                         \
    };
INTEGER_FORMATS(DESCRIBE_FORMAT)
#undef DESCRIBE_FORMAT

/* Calls `visit` with the integer_format of that id. */
template <typename VISITOR> DEVICE void with_integer_format(uint32_t id, VISITOR visit)
{
#define VISIT_FORMAT(ID, ...)                                                                      \
    case ID:                                                                                       \
        visit(integer_format<ID>());                                                               \
        break;
    switch (id) {
        INTEGER_FORMATS(VISIT_FORMAT)
    }
#undef VISIT_FORMAT
}

/* Group 4 * half + quarter of one block. */
template <int FORMAT, bool ALIGNED>
DEVICE weight_group unpack_in_block(stored_block<ALIGNED> block, uint32_t half, uint32_t quarter,
                                    const card_codebooks *books)
{
    weight_group w = {{}, {1, 1}, {0, 0}, 1, 0};
    [[maybe_unused]] const uint32_t g = 4 * half + quarter;
    if constexpr (FORMAT == FORMAT_Q8_0) {
        w.scale = read_half(block, 0);
        read_words(w.values, block, 2);
    } else if constexpr (FORMAT == FORMAT_Q4_0 || FORMAT == FORMAT_Q5_0) {
        unpack_centred<FORMAT == FORMAT_Q4_0 ? 4 : 5>(w, block);
    } else if constexpr (FORMAT == FORMAT_Q4_1 || FORMAT == FORMAT_Q5_1) {
        unpack_shifted<FORMAT == FORMAT_Q4_1 ? 4 : 5>(w, block);
    } else if constexpr (FORMAT == FORMAT_Q4_K || FORMAT == FORMAT_Q5_K) {
        unpack_k_nibbles<FORMAT == FORMAT_Q4_K ? 4 : 5>(w, block, half, quarter);
    } else if constexpr (FORMAT == FORMAT_Q6_K) {
        unpack_q6_k(w, block, half, quarter);
    } else if constexpr (FORMAT == FORMAT_Q2_K) {
        unpack_q2_k(w, block, half, quarter);
    } else if constexpr (FORMAT == FORMAT_Q3_K) {
        unpack_q3_k(w, block, half, quarter);
    } else if constexpr (FORMAT == FORMAT_MXFP4) {
        unpack_mxfp4(w, block, books);
    } else if constexpr (FORMAT == FORMAT_IQ4_NL) {
        w.scale = read_half(block, 0);
        look_up_nibbles(w, block, 2, books->iq4);
    } else if constexpr (FORMAT == FORMAT_IQ4_XS) {
        unpack_iq4_xs(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_IQ3_S) {
        unpack_iq3_s(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_IQ3_XXS) {
        unpack_lattice(w, block, 2, g, read_half(block, 0) * 0.25f, books);
    } else if constexpr (FORMAT == FORMAT_E8) {
        unpack_lattice(w, block, 0, g, read_half(block, 96) * 0.125f, books);
    } else if constexpr (FORMAT == FORMAT_IQ2_S) {
        unpack_iq2_s(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_IQ2_XS) {
        unpack_iq2_xs(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_IQ2_XXS) {
        unpack_iq2_xxs(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_IQ1_S) {
        unpack_iq1_s(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_IQ1_M) {
        unpack_iq1_m(w, block, g, books);
    } else if constexpr (FORMAT == FORMAT_INT8) {
        read_words(w.values, block, 0);
    } else if constexpr (FORMAT == FORMAT_INT4) {
        unpack_int4(w, block);
    } else {
        static_assert(FORMAT == FORMAT_INT3 || FORMAT == FORMAT_INT2);
        unpack_narrow<FORMAT == FORMAT_INT3 ? 3 : 2>(w, block, g);
    }
    return w;
}

/* Group 4 * quad + quarter, counted from `row`, where a block starts. Calls that differ only in a
 * constant quarter share their loads. */
template <int FORMAT, bool ALIGNED = false>
DEVICE weight_group unpack_in_quad(const uint8_t *row, uint32_t quad, uint32_t quarter,
                                   const card_codebooks *books)
{
    using kind = integer_format<FORMAT>;
    constexpr uint32_t n = kind::block_groups;
    const uint32_t block = n == 8 ? quad / 2 : 4 / n * quad + quarter / n;
    return unpack_in_block<FORMAT>(stored_block<ALIGNED>{row + block * kind::block_bytes},
                                   n == 8 ? quad % 2 : 0, quarter % n, books);
}

template <int FORMAT>
DEVICE weight_group unpack_group(const uint8_t *row, uint32_t group, const card_codebooks *books)
{
    return unpack_in_quad<FORMAT>(row, group / 4, group % 4, books);
}

/* N groups of a quad, from `first` on. */
template <int FORMAT, bool ALIGNED, int N>
DEVICE void unpack_groups(weight_group (&w)[N], const uint8_t *row, uint32_t quad, uint32_t first,
                          const card_codebooks *books)
{
#pragma unroll
    for (int i = 0; i < N; i++)
        w[i] = unpack_in_quad<FORMAT, ALIGNED>(row, quad, first + i, books);
}
