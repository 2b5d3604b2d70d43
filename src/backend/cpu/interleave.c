#include "backend/cpu/interleave.h"

#include <string.h>

typedef uint32_t four_words __attribute__((vector_size(16)));

/* The same 16 bytes of four rows become four words of each, `step` bytes apart. */
static inline void turn_square(uint8_t *to, size_t step, const uint8_t *from, size_t row_bytes)
{
    four_words rows[4];
    for (size_t i = 0; i < 4; i++)
        memcpy(&rows[i], from + i * row_bytes, sizeof *rows);
    for (size_t i = 0; i < 4; i++) {
        const four_words column = {rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
        memcpy(to + i * step, &column, sizeof column);
    }
}

/* One row, or four from a multiple of four. */
CPU_INLINE void place_rows(cpu_interleaving layout, uint8_t *matrix, size_t row, size_t n_rows,
                           const uint8_t *bytes)
{
    const size_t lanes = layout.lanes, lane = row % lanes, row_bytes = layout.row_bytes;
    const size_t block_bytes = layout.format->block_bytes, half_at = layout.format->scale_at;
    const bool has_half = block_bytes % 4 != 0; /* then it is the block's first or last field */
    const size_t first_word = has_half && half_at == 0 ? 2 : 0;
    uint8_t *set = matrix + (row - lane) * row_bytes;
    for (size_t block = 0; block < row_bytes; block += block_bytes) {
        for (size_t i = 0; has_half && i < n_rows; i++)
            memcpy(set + (block + half_at) * lanes + 2 * (lane + i),
                   bytes + i * row_bytes + block + half_at, 2);
        size_t at = block + first_word;
        for (; n_rows == 4 && at + 16 <= block + block_bytes; at += 16)
            turn_square(set + at * lanes + 4 * lane, 4 * lanes, bytes + at, row_bytes);
        for (; at + 4 <= block + block_bytes; at += 4)
            for (size_t i = 0; i < n_rows; i++)
                memcpy(set + at * lanes + 4 * (lane + i), bytes + i * row_bytes + at, 4);
    }
}

void cpu_interleave_rows(const cpu_interleaving *layout, uint8_t *matrix, size_t first_row,
                         size_t n_rows, const uint8_t *bytes)
{
    for (size_t done = 0, count; done < n_rows; done += count) {
        const size_t row = first_row + done;
        count = row % 4 == 0 && n_rows - done >= 4 ? 4 : 1;
        if (count == 4)
            place_rows(*layout, matrix, row, 4, bytes + done * layout->row_bytes);
        else
            place_rows(*layout, matrix, row, 1, bytes + done * layout->row_bytes);
    }
}
