/* The transposed product of heads: each output is one FMA chain down a column of its head's rows.
 */
#pragma once

#include "backend/cuda/kernels/product.h"

enum {
    HEADS_THREADS = 256,
    HEADS_COLUMNS = 128,
    HEADS_ENTRIES = 64,
    HEADS_SHARED_BYTES = 49 * 1024
};

ARGUMENTS_BEGIN

/* Takes a BATCH_HEADS product of one matrix, whose out is [entry][columns]. The grid is [tile of
 * HEADS_COLUMNS][tile of HEADS_ENTRIES][head]. */
const void *kernel_transposed_heads(void);

ARGUMENTS_END
