#include "backend/cuda/kernels/heads.h"

#include "backend/cuda/kernels/decode.cuh"

enum { N_WARPS = HEADS_THREADS / WARP, OWN_ENTRIES = HEADS_ENTRIES / N_WARPS };
/* Rows of the matrix that are decoded at once, a group to each thread. */
enum { DEPTH = HEADS_THREADS / (HEADS_COLUMNS / FORMAT_GROUP) };

struct heads_stage {
    float4 weights[DEPTH][HEADS_COLUMNS / 4 + 1];
    float inputs[HEADS_ENTRIES][DEPTH];
};

/* A thread has four columns, of every N_WARPS-th entry. */
template <int ENTRIES>
DEVICE void add_rows(float4 (&sums)[OWN_ENTRIES], const heads_stage &stage, int n_rows)
{
#pragma unroll 8
    for (int row = 0; row < n_rows; row++) {
        const float4 w = stage.weights[row][threadIdx.x % WARP];
#pragma unroll
        for (int i = 0; i < ENTRIES; i++) {
            const float x = stage.inputs[i * N_WARPS + threadIdx.x / WARP][row];
            sums[i] = make_float4(fmaf(x, w.x, sums[i].x), fmaf(x, w.y, sums[i].y),
                                  fmaf(x, w.z, sums[i].z), fmaf(x, w.w, sums[i].w));
        }
    }
}

static __global__ void __launch_bounds__(HEADS_THREADS, 2) transposed_heads(const product p)
{
    static_assert(sizeof(heads_stage) == HEADS_SHARED_BYTES, "the host must know the size");
    heads_stage &stage = *(heads_stage *)dynamic_shared();
    follow_earlier_kernels();
    const product_matrix &m = p.matrices[0];
    const product_part part = find_part(p, blockIdx.z);
    const int thread = (int)threadIdx.x, warp = thread / WARP;
    const uint32_t first_column = blockIdx.x * HEADS_COLUMNS;
    const uint32_t first_entry = blockIdx.y * HEADS_ENTRIES;
    const int n_entries = smaller((int)(part.count - first_entry), HEADS_ENTRIES);

    float4 sums[OWN_ENTRIES] = {};
    for (uint32_t first = 0; first < m.rows; first += DEPTH) {
        const int n_rows = smaller((int)(m.rows - first), DEPTH);
        const int row = thread % DEPTH, block = thread / DEPTH;
        if (row < n_rows) {
            const float *in = p.in + first + row;
#pragma unroll 4
            for (int i = block; i < n_entries; i += HEADS_THREADS / DEPTH)
                stage.inputs[i][row] =
                    in[(size_t)part_entry(p, part, first_entry + i) * p.in_stride];
            if (first_column + block * FORMAT_GROUP < p.columns)
                decode_group(m, part, first + row, first_column / FORMAT_GROUP + block, p.codebooks,
                             (uint8_t *)&stage.weights[row][block * FORMAT_GROUP / 4]);
        }
        __syncthreads();
        if (warp + N_WARPS < n_entries)
            add_rows<OWN_ENTRIES>(sums, stage, n_rows);
        else if (warp < n_entries)
            add_rows<1>(sums, stage, n_rows);
        __syncthreads();
    }

    const uint32_t column = first_column + 4 * (thread % WARP);
#pragma unroll
    for (int i = 0; i < OWN_ENTRIES; i++) {
        if (column >= p.columns || i * N_WARPS + warp >= n_entries)
            break;
        const size_t entry = part_entry(p, part, first_entry + i * N_WARPS + warp);
        float *out = m.out + entry * p.columns + column;
        out[0] = sums[i].x;
        out[1] = sums[i].y;
        out[2] = sums[i].z;
        out[3] = sums[i].w;
    }
}

const void *kernel_transposed_heads(void)
{
    return KERNEL_HANDLE(transposed_heads);
}
