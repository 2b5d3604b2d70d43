/* A block norms and rotates one head, a thread two of its values. */
#include "backend/cuda/kernels/attention.cuh"

/* A warp takes one block of the key or of the value at a time. */
DEVICE void store_quantised(int8_t *page, uint32_t slot, const float *key, const float *value,
                            uint32_t dim)
{
    static_assert((int)NUMERICS_BLOCK == (int)WARP, "a lane for each value");
    for (uint32_t task = threadIdx.x / WARP; task < 2 * quantised_blocks(dim);
         task += blockDim.x / WARP) {
        const bool is_key = task % 2 == 0;
        const uint32_t column = task / 2 * NUMERICS_BLOCK + threadIdx.x % WARP;
        const float own = column < dim ? (is_key ? key : value)[column] : 0;
        uint32_t largest = q8_magnitude(own);
#pragma unroll
        for (int step = WARP / 2; step > 0; step /= 2)
            largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, step));
        const float scale = q8_scale(largest);
        int8_t *side = is_key ? page : page + quantised_side_bytes(dim);
        if (column < dim)
            side[is_key ? column * NUMERICS_PAGE + slot : slot * dim + column] =
                q8_round(own, scale);
        if (threadIdx.x % WARP == 0)
            scales_of(side, dim, column)[slot] = half_from_float(scale);
    }
}

template <typename Element>
static __global__ void __launch_bounds__(ATTENTION_MAX_DIM / 2)
    store_keys(const store_keys_arguments args)
{
    const attention_layer &layer = args.layer;
    const bool is_key = blockIdx.y >= args.n_queries;
    const uint32_t dim = layer.head_dim, kv_head = blockIdx.y - args.n_queries;
    const size_t at = dim * (is_key ? (size_t)blockIdx.x * layer.n_kv_heads + kv_head
                                    : (size_t)blockIdx.x * layer.n_heads + blockIdx.y);
    float *head = (is_key ? args.k : args.q) + at;
    const float *norm = is_key ? args.k_norm : args.q_norm;
    const uint32_t pair = min((uint32_t)threadIdx.x, dim / 2 - 1), half = args.n_turned / 2;
    const bool turns = pair < half;
    const uint32_t low = turns ? pair : 2 * pair, high = low + (turns ? half : 1);
    follow_earlier_kernels();

    /* Every load comes before the first use of any, so that their waits overlap. */
    const card_row row = layer.rows[blockIdx.x];
    float a = head[low], b = head[high];
    const float a_weight = norm ? norm[low] : 0, b_weight = norm ? norm[high] : 0;
    const float a_value = is_key ? args.v[at + low] : 0, b_value = is_key ? args.v[at + high] : 0;
    const size_t angle = (size_t)row.in_batch * args.n_turned + pair;
    const float cosine = turns ? args.angles[angle] : 0;
    const float sine = turns ? args.angles[angle + half] : 0;
    Element *keys =
        is_key ? head_page<Element>(layer, row.pages, row.position / NUMERICS_PAGE, kv_head) : NULL;

    if (norm) {
        const float scale = norm_scale(head, dim, args.epsilon);
        a = a * scale * a_weight;
        b = b * scale * b_weight;
        __syncthreads();
    }
    if (pair != threadIdx.x && !IS_QUANTISED<Element>)
        return;
    const float scale = is_key ? 1 : args.q_scale;
    const float new_a = (turns ? a * cosine - b * sine : a) * scale;
    const float new_b = (turns ? b * cosine + a * sine : b) * scale;
    if (pair == threadIdx.x) {
        head[low] = new_a;
        head[high] = new_b;
    }
    if (!is_key)
        return;
    const uint32_t slot = row.position % NUMERICS_PAGE;
    if constexpr (IS_QUANTISED<Element>) {
        __syncthreads();
        store_quantised(keys, slot, head, args.v + at, dim);
    } else {
        Element *values = keys + (NUMERICS_PAGE + slot) * dim;
        page_store(keys + low * NUMERICS_PAGE + slot, new_a);
        page_store(keys + high * NUMERICS_PAGE + slot, new_b);
        page_store(values + low, a_value);
        page_store(values + high, b_value);
    }
}

attention_kernel kernel_store_keys(page_form form, uint32_t head_dim)
{
    const void *kernel = form == PAGE_FLOATS   ? KERNEL_HANDLE(store_keys<float>)
                         : form == PAGE_HALVES ? KERNEL_HANDLE(store_keys<uint16_t>)
                                               : KERNEL_HANDLE(store_keys<int8_t>);
    return {kernel, (head_dim / 2 + WARP - 1) / WARP * WARP, 0, 1, 0};
}
