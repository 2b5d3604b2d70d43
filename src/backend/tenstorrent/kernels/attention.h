/* Grouped-query attention. Cores take a head of a row each. */
#pragma once

#include "backend/numerics.h"
#include "backend/tenstorrent/kernels/vectors.h"

enum page_side { KEYS, VALUES };

static card_address in_page(const card_heads &heads, const card_row &row, uint32_t kv_head,
                            page_side side, uint32_t position)
{
    const card_address page =
        element<card_address>(row.page_table, heads.first_page + position / NUMERICS_PAGE);
    return nth(page, (2 * kv_head + side) * NUMERICS_PAGE + position % NUMERICS_PAGE,
               4 * heads.head_dim);
}

/* head = head (cos, cos, 1) + (-high, low, 0) (sin, sin, 0) */
static void rotate(float *head, card_address angles, uint32_t n_turned, uint32_t dim)
{
    const borrowing scope;
    float *factors = take(), *partners = take();
    const uint32_t half = n_turned / 2;
    for (uint32_t i = 0; i < half; i++) {
        partners[i] = -head[half + i];
        partners[half + i] = head[i];
    }
    fill(partners + n_turned, 0, dim - n_turned);
    fill(factors + n_turned, BITS_OF_ONE, dim - n_turned);
    load_floats(factors, angles, 0, half);
    move(factors + half, factors, 4 * half);
    multiply_by(head, 1, factors, dim);
    load_floats(factors, angles, half, half);
    move(factors + half, factors, 4 * half);
    map(ROUTINE_MULTIPLY_ADD, dim, head, partners, factors, 0, 0);
}

static void run_store_keys(const command_store_keys &op)
{
    const card_heads &heads = op.heads;
    const uint32_t dim = heads.head_dim, per_row = heads.n_kv_heads + (op.q ? heads.n_heads : 0);
    float *values = take();
    for (uint32_t job = core_index(); job < heads.n_rows * per_row; job += core_count()) {
        const uint32_t r = job / per_row, head = job % per_row;
        const card_row row = element<card_row>(heads.rows, r);
        const bool is_key = head < heads.n_kv_heads;
        const card_address norm = is_key ? op.k_norm : op.q_norm;
        const card_address offset = nth(
            0, is_key ? r * heads.n_kv_heads + head : r * heads.n_heads + head - heads.n_kv_heads,
            4 * dim);
        load_floats(values, (is_key ? op.k : op.q) + offset, 0, dim);
        if (norm)
            normalise(values, norm, dim, op.epsilon);
        if (op.angles && op.rotary_dim)
            rotate(values, nth(op.angles, row.in_batch, 4 * op.rotary_dim), op.rotary_dim, dim);
        if (is_key) {
            store_floats(in_page(heads, row, head, KEYS, row.position), 0, values, dim);
            load_floats(values, op.v + offset, 0, dim);
            store_floats(in_page(heads, row, head, VALUES, row.position), 0, values, dim);
        } else {
            scale_by(values, op.q_scale, dim);
            store_floats(op.q + offset, 0, values, dim);
        }
    }
}

struct attending {
    const card_heads &heads;
    card_row row;
    uint32_t kv_head;
    float *q, *out, *scores, *rows, *sums;
};

/* Loads as many of the positions as one request takes, within a page, and returns their number. */
static uint32_t load_positions(const attending &head, page_side side, span positions)
{
    const uint32_t dim = head.heads.head_dim, most = rows_at_once(padded(dim));
    const uint32_t n = least_of(positions.end - positions.first, most - positions.first % most);
    load_padded_rows(head.rows, in_page(head.heads, head.row, head.kv_head, side, positions.first),
                     n, dim);
    return n;
}

/* Returns the highest of them and of `highest`. */
static float score_span(const attending &head, span positions, float highest)
{
    const uint32_t dim = head.heads.head_dim;
    for (float *score = head.scores; positions.first < positions.end;) {
        const uint32_t n = load_positions(head, KEYS, positions);
        request &job = begin_request(ROUTINE_DOT, dim);
        bind(job, SLOT_A, head.sums, WRITTEN);
        bind(job, SLOT_B, head.q, READ);
        bind_rows(job, head.rows, n, padded(dim), READ);
        job.code = CODE_F32;
        job.folds = true;
        run_request();
        for (uint32_t r = 0; r < n; r++, score++) {
            *score = folded(head.sums, r);
            highest = order_of(*score) > order_of(highest) ? *score : highest;
        }
        positions.first += n;
    }
    return highest;
}

/* Each span of positions has one maximum, and rescales what came before it. */
static void attend_head(const attending &head, span seen)
{
    const uint32_t dim = head.heads.head_dim;
    float highest = -__FLT_MAX__, total = 0;
    fill(head.out, 0, dim);
    for (span at = {seen.first, 0}; at.first < seen.end;) {
        at.end = least_of(seen.end, (at.first / NUMERICS_SPAN + 1) * NUMERICS_SPAN);
        const uint32_t count = at.end - at.first;
        head.scores[count] = highest;
        highest = score_span(head, at, highest);
        map(ROUTINE_EXP, count + 1, head.scores, nullptr, nullptr, highest, 0);
        float kept = head.scores[count];
        total = total * kept + sum_of(head.scores, count);
        for (const float *weights = head.scores; at.first < at.end; kept = 1) {
            const uint32_t n = load_positions(head, VALUES, at);
            combine_rows(ROUTINE_WEIGH, head.out, kept, weights, head.rows, n, dim);
            weights += n;
            at.first += n;
        }
    }
    scale_by(head.out, 1 / total, dim);
}

static void run_attend(const command_attend &op)
{
    const card_heads &heads = op.heads;
    const uint32_t dim = heads.head_dim;
    attending head = {heads, {}, 0, take(), take(), take(), take(ROWS_TILES * CARD_TILE), take()};
    for (uint32_t job = core_index(); job < heads.n_rows * heads.n_heads; job += core_count()) {
        head.row = element<card_row>(heads.rows, job / heads.n_heads);
        head.kv_head = job % heads.n_heads / (heads.n_heads / heads.n_kv_heads);
        load_padded_rows(head.q, nth(op.q, job, 4 * dim), 1, dim);
        const uint32_t end = head.row.position + 1;
        attend_head(head, {op.window && end > op.window ? end - op.window : 0, end});
        store_floats(nth(op.out, job, 4 * dim), 0, head.out, dim);
    }
}
