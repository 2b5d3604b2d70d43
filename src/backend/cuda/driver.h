/* All that the plug-in asks of CUDA. nvidia/driver.c gives it a card, and the tests an emulation.
 *
 * A call that fails marks the driver as lost, after which queued work does nothing. Running out of
 * memory to allocate or pin is no such failure. */
#pragma once

#include <stdalign.h>

#include "base/status.h"

typedef struct cuda_driver cuda_driver;
typedef struct driver_graph driver_graph;

typedef struct {
    char name[96];
    size_t total_bytes;
    size_t n_processors;
    size_t shared_bytes; /* the most for one block: 64 KiB on sm_75, and at least 99 KiB after it */
    int architecture;    /* that the kernels were compiled for: 75 for sm_75 */
    double memory_rate;  /* bytes a second */
    /* These may be 0. */
    size_t allocation_unit;        /* what an allocation really takes is a multiple of it */
    size_t own_bytes, later_bytes; /* of the card, that the driver has taken and may yet take */
    size_t later_host_bytes;
} driver_facts;

enum { DRIVER_ARGUMENT_BYTES = 640, DRIVER_EVENTS = 64, DRIVER_ALIGNMENT = 256 };

/* A kernel takes one struct, by value. Its blocks have one dimension, of whole warps. */
typedef struct {
    const void *kernel; /* from KERNEL_HANDLE */
    uint32_t grid[3], n_threads;
    uint32_t shared_bytes; /* behind dynamic_shared() */
    uint32_t argument_bytes;
    alignas(16) uint8_t arguments[DRIVER_ARGUMENT_BYTES];
} driver_launch;

/* Work on one lane runs in order. Kernels run on the first. */
typedef enum { LANE_MAIN, LANE_STAGING, LANE_COUNT } driver_lane;

weir_status driver_open(cuda_driver **out, driver_facts *facts, int ordinal, weir_error *why);
void driver_close(cuda_driver *driver);

/* Why the driver was lost, or NULL. */
const char *driver_failure(const cuda_driver *driver);

/* ---- These act at once, from any thread. ---- */

size_t driver_free_bytes(cuda_driver *driver);
/* Not zeroed; on DRIVER_ALIGNMENT; or NULL. */
void *driver_allocate(cuda_driver *driver, size_t bytes);
/* Waits for all queued work first. */
void driver_free(cuda_driver *driver, void *device);
/* Returns the address by which kernels reach that host memory, or NULL. */
void *driver_pin(cuda_driver *driver, void *host, size_t bytes);
void driver_unpin(cuda_driver *driver, void *device);
/* That address for any byte that is pinned, and NULL for any other. */
void *driver_pinned_address(cuda_driver *driver, const void *host);
/* Has finished when it returns, and is ordered with no lane. */
void driver_upload_now(cuda_driver *driver, void *device, const void *host, size_t bytes);

/* ---- These are queued. ---- */

/* Either way between the host and the device. */
void driver_copy(cuda_driver *driver, driver_lane lane, void *to, const void *from, size_t bytes);
void driver_zero(cuda_driver *driver, void *device, size_t bytes);
void driver_run(cuda_driver *driver, const driver_launch *launch);

/* Launches that one call replays, or NULL. A graph may be freed while it is queued. */
driver_graph *driver_graph_make(cuda_driver *driver, const driver_launch *launches, size_t count);
void driver_graph_run(cuda_driver *driver, driver_graph *graph);
void driver_graph_free(driver_graph *graph);

/* Events are numbered below DRIVER_EVENTS. One that was never recorded has fired. */
void driver_record(cuda_driver *driver, driver_lane lane, size_t event);
void driver_lane_awaits(cuda_driver *driver, driver_lane lane, size_t event);
void driver_await(cuda_driver *driver, size_t event);
