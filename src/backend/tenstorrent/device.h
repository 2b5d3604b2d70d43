/* The Tenstorrent back end's state. A backend_buffer * is an address on the card, so the tables
 * that the host uploads need no translating; only a pinned one is the host's own. */
#pragma once

#include <pthread.h>

#include "backend/tenstorrent/heap.h"
#include "backend/tenstorrent/queue.h"

typedef struct {
    backend base;
    tt_heap heap;
    tt_queue queue;
    bool has_started;
    pthread_mutex_t loading; /* held in load_rows, which threads call at once */
    backend_event zeroed;    /* the end of the last new buffer's zeroing */
    backend_ref scratch;
    size_t scratch_bytes;
} tt_device;

static inline tt_queue *queue_of(backend *self)
{
    return &((tt_device *)self)->queue;
}

static inline card_address address_of(backend_ref place)
{
    return place.buffer ? (uintptr_t)place.buffer + place.offset : 0;
}

/* matrices.c */
weir_status tt_check_matrix(const backend *self, const backend_matrix *matrix, weir_error *why);
card_matrix tt_describe_matrix(const backend_matrix *matrix);

/* ops.c */
size_t tt_scratch_bytes(const backend *self, const backend_limits *limits);
void tt_gather(backend *self, const op_gather *op);
void tt_norm(backend *self, const op_norm *op);
void tt_matmul(backend *self, const op_matmul *op);
void tt_ffn(backend *self, const op_ffn *op);
void tt_store_keys(backend *self, const op_store_keys *op);
void tt_attend(backend *self, const op_attend *op);
void tt_deltanet(backend *self, const op_deltanet *op);
void tt_gate(backend *self, const op_gate *op);
void tt_route(backend *self, const op_route *op);
void tt_slot_experts(backend *self, const op_slot_experts *op);
void tt_add_sums(backend *self, const op_add_sums *op);
