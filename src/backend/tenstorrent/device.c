/* The Tenstorrent plug-in's entry, its op table, and its memory. */
#include "backend/tenstorrent/device.h"

#include <stdio.h>

#include "backend/plugin.h"

#define MEMORY_RATE 512e9 /* a P150's, by its data sheet */
#define LINK_RATE 4e9     /* a guess at the CPU's writes through PCIe; Metalium's DMA is not used */
#define COMPILER_BYTES (64 * MIB) /* of the host, that starting the kernels may take */
enum { CARD_PATIENCE = 120, SIMULATOR_PATIENCE = 3600 }; /* seconds */

/* Not before the first buffer, so that a plan compiles nothing. */
static weir_status start(tt_device *device, weir_error *why)
{
    if (device->has_started)
        return queue_report(&device->queue, why);
    device->has_started = true;
    return queue_start(&device->queue, why);
}

static backend_buffer *allocate(backend *self, size_t bytes)
{
    tt_device *device = (tt_device *)self;
    if (!device->has_started)
        start(device, NULL);
    const heap_extent extent =
        device->queue.failure == WEIR_OK ? heap_take(&device->heap, bytes) : (heap_extent){0};
    if (!extent.start)
        return NULL;
    queue_add(&device->queue,
              &(card_command){COMMAND_ZERO,
                              {.zero = {extent.start, (extent.end - extent.start) / CARD_LINE}}});
    device->zeroed = device->queue.n_queued;
    return (backend_buffer *)(uintptr_t)extent.start; /* NOLINT(performance-no-int-to-ptr) */
}

static void release(backend *self, backend_buffer *buffer)
{
    if (buffer)
        heap_give_back(&((tt_device *)self)->heap, (uintptr_t)buffer);
}

static size_t free_bytes(const backend *self)
{
    return ((const tt_device *)self)->heap.free_bytes;
}

static weir_status reserve(backend *self, const backend_limits *limits, weir_error *why)
{
    tt_device *device = (tt_device *)self;
    const size_t widest = size_max(limits->columns, limits->ffn_width);
    if (widest > CARD_MAX_COLUMNS)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "the Tenstorrent card takes rows of up to %d values, not %zu; use "
                           "--device cpu",
                           CARD_MAX_COLUMNS, widest);
    STATUS_TRY(start(device, why));
    queue_drain(&device->queue);
    release(self, device->scratch.buffer);
    device->scratch_bytes = tt_scratch_bytes(self, limits);
    device->scratch.buffer = allocate(self, device->scratch_bytes);
    return device->scratch.buffer ? WEIR_OK : backend_no_memory(self, why, "its scratch");
}

static size_t page_bytes(const backend *self, size_t values_per_position)
{
    (void)self;
    return values_per_position * NUMERICS_PAGE * sizeof(float);
}

static backend_buffer *pin(backend *self, void *host, size_t bytes)
{
    (void)self, (void)bytes;
    return host;
}

static void unpin(backend *self, backend_buffer *buffer)
{
    (void)self, (void)buffer;
}

static backend_event record(backend *self)
{
    return queue_submit(queue_of(self));
}

static weir_status wait(backend *self, backend_event event, weir_error *why)
{
    queue_await(queue_of(self), event);
    return queue_report(queue_of(self), why);
}

/* The host makes every copy itself, as soon as the commands that it must follow have run. */
static void stage(backend *self, const op_copy *op, backend_event after)
{
    tt_queue *queue = queue_of(self);
    after = size_max(after, ((tt_device *)self)->zeroed);
    if (after > queue->n_submitted)
        queue_submit(queue);
    queue_await(queue, after);
    queue_write(queue, address_of(op->device), op->host, op->bytes);
}

static void upload(backend *self, const op_copy *op)
{
    stage(self, op, queue_of(self)->n_queued);
}

static void download(backend *self, const op_copy *op)
{
    queue_drain(queue_of(self));
    queue_read(queue_of(self), op->host, address_of(op->device), op->bytes);
}

static void load_rows(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                      const void *bytes)
{
    tt_device *device = (tt_device *)self;
    const size_t row_bytes = format_bytes(matrix->format, matrix->columns);
    pthread_mutex_lock(&device->loading);
    upload(self, &(op_copy){backend_at(matrix->weights, first_row * row_bytes), (void *)bytes,
                            n_rows * row_bytes});
    pthread_mutex_unlock(&device->loading);
}

static void close_device(backend *self)
{
    tt_device *device = (tt_device *)self;
    card_close(device->queue.card, !device->has_started || queue_stop(&device->queue));
    heap_free(&device->heap);
    pthread_mutex_destroy(&device->loading);
    mem_free(device);
}

static const backend_ops ops = {
    .close = close_device,
    .scratch_bytes = tt_scratch_bytes,
    .reserve = reserve,
    .page_bytes = page_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .load_rows = load_rows,
    .record = record,
    .wait = wait,
    .upload = upload,
    .download = download,
    .gather = tt_gather,
    .norm = tt_norm,
    .matmul = tt_matmul,
    .ffn = tt_ffn,
    .store_keys = tt_store_keys,
    .attend = tt_attend,
    .deltanet = tt_deltanet,
    .gate = tt_gate,
    .route = tt_route,
    .add_sums = tt_add_sums,
    .free_bytes = free_bytes,
    .check_matrix = tt_check_matrix,
    .stage = stage,
    .slot_experts = tt_slot_experts,
};

static weir_status open_device(backend **out, plugin_facts *facts, const plugin_options *options,
                               weir_error *why)
{
    tt_device *device = mem_alloc(options->budget, 1, sizeof *device);
    if (!device)
        return status_no_memory(why, "the Tenstorrent card");
    card_facts card;
    const weir_status status = card_open(&device->queue.card, &card, options->ordinal, why);
    if (status != WEIR_OK) {
        mem_free(device);
        return status;
    }
    const size_t ceiling = options->memory_bytes
                               ? size_min(options->memory_bytes, card.memory_bytes)
                               : card.memory_bytes;
    device->base.ops = &ops;
    device->heap = heap_make(options->budget, (heap_extent){AT_HEAP, card.memory_bytes},
                             ceiling - size_min(ceiling, AT_HEAP));
    device->queue.patience = card.is_simulated ? SIMULATOR_PATIENCE : CARD_PATIENCE;
    pthread_mutex_init(&device->loading, NULL);
    *facts = (plugin_facts){.memory_bytes = ceiling,
                            .own_bytes = AT_HEAP,
                            .slack_bytes = 64 * HEAP_ALIGNMENT,
                            .host_bytes = COMPILER_BYTES,
                            .memory_rate = MEMORY_RATE,
                            .own_rounding = true,
                            .lacks_latents = true,
                            .lacks_quantised_pages = true,
                            .widens_resident = true,
                            .link_rate = LINK_RATE};
    snprintf(facts->name, sizeof facts->name, "%s", card.name);
    *out = &device->base;
    return WEIR_OK;
}

__attribute__((visibility("default")))
const plugin_entry weir_plugin = {PLUGIN_FINGERPRINT, open_device};
