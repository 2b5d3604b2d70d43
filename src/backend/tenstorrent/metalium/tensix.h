/* Every Metalium call that a kernel makes. A core has five RISC-V processors: the first mover is
 * its controller, and the three of the compute kernel together work its vector unit. */
#pragma once

#include "backend/tenstorrent/kernels/request.h"

/* Circular buffers. The workspace has two numbers, since one buffer cannot be both ends. */
enum { CB_TO_UNIT = 0, CB_REQUEST = 1, CB_FROM_UNIT = 16, CB_ANSWER = 17 };

/* Orders this processor's stores, and drops what it has cached of the core's memory. */
static inline void fence()
{
    asm volatile("fence" ::: "memory");
}

#ifndef COMPILE_FOR_TRISC /* ---- The controller ---- */

#ifdef WEIR_MESH_DEVICE
#include <api/dataflow/dataflow_api.h>
#else
#include <dataflow_api.h>
#endif

#define CORE_LOCAL static

/* The cores form a binary tree. A neighbour is its x, and then its y. */
enum { ARG_INDEX, ARG_COUNT, ARG_BANKS, ARG_BASE, ARG_PARENT, ARG_CHILDREN = ARG_PARENT + 2 };
enum { SEMAPHORE_RELEASED, SEMAPHORE_ARRIVED };

static inline uint32_t argument(uint32_t index)
{
    return get_arg_val<uint32_t>(index);
}

static inline uint32_t core_index()
{
    return argument(ARG_INDEX);
}

static inline uint32_t core_count()
{
    return argument(ARG_COUNT);
}

static inline uint8_t *workspace()
{
    return (uint8_t *)get_write_ptr(CB_TO_UNIT);
}

static uint64_t in_dram(card_address address)
{
    const uint32_t stripe = address / CARD_STRIPE, n_banks = argument(ARG_BANKS);
    const uint32_t offset = stripe / n_banks * CARD_STRIPE + (uint32_t)address % CARD_STRIPE;
    return get_noc_addr_from_bank_id<true>(stripe % n_banks, argument(ARG_BASE) + offset);
}

/* Within one stripe, and at the same offset in a line on both sides. */
static void start_read(void *to, card_address from, uint32_t bytes)
{
    fence();
    noc_async_read(in_dram(from), (uint32_t)to, bytes);
}

static void start_write(card_address to, const void *from, uint32_t bytes)
{
    fence();
    noc_async_write((uint32_t)from, in_dram(to), bytes);
}

static void await_reads()
{
    noc_async_read_barrier();
    fence();
}

static void await_writes()
{
    noc_async_write_barrier();
    fence();
}

static inline request &next_request()
{
    return *(request *)get_write_ptr(CB_REQUEST);
}

static void run_request()
{
    fence();
    cb_reserve_back(CB_REQUEST, 1);
    cb_push_back(CB_REQUEST, 1);
    cb_wait_front(CB_ANSWER, 1);
    cb_pop_front(CB_ANSWER, 1);
    fence();
}

static void raise(uint32_t neighbour, uint32_t semaphore)
{
    noc_semaphore_inc(
        get_noc_addr(argument(neighbour), argument(neighbour + 1), get_semaphore(semaphore)), 1);
    noc_async_atomic_barrier();
}

static void await(uint32_t semaphore, uint32_t count)
{
    noc_semaphore_wait((volatile tt_l1_ptr uint32_t *)get_semaphore(semaphore), count);
}

static uint32_t count_children()
{
    return (2 * core_index() + 1 < core_count()) + (2 * core_index() + 2 < core_count());
}

/* No core passes this for the nth time until the first core has. */
static void start_together(uint32_t n)
{
    if (core_index() > 0)
        await(SEMAPHORE_RELEASED, n);
    for (uint32_t child = 0; child < count_children(); child++)
        raise(ARG_CHILDREN + 2 * child, SEMAPHORE_RELEASED);
}

/* The first core passes this for the nth time only when all the others have. */
static void finish_together(uint32_t n)
{
    await(SEMAPHORE_ARRIVED, n * count_children());
    if (core_index() > 0)
        raise(ARG_PARENT, SEMAPHORE_ARRIVED);
}

bool serve_command(uint32_t n);

void kernel_main()
{
    for (uint32_t n = 1; serve_command(n); n++)
        continue;
}

#else /* ---- The vector unit ---- */

#ifdef WEIR_MESH_DEVICE
#include <api/compute/common.h>
#include <api/compute/compute_kernel_hw_startup.h>
#include <api/compute/tile_move_copy.h>
#else
#include <compute_kernel_api/common.h>
#include <compute_kernel_api/eltwise_unary/eltwise_unary.h>
#include <compute_kernel_api/tile_move_copy.h>
#endif

#ifdef TRISC_MATH
#include <llk_math_eltwise_unary_sfpu_init.h>
#include <llk_math_eltwise_unary_sfpu_params.h>
#include <sfpi.h>

#define LANEWISE sfpi_inline
using floats = sfpi::vFloat;
using words = sfpi::vUInt;

#ifdef WEIR_MESH_DEVICE
LANEWISE floats read_floats(uint32_t vector)
{
    return sfpi::dst_reg[vector].mode<sfpi::DataLayout::F32>();
}

LANEWISE void write_floats(uint32_t vector, floats values)
{
    sfpi::dst_reg[vector].mode<sfpi::DataLayout::F32>() = values;
}

LANEWISE floats as_floats(words bits)
{
    return sfpi::as<floats>(bits);
}

LANEWISE words as_words(floats values)
{
    return sfpi::as<words>(values);
}

LANEWISE floats whole_number(words small)
{
    return sfpi::convert<floats>(sfpi::as<sfpi::vSMag>(small), sfpi::RoundMode::Nearest);
}

LANEWISE floats with_sign(floats magnitude, words top)
{
    return sfpi::copysgn(magnitude, as_floats(top));
}
#else
/* Where the index is not a constant, SFPI 6 puts the address modifier at Wormhole's bits. Only
 * modifier 0 comes out right, so start_unit makes that one move nothing. */
LANEWISE floats read_floats(uint32_t vector)
{
    return __builtin_rvtt_sfpload(sfpi::SFPLOAD_MOD0_FMT_FP32, ADDR_MOD_0, 2 * vector);
}

LANEWISE void write_floats(uint32_t vector, floats values)
{
    __builtin_rvtt_sfpstore(values.get(), sfpi::SFPSTORE_MOD0_FMT_FP32, ADDR_MOD_0, 2 * vector);
}

LANEWISE floats as_floats(words bits)
{
    return sfpi::reinterpret<floats>(bits);
}

LANEWISE words as_words(floats values)
{
    return sfpi::reinterpret<words>(values);
}

LANEWISE floats whole_number(words small)
{
    return sfpi::int32_to_float(sfpi::reinterpret<sfpi::vInt>(small), 0);
}

LANEWISE floats with_sign(floats magnitude, words top)
{
    return sfpi::setsgn(magnitude, as_floats(top));
}
#endif

/* An integer load may convert from sign and magnitude; this one keeps every bit. */
LANEWISE words read_words(uint32_t vector)
{
    return as_words(read_floats(vector));
}

LANEWISE floats splat(float value)
{
    return floats(value);
}

LANEWISE words splat_word(uint32_t value)
{
    return words(value);
}

LANEWISE words shift_left(words bits, int places)
{
    return sfpi::shft(bits, places);
}

LANEWISE words shift_right(words bits, int places)
{
    return sfpi::shft(bits, -places);
}

/* The compiler makes one instruction of it, which keeps a few of the product's extra bits. */
LANEWISE floats fused(floats a, floats b, floats c)
{
    return a * b + c;
}

/* Not vec_min_max: SFPI 6 does not see that it changes its operands, and folds their old values. */
/* clang-format off */
LANEWISE floats lesser(floats a, floats b)
{
    v_if (b < a) { a = b; } v_endif
    return a;
}

LANEWISE floats greater(floats a, floats b)
{
    v_if (a < b) { a = b; } v_endif
    return a;
}
/* clang-format on */

/* The lanes are four groups of eight. A transpose adds the groups, and rotations each group. */
LANEWISE floats sum_of_lanes(uint32_t vector)
{
    floats a = read_floats(vector), b = read_floats(vector);
    floats c = read_floats(vector), d = read_floats(vector);
    sfpi::subvec_transp(a, b, c, d);
    floats sum = (a + b) + (c + d);
#pragma GCC unroll 3
    for (int distance = 1; distance < 8; distance *= 2) {
        floats turned = sum;
#pragma GCC unroll 4
        for (int step = 0; step < distance; step++)
            turned = sfpi::subvec_shflror1(turned);
        sum = sum + turned;
    }
    return sum;
}

void run_routine(const request &job);
#endif

/* Only the unpacker may wait on a circular buffer, so it tells the other two. */
static const request &await_request()
{
#ifdef TRISC_UNPACK
    cb_wait_front(CB_REQUEST, 1);
    const uint32_t address = get_local_cb_interface(CB_REQUEST).fifo_rd_ptr << 4;
    ckernel::mailbox_write(ckernel::ThreadId::MathThreadId, address);
    ckernel::mailbox_write(ckernel::ThreadId::PackThreadId, address);
#else
    const uint32_t address = ckernel::mailbox_read(ckernel::ThreadId::UnpackThreadId);
#endif
    fence();
    return *(const request *)address;
}

#ifdef WEIR_MESH_DEVICE
static inline void start_unit()
{
    compute_kernel_hw_startup(CB_TO_UNIT, CB_FROM_UNIT);
    copy_init(CB_TO_UNIT);
    MATH((llk_math_eltwise_unary_sfpu_init<SfpuType::unused, DST_ACCUM_MODE>()));
}

static inline void switch_and_copy(uint32_t buffer, uint32_t tile, uint32_t slot)
{
    reconfig_data_format_srca(buffer);
    copy_init(buffer);
    copy_tile(buffer, tile, slot);
}

static inline void compute(const request &job)
{
    MATH((_llk_math_eltwise_unary_sfpu_params_(run_routine, 0, VectorMode::None, job)));
}
#else
static inline void start_unit()
{
    init_sfpu(CB_TO_UNIT, CB_FROM_UNIT);
    MATH((llk_math_eltwise_unary_sfpu_init<SfpuType::unused, false>()));
    MATH((addr_mod_t{}.set(ADDR_MOD_0)));
}

static inline void switch_and_copy(uint32_t buffer, uint32_t tile, uint32_t slot)
{
    UNPACK((llk_unpack_reconfig_data_format_srca<DST_ACCUM_MODE>(buffer)));
    copy_tile_to_dst_init_short(buffer);
    copy_tile(buffer, tile, slot);
    MATH((addr_mod_t{}.set(ADDR_MOD_0)));
}

static inline void compute(const request &job)
{
    MATH((llk_math_eltwise_unary_sfpu_params<false>(run_routine, 0, (int)VectorMode::None, job)));
}
#endif

/* The host has marked CB_TO_UNIT as UnpackToDestFp32. Any other way in passes through the matrix
 * unit's registers, which keep only tf32; the tests send some slots that way, and must then fail.
 */
enum { TF32_SLOTS = 0 };

static inline void load_slot(const request &job, uint32_t slot)
{
    const uint32_t buffer = TF32_SLOTS >> slot & 1 ? CB_FROM_UNIT : CB_TO_UNIT;
    if constexpr (TF32_SLOTS != 0)
        switch_and_copy(buffer, job.tiles[slot], slot);
    else
        copy_tile(buffer, job.tiles[slot], slot);
}

static void serve_requests()
{
    start_unit();
    for (bool stops = false; !stops;) {
        const request &job = await_request();
        stops = job.routine == ROUTINE_STOP;
        tile_regs_acquire();
        for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
            if (job.loaded >> slot & 1)
                load_slot(job, slot);
        compute(job);
        tile_regs_commit();
        cb_pop_front(CB_REQUEST, 1);
        tile_regs_wait();
        for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
            if (job.stored >> slot & 1)
                pack_tile<true>(slot, CB_FROM_UNIT, job.tiles[slot]);
        tile_regs_release();
        cb_reserve_back(CB_ANSWER, 1);
        cb_push_back(CB_ANSWER, 1);
    }
}

#ifdef WEIR_MESH_DEVICE
void kernel_main()
{
    serve_requests();
}
#else
namespace NAMESPACE
{
void MAIN
{
    serve_requests();
}
} // namespace NAMESPACE
#endif

#endif
