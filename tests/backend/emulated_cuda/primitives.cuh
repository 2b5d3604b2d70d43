/* src/backend/cuda/nvidia/primitives.cuh for the CPU. That file says what each of these does. */
#pragma once

#include "format/scalar.h"
#include "intrinsics.h"
#include "language.h"

#define DEVICE static inline
#define ALL_LANES 0xffffffffu

template <typename Arguments> const void *kernel_handle(void (*kernel)(Arguments), const char *name)
{
    const auto call = [](void (*function)(), const void *arguments) {
        ((void (*)(Arguments))function)(*(const Arguments *)arguments);
    };
    return kernel_intern({(void (*)())kernel, call, sizeof(Arguments), name});
}

#define KERNEL_HANDLE(...) kernel_handle(__VA_ARGS__, __FILE__ ": " #__VA_ARGS__)

DEVICE uint8_t *dynamic_shared()
{
    return block_shared();
}

DEVICE void follow_earlier_kernels()
{
    thread_follows_earlier_kernels();
}

DEVICE float widen_half(uint32_t bits)
{
    return half_to_float((uint16_t)bits);
}

DEVICE uint32_t round_to_halves(float low, float high)
{
    return half_from_float(low) | (uint32_t)half_from_float(high) << 16;
}

DEVICE float native_exp2(float x)
{
    return exp2f(x);
}

/* A card may write at any moment until the copy is awaited, so neither value can be relied on. */
DEVICE void copy_async(void *shared, const void *global)
{
    const uint4 bytes = *(const uint4 *)global;
    *(uint4 *)shared = {GARBAGE, GARBAGE, GARBAGE, GARBAGE};
    copies_add(shared, &bytes);
}

DEVICE void commit_copies()
{
    copies_commit();
}

template <int PENDING> DEVICE void await_copies()
{
    copies_await(PENDING);
}

DEVICE void load_fragments(uint32_t (&out)[4], const void *shared_row, call_site site = {})
{
    const uint4 *rows = warp_gather(ALL_LANES, *(const uint4 *)shared_row, site);
    for (int i = 0; i < 4; i++)
        out[i] = ((const uint32_t *)rows)[i * WARP + threadIdx.x % WARP];
}

DEVICE void load_transposed(uint32_t (&out)[4], const void *shared_row, call_site site = {})
{
    const uint4 *rows = warp_gather(ALL_LANES, *(const uint4 *)shared_row, site);
    const unsigned column = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    for (int i = 0; i < 4; i++) {
        const uint16_t *pair = (const uint16_t *)&rows[8 * i + 2 * quarter] + column;
        out[i] = pair[0] | (uint32_t)pair[8] << 16;
    }
}

DEVICE void mma_int8_k32(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                         call_site site = {})
{
    const uint32_t b[] = {b0, b1};
    warp_multiply_int8(c, a, b, site);
}

DEVICE void mma_int8_k16(int32_t (&c)[4], uint32_t a0, uint32_t a1, uint32_t b, call_site site = {})
{
    mma_int8_k32(c, {a0, a1, 0, 0}, b, 0, site);
}

DEVICE void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                     call_site site = {})
{
    const uint32_t b[] = {b0, b1};
    warp_multiply_floats(c, a, b, bf16_to_float, site);
}

DEVICE void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                    call_site site = {})
{
    const uint32_t b[] = {b0, b1};
    warp_multiply_floats(c, a, b, half_to_float, site);
}
