/* Without a NaN, the CPU's insertion sorts by rank and then by index, so an expert's place is the
 * number of those that come before it. Counting them for every expert would be quadratic; a bar
 * that at least n_chosen reach leaves about a dozen to count among. */
#include "backend/cuda/kernels/route.h"

#include <float.h>

#include "backend/cuda/kernels/common.cuh"

struct route_room {
    card_choice chosen[NUMERICS_MAX_CHOICES];
    float peaks[WARP]; /* of each group of experts, and later of each lane's */
    float bar;
    int n_candidates, has_nan;
};

DEVICE bool comes_before(float rank, int index, float other_rank, int other_index)
{
    return rank > other_rank || (rank == other_rank && index < other_index);
}

/* The CPU's own order, which a NaN makes depend on where it stands. For one thread. */
DEVICE void insert_highest(const float *ranks, int n, card_choice *chosen, int n_chosen)
{
    for (int index = 0; index < n; index++) {
        int at = index < n_chosen ? index : n_chosen;
        for (; at > 0 && ranks[index] > chosen[at - 1].weight; at--)
            if (at < n_chosen)
                chosen[at] = chosen[at - 1];
        if (at < n_chosen)
            chosen[at] = {index, ranks[index]};
    }
}

/* What insert_highest would put first and second. */
DEVICE float sum_of_best_two(const float *ranks, int n)
{
    const bool swapped = ranks[1] > ranks[0];
    float best = ranks[swapped], second = ranks[!swapped];
#pragma unroll 4
    for (int i = 2; i < n; i++) {
        const float rank = ranks[i];
        const bool enters = rank > second, leads = enters && rank > best;
        second = leads ? best : enters ? rank : second;
        best = leads ? rank : best;
    }
    return best + second;
}

DEVICE int place_among(const float *ranks, int n, int index)
{
    const float rank = ranks[index];
    int place = 0;
#pragma unroll 8
    for (int other = 0; other < n; other++)
        place += comes_before(ranks[other], other, rank, index);
    return place;
}

DEVICE void rule_out_weak_groups(const route_arguments &args, float *ranks, route_room &room)
{
    const int thread = (int)threadIdx.x, size = args.n_experts / args.n_groups;
    if (thread < WARP) {
        const float strength =
            thread < args.n_groups ? sum_of_best_two(ranks + thread * size, size) : 0;
        room.peaks[thread] = strength;
        const bool has_nan = __ballot_sync(ALL_LANES, strength != strength);
        __syncwarp();
        if (has_nan && thread == 0)
            insert_highest(room.peaks, args.n_groups, room.chosen, args.n_groups);
        if (!has_nan && thread < args.n_groups)
            room.chosen[place_among(room.peaks, args.n_groups, thread)].index = thread;
    }
    __syncthreads();
    for (int i = args.n_chosen_groups * size + thread; i < args.n_experts; i += (int)blockDim.x)
        ranks[room.chosen[i / size].index * size + i % size] = -INFINITY;
    __syncthreads();
}

/* The bar is the n_chosen-th highest of the peaks of 32 disjoint sets of experts. */
DEVICE void set_bar(const route_arguments &args, const float *ranks, route_room &room)
{
    const int lane = (int)threadIdx.x;
    float peak = -INFINITY;
#pragma unroll 4
    for (int i = lane; i < args.n_experts; i += WARP)
        peak = ranks[i] > peak ? ranks[i] : peak;
    room.peaks[lane] = peak;
    __syncwarp();
    if (place_among(room.peaks, WARP, lane) == args.n_chosen - 1)
        room.bar = peak;
}

/* Leaves each choice's rank as its weight. */
DEVICE void choose_highest(const route_arguments &args, const float *ranks, int *candidates,
                           route_room &room)
{
    const int thread = (int)threadIdx.x;
    if (thread < WARP)
        set_bar(args, ranks, room);
    __syncthreads();
    for (int i = thread; i < args.n_experts; i += (int)blockDim.x) {
        if (ranks[i] >= room.bar)
            candidates[atomicAdd(&room.n_candidates, 1)] = i;
        if (ranks[i] != ranks[i])
            atomicAdd(&room.has_nan, 1);
    }
    __syncthreads();
    if (room.has_nan && thread == 0)
        insert_highest(ranks, args.n_experts, room.chosen, args.n_chosen);
    const int n = room.has_nan ? 0 : room.n_candidates;
    for (int i = thread; i < n; i += (int)blockDim.x) {
        const int index = candidates[i];
        const float rank = ranks[index];
        int place = 0;
#pragma unroll 4
        for (int other = 0; other < n; other++)
            place += comes_before(ranks[candidates[other]], candidates[other], rank, index);
        if (place < args.n_chosen)
            room.chosen[place] = {index, rank};
    }
    __syncthreads();
}

/* The sum is one chain: over the choices in order, or over the experts in order. */
DEVICE void weigh(const route_arguments &args, const float *scores, float *terms,
                  const route_room &room)
{
    const int thread = (int)threadIdx.x;
    const bool has_choice = thread < args.n_chosen, over_all = args.by_softmax && !args.renormalise;
    const float max = room.chosen[0].weight;
    card_choice choice = room.chosen[has_choice ? thread : 0];
    if (has_choice)
        choice.weight =
            args.by_softmax ? maths_exp(choice.weight - max) : sigmoid(scores[choice.index]);
    const int n_terms = over_all ? args.n_experts : args.n_chosen;
    for (int i = thread; i < n_terms; i += (int)blockDim.x)
        terms[i] = over_all ? maths_exp(scores[i] - max) : choice.weight;
    __syncthreads();
    if (!has_choice)
        return;
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < n_terms; i++)
        sum += terms[i];
    if (args.by_softmax || args.renormalise)
        choice.weight /= args.by_softmax ? sum : sum + 1e-20f;
    choice.weight *= args.scale;
    args.out[(size_t)blockIdx.x * args.n_chosen + thread] = choice;
}

static __global__ void __launch_bounds__(ROUTE_THREADS) route_rows(const route_arguments args)
{
    __shared__ route_room room;
    float *ranks = (float *)dynamic_shared();
    int *candidates = (int *)(ranks + args.n_experts);
    const float *scores = args.scores + (size_t)blockIdx.x * args.n_experts;
    if (threadIdx.x == 0)
        room.n_candidates = room.has_nan = 0;
    follow_earlier_kernels();

    for (int i = (int)threadIdx.x; i < args.n_experts; i += (int)blockDim.x) {
        const float score = scores[i], bias = args.bias ? args.bias[i] : 0;
        const float rank = args.bias ? (args.squashes ? sigmoid(score) : score) + bias : score;
        /* ptxas 13.0 drops the flush of denormals from insert_highest's comparison. */
        ranks[i] = fabsf(rank) < FLT_MIN ? 0 : rank;
    }
    __syncthreads();
    if (args.n_groups)
        rule_out_weak_groups(args, ranks, room);
    choose_highest(args, ranks, candidates, room);
    weigh(args, scores, ranks, room);
}

const void *kernel_route(void)
{
    return KERNEL_HANDLE(route_rows);
}
