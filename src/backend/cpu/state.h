/* What the CPU back end's files share. */
#pragma once

#include "backend/cpu/cpu.h"
#include "base/size.h"

/* A copy of no more than this is not worth sharing out. */
#define CPU_COPY_PIECE (32 * KIB)

/* Hands out consecutive pieces of a block, or only adds up their sizes. */
typedef struct {
    uint8_t *block;
    size_t used;
    bool measures;
} cpu_carver;

static inline void *cpu_carve(cpu_carver *carver, size_t bytes)
{
    void *piece = carver->measures ? NULL : carver->block + carver->used;
    carver->used += size_round_up(bytes, MEM_ALIGNMENT);
    return piece;
}

/* Scratch is one shared area and one for each thread. Every op carves them anew. */
typedef struct {
    size_t shared, per_thread; /* bytes */
} cpu_scratch_size;

typedef struct {
    backend base;
    mem_budget *budget;
    thread_team *team;
    cpu_kernels kernels;
    bool exact;
    backend_limits limits;
    uint8_t *scratch;
    cpu_scratch_size scratch_size;
    atomic_bool overflowed; /* an expert's output did not fit, since the last wait */
} cpu_backend;

static inline cpu_carver cpu_shared_scratch(const cpu_backend *cpu)
{
    return (cpu_carver){.block = cpu->scratch};
}

static inline cpu_carver cpu_thread_scratch(const cpu_backend *cpu, size_t thread)
{
    const cpu_scratch_size size = cpu->scratch_size;
    return (cpu_carver){.block = cpu->scratch + size.shared + thread * size.per_thread};
}

/* A buffer's handle is its address. */
static inline void *cpu_address(backend_ref ref)
{
    return (uint8_t *)ref.buffer + ref.offset;
}

static inline void *cpu_address_or_null(backend_ref ref)
{
    return ref.buffer ? cpu_address(ref) : NULL;
}

/* tiles.c, matmul.c and ffn.c */
cpu_scratch_size cpu_matmul_scratch(const backend_limits *limits);
void cpu_load_rows(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                   const void *bytes);
void cpu_op_matmul(backend *self, const op_matmul *op);
void cpu_op_ffn(backend *self, const op_ffn *op);
void cpu_op_experts(backend *self, const op_experts *op);
void cpu_op_add_sums(backend *self, const op_add_sums *op);

/* attention.c and pages.c */
cpu_scratch_size cpu_attention_scratch(const backend_limits *limits);
size_t cpu_page_bytes(const backend *self, size_t values_per_position);
void cpu_op_store_keys(backend *self, const op_store_keys *op);
void cpu_op_attend(backend *self, const op_attend *op);

/* matmul_heads.c, latent.c, latent_pages.c and indexer.c */
cpu_scratch_size cpu_matmul_heads_scratch(const backend_limits *limits);
cpu_scratch_size cpu_latent_scratch(const backend_limits *limits);
cpu_scratch_size cpu_indexer_scratch(const backend_limits *limits);
void cpu_op_matmul_heads(backend *self, const op_matmul_heads *op);
void cpu_op_store_latents(backend *self, const op_store_latents *op);
void cpu_op_select_keys(backend *self, const op_select_keys *op);
void cpu_op_attend_latents(backend *self, const op_attend_latents *op);

/* deltanet.c */
void cpu_op_deltanet(backend *self, const op_deltanet *op);

/* rows.c */
void cpu_op_gate(backend *self, const op_gate *op);
void cpu_op_gather(backend *self, const op_gather *op);
void cpu_op_norm(backend *self, const op_norm *op);

/* route.c */
void cpu_op_route(backend *self, const op_route *op);
