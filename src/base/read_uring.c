#include "base/read_queue.h"

#ifdef WEIR_HAS_URING

#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/size.h"

typedef struct {
    read_queue base;
    struct io_uring ring;
    int doorbell;
} uring_queue;

static void push(read_queue *self, read_request *request)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&((uring_queue *)self)->ring);
    io_uring_prep_read(entry, request->descriptor, request->out,
                       (unsigned)size_min(request->bytes, GIB), request->offset);
    io_uring_sqe_set_data(entry, request);
}

/* Entries that the kernel does not take now stay in the ring for the next call. */
static void flush(read_queue *self)
{
    io_uring_submit(&((uring_queue *)self)->ring);
}

static read_request *pop(read_queue *self, bool wait)
{
    struct io_uring *ring = &((uring_queue *)self)->ring;
    struct io_uring_cqe *done;
    while (io_uring_peek_cqe(ring, &done) != 0) {
        if (!wait)
            return NULL;
        io_uring_submit_and_wait(ring, 1);
    }
    read_request *request = io_uring_cqe_get_data(done);
    request->result = done->res;
    io_uring_cqe_seen(ring, done);
    return request;
}

static void await(read_queue *self, double seconds)
{
    const uring_queue *queue = (uring_queue *)self;
    struct pollfd events[] = {{queue->doorbell, POLLIN, 0}, {queue->ring.ring_fd, POLLIN, 0}};
    const bool all_taken = io_uring_sq_ready(&queue->ring) == 0;
    eventfd_t rings;
    if (poll(events, 2, all_taken && seconds > 0 ? (int)(seconds * 1000) + 1 : 1) > 0 &&
        events[0].revents)
        eventfd_read(queue->doorbell, &rings);
}

static void wake(read_queue *self)
{
    eventfd_write(((uring_queue *)self)->doorbell, 1);
}

static void close_queue(read_queue *self)
{
    if (((uring_queue *)self)->doorbell >= 0)
        close(((uring_queue *)self)->doorbell);
    io_uring_queue_exit(&((uring_queue *)self)->ring);
    mem_free(self);
}

read_queue *read_queue_open_uring(mem_budget *budget)
{
    uring_queue *queue = mem_alloc(budget, 1, sizeof *queue);
    if (!queue || io_uring_queue_init(READ_QUEUE_DEPTH, &queue->ring, 0) != 0) {
        mem_free(queue);
        return NULL;
    }
    queue->base = (read_queue){push, flush, pop, await, wake, close_queue};
    queue->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* That feature came with plain reads, in Linux 5.6. */
    if (queue->doorbell >= 0 && queue->ring.features & IORING_FEAT_RW_CUR_POS)
        return &queue->base;
    close_queue(&queue->base);
    return NULL;
}

#else

read_queue *read_queue_open_uring(mem_budget *budget)
{
    (void)budget;
    return NULL;
}

#endif
