/* driver.h over the emulation. docs/development.md lists the variables that it reads. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

extern "C" {
#include "backend/cuda/driver.h"
#include "base/size.h"
}

#include "block.h"
#include "lanes.h"

using locked = const std::lock_guard<std::mutex>;
using ranges = std::map<uintptr_t, size_t>; /* bytes by start */

struct driver_graph {
    std::shared_ptr<const std::vector<driver_launch>> launches;
};

struct cuda_driver {
    driver_facts facts;
    size_t failing_allocation, failing_launch; /* counted from 1 */
    std::string misrounding, skipped, counts_file;
    std::atomic<bool> is_lost;

    std::mutex memory_lock;
    ranges allocated, pinned;
    size_t n_allocations, used_bytes, peak_bytes;

    std::mutex queue_lock; /* taken before the other */
    work_lanes lanes;
    work_lanes::mark events[DRIVER_EVENTS];
    size_t n_launches, n_replays, staged_bytes;
};

static const char *text_setting(const char *name)
{
    return getenv(name) ? getenv(name) : "";
}

static size_t setting(const char *name, uint64_t value)
{
    if (*text_setting(name) && !size_parse(text_setting(name), &value))
        emulation_fail("%s is not a number", name);
    return value;
}

weir_status driver_open(cuda_driver **out, driver_facts *facts, int ordinal, weir_error *why)
{
    if (ordinal != 0)
        return status_fail(why, WEIR_UNSUPPORTED, "there is no emulated card %d", ordinal);
    *facts = {};
    strcpy(facts->name, "Emulated card");
    facts->total_bytes = setting("WEIR_EMULATED_MEMORY", GIB);
    facts->allocation_unit = setting("WEIR_EMULATED_UNIT", 0);
    facts->n_processors = 4;
    facts->architecture = (int)setting("WEIR_EMULATED_ARCHITECTURE", 90);
    facts->shared_bytes = (facts->architecture < 80 ? 64 : 99) * KIB;
    facts->memory_rate = 1e12;
    cuda_driver *driver = *out = new cuda_driver();
    driver->facts = *facts;
    driver->failing_allocation = setting("WEIR_EMULATED_FAIL_ALLOCATION", 0);
    driver->failing_launch = setting("WEIR_EMULATED_FAIL_LAUNCH", 0);
    driver->misrounding = text_setting("WEIR_EMULATED_MISROUND");
    driver->skipped = text_setting("WEIR_EMULATED_SKIP");
    driver->counts_file = text_setting("WEIR_EMULATED_COUNTS");
    return WEIR_OK;
}

static void write_counts(const cuda_driver *driver)
{
    FILE *file = fopen(driver->counts_file.c_str(), "w");
    if (!file)
        emulation_fail("cannot write %s", driver->counts_file.c_str());
    fprintf(file,
            "{\"launches\": %zu, \"replays\": %zu, \"staged_bytes\": %zu, \"allocations\": %zu, "
            "\"peak_bytes\": %zu, \"leaked_bytes\": %zu, \"leaked_pins\": %zu}\n",
            driver->n_launches, driver->n_replays, driver->staged_bytes, driver->n_allocations,
            driver->peak_bytes, driver->used_bytes, driver->pinned.size());
    fclose(file);
}

/* What was not freed is left for the leak checker to find. */
void driver_close(cuda_driver *driver)
{
    if (driver && !driver->counts_file.empty())
        write_counts(driver);
    delete driver;
}

const char *driver_failure(const cuda_driver *driver)
{
    return driver->is_lost ? "the emulated card was told to fail" : nullptr;
}

/* ---- Memory ---- */

static bool holds(const ranges &all, const void *start, size_t bytes)
{
    auto range = all.upper_bound((uintptr_t)start);
    if (range == all.begin())
        return false;
    --range;
    return (uintptr_t)start + bytes <= range->first + range->second;
}

static bool is_on_device(cuda_driver *driver, const void *start, size_t bytes)
{
    locked held(driver->memory_lock);
    return bytes == 0 || holds(driver->allocated, start, bytes);
}

size_t driver_free_bytes(cuda_driver *driver)
{
    locked held(driver->memory_lock);
    return driver->facts.total_bytes - driver->used_bytes;
}

void *driver_allocate(cuda_driver *driver, size_t bytes)
{
    locked held(driver->memory_lock);
    const size_t readable = size_round_up(bytes, 16);
    void *device;
    if (++driver->n_allocations == driver->failing_allocation || driver->is_lost ||
        size_max(bytes, readable) > driver->facts.total_bytes - driver->used_bytes ||
        posix_memalign(&device, DRIVER_ALIGNMENT, readable) != 0)
        return nullptr;
    fill_with_garbage(device, readable);
    driver->allocated[(uintptr_t)device] = readable;
    driver->used_bytes += readable;
    driver->peak_bytes = size_max(driver->peak_bytes, driver->used_bytes);
    return device;
}

void driver_free(cuda_driver *driver, void *device)
{
    if (!device)
        return;
    locked queue_held(driver->queue_lock);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        driver->lanes.run_to(driver->lanes.end(lane));
    locked held(driver->memory_lock);
    const auto range = driver->allocated.find((uintptr_t)device);
    if (range == driver->allocated.end())
        emulation_fail("%p is freed, but was not allocated", device);
    driver->used_bytes -= range->second;
    driver->allocated.erase(range);
    free(device);
}

/* As CUDA does, it refuses bytes that are pinned already. */
void *driver_pin(cuda_driver *driver, void *host, size_t bytes)
{
    locked held(driver->memory_lock);
    const auto next = driver->pinned.lower_bound((uintptr_t)host);
    if (bytes == 0 || driver->is_lost || holds(driver->pinned, host, 1) ||
        (next != driver->pinned.end() && next->first < (uintptr_t)host + bytes))
        return nullptr;
    driver->pinned[(uintptr_t)host] = bytes;
    return host;
}

void driver_unpin(cuda_driver *driver, void *device)
{
    locked held(driver->memory_lock);
    if (device && !driver->pinned.erase((uintptr_t)device))
        emulation_fail("%p is unpinned, but was not pinned", device);
}

void *driver_pinned_address(cuda_driver *driver, const void *host)
{
    locked held(driver->memory_lock);
    return holds(driver->pinned, host, 1) ? (void *)host : nullptr;
}

void driver_upload_now(cuda_driver *driver, void *device, const void *host, size_t bytes)
{
    if (!is_on_device(driver, device, bytes))
        emulation_fail("an upload of %zu bytes to %p leaves the device's memory", bytes, device);
    if (bytes && !driver->is_lost)
        memcpy(device, host, bytes);
}

/* ---- Queued work ---- */

template <typename Work> static void enqueue(cuda_driver *driver, driver_lane lane, Work work)
{
    locked held(driver->queue_lock);
    driver->lanes.add(lane, [driver, work] {
        if (!driver->is_lost)
            work();
    });
}

void driver_copy(cuda_driver *driver, driver_lane lane, void *to, const void *from, size_t bytes)
{
    if (!is_on_device(driver, to, bytes) && !is_on_device(driver, from, bytes))
        emulation_fail("a copy of %zu bytes to %p leaves the device's memory", bytes, to);
    enqueue(driver, lane, [=] {
        driver->staged_bytes += lane == LANE_STAGING ? bytes : 0;
        std::copy_n((const uint8_t *)from, bytes, (uint8_t *)to);
    });
}

void driver_zero(cuda_driver *driver, void *device, size_t bytes)
{
    if (!is_on_device(driver, device, bytes))
        emulation_fail("zeroing %zu bytes at %p leaves the device's memory", bytes, device);
    enqueue(driver, LANE_MAIN, [=] { std::fill_n((uint8_t *)device, bytes, 0); });
}

static void check_launch(const cuda_driver *driver, const driver_launch &launch)
{
    if (!launch.kernel)
        emulation_fail("a launch has no kernel");
    const emulated_kernel &kernel = *(const emulated_kernel *)launch.kernel;
    const uint32_t most_blocks[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
    for (int axis = 0; axis < 3; axis++)
        if (launch.grid[axis] == 0 || launch.grid[axis] > most_blocks[axis])
            emulation_fail("%s: %u blocks along %c", kernel.name, launch.grid[axis], "xyz"[axis]);
    if (launch.n_threads == 0 || launch.n_threads > BLOCK_MAX_THREADS || launch.n_threads % WARP)
        emulation_fail("%s: %u threads in a block", kernel.name, launch.n_threads);
    if (launch.shared_bytes > driver->facts.shared_bytes)
        emulation_fail("%s: %u bytes of shared memory, where there are %zu", kernel.name,
                       launch.shared_bytes, driver->facts.shared_bytes);
    if (launch.argument_bytes != kernel.argument_bytes)
        emulation_fail("%s: %u bytes of arguments, where it takes %zu", kernel.name,
                       launch.argument_bytes, kernel.argument_bytes);
}

static void run_launch(cuda_driver *driver, const driver_launch &launch)
{
    if (driver->is_lost || ++driver->n_launches == driver->failing_launch) {
        driver->is_lost = true;
        return;
    }
    const emulated_kernel &kernel = *(const emulated_kernel *)launch.kernel;
    const auto is_named = [&](const std::string &text) {
        return !text.empty() && strstr(kernel.name, text.c_str());
    };
    if (is_named(driver->skipped))
        return;
    grid_run(kernel, launch.arguments,
             {{launch.grid[0], launch.grid[1], launch.grid[2]},
              launch.n_threads,
              launch.shared_bytes,
              driver->facts.architecture,
              is_named(driver->misrounding)});
}

void driver_run(cuda_driver *driver, const driver_launch *launch)
{
    check_launch(driver, *launch);
    enqueue(driver, LANE_MAIN, [driver, copy = *launch] { run_launch(driver, copy); });
}

driver_graph *driver_graph_make(cuda_driver *driver, const driver_launch *launches, size_t count)
{
    for (size_t i = 0; i < count; i++)
        check_launch(driver, launches[i]);
    if (driver->is_lost)
        return nullptr;
    return new driver_graph{
        std::make_shared<std::vector<driver_launch>>(launches, launches + count)};
}

void driver_graph_run(cuda_driver *driver, driver_graph *graph)
{
    enqueue(driver, LANE_MAIN, [driver, launches = graph->launches] {
        driver->n_replays++;
        for (const driver_launch &launch : *launches)
            run_launch(driver, launch);
    });
}

void driver_graph_free(driver_graph *graph)
{
    delete graph;
}

static work_lanes::mark &event_mark(cuda_driver *driver, size_t event)
{
    if (event >= DRIVER_EVENTS)
        emulation_fail("there is no event %zu", event);
    return driver->events[event];
}

void driver_record(cuda_driver *driver, driver_lane lane, size_t event)
{
    locked held(driver->queue_lock);
    event_mark(driver, event) = driver->lanes.end(lane);
}

void driver_lane_awaits(cuda_driver *driver, driver_lane lane, size_t event)
{
    locked held(driver->queue_lock);
    driver->lanes.add_wait(lane, event_mark(driver, event));
}

void driver_await(cuda_driver *driver, size_t event)
{
    locked held(driver->queue_lock);
    driver->lanes.run_to(event_mark(driver, event));
}
