#include "support/delayed_backend.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "support/testing.h"

enum { MAX_BUFFERS = 256, MAX_QUEUED = 1024 };

typedef enum {
    UPLOAD,
    DOWNLOAD,
    GATHER,
    NORM,
    MATMUL,
    MATMUL_HEADS,
    FFN,
    STORE_KEYS,
    ATTEND,
    STORE_LATENTS,
    SELECT_KEYS,
    ATTEND_LATENTS,
    DELTANET,
    GATE,
    ROUTE,
    EXPERTS,
    ADD_SUMS
} op_kind;

typedef struct {
    op_kind kind;
    union {
        op_copy copy;
        op_gather gather;
        op_norm norm;
        op_matmul matmul;
        op_matmul_heads matmul_heads;
        op_ffn ffn;
        op_store_keys store_keys;
        op_attend attend;
        op_store_latents store_latents;
        op_select_keys select_keys;
        op_attend_latents attend_latents;
        op_deltanet deltanet;
        op_gate gate;
        op_route route;
        op_experts experts;
        op_add_sums add_sums;
    };
} queued_op;

typedef struct {
    void *start;
    size_t bytes;
} mapping;

typedef struct {
    backend base;
    backend *cpu;
    pthread_mutex_t loading;
    mapping buffers[MAX_BUFFERS];
    queued_op queue[MAX_QUEUED];
    size_t n_queued;
    uint64_t n_done;
} delayed;

static backend *inner(const backend *self)
{
    return ((const delayed *)self)->cpu;
}

static void protect(delayed *d, int access)
{
    for (size_t i = 0; i < MAX_BUFFERS; i++)
        if (d->buffers[i].start)
            mprotect(d->buffers[i].start, d->buffers[i].bytes, access);
}

static mapping *find_buffer(delayed *d, const void *start)
{
    mapping *found = d->buffers;
    while (found->start != start)
        REQUIRE(++found < d->buffers + MAX_BUFFERS);
    return found;
}

static void close_backend(backend *self)
{
    delayed *d = (delayed *)self;
    for (size_t i = 0; i < MAX_BUFFERS; i++)
        REQUIRE(!d->buffers[i].start);
    d->cpu->ops->close(d->cpu);
    free(d);
}

static size_t scratch_bytes(const backend *self, const backend_limits *limits)
{
    return inner(self)->ops->scratch_bytes(inner(self), limits);
}

static weir_status reserve(backend *self, const backend_limits *limits, weir_error *why)
{
    return inner(self)->ops->reserve(inner(self), limits, why);
}

static size_t page_bytes(const backend *self, size_t values_per_position)
{
    return inner(self)->ops->page_bytes(inner(self), values_per_position);
}

static backend_buffer *allocate(backend *self, size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED);
    *find_buffer((delayed *)self, NULL) = (mapping){start, bytes};
    return start;
}

static void release(backend *self, backend_buffer *buffer)
{
    REQUIRE(((delayed *)self)->n_queued == 0);
    if (!buffer)
        return;
    mapping *found = find_buffer((delayed *)self, buffer);
    munmap(found->start, found->bytes);
    *found = (mapping){0};
}

static backend_buffer *pin(backend *self, void *host, size_t bytes)
{
    return inner(self)->ops->pin(inner(self), host, bytes);
}

static void unpin(backend *self, backend_buffer *buffer)
{
    inner(self)->ops->unpin(inner(self), buffer);
}

static void load_rows(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                      const void *bytes)
{
    delayed *d = (delayed *)self;
    pthread_mutex_lock(&d->loading);
    protect(d, PROT_READ | PROT_WRITE);
    d->cpu->ops->load_rows(d->cpu, matrix, first_row, n_rows, bytes);
    protect(d, PROT_NONE);
    pthread_mutex_unlock(&d->loading);
}

static backend_event record(backend *self)
{
    return ((delayed *)self)->n_done + ((delayed *)self)->n_queued;
}

static void run_op(backend *cpu, const queued_op *op)
{
    /* clang-format off */
    switch (op->kind) {
    case UPLOAD: cpu->ops->upload(cpu, &op->copy); break;
    case DOWNLOAD: cpu->ops->download(cpu, &op->copy); break;
    case GATHER: cpu->ops->gather(cpu, &op->gather); break;
    case NORM: cpu->ops->norm(cpu, &op->norm); break;
    case MATMUL: cpu->ops->matmul(cpu, &op->matmul); break;
    case MATMUL_HEADS: cpu->ops->matmul_heads(cpu, &op->matmul_heads); break;
    case FFN: cpu->ops->ffn(cpu, &op->ffn); break;
    case STORE_KEYS: cpu->ops->store_keys(cpu, &op->store_keys); break;
    case ATTEND: cpu->ops->attend(cpu, &op->attend); break;
    case STORE_LATENTS: cpu->ops->store_latents(cpu, &op->store_latents); break;
    case SELECT_KEYS: cpu->ops->select_keys(cpu, &op->select_keys); break;
    case ATTEND_LATENTS: cpu->ops->attend_latents(cpu, &op->attend_latents); break;
    case DELTANET: cpu->ops->deltanet(cpu, &op->deltanet); break;
    case GATE: cpu->ops->gate(cpu, &op->gate); break;
    case ROUTE: cpu->ops->route(cpu, &op->route); break;
    case EXPERTS: cpu->ops->experts(cpu, &op->experts); break;
    case ADD_SUMS: cpu->ops->add_sums(cpu, &op->add_sums); break;
    }
    /* clang-format on */
}

static weir_status wait_for(backend *self, backend_event event, weir_error *why)
{
    delayed *d = (delayed *)self;
    const size_t count = event > d->n_done ? event - d->n_done : 0;
    protect(d, PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < count; i++)
        run_op(d->cpu, &d->queue[i]);
    protect(d, PROT_NONE);
    d->n_done += count;
    d->n_queued -= count;
    memmove(d->queue, d->queue + count, d->n_queued * sizeof *d->queue);
    return backend_finish(d->cpu, why);
}

static queued_op *enqueue(backend *self, op_kind kind)
{
    delayed *d = (delayed *)self;
    REQUIRE(d->n_queued < MAX_QUEUED);
    d->queue[d->n_queued].kind = kind;
    return &d->queue[d->n_queued++];
}

/* clang-format off */
static void upload(backend *self, const op_copy *op) { enqueue(self, UPLOAD)->copy = *op; }
static void download(backend *self, const op_copy *op) { enqueue(self, DOWNLOAD)->copy = *op; }
static void gather(backend *self, const op_gather *op) { enqueue(self, GATHER)->gather = *op; }
static void norm(backend *self, const op_norm *op) { enqueue(self, NORM)->norm = *op; }
static void matmul(backend *self, const op_matmul *op) { enqueue(self, MATMUL)->matmul = *op; }
static void matmul_heads(backend *self, const op_matmul_heads *op) { enqueue(self, MATMUL_HEADS)->matmul_heads = *op; }
static void ffn(backend *self, const op_ffn *op) { enqueue(self, FFN)->ffn = *op; }
static void store_keys(backend *self, const op_store_keys *op) { enqueue(self, STORE_KEYS)->store_keys = *op; }
static void attend(backend *self, const op_attend *op) { enqueue(self, ATTEND)->attend = *op; }
static void store_latents(backend *self, const op_store_latents *op) { enqueue(self, STORE_LATENTS)->store_latents = *op; }
static void select_keys(backend *self, const op_select_keys *op) { enqueue(self, SELECT_KEYS)->select_keys = *op; }
static void attend_latents(backend *self, const op_attend_latents *op) { enqueue(self, ATTEND_LATENTS)->attend_latents = *op; }
static void deltanet(backend *self, const op_deltanet *op) { enqueue(self, DELTANET)->deltanet = *op; }
static void gate(backend *self, const op_gate *op) { enqueue(self, GATE)->gate = *op; }
static void route(backend *self, const op_route *op) { enqueue(self, ROUTE)->route = *op; }
static void experts(backend *self, const op_experts *op) { enqueue(self, EXPERTS)->experts = *op; }
static void add_sums(backend *self, const op_add_sums *op) { enqueue(self, ADD_SUMS)->add_sums = *op; }
/* clang-format on */

backend *delayed_backend_wrap(backend *cpu)
{
    static const backend_ops ops = {
        .close = close_backend,
        .scratch_bytes = scratch_bytes,
        .reserve = reserve,
        .page_bytes = page_bytes,
        .allocate = allocate,
        .release = release,
        .pin = pin,
        .unpin = unpin,
        .load_rows = load_rows,
        .record = record,
        .wait = wait_for,
        .upload = upload,
        .download = download,
        .gather = gather,
        .norm = norm,
        .matmul = matmul,
        .matmul_heads = matmul_heads,
        .ffn = ffn,
        .store_keys = store_keys,
        .attend = attend,
        .store_latents = store_latents,
        .select_keys = select_keys,
        .attend_latents = attend_latents,
        .deltanet = deltanet,
        .gate = gate,
        .route = route,
        .experts = experts,
        .add_sums = add_sums,
    };
    delayed *d = testing_alloc(1, sizeof *d);
    d->base.ops = &ops;
    d->cpu = cpu;
    pthread_mutex_init(&d->loading, NULL);
    return &d->base;
}
