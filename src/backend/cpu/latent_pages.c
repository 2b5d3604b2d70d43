#include "backend/cpu/latent_pages.h"

void cpu_latent_rotate(const cpu_backend *cpu, const backend_latent_rows *at,
                       const backend_row *row, bool adjacent_pairs, float *values)
{
    const size_t dim = at->latent.rotary_dim;
    if (adjacent_pairs) {
        float paired[LATENT_MAX_ROTARY_DIM];
        memcpy(paired, values, dim * sizeof *values);
        for (size_t i = 0; i < dim / 2; i++) {
            values[i] = paired[2 * i];
            values[dim / 2 + i] = paired[2 * i + 1];
        }
    }
    const float *angles = (const float *)cpu_address(at->angles) + (size_t)row->in_batch * dim;
    cpu->kernels.rotate(values, angles, dim, 1);
}

typedef struct {
    const cpu_backend *cpu;
    const op_store_latents *op;
} store_job;

/* The mean's sum is one chain. */
static void norm_index_key(const store_job *job, float *key)
{
    const op_store_latents *op = job->op;
    const size_t dim = op->at.indexer.head_dim;
    const float *bias = cpu_address(op->index_bias);
    float sum = 0;
    for (size_t i = 0; i < dim; i++)
        sum += key[i];
    for (size_t i = 0; i < dim; i++)
        key[i] -= sum / (float)dim;
    job->cpu->kernels.norm(key, cpu_address(op->index_norm), dim, op->index_epsilon, key);
    for (size_t i = 0; i < dim; i++)
        key[i] += bias[i];
}

static void store_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const store_job *job = context;
    const cpu_backend *cpu = job->cpu;
    const op_store_latents *op = job->op;
    const backend_latent_rows *at = &op->at;
    const size_t rank = at->latent.rank, width = cpu_latent_width(&at->latent);
    for (size_t i = first; i < end; i++) {
        const backend_row *row = cpu_latent_row(at, i);
        const size_t entry = at->first_page + (size_t)row->position / NUMERICS_PAGE;
        const size_t slot = (size_t)row->position % NUMERICS_PAGE;
        float *latent = (float *)cpu_address(op->latents) + i * width;
        cpu->kernels.norm(latent, cpu_address(op->norm), rank, op->epsilon, latent);
        cpu_latent_rotate(cpu, at, row, at->latent.adjacent_pairs, latent + rank);
        cpu_page_store(cpu, latent, width, cpu_page_part(cpu, row, entry, 0), slot);
        if (!op->index_keys.buffer)
            continue;
        float *key = (float *)cpu_address(op->index_keys) + i * at->indexer.head_dim;
        norm_index_key(job, key);
        cpu_latent_rotate(cpu, at, row, at->indexer.adjacent_pairs, key);
        cpu_page_store_transposed(cpu, key, at->indexer.head_dim,
                                  cpu_page_part(cpu, row, entry, width), slot);
    }
}

void cpu_op_store_latents(backend *self, const op_store_latents *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->at.n_rows, store_rows, &(store_job){cpu, op});
}
