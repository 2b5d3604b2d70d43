/* The layout of resident integer weights on a vector tier: the same bytes in the same space, in the
 * order that the kernel wants them. Memory is then read in one sequence, and nothing is transposed.
 *
 * Rows go in sets of `lanes`. For each stored block of a set come the first 4-byte word of every
 * row, then the second, and so on; a block's unpaired f16 goes likewise, 2 bytes to a row. Rows
 * after a matrix's last whole tile stay as the file has them. */
#pragma once

#include "backend/cpu/kernels.h"

typedef struct {
    const format *format;
    size_t row_bytes, lanes;
} cpu_interleaving;

/* `matrix` is the first row of any set, and `first_row` counts from there. */
void cpu_interleave_rows(const cpu_interleaving *layout, uint8_t *matrix, size_t first_row,
                         size_t n_rows, const uint8_t *bytes);
