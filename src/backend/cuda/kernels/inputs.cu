#include "backend/cuda/kernels/inputs.h"

#include "backend/cuda/kernels/integer.cuh"

/* An input that several choices share always is. */
DEVICE bool is_wanted(const product &p, uint32_t input)
{
    return has_fixed_weights(p) || p.entries_per_input > 1 ||
           p.slots[p.choices[input].index].buffer;
}

static __global__ void __launch_bounds__(QUANTISE_THREADS) quantise(const quantise_arguments args)
{
    follow_earlier_kernels();
    const product &p = args.p;
    const uint32_t n_quads = count_quads(p.columns), index = blockIdx.x * blockDim.x + threadIdx.x;
    const uint32_t input = index / (n_quads * QUAD_EIGHTHS),
                   eighth = index % (n_quads * QUAD_EIGHTHS);
    const bool exists =
        input < p.n_inputs && eighth * QUANTISE_VALUES < p.columns && is_wanted(p, input);
    float values[QUANTISE_VALUES] = {};
    if (exists)
        load_eight(values, p.in + (size_t)input * p.in_stride + eighth * QUANTISE_VALUES);
    quantise_eight(exists ? args.out + (size_t)input * n_quads : nullptr, eighth, values);
}

DEVICE void make_signs(const rotate_arguments &args, uint8_t *signs)
{
    if (threadIdx.x >= ROTATE_STRETCHES)
        return;
    const uint32_t stretch = args.p.columns / ROTATE_STRETCHES, first = threadIdx.x * stretch;
    uint64_t state = args.states[threadIdx.x];
    for (uint32_t column = first; column < first + stretch; column += 8) {
        state = rotation_advance(state, column, args.p.columns);
        signs[column / 8] = rotation_signs(state);
    }
}

DEVICE void rotate_segment(float *out, const float *in, const uint8_t *signs, uint32_t length,
                           float *work)
{
    for (uint32_t i = threadIdx.x; i < length; i += ROTATE_THREADS)
        work[i] = float_from_bits(float_bits(in[i]) ^ (uint32_t)(signs[i / 8] >> i % 8) << 31);
    __syncthreads();
    for (uint32_t distance = 1; distance < length; distance *= 2) {
        for (uint32_t pair = threadIdx.x; pair < length / 2; pair += ROTATE_THREADS) {
            const uint32_t low = 2 * pair - (pair & (distance - 1));
            const float a = work[low], b = work[low + distance];
            work[low] = a + b;
            work[low + distance] = a - b;
        }
        __syncthreads();
    }
    const float scale = 1 / sqrtf((float)length);
    for (uint32_t i = threadIdx.x; i < length; i += ROTATE_THREADS)
        out[i] = work[i] * scale;
}

static __global__ void __launch_bounds__(ROTATE_THREADS) rotate(const rotate_arguments args)
{
    const product &p = args.p;
    float *shared = (float *)dynamic_shared();
    uint8_t *signs = (uint8_t *)(shared + min(p.columns, (uint32_t)ROTATE_SHARED_VALUES));
    make_signs(args, signs);
    follow_earlier_kernels();
    if (!is_wanted(p, blockIdx.x))
        return;
    __syncthreads();
    const float *in = p.in + (size_t)blockIdx.x * p.in_stride;
    float *out = args.out + (size_t)blockIdx.x * p.columns;
    for (uint32_t first = 0, length; first < p.columns; first += length) {
        length = rotation_segment(p.columns - first);
        rotate_segment(out + first, in + first, signs + first / 8, length,
                       length <= ROTATE_SHARED_VALUES ? shared : out + first);
    }
}

const void *kernel_quantise(void)
{
    return KERNEL_HANDLE(quantise);
}

const void *kernel_rotate(void)
{
    return KERNEL_HANDLE(rotate);
}
