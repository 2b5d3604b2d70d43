#include "base/read_queue.h"

#ifdef WEIR_HAS_URING

#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/size.h"

typedef struct {
    read_queue base;
    struct io_uring ring; /* with room for twice as many completions, so none overflows */
    int doorbell;
    read_list untaken; /* by the kernel, in the order of the ring's entries */
    bool is_refused;   /* the ring is never entered again, since those entries are still in it */
} uring_queue;

static void push(read_queue *self, read_request *request)
{
    uring_queue *queue = (uring_queue *)self;
    read_list_append(&queue->untaken, request);
    if (queue->is_refused)
        return;
    struct io_uring_sqe *entry = io_uring_get_sqe(&queue->ring);
    io_uring_prep_read(entry, request->descriptor, request->out,
                       (unsigned)size_min(request->bytes, READ_QUEUE_MOST_BYTES), request->offset);
    io_uring_sqe_set_data(entry, request);
}

/* Entries that the kernel does not take now stay in the ring for the next call. */
static void flush(read_queue *self)
{
    uring_queue *queue = (uring_queue *)self;
    if (queue->is_refused)
        return;
    int taken = io_uring_submit(&queue->ring);
    queue->is_refused = taken < 0 && taken != -EAGAIN && taken != -EBUSY && taken != -EINTR;
    for (; taken > 0; taken--)
        read_list_take(&queue->untaken);
}

/* The ring's own failures, which say nothing of the file: the kernel could not start a worker for
 * the read, as under a limit on threads, or make it without one. */
static bool is_the_rings_fault(int result)
{
    return result == -ECANCELED || result == -EAGAIN || result == -EOPNOTSUPP;
}

static read_request *pop(read_queue *self)
{
    uring_queue *queue = (uring_queue *)self;
    struct io_uring_cqe *done;
    if (io_uring_peek_cqe(&queue->ring, &done) != 0)
        return queue->is_refused && queue->untaken.first
                   ? read_request_serve(read_list_take(&queue->untaken))
                   : NULL;
    read_request *request = io_uring_cqe_get_data(done);
    const int result = done->res;
    io_uring_cqe_seen(&queue->ring, done);
    request->result = result;
    return is_the_rings_fault(result) ? read_request_serve(request) : request;
}

static void await(read_queue *self, double seconds)
{
    const uring_queue *queue = (uring_queue *)self;
    struct pollfd events[] = {{queue->doorbell, POLLIN, 0}, {queue->ring.ring_fd, POLLIN, 0}};
    eventfd_t rings;
    if (poll(events, 2, !queue->untaken.first && seconds > 0 ? (int)(seconds * 1000) + 1 : 1) > 0 &&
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

/* A sandbox may let a ring be made, but not entered. */
static bool can_enter(struct io_uring *ring)
{
    struct io_uring_cqe *done;
    io_uring_prep_nop(io_uring_get_sqe(ring));
    if (io_uring_submit_and_wait(ring, 1) != 1 || io_uring_peek_cqe(ring, &done) != 0)
        return false;
    io_uring_cqe_seen(ring, done);
    return true;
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
    if (queue->doorbell >= 0 && queue->ring.features & IORING_FEAT_RW_CUR_POS &&
        can_enter(&queue->ring))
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
