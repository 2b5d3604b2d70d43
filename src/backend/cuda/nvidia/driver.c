/* driver.h over the CUDA runtime. */
#include "backend/cuda/driver.h"

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdio.h>

#include "backend/cuda/kernels/copy.h"
#include "base/mem.h"
#include "base/size.h"

enum { MOST_KERNELS = 256 };

struct cuda_driver {
    int ordinal;
    size_t shared_bytes;
    bool overlaps_kernels; /* they were compiled to wait for each other themselves */
    _Atomic cudaError_t failure;
    cudaStream_t lanes[LANE_COUNT], capturing;
    cudaEvent_t events[DRIVER_EVENTS];
    const void *widened[MOST_KERNELS]; /* that may take all the shared memory */
    size_t n_widened;
};

static bool succeeded(cuda_driver *driver, cudaError_t result)
{
    if (result != cudaSuccess)
        atomic_compare_exchange_strong(&driver->failure, &(cudaError_t){cudaSuccess}, result);
    return result == cudaSuccess;
}

/* The runtime keeps a current device for each thread. */
static bool enter(cuda_driver *driver)
{
    return driver->failure == cudaSuccess && succeeded(driver, cudaSetDevice(driver->ordinal));
}

static int attribute(cuda_driver *driver, enum cudaDeviceAttr which)
{
    int value = 0;
    succeeded(driver, cudaDeviceGetAttribute(&value, which, driver->ordinal));
    return value;
}

static void describe(cuda_driver *driver, driver_facts *facts)
{
    struct cudaDeviceProp card;
    struct cudaFuncAttributes kernel;
    size_t free_bytes, total_bytes;
    if (!succeeded(driver, cudaGetDeviceProperties(&card, driver->ordinal)) ||
        !succeeded(driver, cudaFuncGetAttributes(&kernel, kernel_copy())) ||
        !succeeded(driver, cudaMemGetInfo(&free_bytes, &total_bytes)))
        return;
    *facts = (driver_facts){
        .total_bytes = total_bytes,
        .n_processors = (size_t)card.multiProcessorCount,
        .shared_bytes = card.sharedMemPerBlockOptin,
        .architecture = kernel.ptxVersion,
        .memory_rate = 2e3 * attribute(driver, cudaDevAttrMemoryClockRate) *
                       attribute(driver, cudaDevAttrGlobalMemoryBusWidth) / 8,
        .allocation_unit = 2 * MIB,
        /* The runtime cannot say which process holds what. A context is mostly threads' stacks. */
        .own_bytes = size_min(total_bytes - free_bytes,
                              96 * MIB + (size_t)card.multiProcessorCount * 4 * MIB),
        .later_bytes = 64 * MIB, /* for kernels, which load when first used, and graphs */
        .later_host_bytes = 160 * MIB,
    };
    snprintf(facts->name, sizeof facts->name, "%.95s", card.name);
    driver->shared_bytes = facts->shared_bytes;
    driver->overlaps_kernels = facts->architecture >= 90;
}

static weir_status count_cards(int ordinal, weir_error *why)
{
    int version = 0, count = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
        return status_fail(why, WEIR_UNSUPPORTED, "no NVIDIA driver is installed");
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorInsufficientDriver)
        return status_fail(why, WEIR_IO,
                           "the NVIDIA driver supports CUDA %d.%d, but the plug-in needs %d",
                           version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
    const bool has_none = result == cudaErrorNoDevice || result == cudaErrorStubLibrary;
    if (result != cudaSuccess)
        return status_fail(why, has_none ? WEIR_UNSUPPORTED : WEIR_IO, "%s",
                           cudaGetErrorString(result));
    if (ordinal >= count)
        return status_fail(why, WEIR_UNSUPPORTED, "the cards here are numbered 0 to %d", count - 1);
    return WEIR_OK;
}

weir_status driver_open(cuda_driver **out, driver_facts *facts, int ordinal, weir_error *why)
{
    STATUS_TRY(count_cards(ordinal, why));
    cuda_driver *driver = mem_alloc(NULL, 1, sizeof *driver);
    if (!driver)
        return status_no_memory(why, "the GPU's driver");
    driver->ordinal = ordinal;
    if (enter(driver))
        describe(driver, facts);
    for (size_t i = 0; i <= LANE_COUNT && enter(driver); i++)
        succeeded(driver,
                  cudaStreamCreateWithFlags(i < LANE_COUNT ? &driver->lanes[i] : &driver->capturing,
                                            cudaStreamNonBlocking));
    for (size_t i = 0; i < DRIVER_EVENTS && enter(driver); i++)
        succeeded(driver, cudaEventCreateWithFlags(&driver->events[i], cudaEventDisableTiming));
    if (driver_failure(driver)) {
        status_write(why, "%s", driver_failure(driver));
        driver_close(driver);
        return WEIR_IO;
    }
    *out = driver;
    return WEIR_OK;
}

void driver_close(cuda_driver *driver)
{
    cudaSetDevice(driver->ordinal);
    for (size_t i = 0; i < DRIVER_EVENTS && driver->events[i]; i++)
        cudaEventDestroy(driver->events[i]);
    for (size_t i = 0; i < LANE_COUNT && driver->lanes[i]; i++)
        cudaStreamDestroy(driver->lanes[i]);
    if (driver->capturing)
        cudaStreamDestroy(driver->capturing);
    mem_free(driver);
}

const char *driver_failure(const cuda_driver *driver)
{
    return driver->failure == cudaSuccess ? NULL : cudaGetErrorString(driver->failure);
}

size_t driver_free_bytes(cuda_driver *driver)
{
    size_t free_bytes = 0, total_bytes;
    if (enter(driver))
        succeeded(driver, cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

void *driver_allocate(cuda_driver *driver, size_t bytes)
{
    void *device;
    if (!enter(driver))
        return NULL;
    const cudaError_t result = cudaMalloc(&device, bytes);
    return result != cudaErrorMemoryAllocation && succeeded(driver, result) ? device : NULL;
}

/* Not the whole device, which is an error while another model's thread is making a graph. */
static void drain_lanes(cuda_driver *driver)
{
    cudaSetDevice(driver->ordinal);
    for (size_t i = 0; i < LANE_COUNT; i++)
        succeeded(driver, cudaStreamSynchronize(driver->lanes[i]));
}

void driver_free(cuda_driver *driver, void *device)
{
    drain_lanes(driver);
    succeeded(driver, cudaFree(device));
}

void *driver_pin(cuda_driver *driver, void *host, size_t bytes)
{
    if (!enter(driver) || cudaHostRegister(host, bytes, cudaHostRegisterMapped) != cudaSuccess)
        return NULL;
    return driver_pinned_address(driver, host);
}

void driver_unpin(cuda_driver *driver, void *device)
{
    struct cudaPointerAttributes pinned;
    cudaSetDevice(driver->ordinal);
    if (succeeded(driver, cudaPointerGetAttributes(&pinned, device)))
        succeeded(driver, cudaHostUnregister(pinned.hostPointer));
}

void *driver_pinned_address(cuda_driver *driver, const void *host)
{
    struct cudaPointerAttributes pinned;
    return enter(driver) && cudaPointerGetAttributes(&pinned, host) == cudaSuccess &&
                   pinned.type == cudaMemoryTypeHost
               ? pinned.devicePointer
               : NULL;
}

void driver_upload_now(cuda_driver *driver, void *device, const void *host, size_t bytes)
{
    if (enter(driver) && succeeded(driver, cudaMemcpyAsync(device, host, bytes, cudaMemcpyDefault,
                                                           cudaStreamPerThread)))
        succeeded(driver, cudaStreamSynchronize(cudaStreamPerThread));
}

void driver_copy(cuda_driver *driver, driver_lane lane, void *to, const void *from, size_t bytes)
{
    if (enter(driver))
        succeeded(driver, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, driver->lanes[lane]));
}

void driver_zero(cuda_driver *driver, void *device, size_t bytes)
{
    if (enter(driver))
        succeeded(driver, cudaMemsetAsync(device, 0, bytes, driver->lanes[LANE_MAIN]));
}

/* A kernel gets more than 48 KiB only if it has asked. */
static void widen(cuda_driver *driver, const void *kernel)
{
    for (size_t i = 0; i < driver->n_widened; i++)
        if (driver->widened[i] == kernel)
            return;
    struct cudaFuncAttributes own;
    if (succeeded(driver, cudaFuncGetAttributes(&own, kernel)))
        succeeded(driver, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                               (int)(driver->shared_bytes - own.sharedSizeBytes)));
    if (driver->n_widened < MOST_KERNELS)
        driver->widened[driver->n_widened++] = kernel;
}

static cudaError_t launch_on(cuda_driver *driver, cudaStream_t stream, const driver_launch *launch)
{
    cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                   .val.programmaticStreamSerializationAllowed = 1};
    const cudaLaunchConfig_t config = {
        .gridDim = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .blockDim = {launch->n_threads, 1, 1},
        .dynamicSmemBytes = launch->shared_bytes,
        .stream = stream,
        .attrs = &overlap,
        .numAttrs = driver->overlaps_kernels};
    widen(driver, launch->kernel);
    return cudaLaunchKernelExC(&config, launch->kernel, (void *[]){(void *)launch->arguments});
}

void driver_run(cuda_driver *driver, const driver_launch *launch)
{
    if (enter(driver))
        succeeded(driver, launch_on(driver, driver->lanes[LANE_MAIN], launch));
}

/* A failure here loses nothing: the launches then go one by one. */
driver_graph *driver_graph_make(cuda_driver *driver, const driver_launch *launches, size_t count)
{
    if (!enter(driver) ||
        cudaStreamBeginCapture(driver->capturing, cudaStreamCaptureModeRelaxed) != cudaSuccess)
        return NULL;
    bool whole = true;
    for (size_t i = 0; whole && i < count; i++)
        whole = launch_on(driver, driver->capturing, &launches[i]) == cudaSuccess;
    cudaGraph_t captured;
    cudaGraphExec_t graph;
    if (cudaStreamEndCapture(driver->capturing, &captured) != cudaSuccess)
        return NULL;
    whole = whole && cudaGraphInstantiateWithFlags(&graph, captured, 0) == cudaSuccess;
    cudaGraphDestroy(captured);
    return whole ? (driver_graph *)graph : NULL;
}

void driver_graph_run(cuda_driver *driver, driver_graph *graph)
{
    if (enter(driver))
        succeeded(driver, cudaGraphLaunch((cudaGraphExec_t)graph, driver->lanes[LANE_MAIN]));
}

void driver_graph_free(driver_graph *graph)
{
    cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

void driver_record(cuda_driver *driver, driver_lane lane, size_t event)
{
    if (enter(driver))
        succeeded(driver, cudaEventRecord(driver->events[event], driver->lanes[lane]));
}

void driver_lane_awaits(cuda_driver *driver, driver_lane lane, size_t event)
{
    if (enter(driver))
        succeeded(driver, cudaStreamWaitEvent(driver->lanes[lane], driver->events[event], 0));
}

/* After a failure, what was queued before it must still let go of the host's memory. */
void driver_await(cuda_driver *driver, size_t event)
{
    if (!enter(driver) || !succeeded(driver, cudaEventSynchronize(driver->events[event])))
        drain_lanes(driver);
}
