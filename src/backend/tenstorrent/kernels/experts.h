/* Routed experts from their slots, and their sums. These are in fixed point, as on the CPU, so the
 * order in which experts reach the card changes nothing. */
#pragma once

#include "backend/numerics.h"
#include "backend/tenstorrent/kernels/rows.h"

/* A row, and a chosen expert that has a slot. */
struct held_pair {
    card_address slot;
    uint32_t index; /* [row][choice], within the command */
    float weight;
};

static uint32_t find_pairs(held_pair *pairs, const command_experts &op)
{
    const borrowing scope;
    const uint32_t count = op.n_rows * op.n_chosen;
    card_choice *choices = take<card_choice>(count);
    card_ref *slots = take<card_ref>(op.n_experts);
    load(choices, nth(op.choices, op.first_row, op.n_chosen * sizeof *choices),
         count * sizeof *choices);
    load(slots, op.slots, op.n_experts * sizeof *slots);
    uint32_t n_held = 0;
    for (uint32_t i = 0; i < count; i++)
        if (const card_ref &slot = slots[choices[i].index]; slot.buffer)
            pairs[n_held++] = {slot.buffer + slot.offset, i, choices[i].weight};
    return n_held;
}

static card_matrix in_slot(card_matrix matrix, card_address slot)
{
    matrix.weights += slot;
    matrix.scales += slot;
    return matrix;
}

/* Cores take runs of [pair][row of the gate], and keep the input while it stays the same. */
static void run_experts_up(const command_experts &op)
{
    const uint32_t width = op.gate.rows;
    held_pair *pairs = take<held_pair>(COMMAND_MAX_PAIRS);
    float *gate_input = take(input_floats(op.gate)), *gates = take(), *values = take();
    float *up_input = op.up.code == op.gate.code ? gate_input : take(input_floats(op.up));
    card_address loaded = 0;
    for (span own = own_share(find_pairs(pairs, op) * width, 4); own.first < own.end;) {
        const held_pair &pair = pairs[own.first / width];
        const uint32_t first = own.first % width;
        const uint32_t n = least_of(least_of(own.end - own.first, width - first), CARD_TILE);
        const card_address in =
            nth(op.in, op.first_row + pair.index / op.n_chosen, 4 * op.gate.columns);
        if (in != loaded)
            load_input(gate_input, in, op.gate);
        if (in != loaded && up_input != gate_input)
            load_input(up_input, in, op.up);
        loaded = in;
        multiply(gates, in_slot(op.gate, pair.slot), {first, first + n}, gate_input, 1);
        multiply(values, in_slot(op.up, pair.slot), {first, first + n}, up_input, 1);
        gate_by_silu(values, gates, n);
        store_floats(nth(op.hidden, pair.index, 4 * width), first, values, n);
        own.first += n;
    }
}

/* Rounds half away from zero. False if the value is not finite, or too large. */
static bool add_fixed(uint64_t &sum, float value)
{
    const uint32_t exponent = bits_of(value) >> 23 & 255;
    if (exponent >= 127 + NUMERICS_INTEGER_BITS)
        return false;
    const uint32_t digits = (bits_of(value) & 0x7fffff) | 0x800000;
    const int shift = (int)exponent - 150 + NUMERICS_FRACTION_BITS;
    const uint64_t size = shift >= 0    ? (uint64_t)digits << shift
                          : shift > -25 ? ((digits >> (-shift - 1)) + 1) >> 1
                                        : 0;
    sum += bits_of(value) >> 31 ? -size : size;
    return true;
}

static card_address sums_at(card_address sums, uint32_t n_rows, uint32_t row, uint32_t column)
{
    return nth(sums, column / NUMERICS_BLOCK * n_rows + row, 8 * NUMERICS_BLOCK);
}

/* Cores take columns of the sums, for every pair, so that no two add to one. */
static void run_experts_down(const command_experts &op)
{
    held_pair *pairs = take<held_pair>(COMMAND_MAX_PAIRS);
    float *input = take(input_floats(op.down)), *values = take();
    uint64_t *sums = take<uint64_t>(NUMERICS_BLOCK);
    const span own = own_share(op.down.rows, NUMERICS_BLOCK);
    const uint32_t n_pairs = own.first < own.end ? find_pairs(pairs, op) : 0;
    bool fits = true;
    for (const held_pair *pair = pairs; pair < pairs + n_pairs; pair++) {
        const uint32_t row = op.first_row + pair->index / op.n_chosen;
        load_input(input, nth(op.hidden, pair->index, 4 * op.down.columns), op.down);
        for (uint32_t first = own.first; first < own.end; first += CARD_TILE) {
            const uint32_t n = least_of(own.end - first, CARD_TILE);
            multiply(values, in_slot(op.down, pair->slot), {first, first + n}, input, 1);
            scale_by(values, pair->weight, n);
            for (uint32_t block = 0; block < n; block += NUMERICS_BLOCK) {
                const card_address at = sums_at(op.sums, op.n_all_rows, row, first + block);
                load(sums, at, 8 * NUMERICS_BLOCK);
                for (uint32_t i = 0; i < NUMERICS_BLOCK; i++)
                    fits &= add_fixed(sums[i], values[block + i]);
                store(at, sums, 8 * NUMERICS_BLOCK);
            }
        }
    }
    *sums = 1;
    if (!fits)
        store(AT_OVERFLOWED, sums, sizeof *sums);
}

static void run_join_sums(const command_join_sums &op)
{
    enum { PIECE = TILE_BYTES / 8 };
    uint64_t *sums = take<uint64_t>(PIECE), *more = take<uint64_t>(PIECE);
    for_own_pieces(1, op.count, PIECE, [&](row_piece at) {
        load(sums, nth(op.sums, at.first, 8), 8 * at.count);
        load(more, nth(op.more, at.first, 8), 8 * at.count);
        for (uint32_t i = 0; i < at.count; i++)
            sums[i] += more[i];
        store(nth(op.sums, at.first, 8), sums, 8 * at.count);
    });
}

/* To the nearest, with halves away from zero. */
static float from_fixed(uint64_t sum)
{
    const uint32_t sign = (uint32_t)(sum >> 32) & 0x80000000;
    const uint64_t size = sign ? -sum : sum;
    if (!size)
        return 0;
    const int n_zeros = __builtin_clzll(size);
    const uint32_t digits =
        ((uint32_t)(size << n_zeros >> 39) + 1) >> 1; /* its 1 joins the exponent */
    const uint32_t exponent = 126 + 63 - n_zeros - NUMERICS_FRACTION_BITS;
    return __builtin_bit_cast(float, sign | ((exponent << 23) + digits));
}

static void run_add_sums(const command_add_sums &op)
{
    float *values = take();
    uint64_t *sums = take<uint64_t>(NUMERICS_BLOCK);
    for_own_pieces(op.n_rows, op.width, 4 * NUMERICS_BLOCK, [&](row_piece piece) {
        for (uint32_t block = 0; block < piece.count; block += NUMERICS_BLOCK) {
            const card_address at = sums_at(op.sums, op.n_rows, piece.row, piece.first + block);
            load(sums, at, 8 * NUMERICS_BLOCK);
            for (uint32_t i = 0; i < NUMERICS_BLOCK; i++) {
                values[block + i] = from_fixed(sums[i]);
                sums[i] = 0;
            }
            store(at, sums, 8 * NUMERICS_BLOCK);
        }
        emit(nth(op.out, piece.row, 4 * op.width) + 4 * piece.first, values, piece.count, op.scale,
             op.accumulate);
    });
}
