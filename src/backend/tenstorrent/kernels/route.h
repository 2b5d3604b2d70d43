/* Chooses each row's experts, and weighs them. Cores take rows. */
#pragma once

#include "backend/numerics.h"
#include "backend/tenstorrent/kernels/vectors.h"

/* Ties go to the lower index. Leaves each choice's rank as its weight. */
static void choose_highest(card_choice *chosen, uint32_t n_chosen, const float *ranks, uint32_t n)
{
    for (uint32_t index = 0; index < n; index++) {
        uint32_t place = least_of(index, n_chosen); /* which may be one past the last */
        for (; place > 0 && order_of(ranks[index]) > order_of(chosen[place - 1].weight); place--)
            chosen[place] = chosen[place - 1];
        chosen[place] = {(int32_t)index, ranks[index]};
    }
}

static void rule_out_weak_groups(float *ranks, const command_route &op)
{
    const borrowing scope;
    float *strengths = take();
    card_choice *best = take<card_choice>(NUMERICS_MAX_CHOICES + 1);
    const uint32_t size = op.n_experts / op.n_groups;
    for (uint32_t group = 0; group < op.n_groups; group++) {
        best[1].weight = 0;
        choose_highest(best, 2, ranks + group * size, size);
        strengths[group] = best[0].weight + best[1].weight;
    }
    choose_highest(best, op.n_groups, strengths, op.n_groups);
    for (uint32_t weak = op.n_chosen_groups; weak < op.n_groups; weak++)
        fill(ranks + best[weak].index * size, bits_of(-__builtin_inff()), size);
}

static void run_route(const command_route &op)
{
    const uint32_t n = op.n_experts;
    float *scores = take(n), *ranks = take(n), *bias = take(n), *weights = take();
    card_choice *chosen = take<card_choice>(NUMERICS_MAX_CHOICES + 1);
    for (uint32_t row = core_index(); row < op.n_rows; row += core_count()) {
        load_floats(scores, nth(op.scores, row, 4 * n), 0, n);
        if (op.bias && op.ranks_sigmoids)
            take_sigmoids(ranks, scores, n);
        else
            move(ranks, scores, 4 * n);
        if (op.bias) {
            load_floats(bias, op.bias, 0, n);
            add_scaled(ranks, 1, bias, n);
        }
        if (op.n_groups)
            rule_out_weak_groups(ranks, op);
        choose_highest(chosen, op.n_chosen, ranks, n);

        float *shares = op.by_softmax ? scores : ranks; /* of every expert, in proportion */
        if (op.by_softmax)
            map(ROUTINE_EXP, n, scores, nullptr, nullptr, chosen[0].weight, 0);
        else
            take_sigmoids(ranks, scores, n);
        for (uint32_t i = 0; i < op.n_chosen; i++)
            weights[i] = shares[chosen[i].index];
        float total = op.renormalise ? sum_of(weights, op.n_chosen) + 1e-20f : !op.by_softmax;
        for (uint32_t at = 0; op.by_softmax && !op.renormalise && at < n; at += CARD_TILE)
            total += sum_of(shares + at, least_of(n - at, CARD_TILE));
        scale_by(weights, op.scale / total, op.n_chosen);
        for (uint32_t i = 0; i < op.n_chosen; i++)
            chosen[i].weight = weights[i];
        store(nth(op.out, row, op.n_chosen * sizeof *chosen), chosen, op.n_chosen * sizeof *chosen);
    }
}
