/* The kernels of the layers that mix positions: attention's, and Gated DeltaNet's. */
#include "backend/cpu/vector/attention_product.h"
#include "backend/cpu/vector/attention_softmax.h"
#include "backend/cpu/vector/recurrence.h"

static void widen_halves(const uint16_t *in, size_t n, float *out)
{
    for (size_t i = 0; i < n; i += VEC_LANES)
        vec_store(out + i, vec_load_halves(in + i));
}

cpu_installer CPU_INSTALL(attention);
void CPU_INSTALL(attention)(cpu_kernels *kernels)
{
    kernels->accumulate = accumulate;
    kernels->widen_halves = widen_halves;
    kernels->softmax = softmax;
    kernels->convolve = convolve;
    kernels->recur = recur;
}
