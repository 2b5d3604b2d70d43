/* The plug-in's entry, and the ops that only move or hold bytes. */
#include <stdio.h>
#include <string.h>

#include "backend/cuda/heap.h"
#include "backend/cuda/kernels/copy.h"
#include "backend/cuda/kernels/formats.h"
#include "backend/cuda/queue.h"
#include "format/grids.h"

#define SMALL_COPY_BYTES (128 * KIB)
enum { FIRST_NATIVE_ARCHITECTURE = 80 };

_Static_assert(sizeof(card_row) == sizeof(backend_row) && sizeof(card_ref) == sizeof(backend_ref) &&
                   sizeof(card_choice) == sizeof(backend_choice),
               "kernels read these from buffers");

static void close_card(backend *self)
{
    cuda_card *card = (cuda_card *)self;
    if (card->queue)
        queue_await(card, queue_record(card));
    if (card->overflowed)
        driver_unpin(card->driver, card->overflowed);
    mem_free((void *)card->host_overflowed);
    heap_close(card->heap);
    queue_close(card->queue);
    driver_close(card->driver);
    mem_free(card);
}

static size_t scratch_bytes(const backend *self, const backend_limits *limits)
{
    size_t (*const needs[])(const cuda_card *, const backend_limits *) = {
        card_products_scratch, card_attention_scratch, card_latent_scratch, card_deltanet_scratch};
    size_t most = 0;
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        most = size_max(most, needs[i]((const cuda_card *)self, limits));
    return most;
}

static weir_status reserve(backend *self, const backend_limits *limits, weir_error *why)
{
    cuda_card *card = (cuda_card *)self;
    heap_release(card->heap, card->scratch);
    card->limits = *limits;
    card->scratch_bytes = scratch_bytes(self, limits);
    card->scratch = heap_allocate(card->heap, card->scratch_bytes);
    return card->scratch ? WEIR_OK : backend_no_memory(self, why, "the kernels' scratch");
}

static size_t page_bytes(const backend *self, size_t values_per_position)
{
    const size_t element = ((const cuda_card *)self)->exact ? sizeof(float) : sizeof(uint16_t);
    return values_per_position * NUMERICS_PAGE * element;
}

static backend_buffer *allocate(backend *self, size_t bytes)
{
    return heap_allocate(((cuda_card *)self)->heap, bytes);
}

static void release(backend *self, backend_buffer *buffer)
{
    heap_release(((cuda_card *)self)->heap, buffer);
}

static size_t free_bytes(const backend *self)
{
    return heap_free_bytes(((const cuda_card *)self)->heap);
}

static backend_buffer *pin(backend *self, void *host, size_t bytes)
{
    return driver_pin(((cuda_card *)self)->driver, host, bytes);
}

static void unpin(backend *self, backend_buffer *buffer)
{
    if (buffer)
        driver_unpin(((cuda_card *)self)->driver, buffer);
}

static bool has_kernels(const format *kind)
{
#define ID_OF(ID, ...) ID,
    static const format_id ids[] = {FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_FP8,
                                    INTEGER_FORMATS(ID_OF)};
#undef ID_OF
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (ids[i] == kind->id)
            return true;
    return false;
}

static weir_status check_matrix(const backend *self, const backend_matrix *matrix, weir_error *why)
{
    (void)self;
    if (!has_kernels(matrix->format))
        return status_fail(why, WEIR_UNSUPPORTED, "the GPU has no kernel for %s",
                           matrix->format->name);
    if (matrix->format->has_scale_plane == (matrix->scales.format != NULL))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE, "weights in %s %s", matrix->format->name,
                       matrix->scales.format ? "take no scales, but have some"
                                             : "need scales, but have none");
}

static void load_rows(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                      const void *bytes)
{
    const size_t row_bytes = format_bytes(matrix->format, matrix->columns);
    driver_upload_now(((cuda_card *)self)->driver,
                      card_address(backend_at(matrix->weights, first_row * row_bytes)), bytes,
                      n_rows * row_bytes);
}

static backend_event record(backend *self)
{
    return queue_record((cuda_card *)self);
}

static weir_status wait_for(backend *self, backend_event event, weir_error *why)
{
    cuda_card *card = (cuda_card *)self;
    queue_await(card, event);
    if (driver_failure(card->driver))
        return status_fail(why, WEIR_IO,
                           "the GPU (%s) failed: %s; start again, or use --device cpu",
                           card->facts.name, driver_failure(card->driver));
    if (!*card->host_overflowed)
        return WEIR_OK;
    *card->host_overflowed = 0;
    return backend_overflowed(why);
}

static void copy(cuda_card *card, const op_copy *op, bool up)
{
    if (op->bytes == 0)
        return;
    void *device = card_address(op->device);
    const bool in_words = ((uintptr_t)device | (uintptr_t)op->host | op->bytes) % 4 == 0;
    void *pinned = in_words && op->bytes <= SMALL_COPY_BYTES
                       ? driver_pinned_address(card->driver, op->host)
                       : NULL;
    if (!pinned) {
        queue_transfer(card, up ? device : op->host, up ? op->host : device, op->bytes);
        return;
    }
    const copy_arguments arguments = {up ? device : pinned, up ? pinned : device, op->bytes / 4};
    const card_shape shape = {{size_divide_up(arguments.n_words, COPY_THREADS)}, COPY_THREADS, 0};
    card_launch(card, kernel_copy(), shape, arguments);
}

static void upload(backend *self, const op_copy *op)
{
    copy((cuda_card *)self, op, true);
}

static void download(backend *self, const op_copy *op)
{
    copy((cuda_card *)self, op, false);
}

static void stage(backend *self, const op_copy *op, backend_event after)
{
    queue_stage((cuda_card *)self, card_address(op->device), op->host, op->bytes, after);
}

static const backend_ops card_ops = {
    .close = close_card,
    .scratch_bytes = scratch_bytes,
    .reserve = reserve,
    .page_bytes = page_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .load_rows = load_rows,
    .record = record,
    .wait = wait_for,
    .upload = upload,
    .download = download,
    .gather = card_op_gather,
    .norm = card_op_norm,
    .matmul = card_op_matmul,
    .matmul_heads = card_op_matmul_heads,
    .ffn = card_op_ffn,
    .store_keys = card_op_store_keys,
    .attend = card_op_attend,
    .store_latents = card_op_store_latents,
    .select_keys = card_op_select_keys,
    .attend_latents = card_op_attend_latents,
    .deltanet = card_op_deltanet,
    .gate = card_op_gate,
    .route = card_op_route,
    .add_sums = card_op_add_sums,
    .free_bytes = free_bytes,
    .check_matrix = check_matrix,
    .stage = stage,
    .slot_experts = card_op_slot_experts,
};

static void upload_codebooks(cuda_card *card, card_codebooks *to)
{
    driver_upload_now(card->driver, to->iq1, grid_iq1, sizeof grid_iq1);
    driver_upload_now(card->driver, to->iq2_s, grid_iq2_s, sizeof grid_iq2_s);
    driver_upload_now(card->driver, to->iq2_xs, grid_iq2_xs, sizeof grid_iq2_xs);
    driver_upload_now(card->driver, to->iq2_xxs, grid_iq2_xxs, sizeof grid_iq2_xxs);
    driver_upload_now(card->driver, to->iq3_s, grid_iq3_s, sizeof grid_iq3_s);
    driver_upload_now(card->driver, to->iq3_xxs, grid_iq3_xxs, sizeof grid_iq3_xxs);
    driver_upload_now(card->driver, to->iq4, levels_iq4, sizeof levels_iq4);
    driver_upload_now(card->driver, to->fp4, levels_fp4, sizeof levels_fp4);
}

static weir_status furnish(cuda_card *card, mem_budget *budget, weir_error *why)
{
    card->queue = queue_open(budget);
    card->heap = heap_open(card, budget);
    card->host_overflowed = mem_alloc_pages(budget, MEM_PAGE);
    if (!card->queue || !card->heap || !card->host_overflowed)
        return status_no_memory(why, "the GPU's queue");
    card->overflowed = driver_pin(card->driver, (void *)card->host_overflowed, MEM_PAGE);
    if (!card->overflowed)
        return status_fail(why, WEIR_NO_MEMORY, "the driver refused to pin memory");
    card_codebooks *tables =
        heap_allocate(card->heap, sizeof *tables + CARD_COUNTERS * sizeof *card->counters);
    if (!tables)
        return backend_no_memory(&card->base, why, "its driver");
    card->codebooks = tables;
    card->counters = (uint32_t *)(tables + 1);
    upload_codebooks(card, tables);
    return backend_finish(&card->base, why);
}

static weir_status open_card(backend **out, plugin_facts *facts, const plugin_options *options,
                             weir_error *why)
{
    cuda_card *card = mem_alloc(options->budget, 1, sizeof *card);
    if (!card)
        return status_no_memory(why, "the GPU back end");
    weir_status status = driver_open(&card->driver, &card->facts, options->ordinal, why);
    if (status != WEIR_OK) {
        mem_free(card);
        return status;
    }
    card->base.ops = &card_ops;
    card->exact = options->exact;
    card->native = options->native && card->facts.architecture >= FIRST_NATIVE_ARCHITECTURE;

    /* With no ceiling from the user, a little is left for a desktop to grow into. */
    const driver_facts *own = &card->facts;
    const size_t free_now = driver_free_bytes(card->driver);
    const size_t ceiling = options->memory_bytes
                               ? size_min(options->memory_bytes, own->own_bytes + free_now)
                               : own->own_bytes + free_now - size_min(free_now / 32, 512 * MIB);
    *facts = (plugin_facts){.memory_bytes = ceiling,
                            .slack_bytes = 16 * size_max(own->allocation_unit, DRIVER_ALIGNMENT),
                            .host_bytes = own->later_host_bytes,
                            .memory_rate = own->memory_rate,
                            .is_native = card->native};
    snprintf(facts->name, sizeof facts->name, "%s", own->name);
    status = furnish(card, options->budget, why);
    if (status != WEIR_OK) {
        close_card(&card->base);
        return status;
    }
    const size_t drivers = own->own_bytes + own->later_bytes;
    facts->own_bytes = drivers + heap_set_limit(card->heap, ceiling - size_min(ceiling, drivers));
    *out = &card->base;
    return WEIR_OK;
}

WEIR_API const plugin_entry weir_plugin = {PLUGIN_FINGERPRINT, open_card};
