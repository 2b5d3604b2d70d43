/* The integer formats that the kernels can unpack. The plug-in refuses any other. */
#pragma once

#include "format/format.h"

enum {
    WITH_OFFSET = 1,
    WITH_MINIMUMS = 2,
    WITH_MULTIPLIERS = 4,
    WITH_PLANE = 8,
    WITH_ALIGNED_READS = 16, /* a row that starts on 16 bytes may be unpacked as ALIGNED */
};

/* What code must know of a format's row when it is compiled:
 * X(id, groups in a block, block_bytes, flags, zero_point). */
#define INTEGER_FORMATS(X)                                                                         \
    X(FORMAT_Q8_0, 1, 34, 0, 0)                                                                    \
    X(FORMAT_Q4_0, 1, 18, WITH_OFFSET, 8)                                                          \
    X(FORMAT_Q5_0, 1, 22, WITH_OFFSET, 16)                                                         \
    X(FORMAT_Q4_K, 8, 144, WITH_OFFSET | WITH_ALIGNED_READS, 0)                                    \
    X(FORMAT_Q5_K, 8, 176, WITH_OFFSET | WITH_ALIGNED_READS, 0)                                    \
    X(FORMAT_Q6_K, 8, 210, WITH_MULTIPLIERS, 0)                                                    \
    X(FORMAT_Q4_1, 1, 20, WITH_OFFSET, 0)                                                          \
    X(FORMAT_Q5_1, 1, 24, WITH_OFFSET, 0)                                                          \
    X(FORMAT_Q2_K, 8, 84, WITH_MULTIPLIERS | WITH_MINIMUMS, 0)                                     \
    X(FORMAT_Q3_K, 8, 110, WITH_MULTIPLIERS, 0)                                                    \
    X(FORMAT_MXFP4, 1, 17, 0, 0)                                                                   \
    X(FORMAT_IQ4_NL, 1, 18, 0, 0)                                                                  \
    X(FORMAT_IQ4_XS, 8, 136, WITH_MULTIPLIERS, 0)                                                  \
    X(FORMAT_IQ3_S, 8, 110, WITH_MULTIPLIERS, 0)                                                   \
    X(FORMAT_IQ3_XXS, 8, 98, WITH_MULTIPLIERS, 0)                                                  \
    X(FORMAT_IQ2_S, 8, 82, WITH_MULTIPLIERS, 0)                                                    \
    X(FORMAT_IQ2_XS, 8, 74, WITH_MULTIPLIERS, 0)                                                   \
    X(FORMAT_IQ2_XXS, 8, 66, WITH_MULTIPLIERS, 0)                                                  \
    X(FORMAT_IQ1_S, 8, 50, WITH_MULTIPLIERS, 0)                                                    \
    X(FORMAT_IQ1_M, 8, 56, WITH_MULTIPLIERS, 0)                                                    \
    X(FORMAT_INT8, 1, 32, WITH_PLANE, 0)                                                           \
    X(FORMAT_INT4, 1, 16, WITH_PLANE, 0)                                                           \
    X(FORMAT_INT3, 2, 24, WITH_PLANE, 0)                                                           \
    X(FORMAT_INT2, 1, 8, WITH_PLANE, 0)                                                            \
    X(FORMAT_E8, 8, 98, WITH_MULTIPLIERS, 0)
