#include "backend/cpu/pages.h"

#include <string.h>

size_t cpu_page_bytes(const backend *self, const backend_heads *heads)
{
    return 2 * heads->n_kv_heads * heads->head_dim * NUMERICS_PAGE *
           cpu_page_element_bytes((const cpu_backend *)self);
}

typedef struct {
    const cpu_backend *cpu;
    const op_store_keys *op;
} store_job;

static void position_head(const store_job *job, const backend_row *row, float *head,
                          backend_ref norm, float scale)
{
    const cpu_kernels *kernels = &job->cpu->kernels;
    const size_t dim = job->op->heads.head_dim;
    if (norm.buffer)
        kernels->norm(head, cpu_address(norm), dim, job->op->epsilon, head);
    const size_t turned = job->op->angles.buffer ? job->op->rotary_dim : 0;
    if (turned)
        kernels->rotate(head,
                        (const float *)cpu_address(job->op->angles) + (size_t)row->angles * turned,
                        turned, scale);
    for (size_t i = turned; i < dim; i++)
        head[i] *= scale;
}

static void store_head(const store_job *job, const backend_row *row, size_t kv_head, const float *k,
                       const float *v)
{
    const cpu_backend *cpu = job->cpu;
    const size_t dim = job->op->heads.head_dim, slot = (size_t)row->position % NUMERICS_PAGE;
    const size_t entry = job->op->first_page + (size_t)row->position / NUMERICS_PAGE;
    void *keys = cpu_page_side(cpu, row, entry, kv_head, dim, PAGE_KEYS);
    void *values = cpu_page_side(cpu, row, entry, kv_head, dim, PAGE_VALUES);
    if (cpu->exact) {
        for (size_t i = 0; i < dim; i++)
            ((float *)keys)[i * NUMERICS_PAGE + slot] = k[i];
        memcpy((float *)values + slot * dim, v, dim * sizeof *v);
        return;
    }
    uint16_t *halves = (uint16_t *)values + slot * dim; /* holds the key on its way */
    cpu->kernels.narrow_halves(k, dim, halves);
    for (size_t i = 0; i < dim; i++)
        ((uint16_t *)keys)[i * NUMERICS_PAGE + slot] = halves[i];
    cpu->kernels.narrow_halves(v, dim, halves);
}

/* Tasks are [KV head][row], so that neighbouring keys, which share cache lines, share a thread. */
static void store_heads(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const store_job *job = context;
    const op_store_keys *op = job->op;
    const size_t dim = op->heads.head_dim, group = op->heads.n_heads / op->heads.n_kv_heads;
    float *q = cpu_address_or_null(op->q), *k = cpu_address(op->k), *v = cpu_address(op->v);
    for (size_t task = first; task < end; task++) {
        const size_t kv_head = task / op->n_rows, index = task % op->n_rows;
        const backend_row *row = (const backend_row *)cpu_address(op->rows) + index;
        const size_t at = (index * op->heads.n_kv_heads + kv_head) * dim;
        for (size_t i = 0; q && i < group; i++)
            position_head(job, row, q + at * group + i * dim, op->q_norm, op->q_scale);
        position_head(job, row, k + at, op->k_norm, 1);
        store_head(job, row, kv_head, k + at, v + at);
    }
}

void cpu_op_store_keys(backend *self, const op_store_keys *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->heads.n_kv_heads * op->n_rows, store_heads, &(store_job){cpu, op});
}
