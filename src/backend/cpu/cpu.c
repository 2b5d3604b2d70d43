#include <string.h>

#include "backend/cpu/state.h"

static void close_backend(backend *self)
{
    mem_free(((cpu_backend *)self)->scratch);
    mem_free(self);
}

static cpu_scratch_size scratch_size(const backend_limits *limits)
{
    const cpu_scratch_size needs[] = {cpu_matmul_scratch(limits), cpu_attention_scratch(limits),
                                      cpu_matmul_heads_scratch(limits), cpu_latent_scratch(limits),
                                      cpu_indexer_scratch(limits)};
    cpu_scratch_size most = {0};
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        most = (cpu_scratch_size){size_max(most.shared, needs[i].shared),
                                  size_max(most.per_thread, needs[i].per_thread)};
    return most;
}

static size_t scratch_bytes(const backend *self, const backend_limits *limits)
{
    const cpu_scratch_size size = scratch_size(limits);
    return size.shared + team_size(((const cpu_backend *)self)->team) * size.per_thread;
}

static weir_status reserve(backend *self, const backend_limits *limits, weir_error *why)
{
    cpu_backend *cpu = (cpu_backend *)self;
    mem_free(cpu->scratch);
    cpu->limits = *limits;
    cpu->scratch_size = scratch_size(limits);
    cpu->scratch = mem_alloc(cpu->budget, scratch_bytes(self, limits), 1);
    return cpu->scratch ? WEIR_OK : status_no_memory(why, "the kernels' scratch");
}

static backend_buffer *allocate(backend *self, size_t bytes)
{
    return mem_alloc(((cpu_backend *)self)->budget, bytes, 1);
}

static void release(backend *self, backend_buffer *buffer)
{
    (void)self;
    mem_free(buffer);
}

static backend_buffer *pin(backend *self, void *host, size_t bytes)
{
    (void)self;
    (void)bytes;
    return host;
}

static void unpin(backend *self, backend_buffer *buffer)
{
    (void)self;
    (void)buffer;
}

static backend_event record(backend *self)
{
    (void)self;
    return 0;
}

static weir_status wait_for(backend *self, backend_event event, weir_error *why)
{
    (void)event;
    return atomic_exchange(&((cpu_backend *)self)->overflowed, false) ? backend_overflowed(why)
                                                                      : WEIR_OK;
}

typedef struct {
    uint8_t *to;
    const uint8_t *from;
    size_t bytes;
} copy_job;

static void copy_pieces(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const copy_job *job = context;
    const size_t offset = first * CPU_COPY_PIECE;
    memcpy(job->to + offset, job->from + offset,
           size_min(end * CPU_COPY_PIECE, job->bytes) - offset);
}

/* On many cores, one thread would take as long to copy a token's logits as all do over a layer. */
static void copy(backend *self, copy_job job)
{
    team_run(((cpu_backend *)self)->team, size_divide_up(job.bytes, CPU_COPY_PIECE), copy_pieces,
             &job);
}

static void upload(backend *self, const op_copy *op)
{
    copy(self, (copy_job){cpu_address(op->device), op->host, op->bytes});
}

static void download(backend *self, const op_copy *op)
{
    copy(self, (copy_job){op->host, cpu_address(op->device), op->bytes});
}

static const backend_ops cpu_ops = {
    .close = close_backend,
    .scratch_bytes = scratch_bytes,
    .reserve = reserve,
    .page_bytes = cpu_page_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .load_rows = cpu_load_rows,
    .record = record,
    .wait = wait_for,
    .upload = upload,
    .download = download,
    .gather = cpu_op_gather,
    .norm = cpu_op_norm,
    .matmul = cpu_op_matmul,
    .matmul_heads = cpu_op_matmul_heads,
    .ffn = cpu_op_ffn,
    .store_keys = cpu_op_store_keys,
    .attend = cpu_op_attend,
    .store_latents = cpu_op_store_latents,
    .select_keys = cpu_op_select_keys,
    .attend_latents = cpu_op_attend_latents,
    .deltanet = cpu_op_deltanet,
    .gate = cpu_op_gate,
    .route = cpu_op_route,
    .experts = cpu_op_experts,
    .add_sums = cpu_op_add_sums,
};

weir_status cpu_open(backend **out, mem_budget *budget, const cpu_options *options, weir_error *why)
{
    cpu_backend *cpu = mem_alloc(budget, 1, sizeof *cpu);
    if (!cpu)
        return status_no_memory(why, "the CPU back end");
    cpu->base.ops = &cpu_ops;
    cpu->budget = budget;
    cpu->team = options->team;
    cpu->exact = options->exact;
    cpu_kernels_init(&cpu->kernels, options->tier);
    *out = &cpu->base;
    return WEIR_OK;
}
