/* sample_kernels NAME runs a kernel, most of them faulty, and prints how many threads went wrong.
 */
#include <stdio.h>

#include "primitives.cuh"

namespace
{

enum { THREADS = 96, BLOCKS = 8 };

struct arguments {
    int *n_wrong;
};

#define SAMPLE(name) __global__ void name([[maybe_unused]] const arguments args)
#define EXPECT(condition) atomicAdd(args.n_wrong, !(condition))

SAMPLE(shuffles)
{
    follow_earlier_kernels();
    const int lane = threadIdx.x % WARP;
    EXPECT(__shfl_sync(ALL_LANES, lane, 11, 8) == lane / 8 * 8 + 3);
    EXPECT(__shfl_xor_sync(ALL_LANES, (int64_t)lane << 40, 5) == (int64_t)(lane ^ 5) << 40);
    EXPECT(__shfl_up_sync(ALL_LANES, lane, 3, 16) == (lane % 16 < 3 ? lane : lane - 3));
    EXPECT(__shfl_down_sync(ALL_LANES, lane, 3) == (lane > 28 ? lane : lane + 3));
    EXPECT(__ballot_sync(ALL_LANES, lane & 2) == 0xcccccccc);
    EXPECT(__match_any_sync(ALL_LANES, lane / 8) == 0xffu << lane / 8 * 8);
    EXPECT(__syncthreads_count(lane == 1) == THREADS / WARP);
    if (threadIdx.x >= 40)
        return;
    EXPECT(__syncthreads_count(1) == 40);
}

/* Of a matrix with its own transpose. */
SAMPLE(product)
{
    follow_earlier_kernels();
    __shared__ __align__(16) int8_t values[16][32];
    for (unsigned i = threadIdx.x; i < sizeof values; i += THREADS)
        values[i / 32][i % 32] = (int8_t)(i * i / 3);
    __syncthreads();
    const int lane = threadIdx.x % WARP;
    uint32_t a[4];
    int32_t c[4] = {};
    load_fragments(a, &values[lane % 16][lane / 16 * 16]);
    mma_int8_k32(c, a, a[0], a[2]);
    for (int i = 0; i < 4; i++) {
        for (int k = 0; k < 32; k++)
            c[i] -= values[lane / 4 + i / 2 * 8][k] * values[lane % 4 * 2 + i % 2][k];
        EXPECT(c[i] == 0);
    }
}

template <int PENDING> SAMPLE(second_copy)
{
    follow_earlier_kernels();
    const uint4 source = {7, 7, 7, 7};
    uint4 *own = (uint4 *)dynamic_shared() + threadIdx.x;
    for (int i = 0; i < 2; i++) {
        copy_async(own + i * THREADS, &source);
        commit_copies();
    }
    await_copies<PENDING>();
    EXPECT(own[THREADS].w == 7);
}

template <int DISTANCE, bool MEETS> SAMPLE(neighbour)
{
    follow_earlier_kernels();
    unsigned *shared = (unsigned *)dynamic_shared();
    shared[threadIdx.x] = threadIdx.x;
    if (MEETS)
        __syncthreads();
    if (threadIdx.x >= DISTANCE)
        EXPECT(shared[threadIdx.x - DISTANCE] == threadIdx.x - DISTANCE);
}

template <int FIRST> SAMPLE(two_barriers)
{
    follow_earlier_kernels();
    if (threadIdx.x < FIRST)
        __syncthreads();
    else
        __syncthreads();
}

SAMPLE(short_warp)
{
    follow_earlier_kernels();
    if (threadIdx.x != 5)
        __ballot_sync(ALL_LANES, 1);
}

SAMPLE(unfollowed)
{
    if (threadIdx.x != 5)
        follow_earlier_kernels();
}

SAMPLE(misaligned)
{
    follow_earlier_kernels();
    EXPECT(((const float4 *)(dynamic_shared() + 8 * threadIdx.x))->x);
}

SAMPLE(overrun)
{
    follow_earlier_kernels();
    EXPECT(((const uint4 *)dynamic_shared())[THREADS + 1 + threadIdx.x].x);
}

const struct {
    const char *name;
    void (*kernel)(arguments);
} samples[] = {
    {"shuffles", shuffles},
    {"product", product},
    {"awaited_copy", second_copy<0>},
    {"pending_copy", second_copy<1>},
    {"barrier", neighbour<WARP, true>},
    {"racing_warps", neighbour<WARP, false>},
    {"racing_lanes", neighbour<1, false>},
    {"divergent_warps", two_barriers<WARP>},
    {"divergent_lanes", two_barriers<5>},
    {"short_warp", short_warp},
    {"unfollowed", unfollowed},
    {"misaligned", misaligned},
    {"overrun", overrun},
};

} // namespace

int main(int argc, char **argv)
{
    for (const auto &sample : samples) {
        if (argc != 2 || strcmp(argv[1], sample.name) != 0)
            continue;
        int n_wrong = 0;
        const arguments args = {&n_wrong};
        grid_run(*(const emulated_kernel *)KERNEL_HANDLE(sample.kernel), &args,
                 {{BLOCKS, 1, 1}, THREADS, 2 * sizeof(uint4) * THREADS, 90, false});
        printf("%d\n", n_wrong);
        return 0;
    }
    return 2;
}
