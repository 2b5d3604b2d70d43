#include "store/fetcher.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/size.h"

/* Direct reads need the offset, the length and the address to be multiples of the device's block.
 */
enum { IO_BLOCK = MEM_PAGE };

typedef struct expert_fetch expert_fetch;

typedef struct {
    read_request request; /* first, so that a finished request leads back here */
    expert_fetch *owner;
    file_extent extent;
} part_read;

struct expert_fetch {
    part_read reads[EXPERT_PARTS];
    size_t tag, n_pending;
    const file_handle *failed_file; /* of the first read that failed, with its result */
    long failure;
};

typedef struct {
    int descriptor; /* opened for direct reads, or -1 */
    bool refused;
} direct_file;

struct store_fetcher {
    read_queue *queue;
    expert_fetch fetches[FETCHER_DEPTH];
    size_t in_flight;
    uint64_t bytes_read;
    const file_handle *files;
    size_t n_files;
    direct_file direct[]; /* [file] */
};

weir_status fetcher_open(store_fetcher **out, mem_budget *budget, const file_handle *files,
                         size_t n_files, weir_error *why)
{
    store_fetcher *fetcher = mem_alloc(budget, 1, sizeof *fetcher + n_files * sizeof(direct_file));
    if (!fetcher)
        return status_no_memory(why, "reading experts");
    if (!files->faults || !files->faults->refuse_uring)
        fetcher->queue = read_queue_open_uring(budget);
    if (!fetcher->queue && !(fetcher->queue = read_queue_open_pool(budget))) {
        mem_free(fetcher);
        return status_no_memory(why, "the threads that read experts");
    }
    fetcher->files = files;
    fetcher->n_files = n_files;
    for (size_t i = 0; i < n_files; i++) {
        const int descriptor = file_reopen_direct(&files[i]);
        fetcher->direct[i] = (direct_file){descriptor, descriptor < 0};
    }
    *out = fetcher;
    return WEIR_OK;
}

void fetcher_close(store_fetcher *fetcher)
{
    if (!fetcher)
        return;
    fetcher->queue->close(fetcher->queue);
    for (size_t i = 0; i < fetcher->n_files; i++)
        if (fetcher->direct[i].descriptor >= 0)
            close(fetcher->direct[i].descriptor);
    mem_free(fetcher);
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

backend_ffn fetcher_place(const store_expert *expert, backend_buffer *slot)
{
    backend_ref parts[EXPERT_PARTS];
    for (size_t part = 0, window = 0; part < EXPERT_PARTS; part++) {
        const file_extent extent = store_expert_part(expert, part).extent;
        parts[part] = (backend_ref){slot, window + extent.offset % IO_BLOCK};
        window += window_bytes(extent);
    }
    return store_place_expert(expert, parts, true);
}

static direct_file *direct_of(store_fetcher *fetcher, const part_read *read)
{
    return &fetcher->direct[read->extent.file - fetcher->files];
}

/* Queues the rest of the window. After a short read it may be unaligned, and so not direct. */
static void push_read(store_fetcher *fetcher, part_read *read)
{
    read_request *request = &read->request;
    const direct_file *direct = direct_of(fetcher, read);
    request->descriptor = direct->refused || request->offset % IO_BLOCK
                              ? read->extent.file->descriptor
                              : direct->descriptor;
    request->bytes =
        size_round_up(read->extent.offset + read->extent.bytes, IO_BLOCK) - request->offset;
    fetcher->queue->push(fetcher->queue, request);
}

void fetcher_add(store_fetcher *fetcher, const store_expert *expert, uint8_t *slot, size_t tag)
{
    expert_fetch *fetch = fetcher->fetches;
    while (fetch->n_pending)
        fetch++;
    *fetch = (expert_fetch){.tag = tag};
    fetcher->in_flight++;
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const file_extent extent = store_expert_part(expert, part).extent;
        if (extent.bytes == 0)
            continue;
        fetch->reads[part] = (part_read){
            .request = {.offset = extent.offset - extent.offset % IO_BLOCK, .out = slot},
            .owner = fetch,
            .extent = extent,
        };
        fetch->n_pending++;
        push_read(fetcher, &fetch->reads[part]);
        slot += window_bytes(extent);
    }
}

/* Takes in one result, and says whether the read has ended. */
static bool settle_read(store_fetcher *fetcher, part_read *read)
{
    read_request *request = &read->request;
    const file_handle *file = read->extent.file;
    const bool was_direct = request->descriptor != file->descriptor;
    const long result = file_read_result(file, request->result);
    if (result > 0) {
        if (!was_direct)
            posix_fadvise(file->descriptor, (off_t)request->offset, result, POSIX_FADV_DONTNEED);
        fetcher->bytes_read += (uint64_t)result;
        request->offset += (uint64_t)result;
        request->out = (uint8_t *)request->out + result;
        return request->offset >= read->extent.offset + read->extent.bytes;
    }
    if (result == -EINVAL && was_direct) { /* some devices open for direct reads, and refuse them */
        direct_of(fetcher, read)->refused = true;
        return false;
    }
    if (result == -EINTR || result == -EAGAIN)
        return false;
    if (!read->owner->failed_file) {
        read->owner->failed_file = file;
        read->owner->failure = result;
    }
    return true;
}

bool fetcher_poll(store_fetcher *fetcher, bool wait, fetch_result *out, weir_error *why)
{
    read_queue *queue = fetcher->queue;
    while (fetcher->in_flight) {
        queue->flush(queue);
        part_read *read = (part_read *)queue->pop(queue, wait);
        if (!read)
            break;
        expert_fetch *fetch = read->owner;
        if (!settle_read(fetcher, read)) {
            push_read(fetcher, read);
        } else if (--fetch->n_pending == 0) {
            fetcher->in_flight--;
            *out = (fetch_result){fetch->tag,
                                  fetch->failed_file
                                      ? file_read_failure(fetch->failed_file, fetch->failure, why)
                                      : WEIR_OK};
            return true;
        }
    }
    return false;
}

void fetcher_start(store_fetcher *fetcher)
{
    fetcher->queue->flush(fetcher->queue);
}

size_t fetcher_in_flight(const store_fetcher *fetcher)
{
    return fetcher->in_flight;
}

uint64_t fetcher_bytes_read(const store_fetcher *fetcher)
{
    return fetcher->bytes_read;
}
