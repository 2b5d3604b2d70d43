#pragma once

/* Marks a function that GPU kernels call too, so that both sides round from one source. */
#ifdef __CUDACC__
#define SHARED_INLINE static inline __host__ __device__
#else
#define SHARED_INLINE static inline
#endif
