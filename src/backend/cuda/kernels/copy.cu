#include "backend/cuda/kernels/copy.h"

#include "backend/cuda/kernels/common.cuh"

static __global__ void __launch_bounds__(COPY_THREADS) copy_words(const copy_arguments args)
{
    follow_earlier_kernels();
    const size_t word = (size_t)blockIdx.x * COPY_THREADS + threadIdx.x;
    if (word < args.n_words)
        args.to[word] = args.from[word];
}

const void *kernel_copy(void)
{
    return KERNEL_HANDLE(copy_words);
}
