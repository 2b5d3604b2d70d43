#include "store/resident.h"

#include "base/maths.h"
#include "base/size.h"
#include "format/scalar.h"

/* A piece stays in the second-level cache between the read and the copy. */
#define PIECE_BYTES (256 * KIB)
enum { BATCH_PIECES = 256 }; /* between two reports of progress */

typedef struct {
    const resident_item *item;
    size_t first_row, n_rows;
} piece;

typedef struct {
    backend *device;
    uint8_t *staging; /* [thread][piece_bytes] */
    size_t piece_bytes;
    piece pieces[BATCH_PIECES];
    size_t n_pieces;
    atomic_int status; /* the first failure */
    weir_error *why;
} load_batch;

static size_t row_bytes_of(const resident_item *item)
{
    return format_bytes(item->source.format, item->source.columns);
}

static const format *resident_format(const resident_item *item)
{
    return item->to_f32       ? format_get(FORMAT_F32)
           : item->widened_as ? item->widened_as
           : item->packed_as  ? item->packed_as
                              : item->source.format;
}

backend_matrix resident_describe(const resident_item *item)
{
    backend_matrix matrix = store_place_matrix(&item->source, (backend_ref){0});
    matrix.format = resident_format(item);
    if (item->widened_as)
        matrix.scales = (backend_scales){0};
    return matrix;
}

size_t resident_bytes(const resident_item *item)
{
    const size_t row_bytes = format_bytes(resident_format(item), item->source.columns);
    return item->is_folded ? 0 : size_round_up(item->source.rows * row_bytes, MEM_ALIGNMENT);
}

/* A piece that is widened holds its rows as read, the same widened, and then one row of floats and
 * its scales. */
static size_t staged_row_bytes(const resident_item *item)
{
    return row_bytes_of(item) +
           (item->widened_as ? format_bytes(item->widened_as, item->source.columns) : 0);
}

static size_t spare_bytes(const resident_item *item)
{
    const size_t n_floats = item->source.columns + store_scale_plane(&item->source).columns;
    return item->widened_as ? n_floats * sizeof(float) + MEM_ALIGNMENT : 0;
}

size_t resident_row_bytes(const resident_item *item)
{
    return staged_row_bytes(item) + spare_bytes(item);
}

size_t resident_staging_bytes(size_t n_threads, size_t row_bytes)
{
    return mem_cost(n_threads * size_max(PIECE_BYTES, row_bytes));
}

static float vector_value(const resident_item *item, const uint8_t *bytes)
{
    float stored;
    format_decode(item->source.format, bytes, 1, &stored);
    return item->values == VALUES_PLUS_ONE       ? 1 + stored
           : item->values == VALUES_NEGATIVE_EXP ? -maths_exp(stored)
                                                 : stored;
}

/* In place, since a packed block is smaller than its floats. */
static void pack_piece(piece part, uint8_t *bytes)
{
    const format *from = part.item->source.format, *to = part.item->packed_as;
    for (size_t at = 0; at < part.n_rows * part.item->source.columns; at += to->block_weights) {
        float values[FORMAT_MAX_GROUPS * FORMAT_GROUP];
        format_decode(from, bytes + format_bytes(from, at), to->block_weights, values);
        to->pack(values, bytes + format_bytes(to, at));
    }
}

/* Moves *bytes on to the widened rows. */
static weir_status widen_piece(piece part, uint8_t **bytes, weir_error *why)
{
    const store_matrix *source = &part.item->source;
    const format *to = part.item->widened_as;
    const size_t n = source->columns, row_bytes = row_bytes_of(part.item);
    const uint8_t *stored = *bytes;
    const size_t end = (uintptr_t)stored + part.n_rows * row_bytes;
    *bytes += part.n_rows * row_bytes + (size_round_up(end, MEM_ALIGNMENT) - end);
    float *values = (float *)(*bytes + part.n_rows * format_bytes(to, n));
    uint8_t *scales = (uint8_t *)(values + n);
    for (size_t row = 0; row < part.n_rows; row++) {
        const size_t index = part.first_row + row;
        if (source->scales.format && (row == 0 || index % source->scales.block_rows == 0))
            STATUS_TRY(store_read_scales(source, index, scales, why));
        format_decode(source->format, stored + row * row_bytes, n, values);
        store_apply_scales(source, scales, values);
        if (source->format->rotate_back)
            source->format->rotate_back(values, n);
        if (part.item->keeps_bits)
            memcpy((float *)*bytes + row * n, values, n * sizeof *values);
        else
            for (size_t i = 0; i < n; i++)
                ((uint16_t *)*bytes)[row * n + i] = bf16_from_float(values[i]);
    }
    return WEIR_OK;
}

static size_t place_of_row(const resident_item *item, size_t row)
{
    const size_t head = item->interleaved_head;
    return head ? row - row % head + row % 2 * head / 2 + row % head / 2 : row;
}

/* Many values at a time, since each call may be a transfer to a device. */
static void place_vector(backend *device, const backend_matrix *matrix, piece part,
                         const uint8_t *bytes)
{
    float values[1024];
    const size_t head = part.item->interleaved_head, step = head ? 1 : COUNT_OF(values);
    for (size_t done = 0; done < part.n_rows; done += step) {
        const size_t count = size_min(step, part.n_rows - done);
        for (size_t i = 0; i < count; i++, bytes += row_bytes_of(part.item))
            values[i] = vector_value(part.item, bytes);
        device->ops->load_rows(device, matrix, place_of_row(part.item, part.first_row + done),
                               count, values);
    }
}

static void place_piece(backend *device, piece part, uint8_t *bytes)
{
    const resident_item *item = part.item;
    backend_matrix matrix = resident_describe(item);
    matrix.weights = *item->out;
    if (item->packed_as)
        pack_piece(part, bytes);
    if (item->to_f32) {
        place_vector(device, &matrix, part, bytes);
        return;
    }
    const size_t step = item->interleaved_head ? 1 : part.n_rows;
    for (size_t done = 0; done < part.n_rows; done += step)
        device->ops->load_rows(device, &matrix, place_of_row(item, part.first_row + done), step,
                               bytes + done * format_bytes(matrix.format, matrix.columns));
}

static void load_pieces(void *context, size_t first, size_t end, size_t thread)
{
    load_batch *batch = context;
    for (size_t i = first; i < end && batch->status == WEIR_OK; i++) {
        uint8_t *staging = batch->staging + thread * batch->piece_bytes;
        const piece part = batch->pieces[i];
        const file_extent *extent = &part.item->source.extent;
        const size_t row_bytes = row_bytes_of(part.item);
        weir_error why;
        weir_status status = file_read(extent->file, extent->offset + part.first_row * row_bytes,
                                       part.n_rows * row_bytes, staging, &why);
        if (status == WEIR_OK)
            status = file_check_unchanged(extent->file, &why);
        if (status == WEIR_OK && part.item->widened_as)
            status = widen_piece(part, &staging, &why);
        if (status == WEIR_OK)
            place_piece(batch->device, part, staging);
        else if (atomic_compare_exchange_strong(&batch->status, &(int){WEIR_OK}, (int)status))
            status_write(batch->why, "%s", why.message);
    }
}

static weir_status run_batch(resident_loader *loader, load_batch *batch)
{
    team_run(loader->team, batch->n_pieces, load_pieces, batch);
    batch->n_pieces = 0;
    if (batch->status == WEIR_OK && loader->progress &&
        !loader->progress(loader->progress_context, WEIR_STAGE_LOAD,
                          size_min(loader->done, loader->total), loader->total))
        return status_fail(batch->why, WEIR_CANCELLED, "loading was cancelled");
    return (weir_status)batch->status;
}

static weir_status load_items(resident_loader *loader, load_batch *batch,
                              const resident_item *items, size_t n_items)
{
    for (const resident_item *item = items; item < items + n_items; item++) {
        const size_t rows_per_piece =
            (batch->piece_bytes - spare_bytes(item)) / staged_row_bytes(item);
        loader->done += item->is_folded ? item->source.extent.bytes : 0;
        for (size_t row = 0; !item->is_folded && row < item->source.rows; row += rows_per_piece) {
            const size_t n_rows = size_min(rows_per_piece, item->source.rows - row);
            batch->pieces[batch->n_pieces++] = (piece){item, row, n_rows};
            loader->done += n_rows * row_bytes_of(item);
            if (batch->n_pieces == BATCH_PIECES)
                STATUS_TRY(run_batch(loader, batch));
        }
    }
    return run_batch(loader, batch);
}

weir_status resident_fill(resident_loader *loader, backend *device, const resident_item *items,
                          size_t n_items, weir_error *why)
{
    load_batch batch = {.device = device, .piece_bytes = PIECE_BYTES, .why = why};
    for (size_t i = 0; i < n_items; i++)
        batch.piece_bytes = size_max(batch.piece_bytes, resident_row_bytes(&items[i]));
    batch.staging = mem_alloc(loader->budget, team_size(loader->team), batch.piece_bytes);
    const weir_status status = batch.staging ? load_items(loader, &batch, items, n_items)
                                             : status_no_memory(why, "the weights");
    mem_free(batch.staging);
    return status;
}

weir_status resident_load(resident_loader *loader, backend *device, const resident_item *items,
                          size_t n_items, backend_buffer **buffer, weir_error *why)
{
    size_t bytes = 0;
    for (size_t i = 0; i < n_items; i++) {
        *items[i].out = (backend_ref){.offset = bytes};
        bytes += resident_bytes(&items[i]);
    }
    if (!(*buffer = device->ops->allocate(device, bytes)))
        return backend_no_memory(device, why, "the weights");
    for (size_t i = 0; i < n_items; i++)
        items[i].out->buffer = *buffer;
    return resident_fill(loader, device, items, n_items, why);
}

weir_status resident_fill_experts(resident_loader *loader, backend *device,
                                  const store_layer *layer, expert_places *places, weir_error *why)
{
    resident_item *items =
        mem_alloc(loader->budget, layer->n_experts * EXPERT_PARTS, sizeof *items);
    if (!items)
        return status_no_memory(why, "the experts");
    size_t n = 0;
    for (size_t part = 0; part < EXPERT_PARTS; part++) { /* in the order that stacked files have */
        for (size_t expert = 0; expert < layer->n_experts; expert++) {
            items[n] = (resident_item){.source = store_expert_part(&layer->experts[expert], part),
                                       .out = &places[expert][part]};
            items[n].source.in_file_order = true;
            n += places[expert][0].buffer && items[n].source.extent.bytes;
        }
    }
    const weir_status status = resident_fill(loader, device, items, n, why);
    mem_free(items);
    return status;
}
