/* Norms and RoPE for a latent layer: keys go to their pages, and queries to scratch. */
#include "backend/cuda/kernels/latent.cuh"

/* Value i of the rotary ones, turned to the row's position. Adjacent pairs come out as two halves.
 */
DEVICE float turned(const latent_rows &at, const card_row &row, const float *values, int i,
                    bool adjacent_pairs)
{
    const int half = at.rotary_dim / 2, pair = i < half ? i : i - half;
    const float *angles = at.angles + (size_t)row.in_batch * at.rotary_dim;
    const float a = values[adjacent_pairs ? 2 * pair : pair];
    const float b = values[adjacent_pairs ? 2 * pair + 1 : half + pair];
    const float cosine = angles[pair], sine = angles[half + pair];
    return i < half ? a * cosine - b * sine : b * cosine + a * sine;
}

template <typename Element>
DEVICE void store_latent(const store_latents_arguments &args, const card_row &row, float *values)
{
    const int rank = args.at.rank, width = rank + args.at.rotary_dim;
    Element *out = latent_of<Element>(args.at, row, row.position);
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += LATENT_THREADS)
        values[i] = args.latents[(size_t)blockIdx.x * width + i];
    __syncthreads();
    const float scale = norm_scale(values, rank, args.epsilon);
#pragma unroll 4
    for (int i = threadIdx.x; i < rank; i += LATENT_THREADS)
        page_store(out + i, values[i] * scale * args.norm[i]);
    for (int i = threadIdx.x; i < args.at.rotary_dim; i += LATENT_THREADS)
        page_store(out + rank + i, turned(args.at, row, values + rank, i, args.adjacent_pairs));
}

template <typename Element>
DEVICE void store_index_key(const store_latents_arguments &args, const card_row &row, float *values,
                            float *centred)
{
    const int dim = args.index_dim;
    Element *out = index_key_of<Element>(args.at, row, row.position);
    for (int i = threadIdx.x; i < dim; i += LATENT_THREADS)
        values[i] = args.index_keys[(size_t)blockIdx.x * dim + i];
    __syncthreads();
    float sum = 0; /* one chain, which every thread repeats */
#pragma unroll 16
    for (int i = 0; i < dim; i++)
        sum += values[i];
    for (int i = threadIdx.x; i < dim; i += LATENT_THREADS)
        centred[i] = values[i] - sum / (float)dim;
    __syncthreads();
    const float scale = norm_scale(centred, dim, args.index_epsilon);
    for (int i = threadIdx.x; i < dim; i += LATENT_THREADS)
        values[i] = centred[i] * scale * args.index_norm[i] + args.index_bias[i];
    __syncthreads();
    for (int i = threadIdx.x; i < dim; i += LATENT_THREADS)
        page_store(out + i * NUMERICS_PAGE,
                   i < args.at.rotary_dim
                       ? turned(args.at, row, values, i, args.index_adjacent_pairs)
                       : values[i]);
}

static __global__ void __launch_bounds__(LATENT_THREADS)
    store_latents(const store_latents_arguments args)
{
    __shared__ __align__(16) float values[2][LATENT_MAX_STORED];
    follow_earlier_kernels();
    const card_row row = args.at.rows[blockIdx.x];
    if (blockIdx.y == 0 && args.exact)
        store_latent<float>(args, row, values[0]);
    else if (blockIdx.y == 0)
        store_latent<uint16_t>(args, row, values[0]);
    else if (args.exact)
        store_index_key<float>(args, row, values[0], values[1]);
    else
        store_index_key<uint16_t>(args, row, values[0], values[1]);
}

const void *kernel_store_latents(void)
{
    return KERNEL_HANDLE(store_latents);
}

/* A thread has four values, which are all plain, all rotary or all padding. */
static __global__ void __launch_bounds__(LATENT_MAX_STORED / 4)
    latent_queries(const query_arguments args)
{
    follow_earlier_kernels();
    const size_t head = (size_t)blockIdx.y * args.n_heads + blockIdx.x;
    const int first = 4 * threadIdx.x, first_turned = first - args.first_rotary;
    if (first >= args.stride)
        return;
    float values[4] = {-0.0f, -0.0f, -0.0f, -0.0f};
    if (first_turned >= 0 && first_turned < args.at.rotary_dim) {
        const card_row row = args.at.rows[blockIdx.y];
#pragma unroll
        for (int i = 0; i < 4; i++)
            values[i] = turned(args.at, row, args.rotary + head * args.rotary_stride,
                               first_turned + i, args.adjacent_pairs) *
                        args.scale;
    } else if (first < args.width) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            values[i] = args.plain[head * args.plain_stride + first + i] * args.scale;
    }
    *(float4 *)(args.out + head * args.stride + first) =
        make_float4(values[0], values[1], values[2], values[3]);
}

const void *kernel_latent_queries(void)
{
    return KERNEL_HANDLE(latent_queries);
}
