/* The slots that hold streamed experts. Each layer has its own, made on demand up to a quota and
 * then reused in place; the expert with the least decayed use gives way. An expert that is not
 * worth a slot passes through one of a few read buffers, which all layers share. */
#pragma once

#include "store/matrix.h"

enum { CACHE_NO_EXPERT = -1 };

typedef struct {
    uint8_t *host; /* NULL until the slot is made */
    backend_buffer *buffer;
    int32_t expert; /* whose bytes it holds, whole; CACHE_NO_EXPERT in a read buffer */
    bool busy;      /* being read into or computed from */
    bool is_read_buffer;
} cache_slot;

typedef struct store_cache store_cache;

/* What one slot of a layer, or one read buffer, takes from the budget. */
size_t cache_slot_cost(const store_layer *layer);
size_t cache_read_buffer_cost(const store_layer *layers, size_t n_layers);

typedef struct {
    backend *device;
    mem_budget *budget;
    const store_layer *layers;
    size_t n_layers;
    size_t cache_bytes, n_read_buffers;
} cache_options;

/* The cache becomes the budget's `reclaim`: idle slots give way to any other allocation. */
weir_status cache_open(store_cache **out, const cache_options *options, weir_error *why);
void cache_close(store_cache *cache);

/* Ages a layer's counts by n_rows tokens; then cache_count records each use, `age` rows ago. */
void cache_age(store_cache *cache, size_t layer, size_t n_rows);
void cache_count(store_cache *cache, size_t layer, size_t expert, size_t age);
float cache_heat(const store_cache *cache, size_t layer, size_t expert);

/* Each marks the slot busy; clear `busy` when done with it. */
cache_slot *cache_find(store_cache *cache, size_t layer, size_t expert);
/* An empty slot to read the expert into, or NULL while all that it could have are busy. */
cache_slot *cache_claim(store_cache *cache, size_t layer, size_t expert);

/* Records that a claimed slot now holds all of the expert. */
void cache_fill(store_cache *cache, size_t layer, size_t expert, cache_slot *slot);
