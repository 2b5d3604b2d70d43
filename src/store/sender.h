/* Runs experts that lie in the host's slots on the device. They go in batches, through two sets of
 * slots in turn, so that one batch is copied while the last is computed. */
#pragma once

#include "store/tier.h"

typedef struct store_sender store_sender;

/* What it takes of the device, with `n_slots` in each set, if it runs the layers from
 * `first_layer`. */
size_t sender_bytes(const store_layers *layers, size_t first_layer, size_t n_slots);

weir_status sender_open(store_sender **out, const tier_options *options, size_t n_slots,
                        weir_error *why);
void sender_close(store_sender *sender);

/* Bytes a second, as measured when it opened. */
double sender_rate(const store_sender *sender);

/* Adds an expert to the batch, which runs `op` once it is full. If `place` is none, the expert only
 * passes through; else it is written after `vacated`, which may be 0. `slot` must stay as it is
 * until sender_await has returned. */
weir_status sender_add(store_sender *sender, const op_slot_experts *op, size_t id,
                       const cache_slot *slot, backend_ref place, backend_event vacated,
                       weir_error *why);

/* Runs a batch that is not full. */
void sender_flush(store_sender *sender, const op_slot_experts *op);

/* Waits until every expert that was added has left the host. */
weir_status sender_await(store_sender *sender, weir_error *why);
