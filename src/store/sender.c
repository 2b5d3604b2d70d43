#include "store/sender.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

#define SAMPLE_BYTES (8 * MIB)
enum { N_SETS = 2 };

struct store_sender {
    backend *device;
    const store_layers *layers;
    size_t n_slots, slot_bytes;
    double rate;
    backend_buffer *block; /* [set]: a table of slots, then [set][slot] */
    backend_ref *tables;   /* [set][stride] */
    backend_buffer *pinned;
    size_t set, n_added;
    backend_event computed[N_SETS], copied; /* 0 once waited for */
};

static size_t largest_slot_bytes(const store_layers *layers, size_t first_layer)
{
    size_t bytes = 0;
    for (size_t i = 0; i < layers->count; i++)
        if (store_layer_sends(&layers->at[i], i >= first_layer))
            bytes = size_max(bytes, tier_slot_bytes(layers->at[i].experts));
    return bytes;
}

static size_t table_bytes(const store_layers *layers)
{
    return layers->stride * sizeof(backend_ref);
}

size_t sender_bytes(const store_layers *layers, size_t first_layer, size_t n_slots)
{
    return N_SETS * (table_bytes(layers) + n_slots * largest_slot_bytes(layers, first_layer));
}

static backend_ref slot_at(const store_sender *sender, size_t set, size_t slot)
{
    return (backend_ref){sender->block, N_SETS * table_bytes(sender->layers) +
                                            (set * sender->n_slots + slot) * sender->slot_bytes};
}

/* Cards sit on anything from one lane of PCIe 3 to sixteen of PCIe 5. */
static weir_status measure_rate(store_sender *sender, mem_budget *budget, weir_error *why)
{
    backend *device = sender->device;
    const size_t bytes = size_min(SAMPLE_BYTES, sender->slot_bytes);
    void *sample = mem_alloc_pages(budget, bytes);
    if (!sample)
        return status_no_memory(why, "the experts");
    backend_buffer *pinned = device->ops->pin(device, sample, bytes);
    weir_status status = WEIR_OK;
    for (int round = 0; round < 4 && status == WEIR_OK; round++) {
        const double start = clock_seconds();
        device->ops->stage(device, &(op_copy){slot_at(sender, 0, 0), sample, bytes}, 0);
        status = backend_finish(device, why);
        sender->rate = fmax(sender->rate, (double)bytes / fmax(clock_seconds() - start, 1e-9));
    }
    device->ops->unpin(device, pinned);
    mem_free(sample);
    return status;
}

static weir_status furnish(store_sender *sender, const tier_options *options, weir_error *why)
{
    backend *device = sender->device;
    const size_t bytes = N_SETS * table_bytes(sender->layers);
    if (!(sender->tables = mem_alloc_pages(options->budget, bytes)))
        return status_no_memory(why, "the experts");
    sender->pinned = device->ops->pin(device, sender->tables, bytes);
    sender->block = device->ops->allocate(
        device, sender_bytes(sender->layers, options->first_layer, sender->n_slots));
    return sender->block ? measure_rate(sender, options->budget, why)
                         : backend_no_memory(device, why, "the experts");
}

weir_status sender_open(store_sender **out, const tier_options *options, size_t n_slots,
                        weir_error *why)
{
    store_sender *sender = mem_alloc(options->budget, 1, sizeof *sender);
    if (!sender)
        return status_no_memory(why, "the experts");
    *sender =
        (store_sender){options->device, options->layers, n_slots,
                       .slot_bytes = largest_slot_bytes(options->layers, options->first_layer)};
    const weir_status status = furnish(sender, options, why);
    if (status == WEIR_OK)
        *out = sender;
    else
        sender_close(sender);
    return status;
}

void sender_close(store_sender *sender)
{
    if (!sender)
        return;
    sender->device->ops->release(sender->device, sender->block);
    sender->device->ops->unpin(sender->device, sender->pinned);
    mem_free(sender->tables);
    mem_free(sender);
}

double sender_rate(const store_sender *sender)
{
    return sender->rate;
}

static weir_status await_once(store_sender *sender, backend_event *event, weir_error *why)
{
    const backend_event awaited = *event;
    *event = 0;
    return awaited ? sender->device->ops->wait(sender->device, awaited, why) : WEIR_OK;
}

weir_status sender_add(store_sender *sender, const op_slot_experts *op, size_t id,
                       const cache_slot *slot, backend_ref place, backend_event vacated,
                       weir_error *why)
{
    backend *device = sender->device;
    const store_expert *expert = store_expert_at(sender->layers, id);
    backend_ref *table = sender->tables + sender->set * sender->layers->stride;
    /* Whatever the wait reports, an expert that has been given a place must reach it. */
    const weir_status status = await_once(sender, &sender->computed[sender->set], why);
    if (sender->n_added == 0)
        memset(table, 0, table_bytes(sender->layers));
    if (!place.buffer)
        place = slot_at(sender, sender->set, sender->n_added);
    table[id % sender->layers->stride] = place;
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const op_copy copy = tier_part_copy(expert, part, place, slot);
        if (copy.bytes)
            device->ops->stage(device, &copy, vacated);
    }
    if (++sender->n_added == sender->n_slots)
        sender_flush(sender, op);
    return status;
}

void sender_flush(store_sender *sender, const op_slot_experts *op)
{
    if (sender->n_added == 0)
        return;
    backend *device = sender->device;
    const size_t bytes = table_bytes(sender->layers);
    op_slot_experts batch = *op;
    batch.slots = (backend_ref){sender->block, sender->set * bytes};
    sender->copied = device->ops->record(device);
    device->ops->upload(
        device,
        &(op_copy){batch.slots, sender->tables + sender->set * sender->layers->stride, bytes});
    device->ops->slot_experts(device, &batch);
    sender->computed[sender->set] = device->ops->record(device);
    sender->set = (sender->set + 1) % N_SETS;
    sender->n_added = 0;
}

weir_status sender_await(store_sender *sender, weir_error *why)
{
    return await_once(sender, &sender->copied, why);
}
