/* Gated DeltaNet. Cores take heads, and run a head's rows in order. */
#pragma once

#include "backend/tenstorrent/kernels/vectors.h"

static inline uint32_t channels_of(const command_deltanet &op)
{
    return 2 * op.n_key_heads * op.key_dim + op.n_value_heads * op.value_dim;
}

/* Leaves in `out` the convolution of one head's channels, and moves their history on. */
static void convolve_row(float *out, const command_deltanet &op, uint32_t r, span channels,
                         const float *taps)
{
    const borrowing scope;
    float *input = take();
    const card_row row = element<card_row>(op.rows, r);
    const uint32_t dim = channels.end - channels.first, width = channels_of(op);
    const card_address history =
        nth(op.state_offset, op.n_value_heads * op.key_dim, 4 * op.value_dim) + 4 * channels.first;
    fill(out, 0, dim);
    for (uint32_t tap = 0; tap < op.n_taps; tap++) {
        if (tap == op.n_taps - 1)
            load_floats(input, nth(op.qkv, r, 4 * width), channels.first, dim);
        else if (row.state_before)
            load_floats(input, row.state_before + history, tap * width, dim);
        else
            fill(input, 0, dim);
        if (tap > 0)
            store_floats(row.state_after + history, (tap - 1) * width, input, dim);
        map(ROUTINE_MULTIPLY_ADD, dim, out, input, taps + tap * CARD_TILE, 0, 0);
    }
}

/* Jobs are the heads of q, of k and of v. q and k come out with lengths 1 / sqrt(dim) and 1. */
static void run_convolve(const command_deltanet &op)
{
    const uint32_t n_keyed = 2 * op.n_key_heads;
    float *stored = take(op.n_taps * CARD_TILE), *taps = take(op.n_taps * CARD_TILE);
    float *values = take();
    for (uint32_t job = core_index(); job < n_keyed + op.n_value_heads; job += core_count()) {
        const uint32_t dim = job < n_keyed ? op.key_dim : op.value_dim;
        const uint32_t first = least_of(job, n_keyed) * (op.key_dim - dim) + job * dim;
        load_floats(stored, op.taps, first * op.n_taps, dim * op.n_taps);
        for (uint32_t tap = 0; tap < op.n_taps; tap++)
            for (uint32_t i = 0; i < dim; i++)
                taps[tap * CARD_TILE + i] = stored[i * op.n_taps + tap];
        for (uint32_t r = 0; r < op.n_rows; r++) {
            convolve_row(values, op, r, {first, first + dim}, taps);
            gate_by_sigmoid(values, values, dim);
            if (job < n_keyed) {
                const float squares = dot(values, values, dim) + 1e-6f;
                scale_by(values,
                         1 / square_root(job < op.n_key_heads ? squares * (float)dim : squares),
                         dim);
            }
            store_floats(nth(op.qkv, r, 4 * channels_of(op)), first, values, dim);
        }
    }
}

/* One head's state in the workspace: padded rows, in blocks of as many as a request takes. */
struct head_state {
    float *blocks;
    uint32_t key_dim, value_dim;

    template <class F> void for_each_block(F run) const
    {
        const uint32_t n = rows_at_once(padded(value_dim)); /* which divides key_dim */
        for (uint32_t i = 0; i * n < key_dim; i++)
            run(blocks + i * ROWS_TILES * CARD_TILE, i * n, n);
    }
};

static void load_state(const head_state &state, card_address from)
{
    state.for_each_block([&](float *block, uint32_t first, uint32_t n) {
        if (from)
            load_padded_rows(block, nth(from, first, 4 * state.value_dim), n, state.value_dim);
        else
            fill(block, 0, n * padded(state.value_dim));
    });
}

static void store_state(card_address to, const head_state &state)
{
    const uint32_t dim = state.value_dim;
    state.for_each_block([&](float *block, uint32_t first, uint32_t n) {
        for (uint32_t r = 0, step = dim == padded(dim) ? n : 1; r < n; r += step)
            store_floats(to, (first + r) * dim, block + r * padded(dim), step * dim);
    });
}

static void combine_state(routine kind, float *vector, float s, const float *weights,
                          const head_state &state)
{
    if (kind == ROUTINE_WEIGH)
        fill(vector, 0, state.value_dim);
    state.for_each_block([&](float *block, uint32_t first, uint32_t n) {
        combine_rows(kind, vector, s, weights + first, block, n, state.value_dim);
    });
}

static void advance_head(const command_deltanet &op, uint32_t head, uint32_t r,
                         const head_state &state)
{
    const borrowing scope;
    float *a = take(), *b = take(), *c = take();
    const uint32_t index = r * op.n_value_heads + head, dim = op.value_dim;
    load_floats(a, op.steps, index, 1);
    load_floats(b, op.step_bias, head, 1);
    load_floats(c, op.rates, head, 1);
    map(ROUTINE_DECAY, 1, a, b, c, 0, 0);
    load_floats(c, op.betas, index, 1);
    take_sigmoids(b, c, 1);
    const float decay = *a, beta = *b;

    const card_address qkv = nth(op.qkv, r, 4 * channels_of(op));
    const uint32_t key_width = op.n_key_heads * op.key_dim;
    const uint32_t key_head =
        op.cycles_key_heads ? head % op.n_key_heads : head / (op.n_value_heads / op.n_key_heads);
    float *key = a, *recalled = b, *change = c;
    load_floats(key, qkv, key_width + key_head * op.key_dim, op.key_dim);
    load_floats(change, qkv, 2 * key_width + head * dim, dim);
    combine_state(ROUTINE_WEIGH, recalled, 1, key, state);
    map(ROUTINE_ADD, dim, change, recalled, nullptr, -decay, beta);
    combine_state(ROUTINE_OUTER, change, decay, key, state);

    float *query = a, *gates = c;
    load_floats(query, qkv, key_head * op.key_dim, op.key_dim);
    combine_state(ROUTINE_WEIGH, recalled, 1, query, state);
    normalise(recalled, op.norm, dim, op.epsilon);
    load_floats(gates, nth(op.gates, index, 4 * dim), 0, dim);
    gate_by_silu(recalled, gates, dim);
    store_floats(nth(op.gates, index, 4 * dim), 0, recalled, dim);
}

/* Jobs are value heads. The state stays in the workspace while rows go on from each other. */
static void run_recur(const command_deltanet &op)
{
    const uint32_t n_blocks = op.key_dim / rows_at_once(padded(op.value_dim));
    const head_state state = {take(n_blocks * ROWS_TILES * CARD_TILE), op.key_dim, op.value_dim};
    for (uint32_t head = core_index(); head < op.n_value_heads; head += core_count()) {
        const uint64_t offset = nth(op.state_offset, head * op.key_dim, 4 * op.value_dim);
        card_address held = 0; /* the buffer that the state in the workspace is owed to */
        for (uint32_t r = 0; r < op.n_rows; r++) {
            const card_row row = element<card_row>(op.rows, r);
            if (held && (row.state_before != held || row.state_after != held))
                store_state(held + offset, state);
            if (!held || row.state_before != held)
                load_state(state, row.state_before ? row.state_before + offset : 0);
            advance_head(op, head, r, state);
            held = row.state_after;
        }
        if (held)
            store_state(held + offset, state);
    }
}
