#include "backend/cuda/kernels/lists.h"

#include "backend/cuda/kernels/common.cuh"

enum : uint32_t { NO_SLOT = UINT32_MAX, AT_ONCE = 8 };

/* Calls visit(choice, expert), with several loads in flight. */
template <typename VISITOR> DEVICE void for_each_choice(const lists_arguments &args, VISITOR visit)
{
    for (uint32_t first = threadIdx.x; first < args.n_choices; first += AT_ONCE * blockDim.x) {
        int32_t experts[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            experts[i] = args.choices[min(first + i * blockDim.x, args.n_choices - 1)].index;
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            if (first + i * blockDim.x < args.n_choices)
                visit(first + i * blockDim.x, experts[i]);
    }
}

/* Returns where the expert's choices start. Full lists come first and the rest after them, so that
 * the blocks which run last are the short ones. */
DEVICE uint32_t open_lists(const lists_arguments &args, uint32_t expert, uint32_t count,
                           uint32_t *n_listed, uint32_t *n_lists)
{
    const card_ref slot = args.slots[expert];
    if (!slot.buffer)
        return NO_SLOT;
    const uint32_t first = atomicAdd(n_listed, count), n_full = count / PRODUCT_LIST_ENTRIES;
    product_list *lists = args.lists + atomicAdd(n_lists, n_full);
    for (uint32_t i = 0; i < n_full; i++)
        lists[i] = {slot.buffer + slot.offset, first + i * PRODUCT_LIST_ENTRIES,
                    PRODUCT_LIST_ENTRIES};
    return first;
}

static __global__ void __launch_bounds__(LISTS_THREADS) list_choices(const lists_arguments args)
{
    __shared__ uint32_t n_listed, n_lists;
    uint32_t *counts = (uint32_t *)dynamic_shared(), *next = counts + args.n_experts;
    if (threadIdx.x == 0)
        n_listed = n_lists = 0;
    for (uint32_t expert = threadIdx.x; expert < args.n_experts; expert += blockDim.x)
        counts[expert] = 0;
    follow_earlier_kernels();
    __syncthreads();
    for_each_choice(args, [&](uint32_t, int32_t expert) { atomicAdd(&counts[expert], 1u); });
    __syncthreads();
    for (uint32_t expert = threadIdx.x; expert < args.n_experts; expert += blockDim.x)
        next[expert] = open_lists(args, expert, counts[expert], &n_listed, &n_lists);
    __syncthreads();
    for (uint32_t expert = threadIdx.x; expert < args.n_experts; expert += blockDim.x) {
        const uint32_t rest = counts[expert] % PRODUCT_LIST_ENTRIES;
        if (next[expert] != NO_SLOT && rest)
            args.lists[atomicAdd(&n_lists, 1u)] = {args.slots[expert].buffer +
                                                       args.slots[expert].offset,
                                                   next[expert] + counts[expert] - rest, rest};
        counts[expert] = next[expert];
    }
    __syncthreads();
    for (uint32_t list = n_lists + threadIdx.x; list < args.n_lists; list += blockDim.x)
        args.lists[list] = {};
    for_each_choice(args, [&](uint32_t choice, int32_t expert) {
        if (counts[expert] != NO_SLOT)
            args.listed[atomicAdd(&next[expert], 1u)] = choice;
    });
}

const void *kernel_list_choices(void)
{
    return KERNEL_HANDLE(list_choices);
}
