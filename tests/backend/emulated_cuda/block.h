/* Runs a kernel on the CPU, one block at a time, with a fibre for each of its threads.
 *
 * A thread runs until it meets its warp or its block, and a warp until it meets its block. Blocks,
 * warps and lanes take their turns in a changing order, so a missing barrier gives wrong results.
 * What a card would leave undefined aborts the program. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { WARP = 32, BLOCK_MAX_THREADS = 1024 };

/* A NaN as a float, a half and a bf16, and far out of range as an index. */
constexpr uint32_t GARBAGE = 0xffc1ffc1;

struct uint3 {
    unsigned x, y, z;
};

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

/* As a default argument, the place of the call. */
struct call_site {
    const char *file;
    int line;
    call_site(const char *in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at)
    {
    }
};

struct emulated_kernel {
    void (*function)();
    void (*call)(void (*function)(), const void *arguments);
    size_t argument_bytes;
    const char *name; /* with its file's */
};

/* ---- For the driver ---- */

struct grid_options {
    uint3 n_blocks;
    unsigned n_threads;
    size_t shared_bytes;
    int architecture;
    bool misrounds; /* toward zero */
};

/* Threads of the host take turns, since __shared__ variables are static. */
void grid_run(const emulated_kernel &kernel, const void *arguments, const grid_options &options);

void fill_with_garbage(void *words, size_t bytes);
[[noreturn]] void emulation_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- For the running thread ---- */

/* The same address for the same function. */
const emulated_kernel *kernel_intern(const emulated_kernel &kernel);

int grid_architecture();
uint8_t *block_shared();
void thread_follows_earlier_kernels();
[[noreturn]] void thread_fail(const char *what, call_site site);

/* Both wait for the threads that have not returned. The first counts the votes. */
int block_meet(bool vote, call_site site);
void warp_meet(unsigned mask, call_site site);

/* What lanes leave on the table before warp_exchange, all 32 can read until they next meet. */
enum { WARP_TABLE_BYTES = 1024 };
extern void *warp_table;
void warp_exchange(unsigned mask, call_site site);

/* A copy of 16 bytes, which lands only once it is awaited. */
void copies_add(void *to, const void *bytes);
void copies_commit();
void copies_await(size_t n_pending_groups);

/* c += a b, with fragments as primitives.cuh describes them. */
void warp_multiply_int8(int32_t c[4], const uint32_t a[4], const uint32_t b[2], call_site site);
void warp_multiply_floats(float c[4], const uint32_t a[4], const uint32_t b[2],
                          float (*widen)(uint16_t), call_site site);
