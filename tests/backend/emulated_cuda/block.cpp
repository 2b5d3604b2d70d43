#include "block.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "base/float_mode.h"
#include "fibre.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;
void *warp_table;

namespace
{

enum stop_kind { AT_BLOCK_BARRIER, AT_WARP_BARRIER, AT_EXCHANGE, RETURNED };

struct pending_copy {
    void *to;
    uint8_t bytes[16];
    size_t group;
};

struct thread {
    fibre stack;
    thread *next; /* whose turn follows */
    unsigned index;
    stop_kind stop;
    call_site site;
    bool has_followed;
    size_t n_groups; /* of copies, committed */
    std::vector<pending_copy> copies;
};

struct {
    const emulated_kernel *kernel;
    const void *arguments;
    int architecture;
    uint8_t *shared;
    int votes, counted_votes;
} grid;

thread threads[BLOCK_MAX_THREADS], scheduler, *running;

/* Lanes fill one while slower lanes still read the other. */
alignas(64) uint8_t tables[2][WARP_TABLE_BYTES];

uint32_t next_random()
{
    static uint64_t state;
    state = state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(state >> 32);
}

/* Visits 0 to n - 1 from a random start, up or down. */
template <typename Visit> void in_some_order(uint64_t n, Visit visit)
{
    const uint32_t random = next_random();
    const uint64_t start = (random >> 1) % n;
    for (uint64_t i = 0; i < n; i++) {
        const uint64_t place = start + i < n ? start + i : start + i - n;
        visit(random & 1 ? place : n - 1 - place);
    }
}

void pass_turn()
{
    thread *from = running;
    running = from->next;
    threadIdx.x = running->index;
    fibre_switch(&from->stack, &running->stack);
}

void stop(stop_kind kind, call_site site)
{
    running->stop = kind;
    running->site = site;
    pass_turn();
}

void work()
{
    for (;;) {
        running->has_followed = false;
        running->copies.clear();
        grid.kernel->call(grid.kernel->function, grid.arguments);
        if (!running->has_followed)
            emulation_fail("%s: thread %u returned without calling follow_earlier_kernels",
                           grid.kernel->name, running->index);
        stop(RETURNED, {});
    }
}

void require_same_stop(const thread *one, const thread *other)
{
    if (one->stop != other->stop || one->site.line != other->site.line)
        emulation_fail("%s: threads diverge: %u waits at %s:%d, and %u at %s:%d", grid.kernel->name,
                       one->index, one->site.file, one->site.line, other->index, other->site.file,
                       other->site.line);
}

/* Gives each lane that has not returned one turn. Returns one that still has not, or NULL. */
const thread *run_lanes(thread *lanes)
{
    scheduler.next = &scheduler;
    in_some_order(WARP, [&](size_t lane) {
        if (lanes[lane].stop == RETURNED)
            return;
        lanes[lane].next = scheduler.next;
        scheduler.next = &lanes[lane];
    });
    if (scheduler.next == &scheduler)
        return nullptr;
    warp_table = tables[warp_table == tables[0]];
    pass_turn();

    const thread *waiting = nullptr, *returned = nullptr;
    for (const thread *lane = lanes; lane < lanes + WARP; lane++) {
        if (lane->stop == RETURNED)
            returned = lane;
        else if (waiting)
            require_same_stop(waiting, lane);
        else
            waiting = lane;
    }
    if (waiting && returned && waiting->stop == AT_EXCHANGE)
        emulation_fail("%s: %s:%d needs the whole warp, but thread %u has returned",
                       grid.kernel->name, waiting->site.file, waiting->site.line, returned->index);
    return waiting;
}

/* Returns a thread that waits for the block, or NULL. */
const thread *run_warp(thread *lanes)
{
    const thread *waiting;
    do
        waiting = run_lanes(lanes);
    while (waiting && waiting->stop != AT_BLOCK_BARRIER);
    return waiting;
}

void run_block()
{
    for (unsigned i = 0; i < blockDim.x; i++)
        threads[i].stop = AT_BLOCK_BARRIER;
    const thread *waiting;
    do {
        waiting = nullptr;
        grid.counted_votes = grid.votes;
        grid.votes = 0;
        in_some_order(blockDim.x / WARP, [&](size_t warp) {
            const thread *arrived = run_warp(threads + warp * WARP);
            if (arrived && waiting)
                require_same_stop(waiting, arrived);
            waiting = arrived ? arrived : waiting;
        });
    } while (waiting);
}

void require_whole_warp(unsigned mask, call_site site)
{
    if (mask != UINT32_MAX)
        thread_fail("the mask is not ALL_LANES", site);
}

} // namespace

void grid_run(const emulated_kernel &kernel, const void *arguments, const grid_options &options)
{
    static std::mutex turn;
    const std::lock_guard<std::mutex> held(turn);
    for (unsigned i = 0; i < options.n_threads; i++) {
        threads[i].index = i;
        if (!threads[i].stack.stack)
            fibre_make(&threads[i].stack, work);
    }
    grid = {&kernel, arguments, options.architecture, (uint8_t *)malloc(options.shared_bytes),
            0,       0};
    gridDim = options.n_blocks;
    blockDim = {options.n_threads, 1, 1};
    running = &scheduler;

    const float_mode before = float_mode_enter();
    if (options.misrounds)
        fesetround(FE_TOWARDZERO);
    in_some_order((uint64_t)gridDim.x * gridDim.y * gridDim.z, [&](uint64_t block) {
        blockIdx = {(unsigned)(block % gridDim.x), (unsigned)(block / gridDim.x % gridDim.y),
                    (unsigned)(block / gridDim.x / gridDim.y)};
        fill_with_garbage(grid.shared, options.shared_bytes);
        run_block();
    });
    if (options.misrounds)
        fesetround(FE_TONEAREST);
    float_mode_set(before);
    free(grid.shared);
}

void fill_with_garbage(void *words, size_t bytes)
{
    std::fill_n((uint32_t *)words, bytes / sizeof GARBAGE, GARBAGE);
}

void emulation_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("emulated card: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

const emulated_kernel *kernel_intern(const emulated_kernel &kernel)
{
    static std::mutex lock;
    static std::map<void (*)(), emulated_kernel> known;
    const std::lock_guard<std::mutex> held(lock);
    return &known.try_emplace(kernel.function, kernel).first->second;
}

int grid_architecture()
{
    return grid.architecture;
}

uint8_t *block_shared()
{
    return grid.shared;
}

void thread_follows_earlier_kernels()
{
    running->has_followed = true;
}

void thread_fail(const char *what, call_site site)
{
    emulation_fail("%s:%d: %s, in thread %u of block (%u, %u, %u)", site.file, site.line, what,
                   threadIdx.x, blockIdx.x, blockIdx.y, blockIdx.z);
}

int block_meet(bool vote, call_site site)
{
    grid.votes += vote;
    stop(AT_BLOCK_BARRIER, site);
    return grid.counted_votes;
}

void warp_meet(unsigned mask, call_site site)
{
    require_whole_warp(mask, site);
    stop(AT_WARP_BARRIER, site);
}

void warp_exchange(unsigned mask, call_site site)
{
    require_whole_warp(mask, site);
    stop(AT_EXCHANGE, site);
}

void copies_add(void *to, const void *bytes)
{
    pending_copy copy = {to, {}, running->n_groups};
    memcpy(copy.bytes, bytes, sizeof copy.bytes);
    running->copies.push_back(copy);
}

void copies_commit()
{
    running->n_groups++;
}

void copies_await(size_t n_pending_groups)
{
    std::vector<pending_copy> &copies = running->copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group + n_pending_groups < running->n_groups; ++copy)
        memcpy(copy->to, copy->bytes, sizeof copy->bytes);
    copies.erase(copies.begin(), copy);
}
