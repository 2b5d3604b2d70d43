/* What kernels use beyond CUDA's own intrinsics. The tests have a second version, for the CPU. */
#pragma once

#include <stdint.h>

#define DEVICE static __device__ __forceinline__

/* What driver_launch names a kernel by. */
#define KERNEL_HANDLE(...) ((const void *)(__VA_ARGS__))

enum { WARP = 32 };
#define ALL_LANES 0xffffffffu

/* On 16 bytes. */
DEVICE uint8_t *dynamic_shared()
{
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    return shared_bytes;
}

/* From sm_90 on, a kernel starts while the one before it still runs. Every thread calls this once,
 * even one that returns at once, and until then touches no global memory but weights that
 * load_rows wrote and the codebooks. Only the one kernel before it can still be running, so an op's
 * later kernels may also read, by __ldcg or copy_async, what that one does not write. */
DEVICE void follow_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Of the low 16 bits. */
DEVICE float widen_half(uint32_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)bits));
    return value;
}

/* Two halves in a word, from floats within their range. */
DEVICE uint32_t round_to_halves(float low, float high)
{
    uint32_t pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
    asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

/* 2^x, rounded as the card likes, but exactly 1 at 0 and 0 at minus infinity. */
DEVICE float native_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

#if __CUDA_ARCH__ >= 800
#define CONVERTS_BF16
/* Two bf16 in a word, as bf16_from_float gives them but for a NaN's payload. */
DEVICE uint32_t round_to_bf16(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif

#if __CUDA_ARCH__ >= 890
#define CONVERTS_FP8
/* Two halves from the two e4m3 values in the low 16 bits. */
DEVICE uint32_t halves_from_fp8(uint32_t bits)
{
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)bits));
    return halves;
}
#endif

/* ---- Copies from global to shared memory, of 16 aligned bytes, that run beside the thread ---- */

DEVICE void copy_async(void *shared, const void *global)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                     (uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global)
                 : "memory");
#else
    *(uint4 *)shared = *(const uint4 *)global;
#endif
}

/* Closes a group of this thread's copies. */
DEVICE void commit_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all its groups but the last PENDING. Other threads see them after a barrier. */
template <int PENDING> DEVICE void await_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

/* ---- Matrix instructions, for a whole warp ----
 * Lane l is in row r = l / 4 and quarter q = l % 4. In words of 4 bytes along k:
 * a[0] is word q of row r, a[1] of row r + 8; a[2] and a[3] are word q + 4 of those rows.
 * b[0] is word q of column r, and b[1] word q + 4.
 * c[0] and c[1] are columns 2q and 2q + 1 of row r; c[2] and c[3] of row r + 8. */

/* Lanes 8i to 8i + 7 each name a row of 16 aligned bytes; out[i] is word q of row r of those. */
DEVICE void load_fragments(uint32_t (&out)[4], const void *shared_row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(shared_row))
                 : "memory");
}

/* The same, but out[i] is halfword r of rows 2q and 2q + 1. */
DEVICE void load_transposed(uint32_t (&out)[4], const void *shared_row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(shared_row))
                 : "memory");
}

/* c += a b, over 16 signed bytes. */
DEVICE void mma_int8_k16(int32_t (&c)[4], uint32_t a0, uint32_t a1, uint32_t b)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
#else
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(a0), "r"(b));
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(c[2]), "+r"(c[3])
        : "r"(a1), "r"(b));
#endif
}

/* The same over 32. */
DEVICE void mma_int8_k32(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    mma_int8_k16(c, a[0], a[1], b0);
    mma_int8_k16(c, a[2], a[3], b1);
#endif
}

/* The same over 16 bf16 values, rounded as the card likes. Only from sm_80 on. */
DEVICE void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

/* The same over 16 halves. */
DEVICE void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}
