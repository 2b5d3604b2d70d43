#include "backend/cpu/interleave.h"

#include <string.h>

void cpu_interleave_row(const cpu_interleaving *layout, uint8_t *matrix, size_t row,
                        const uint8_t *bytes)
{
    const size_t lanes = layout->lanes, lane = row % lanes, row_bytes = layout->row_bytes;
    const size_t block_bytes = layout->format->block_bytes, half_at = layout->format->scale_at;
    const bool has_half = block_bytes % 4 != 0; /* then it is the block's first or last field */
    const size_t first_word = has_half && half_at == 0 ? 2 : 0;
    uint8_t *set = matrix + (row - lane) * row_bytes;
    for (size_t block = 0; block < row_bytes; block += block_bytes) {
        if (has_half)
            memcpy(set + (block + half_at) * lanes + 2 * lane, bytes + block + half_at, 2);
        for (size_t at = block + first_word; at + 4 <= block + block_bytes; at += 4)
            memcpy(set + at * lanes + 4 * lane, bytes + at, 4);
    }
}
