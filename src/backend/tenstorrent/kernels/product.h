/* Matrix products on the vector unit, from the stored bytes.
 *
 * Lanes run along a row, and each takes the weights of its own words. So the input is dealt into
 * planes: for each chunk of stored words, plane p has the input of every word's pth weight. A
 * request takes one tile of input, a segment, against up to 32 rows. */
#pragma once

#include "backend/tenstorrent/kernels/vectors.h"

enum { PRODUCT_MAX_INPUTS = 8 };
enum { Q4_BLOCK = 256, Q4_BLOCK_WORDS = 36, Q4_HEADER_WORDS = 4, Q4_GROUP_WORDS = 8 };

static uint32_t planes_of(uint32_t code)
{
    return code == CODE_F32 ? 1 : code == CODE_FP8 ? 4 : code == CODE_Q4_K ? 8 : 2;
}

static inline uint32_t input_floats(const card_matrix &matrix)
{
    return divide_up(matrix.columns, CARD_TILE) * CARD_TILE;
}

/* Eight words of Q4_K hold 32 weights in their low nibbles, and the next 32 in the high. */
static inline uint32_t column_of(uint32_t n_planes, uint32_t at, uint32_t plane)
{
    return n_planes < 8
               ? at * n_planes + plane
               : at / Q4_GROUP_WORDS * 64 + plane % 2 * 32 + at % Q4_GROUP_WORDS * 4 + plane / 2;
}

static void load_input(float *to, card_address from, const card_matrix &matrix)
{
    const borrowing scope;
    float *plain = take();
    const uint32_t n_planes = planes_of(matrix.code), per_chunk = n_planes * CHUNK;
    for (uint32_t first = 0; first < matrix.columns; first += CARD_TILE) {
        const uint32_t n = least_of(matrix.columns - first, CARD_TILE);
        float *landing = n_planes == 1 ? to + first : plain;
        load_floats(landing, from, first, n);
        fill(landing + n, 0, divide_up(n, per_chunk) * per_chunk - n);
        word *out = (word *)to + first;
        for (const word *in = (word *)plain; n_planes > 1 && in < (word *)plain + n;
             in += per_chunk)
            for (uint32_t plane = 0; plane < n_planes; plane++)
                for (uint32_t at = 0; at < CHUNK; at++)
                    *out++ = in[column_of(n_planes, at, plane)];
    }
}

/* The weights of one request. */
struct panel {
    uint32_t first_row, n_rows, first_column, n_columns;
    uint32_t stored_bytes, n_words; /* of a row: in DRAM; and for the unit, without any scales */
    uint32_t row_words;             /* from one row to the next, as the unit takes them */
    card_address start;
    bool in_place; /* it needs no arranging once it has landed */
};

static panel panel_at(const card_matrix &matrix, uint32_t row, uint32_t end, uint32_t column)
{
    const bool is_q4 = matrix.code == CODE_Q4_K;
    const uint32_t n_planes = planes_of(matrix.code);
    const uint32_t segment_bytes =
        is_q4 ? CARD_TILE / Q4_BLOCK * 4 * Q4_BLOCK_WORDS : TILE_BYTES / n_planes;
    const uint32_t offset = column / CARD_TILE * segment_bytes;
    const uint32_t widest = padded(least_of(matrix.columns, CARD_TILE) / n_planes) << is_q4;
    const uint32_t most = rows_at_once(widest); /* so no panel crosses a block of scales */
    panel next;
    next.first_row = row;
    next.n_rows = least_of(end - row, most - row % most);
    next.first_column = column;
    next.n_columns = least_of(matrix.columns - column, CARD_TILE);
    next.stored_bytes = least_of(matrix.row_bytes - offset, segment_bytes);
    next.n_words = next.n_columns / n_planes;
    next.row_words = padded(next.n_words) << is_q4;
    next.start = nth(matrix.weights, row, matrix.row_bytes) + offset;
    next.in_place = !is_q4 && !skew_of(next.start | matrix.row_bytes);
    return next;
}

/* A row that is not in place has a line to spare, so as to land at its own offset in one. */
static uint8_t *landing_of(uint8_t *buffer, const card_matrix &matrix, const panel &at, uint32_t r)
{
    const uint32_t stride = 4 * at.row_words + (at.in_place ? 0 : CARD_LINE);
    return buffer + r * stride + skew_of(at.start + r * matrix.row_bytes);
}

static void start_panel(uint8_t *buffer, const card_matrix &matrix, const panel &at)
{
    for (uint32_t r = 0; r < at.n_rows; r++)
        start_load(landing_of(buffer, matrix, at, r), nth(at.start, r, matrix.row_bytes),
                   at.stored_bytes);
}

/* Two blocks' nibbles make a chunk. In the chunk after it, each even word has the two scales and
 * the two minimums of the words that it matches, a byte each, and each odd one the block's halves.
 */
static void arrange_q4_block(word *nibbles, const word *block)
{
    const uint32_t a = block[1], b = block[2], c = block[3];
    const uint32_t scales[2] = {a & 0x3f3f3f3f, (c & 0x0f0f0f0f) | (a >> 2 & 0x30303030)};
    const uint32_t minimums[2] = {b & 0x3f3f3f3f, (c >> 4 & 0x0f0f0f0f) | (b >> 2 & 0x30303030)};
    move(nibbles, block + Q4_HEADER_WORDS, 4 * LANES);
    word *beside = nibbles + CHUNK;
    for (uint32_t group = 0, halves = block[0]; group < LANES / Q4_GROUP_WORDS; group++) {
        const uint32_t shift = group % 2 * 16;
        const uint32_t bytes =
            (scales[group / 2] >> shift & 0xffff) | minimums[group / 2] >> shift << 16;
        for (const word *end = beside + Q4_GROUP_WORDS; beside < end; beside += 2) {
            beside[0] = bytes;
            beside[1] = halves;
        }
    }
}

static void arrange_row(word *row, uint8_t *landed, uint32_t code, const panel &at)
{
    if (code != CODE_Q4_K) {
        if (!at.in_place)
            move(row, landed, at.stored_bytes);
        return pad_with_zeros(row, at.n_words);
    }
    if (const uint32_t skew = (uintptr_t)landed % 4) { /* the processor reads only aligned words */
        move(landed - skew, landed, at.stored_bytes);
        landed -= skew;
    }
    const uint32_t n_blocks = at.n_columns / Q4_BLOCK;
    for (uint32_t b = 0; b < n_blocks; b++)
        arrange_q4_block(row + b / 2 * 2 * CHUNK + b % 2 * LANES,
                         (const word *)landed + b * Q4_BLOCK_WORDS);
    if (n_blocks % 2)
        fill(row + at.row_words - LANES, 0, LANES);
}

/* A lane of FP8 has eight columns of a chunk, and so one scale: its even word here. */
static void spread_scales(word *out, const card_matrix &matrix, const panel &at)
{
    const borrowing scope;
    uint8_t *stored = take<uint8_t>(TILE_BYTES);
    const uint32_t size = matrix.block_columns, first = at.first_column / size;
    const uint32_t n_blocks = divide_up(at.first_column + at.n_columns, size) - first;
    const uint32_t index =
        at.first_row / matrix.block_rows * divide_up(matrix.columns, size) + first;
    load(stored, nth(matrix.scales, index, matrix.scale_bytes), n_blocks * matrix.scale_bytes);
    for (uint32_t column = 0; column < at.n_columns; column += 32, out += 8) {
        const uint32_t block = (at.first_column + column) / size - first;
        out[0] = out[2] = out[4] = out[6] = matrix.scale_bytes == 4
                                                ? ((word *)stored)[block]
                                                : (uint32_t)((uint16_t *)stored)[block] << 16;
    }
    fill(out, 0, padded(at.n_words) - at.n_words);
}

/* out[i][r] = row (rows.first + r) times input i, and its bias. An input is as load_input leaves
 * it, and an output is a tile. The next panel is on its way while this one is multiplied. */
static void multiply(float *out, const card_matrix &matrix, span rows, const float *inputs,
                     uint32_t n_inputs)
{
    const borrowing scope;
    enum { BUFFER_BYTES = ROWS_TILES * TILE_BYTES + TILE_VECTORS * CARD_LINE };
    uint8_t *buffers[2] = {take<uint8_t>(BUFFER_BYTES), take<uint8_t>(BUFFER_BYTES)};
    word *arranged = take<word>(ROWS_TILES * CARD_TILE), *scales = take<word>();
    float *sums = take(n_inputs * CARD_TILE);
    panel next = panel_at(matrix, rows.first, rows.end, 0);
    start_panel(buffers[0], matrix, next);
    for (uint32_t turn = 0; next.n_rows; turn = !turn) {
        const panel at = next;
        const bool ends_rows = at.first_column + at.n_columns == matrix.columns;
        await_reads();
        if (matrix.scale_bytes)
            spread_scales(scales, matrix, at);
        next = ends_rows ? panel_at(matrix, at.first_row + at.n_rows, rows.end, 0)
                         : panel_at(matrix, at.first_row, rows.end, at.first_column + CARD_TILE);
        start_panel(buffers[!turn], matrix, next);
        word *weights = at.in_place ? (word *)buffers[turn] : arranged;
        for (uint32_t r = 0; r < at.n_rows && !(at.in_place && at.n_words % CHUNK == 0); r++)
            arrange_row(weights + r * at.row_words, landing_of(buffers[turn], matrix, at, r),
                        matrix.code, at);
        for (uint32_t i = 0; i < n_inputs; i++) {
            request &job = begin_request(ROUTINE_DOT, at.n_words);
            bind(job, SLOT_A, sums + i * CARD_TILE, at.first_column ? UPDATED : WRITTEN);
            bind(job, SLOT_B, inputs + i * input_floats(matrix) + at.first_column, READ);
            if (matrix.scale_bytes)
                bind(job, SLOT_C, scales, READ);
            bind_rows(job, weights, at.n_rows, at.row_words, READ);
            job.code = matrix.code;
            job.folds = ends_rows;
            run_request();
            for (uint32_t r = 0; ends_rows && r < at.n_rows; r++)
                out[i * CARD_TILE + at.first_row - rows.first + r] =
                    folded(sums + i * CARD_TILE, r);
        }
    }
    if (!matrix.bias)
        return;
    load_floats(sums, matrix.bias, rows.first, rows.end - rows.first);
    for (uint32_t i = 0; i < n_inputs; i++)
        add_scaled(out + i * CARD_TILE, 1, sums, rows.end - rows.first);
}

/* out = scale * values, or out += that. Destroys the values. */
static void emit(card_address out, float *values, uint32_t n, float scale, bool accumulate)
{
    const borrowing scope;
    float *total = accumulate ? take() : values;
    if (accumulate) {
        load_floats(total, out, 0, n);
        add_scaled(total, scale, values, n);
    } else if (bits_of(scale) != BITS_OF_ONE) {
        scale_by(values, scale, n);
    }
    store_floats(out, 0, total, n);
}

/* Cores take the matrix's rows. */
static void run_matmul(const command_matmul &op)
{
    const card_matrix &matrix = op.matrix;
    const span own = own_share(matrix.rows, 4);
    const uint32_t most = least_of(PRODUCT_MAX_INPUTS, CARD_MAX_COLUMNS / input_floats(matrix));
    float *inputs = take(most * input_floats(matrix)), *out = take(most * CARD_TILE);
    for (uint32_t first = 0; first < op.n_rows && own.first < own.end; first += most) {
        const uint32_t n_inputs = least_of(most, op.n_rows - first);
        for (uint32_t i = 0; i < n_inputs; i++)
            load_input(inputs + i * input_floats(matrix), nth(op.in, first + i, 4 * matrix.columns),
                       matrix);
        for (uint32_t row = own.first; row < own.end; row += CARD_TILE) {
            const uint32_t n = least_of(own.end - row, CARD_TILE);
            multiply(out, matrix, {row, row + n}, inputs, n_inputs);
            for (uint32_t i = 0; i < n_inputs; i++)
                emit(nth(op.out, first + i, 4 * matrix.rows) + 4 * row, out + i * CARD_TILE, n,
                     op.scale, op.accumulate);
        }
    }
}
