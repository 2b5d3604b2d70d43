#include "store/fetcher.h"

#include <errno.h>
#include <math.h>

#include "base/clock.h"
#include "base/page_cache.h"
#include "base/size.h"

enum { IO_BLOCK = PAGE_CACHE_DIRECT_UNIT };

/* For each disk. A few large reads fill one. */
#define BYTES_IN_FLIGHT (12 * MIB)
#define HANG_SECONDS 30.0 /* longer than a sleeping disk takes to wake */

typedef struct expert_fetch expert_fetch;

typedef struct {
    read_request request; /* first, so that a finished request leads back here */
    expert_fetch *owner;
    file_extent extent;
    const file_handle *file; /* the copy of the extent's file that is being read */
} part_read;

struct expert_fetch {
    part_read reads[EXPERT_PARTS];
    const uint8_t *parts[EXPERT_PARTS];
    uint8_t *slot;
    size_t copy, n_pending;
    fetch_result result; /* with the first failure */
    read_queue *queue;
    double waited;     /* seconds */
    bool is_abandoned; /* it only keeps `slot`, its own now, until the reads have ended */
};

/* A hung read cannot be cancelled, and may hold a worker that other reads wait for. So each mirror
 * that hangs closes a lane to new fetches. */
typedef struct fetch_lane {
    read_queue *queue;
    expert_fetch fetches[FETCHER_DEPTH];
    struct fetch_lane *older;
} fetch_lane;

struct store_fetcher {
    const store_layers *layers;
    store_copies *copies;
    fetch_lane *_Atomic lane; /* the newest */
    double hang_seconds;
    size_t in_flight, bytes_in_flight, n_abandoned;
};

static bool open_lane(store_fetcher *fetcher, mem_budget *budget,
                      read_queue *(*open_queue)(mem_budget *))
{
    fetch_lane *lane = mem_alloc(budget, 1, sizeof *lane);
    if (!lane || !(lane->queue = open_queue(budget))) {
        mem_free(lane);
        return false;
    }
    lane->older = fetcher->lane;
    fetcher->lane = lane;
    return true;
}

weir_status fetcher_open(store_fetcher **out, const copies_options *options, weir_error *why)
{
    store_fetcher *fetcher = mem_alloc(options->budget, 1, sizeof *fetcher);
    if (!fetcher)
        return status_no_memory(why, "reading experts");
    const file_faults faults = options->files->faults ? *options->files->faults : (file_faults){0};
    fetcher->layers = options->layers;
    fetcher->hang_seconds = faults.hang_seconds > 0 ? faults.hang_seconds : HANG_SECONDS;
    const weir_status status =
        open_lane(fetcher, options->budget,
                  faults.refuse_uring ? read_queue_open_pool : read_queue_open)
            ? copies_open(&fetcher->copies, options, why)
            : status_no_memory(why, "the threads that read experts");
    if (status == WEIR_OK)
        *out = fetcher;
    else
        fetcher_close(fetcher);
    return status;
}

void fetcher_close(store_fetcher *fetcher)
{
    if (!fetcher)
        return;
    for (fetch_lane *lane; (lane = fetcher->lane);) {
        fetcher->lane = lane->older;
        lane->queue->close(lane->queue);
        mem_free(lane);
    }
    copies_close(fetcher->copies);
    mem_free(fetcher);
}

store_copies *fetcher_copies(store_fetcher *fetcher)
{
    return fetcher->copies;
}

/* A window may need one block more than its bytes do. */
static size_t window_bytes(file_extent extent)
{
    return extent.bytes ? size_round_up(extent.bytes, IO_BLOCK) + IO_BLOCK : 0;
}

size_t fetcher_slot_bytes(const store_expert *expert)
{
    size_t bytes = 0;
    for (size_t part = 0; part < EXPERT_PARTS; part++)
        bytes += window_bytes(store_expert_part(expert, part).extent);
    return bytes;
}

size_t fetcher_part_offset(const store_expert *expert, size_t part)
{
    size_t window = 0;
    for (size_t i = 0; i < part; i++)
        window += window_bytes(store_expert_part(expert, i).extent);
    return window + store_expert_part(expert, part).extent.offset % IO_BLOCK;
}

backend_ffn fetcher_place(const store_expert *expert, backend_buffer *slot)
{
    backend_ref parts[EXPERT_PARTS];
    for (size_t part = 0; part < EXPERT_PARTS; part++)
        parts[part] = (backend_ref){slot, fetcher_part_offset(expert, part)};
    return store_place_expert(expert, parts, true);
}

/* Queues the rest of the window. After a short read it may be unaligned, and so not direct. */
static void push_read(store_fetcher *fetcher, part_read *read)
{
    read_request *request = &read->request;
    const copy_file file = copies_file(fetcher->copies, read->owner->copy, read->extent.file);
    read->file = file.handle;
    request->descriptor =
        file.direct < 0 || request->offset % IO_BLOCK ? file.handle->descriptor : file.direct;
    request->bytes =
        size_round_up(read->extent.offset + read->extent.bytes, IO_BLOCK) - request->offset;
    read->owner->queue->push(read->owner->queue, request);
}

static void start_fetch(store_fetcher *fetcher, expert_fetch *fetch)
{
    const store_expert *expert = store_expert_at(fetcher->layers, fetch->result.id);
    fetch->copy = copies_begin(fetcher->copies, fetch->result.id);
    fetch->result.status = WEIR_OK;
    fetch->waited = 0;
    uint8_t *window = fetch->slot;
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const file_extent extent = store_expert_part(expert, part).extent;
        fetch->parts[part] = window + extent.offset % IO_BLOCK;
        if (extent.bytes == 0)
            continue;
        fetch->reads[part] = (part_read){
            .request = {.offset = extent.offset - extent.offset % IO_BLOCK, .out = window},
            .owner = fetch,
            .extent = extent,
        };
        fetch->n_pending++;
        push_read(fetcher, &fetch->reads[part]);
        window += window_bytes(extent);
    }
}

void fetcher_add(store_fetcher *fetcher, size_t id, uint8_t *slot)
{
    expert_fetch *fetch = fetcher->lane->fetches;
    while (fetch->n_pending)
        fetch++;
    fetch->queue = fetcher->lane->queue;
    fetch->slot = slot;
    fetch->result.id = id;
    fetch->result.bytes_read = 0;
    fetcher->in_flight++;
    fetcher->bytes_in_flight += store_expert_bytes(store_expert_at(fetcher->layers, id));
    start_fetch(fetcher, fetch);
}

/* Takes in one result, and says whether the read has ended. */
static bool settle_read(store_fetcher *fetcher, part_read *read)
{
    read_request *request = &read->request;
    fetch_result *outcome = &read->owner->result;
    const bool was_direct = request->descriptor != read->file->descriptor;
    const long result = file_read_result(read->file, request->result);
    if (result > 0) {
        if (!was_direct)
            page_cache_forget((file_extent){read->file, request->offset, (uint64_t)result});
        outcome->bytes_read += (uint64_t)result;
        request->offset += (uint64_t)result;
        request->out = (uint8_t *)request->out + result;
        if (request->offset < read->extent.offset + read->extent.bytes)
            return false;
    } else if (was_direct && page_cache_refused(result)) {
        copies_stop_direct(fetcher->copies, read->owner->copy, read->extent.file);
        return false;
    } else if (result == -EINTR || result == -EAGAIN) {
        return false;
    }
    if (outcome->status == WEIR_OK)
        outcome->status = result > 0 ? file_check_unchanged(read->file, &outcome->why)
                                     : file_read_failure(read->file, result, &outcome->why);
    return true;
}

static void count_out(store_fetcher *fetcher, size_t id)
{
    fetcher->in_flight--;
    fetcher->bytes_in_flight -= store_expert_bytes(store_expert_at(fetcher->layers, id));
}

/* False if a mirror let it down, and it has started again. */
static bool end_fetch(store_fetcher *fetcher, expert_fetch *fetch)
{
    const fetch_result *result = &fetch->result;
    if (!copies_end(fetcher->copies, fetch->copy, result->id, fetch->parts, result->status,
                    &result->why)) {
        start_fetch(fetcher, fetch);
        return false;
    }
    count_out(fetcher, result->id);
    return true;
}

static void settle_abandoned(store_fetcher *fetcher, expert_fetch *fetch)
{
    if (--fetch->n_pending > 0)
        return;
    mem_free(fetch->slot);
    fetcher->n_abandoned--;
}

static bool poll_queue(store_fetcher *fetcher, read_queue *queue, fetch_result *out)
{
    for (;;) {
        queue->flush(queue);
        part_read *read = (part_read *)queue->pop(queue);
        if (!read)
            return false;
        if (read->owner->is_abandoned) {
            settle_abandoned(fetcher, read->owner);
        } else if (!settle_read(fetcher, read)) {
            push_read(fetcher, read);
        } else if (--read->owner->n_pending == 0 && end_fetch(fetcher, read->owner)) {
            *out = read->owner->result;
            return true;
        }
    }
}

bool fetcher_poll(store_fetcher *fetcher, fetch_result *out)
{
    for (fetch_lane *lane = fetcher->lane; lane; lane = lane->older)
        if (poll_queue(fetcher, lane->queue, out))
            return true;
    return false;
}

static bool drop_hung_mirrors(store_fetcher *fetcher)
{
    bool hangs = false;
    const expert_fetch *fetches = fetcher->lane->fetches;
    for (const expert_fetch *fetch = fetches; fetch < fetches + FETCHER_DEPTH; fetch++) {
        if (fetch->n_pending && fetch->copy != COPIES_OWN &&
            fetch->waited > fetcher->hang_seconds) {
            copies_drop_hung(fetcher->copies, fetch->copy, fetcher->hang_seconds);
            hangs = true;
        }
    }
    return hangs;
}

/* The new lane has threads of its own, since all rings of one thread share the kernel's workers.
 * Its few pages are outside the budget, whose reclaiming would wait for this very thread. */
void fetcher_rescue(store_fetcher *fetcher, uint8_t *(*renew_slot)(void *context, size_t id),
                    void *context)
{
    if (drop_hung_mirrors(fetcher))
        open_lane(fetcher, NULL, read_queue_open_pool);
    for (fetch_lane *lane = fetcher->lane->older; lane; lane = lane->older) {
        for (expert_fetch *fetch = lane->fetches; fetch < lane->fetches + FETCHER_DEPTH; fetch++) {
            const size_t id = fetch->result.id;
            uint8_t *slot =
                fetch->n_pending && !fetch->is_abandoned ? renew_slot(context, id) : NULL;
            if (!slot)
                continue;
            fetch->is_abandoned = true;
            fetcher->n_abandoned++;
            copies_abandon(fetcher->copies, fetch->copy, id);
            count_out(fetcher, id);
            fetcher_add(fetcher, id, slot);
        }
    }
}

void fetcher_finish(store_fetcher *fetcher)
{
    for (fetch_result none; !fetcher_poll(fetcher, &none) && fetcher->n_abandoned;)
        fetcher_await(fetcher, 0.01);
}

bool fetcher_has_room(const store_fetcher *fetcher)
{
    const size_t n_disks = copies_in_use(fetcher->copies);
    return fetcher->in_flight < FETCHER_DEPTH &&
           (fetcher->in_flight <= n_disks || fetcher->bytes_in_flight < n_disks * BYTES_IN_FLIGHT);
}

/* Only sleep counts as waiting, and no more than was asked for: the process may have been stopped.
 */
void fetcher_await(store_fetcher *fetcher, double seconds)
{
    fetch_lane *lane = fetcher->lane;
    const double start = clock_seconds();
    lane->queue->await(lane->queue, seconds);
    const double slept = fmin(clock_seconds() - start, fmax(seconds, 0));
    for (size_t i = 0; i < FETCHER_DEPTH; i++)
        lane->fetches[i].waited += slept;
}

void fetcher_wake(store_fetcher *fetcher)
{
    read_queue *queue = fetcher->lane->queue;
    queue->wake(queue);
}
