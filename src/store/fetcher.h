/* Reads experts into slots, many at a time and past the page cache. Each part is read as the
 * aligned window that encloses it, so it lands a little way into its share of the slot. */
#pragma once

#include "base/read_queue.h"
#include "store/matrix.h"

enum { FETCHER_DEPTH = 16 }; /* experts in flight */
_Static_assert(FETCHER_DEPTH *EXPERT_PARTS <= READ_QUEUE_DEPTH, "each part is one read");

typedef struct store_fetcher store_fetcher;

/* Every extent that it is given points into `files`. */
weir_status fetcher_open(store_fetcher **out, mem_budget *budget, const file_handle *files,
                         size_t n_files, weir_error *why);
void fetcher_close(store_fetcher *fetcher);

/* A slot of this size, aligned to MEM_PAGE, holds any expert with the same shapes and formats. */
size_t fetcher_slot_bytes(const store_expert *expert);

/* Where the expert's matrices are, in a slot that it was read into. */
backend_ffn fetcher_place(const store_expert *expert, backend_buffer *slot);

/* Queues an expert; fewer than FETCHER_DEPTH must be in flight. Reading starts at fetcher_start or
 * the next poll. */
void fetcher_add(store_fetcher *fetcher, const store_expert *expert, uint8_t *slot, size_t tag);
void fetcher_start(store_fetcher *fetcher);
size_t fetcher_in_flight(const store_fetcher *fetcher);

typedef struct {
    size_t tag;
    weir_status status;
} fetch_result;

/* Gives an expert whose reads have all ended, well or not. Returns false if none is in flight, or
 * without `wait` if none has ended yet. */
bool fetcher_poll(store_fetcher *fetcher, bool wait, fetch_result *out, weir_error *why);

uint64_t fetcher_bytes_read(const store_fetcher *fetcher);
