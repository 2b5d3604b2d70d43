/* CUDA's keywords, vector types, and the functions by which threads work together. */
#pragma once

#include <type_traits>

#include "block.h"

#define __CUDA_ARCH__ 900
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

#define VECTOR_OF_2(name, type)                                                                    \
    struct alignas(2 * sizeof(type)) name {                                                        \
        type x, y;                                                                                 \
    };                                                                                             \
    inline name make_##name(type x, type y)                                                        \
    {                                                                                              \
        return {x, y};                                                                             \
    }

#define VECTOR_OF_4(name, type)                                                                    \
    struct alignas(4 * sizeof(type)) name {                                                        \
        type x, y, z, w;                                                                           \
    };                                                                                             \
    inline name make_##name(type x, type y, type z, type w)                                        \
    {                                                                                              \
        return {x, y, z, w};                                                                       \
    }

VECTOR_OF_2(char2, signed char)
VECTOR_OF_2(uchar2, unsigned char)
VECTOR_OF_2(short2, short)
VECTOR_OF_2(ushort2, unsigned short)
VECTOR_OF_2(int2, int)
VECTOR_OF_2(uint2, unsigned)
VECTOR_OF_2(float2, float)
VECTOR_OF_2(longlong2, long long)
VECTOR_OF_2(ulonglong2, unsigned long long)
VECTOR_OF_4(char4, signed char)
VECTOR_OF_4(uchar4, unsigned char)
VECTOR_OF_4(short4, short)
VECTOR_OF_4(ushort4, unsigned short)
VECTOR_OF_4(int4, int)
VECTOR_OF_4(uint4, unsigned)
VECTOR_OF_4(float4, float)

[[noreturn]] inline void __trap(call_site site = {})
{
    thread_fail("trap", site);
}

/* ---- Barriers ---- */

inline void __syncthreads(call_site site = {})
{
    block_meet(false, site);
}

inline int __syncthreads_count(int vote, call_site site = {})
{
    return block_meet(vote, site);
}

inline int __syncthreads_or(int vote, call_site site = {})
{
    return block_meet(vote, site) != 0;
}

inline int __syncthreads_and(int vote, call_site site = {})
{
    return block_meet(!vote, site) == 0;
}

inline void __syncwarp(unsigned mask = UINT32_MAX, call_site site = {})
{
    warp_meet(mask, site);
}

inline void __threadfence()
{
}

inline void __threadfence_system()
{
}

/* ---- Shuffles and votes ---- */

/* Every lane's value, [WARP]. */
template <typename T> inline const T *warp_gather(unsigned mask, T value, call_site site)
{
    static_assert(WARP * sizeof(T) <= WARP_TABLE_BYTES);
    T *values = (T *)warp_table;
    values[threadIdx.x % WARP] = value;
    warp_exchange(mask, site);
    return values;
}

/* Each part of `width` lanes numbers its own. */
template <typename T>
inline T __shfl_sync(unsigned mask, T value, int from, int width = WARP, call_site site = {})
{
    const int lane = threadIdx.x % WARP;
    return warp_gather(mask, value, site)[(lane & -width) | (from & (width - 1))];
}

template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int bits, int width = WARP, call_site site = {})
{
    const int lane = threadIdx.x % WARP, from = lane ^ (bits & (WARP - 1));
    return warp_gather(mask, value, site)[from <= (lane | (width - 1)) ? from : lane];
}

template <typename T>
inline T __shfl_up_sync(unsigned mask, T value, int by, int width = WARP, call_site site = {})
{
    const int lane = threadIdx.x % WARP, from = lane - (by & (WARP - 1));
    return warp_gather(mask, value, site)[from >= (lane & -width) ? from : lane];
}

template <typename T>
inline T __shfl_down_sync(unsigned mask, T value, int by, int width = WARP, call_site site = {})
{
    const int lane = threadIdx.x % WARP, from = lane + (by & (WARP - 1));
    return warp_gather(mask, value, site)[from <= (lane | (width - 1)) ? from : lane];
}

template <typename T>
inline unsigned lanes_that_hold(unsigned mask, T value, T wanted, call_site site)
{
    const T *values = warp_gather(mask, value, site);
    unsigned lanes = 0;
    for (int lane = 0; lane < WARP; lane++)
        lanes |= (unsigned)(values[lane] == wanted) << lane;
    return lanes;
}

inline unsigned __ballot_sync(unsigned mask, int vote, call_site site = {})
{
    return lanes_that_hold(mask, vote != 0, true, site);
}

inline int __any_sync(unsigned mask, int vote, call_site site = {})
{
    return __ballot_sync(mask, vote, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, call_site site = {})
{
    return __ballot_sync(mask, !vote, site) == 0;
}

template <typename T> inline unsigned __match_any_sync(unsigned mask, T value, call_site site = {})
{
    static_assert(std::is_integral_v<T>);
    return lanes_that_hold(mask, value, value, site);
}

/* ---- Memory. One thread runs at a time, so plain accesses are atomic. ---- */

template <typename T> using same_as_place = std::common_type_t<T>;

#define LOAD(name)                                                                                 \
    template <typename T> inline T name(const T *place)                                            \
    {                                                                                              \
        return *place;                                                                             \
    }

#define STORE(name)                                                                                \
    template <typename T> inline void name(T *place, same_as_place<T> value)                       \
    {                                                                                              \
        *place = value;                                                                            \
    }

#define ATOMIC(name, result)                                                                       \
    template <typename T> inline T name(T *place, same_as_place<T> value)                          \
    {                                                                                              \
        const T old = *place;                                                                      \
        *place = (result);                                                                         \
        return old;                                                                                \
    }

LOAD(__ldg)
LOAD(__ldca)
LOAD(__ldcg)
LOAD(__ldcs)
LOAD(__ldcv)
STORE(__stcg)
STORE(__stcs)
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, (old & value))
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
ATOMIC(atomicExch, value)

#undef LOAD
#undef STORE
#undef ATOMIC
