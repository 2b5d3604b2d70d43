/* The slots that hold streamed experts. Layers whose experts have one size share a pool, whose
 * slots are reused in place; the coldest expert gives way. One that is not
 * worth a slot passes through a read buffer. The caller serialises every call. */
#pragma once

#include "base/team.h"
#include "store/matrix.h"

enum { CACHE_NO_EXPERT = -1 };

typedef struct {
    uint8_t *host; /* NULL until the slot is made */
    backend_buffer *buffer;
    backend_buffer *device_pin; /* or NULL */
    int32_t expert;             /* its id, from the moment that a read starts */
    bool reading, held;         /* either keeps the expert in it */
    bool is_read_buffer;
} cache_slot;

typedef struct store_cache store_cache;

/* What one read buffer takes from the budget. */
size_t cache_read_buffer_cost(const store_layers *layers);

typedef struct {
    backend *host, *device; /* the second may be NULL */
    mem_budget *budget;
    const store_layers *layers; /* outlive the cache */
    size_t cache_bytes, n_read_buffers;
} cache_options;

weir_status cache_open(store_cache **out, const cache_options *options, weir_error *why);
void cache_close(store_cache *cache);

/* Makes the read buffers now, rather than when they are first wanted. */
bool cache_make_read_buffers(store_cache *cache);

/* Makes about `bytes` more of empty slots, if they are allowed, and has the team fault them in.
 * Returns how many bytes it made. */
size_t cache_make_ahead(store_cache *cache, thread_team *team, size_t bytes);

/* ---- Heat ---- */

/* Records a layer's choices for n_rows tokens, grouped as for experts_begin. If several rows make
 * as many as it has experts, claims spare the later layers' experts until the next call. */
void cache_count(store_cache *cache, size_t layer, const size_t *starts,
                 const backend_choice *choices, size_t n_rows);

/* An expert's share of the last few dozen tokens. */
float cache_recent_heat(const store_cache *cache, size_t id);

/* An expert's long-run share of tokens, which is what is kept between runs. */
float cache_lasting_heat(const store_cache *cache, size_t id);
void cache_restore_heat(store_cache *cache, size_t id, float lasting);

/* An expert that a device holds is neither read nor worth a slot here. These two need no lock. */
void cache_set_on_device(store_cache *cache, size_t id, bool held);
bool cache_is_on_device(const store_cache *cache, size_t id);

/* ---- Slots ---- */

/* The slot that holds the expert, or that it is being read into; or NULL. */
cache_slot *cache_find(const store_cache *cache, size_t id);

typedef enum {
    CLAIM_NEEDED,  /* a new slot, that of a colder expert, or a read buffer */
    CLAIM_LIKELY,  /* the coldest slot while few are held, or else a read buffer */
    CLAIM_PASSING, /* the same, but a read buffer first */
    CLAIM_BUFFER,  /* a new slot or a read buffer */
    CLAIM_SPARE,   /* only a new slot */
    CLAIM_LASTING, /* a new slot, or that of a colder expert */
} cache_claim_kind;

/* A slot to read the expert into, marked `reading`; or NULL if there is none of that kind now. */
cache_slot *cache_claim(store_cache *cache, size_t id, cache_claim_kind kind);

void cache_hold(store_cache *cache, cache_slot *slot, bool held);

/* Lets the device copy from a held slot at full speed, if its driver agrees. Needs no lock. */
void cache_pin_for_device(const store_cache *cache, cache_slot *slot);

/* Gives a slot that is being read into new memory, and returns that; the old is then the caller's
 * to free. NULL if there is none, though idle slots have given way. */
uint8_t *cache_renew(store_cache *cache, cache_slot *slot);

/* After a failure the slot is empty. A copy is from a device, and does not count as a read. */
void cache_end_read(store_cache *cache, cache_slot *slot, bool whole);
void cache_end_copy(store_cache *cache, cache_slot *slot, bool whole);
uint32_t cache_count_reads(const store_cache *cache, size_t id); /* that ended whole */

/* The hottest expert of a layer that is not cached and that a new slot could take, with its heat;
 * or CACHE_NO_EXPERT. */
int32_t cache_hottest_absent(const store_cache *cache, size_t layer, float *heat);

/* ---- Size ---- */

/* What the slots take, read buffers aside. */
size_t cache_bytes_made(const store_cache *cache);

/* No slot is made that would take them past this. */
void cache_allow(store_cache *cache, size_t bytes);

/* What others could have: the slots, and the room that they may still grow into. */
size_t cache_bytes_to_spare(const store_cache *cache);

/* Frees the coldest slot that is not in use. False if there is none. */
bool cache_give_way(store_cache *cache);
