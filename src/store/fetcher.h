/* Reads experts into slots, many at a time and past the page cache. Each part is read as the
 * aligned window that encloses it, so it lands a little way into its share of the slot. One thread
 * drives a fetcher. */
#pragma once

#include "base/read_queue.h"
#include "store/copies.h"

enum { FETCHER_DEPTH = 16 }; /* experts in flight */
_Static_assert(FETCHER_DEPTH *EXPERT_PARTS <= READ_QUEUE_DEPTH, "each part is one read");

typedef struct store_fetcher store_fetcher;

weir_status fetcher_open(store_fetcher **out, const copies_options *options, weir_error *why);
void fetcher_close(store_fetcher *fetcher);

store_copies *fetcher_copies(store_fetcher *fetcher);

/* A slot of this size, aligned to MEM_PAGE, holds any expert with the same shapes and formats. */
size_t fetcher_slot_bytes(const store_expert *expert);

/* Where the expert's matrices are, in a slot that it was read into. */
size_t fetcher_part_offset(const store_expert *expert, size_t part);
backend_ffn fetcher_place(const store_expert *expert, backend_buffer *slot);

/* Whether the disks could use another read. More than that would only make them all end later. */
bool fetcher_has_room(const store_fetcher *fetcher);

/* Queues an expert, when there is room. Reading starts at the next poll. */
void fetcher_add(store_fetcher *fetcher, size_t id, uint8_t *slot);

typedef struct {
    size_t id;
    uint64_t bytes_read;
    weir_status status;
    weir_error why;
} fetch_result;

/* Gives an expert whose reads have all ended, well or not. False if there is none yet. */
bool fetcher_poll(store_fetcher *fetcher, fetch_result *out);

/* Drops each mirror that has kept a read waiting too long, and starts every expert in flight again,
 * in the new memory that `renew_slot` gives its slot. The old may yet be written to, so the fetcher
 * frees it when its reads end. Where `renew_slot` gives NULL, the next call asks again. */
void fetcher_rescue(store_fetcher *fetcher, uint8_t *(*renew_slot)(void *context, size_t id),
                    void *context);

/* With no expert in flight, waits for the stuck reads. The driving thread calls it last. */
void fetcher_finish(store_fetcher *fetcher);

/* Sleeps until a read ends, any thread calls fetcher_wake, or the time is up. */
void fetcher_await(store_fetcher *fetcher, double seconds);
void fetcher_wake(store_fetcher *fetcher);
