/* The commands that treat each row on its own. Cores take a tile of a row at a time. */
#pragma once

#include "backend/tenstorrent/kernels/product.h"

struct row_piece {
    uint32_t row, first, count;
};

template <class F> static void for_own_pieces(uint32_t n_rows, uint32_t width, uint32_t most, F run)
{
    const uint32_t n_pieces = divide_up(width, most);
    for (uint32_t job = core_index(); job < n_rows * n_pieces; job += core_count()) {
        const uint32_t first = job % n_pieces * most;
        run(row_piece{job / n_pieces, first, least_of(width - first, most)});
    }
}

static void run_zero(const command_zero &op)
{
    word *zeros = take<word>();
    const span own = own_share(op.n_lines, TILE_BYTES / CARD_LINE);
    fill(zeros, 0, least_of(own.end - own.first, TILE_BYTES / CARD_LINE) * CARD_LINE / 4);
    for (uint32_t line = own.first; line < own.end; line += TILE_BYTES / CARD_LINE)
        store(nth(op.at, line, CARD_LINE), zeros,
              least_of(own.end - line, TILE_BYTES / CARD_LINE) * CARD_LINE);
}

static void run_gather(const command_gather &op)
{
    uint8_t *bytes = take<uint8_t>(CARD_STRIPE);
    for_own_pieces(op.n_rows, op.row_bytes, CARD_STRIPE, [&](row_piece at) {
        const uint32_t source = op.indices ? element<uint32_t>(op.indices, at.row) : at.row;
        load(bytes, nth(op.in, source, op.in_stride) + at.first, at.count);
        store(nth(op.out, at.row, op.row_bytes) + at.first, bytes, at.count);
    });
}

/* One core takes a whole row, since the output may replace the input. */
static void run_norm(const command_norm &op)
{
    float *values = take(op.width), *weights = take();
    for (uint32_t row = core_index(); row < op.n_rows; row += core_count()) {
        load_floats(values, nth(op.in, row, 4 * op.width), 0, op.width);
        float squares = 0;
        for (uint32_t at = 0; at < op.width; at += CARD_TILE)
            squares += dot(values + at, values + at, least_of(op.width - at, CARD_TILE));
        const float factor = norm_factor(squares, op.width, op.epsilon);
        for (uint32_t at = 0; at < op.width; at += CARD_TILE) {
            const uint32_t n = least_of(op.width - at, CARD_TILE);
            load_floats(weights, op.weight, at, n);
            multiply_by(values + at, factor, weights, n);
            store_floats(nth(op.out, row, 4 * op.width), at, values + at, n);
            if (op.total)
                emit(nth(op.total, row, 4 * op.width) + 4 * at, values + at, n, 1, true);
        }
    }
}

static void run_gate(const command_gate &op)
{
    float *values = take(), *gates = take();
    for_own_pieces(op.n_rows, op.width, CARD_TILE, [&](row_piece at) {
        const card_address offset = nth(4 * at.first, at.row, 4 * op.width);
        load_floats(values, op.values + offset, 0, at.count);
        if (op.gate_stride == 1)
            fill(gates, element<uint32_t>(op.gates, at.row), at.count);
        else
            load_floats(gates, nth(op.gates, at.row, 4 * op.gate_stride), at.first, at.count);
        (op.by_silu ? gate_by_silu : gate_by_sigmoid)(values, gates, at.count);
        store_floats(op.values + offset, 0, values, at.count);
        if (op.total)
            emit(op.total + offset, values, at.count, 1, true);
    });
}
