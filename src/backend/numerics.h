/* The sizes that decide bits. Every back end uses these, whatever its own blocking. Changing one,
 * or any portable kernel's rounding, changes results, and so must raise the version. */
#pragma once

enum {
    NUMERICS_VERSION = 1,
    NUMERICS_NATIVE_VERSION = 2, /* the same, for kernels that round as their device does */
    NUMERICS_BLOCK = 32,         /* activations that share one int8 scale */
    NUMERICS_LANES = 16,         /* partial sums in a float dot product, a norm or a softmax */
    NUMERICS_PAGE = 64,          /* positions in a page of keys and values */
    NUMERICS_SPAN = 512,         /* positions under one softmax maximum; spans merge in order */

    /* An expert's weighted output is a multiple of 2^-32, below 2^26, so that the outputs of up to
     * 32 experts add up exactly in an int64, in any order. */
    NUMERICS_FRACTION_BITS = 32,
    NUMERICS_INTEGER_BITS = 26,
    NUMERICS_MAX_CHOICES = 32,
};
