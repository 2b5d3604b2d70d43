#include "backend/cpu/pages.h"

#include <string.h>

size_t cpu_page_bytes(const backend *self, size_t values_per_position)
{
    return values_per_position * NUMERICS_PAGE * cpu_page_element_bytes((const cpu_backend *)self);
}

void cpu_page_store(const cpu_backend *cpu, const float *values, size_t n, uint8_t *rows,
                    size_t slot)
{
    if (cpu->exact)
        memcpy((float *)rows + slot * n, values, n * sizeof *values);
    else
        cpu->kernels.narrow_halves(values, n, (uint16_t *)rows + slot * n);
}

void cpu_page_store_transposed(const cpu_backend *cpu, const float *values, size_t n,
                               uint8_t *columns, size_t slot)
{
    enum { STRETCH = 256 };
    for (size_t i = 0; cpu->exact && i < n; i++)
        ((float *)columns)[i * NUMERICS_PAGE + slot] = values[i];
    for (size_t first = 0; !cpu->exact && first < n; first += STRETCH) {
        uint16_t halves[STRETCH];
        const size_t count = size_min(STRETCH, n - first);
        cpu->kernels.narrow_halves(values + first, count, halves);
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)columns)[(first + i) * NUMERICS_PAGE + slot] = halves[i];
    }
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
        kernels->rotate(
            head, (const float *)cpu_address(job->op->angles) + (size_t)row->in_batch * turned,
            turned, scale);
    for (size_t i = turned; i < dim; i++)
        head[i] *= scale;
}

static void store_quantised(const float *values, size_t dim, page_side side, uint8_t *bytes,
                            size_t slot)
{
    uint16_t *scales = (uint16_t *)(bytes + dim * NUMERICS_PAGE) + slot;
    const size_t stride = side == PAGE_KEYS ? NUMERICS_PAGE : 1;
    int8_t *out = (int8_t *)bytes + (side == PAGE_KEYS ? slot : slot * dim);
    for (size_t first = 0; first < dim; first += NUMERICS_BLOCK, scales += NUMERICS_PAGE) {
        const size_t end = size_min(first + NUMERICS_BLOCK, dim);
        uint32_t largest = 0;
        for (size_t i = first; i < end; i++)
            largest = (uint32_t)size_max(largest, q8_magnitude(values[i]));
        const float scale = q8_scale(largest);
        *scales = half_from_float(scale);
        for (size_t i = first; i < end; i++)
            out[i * stride] = q8_round(values[i], scale);
    }
}

static void store_head(const store_job *job, const backend_row *row, size_t kv_head, const float *k,
                       const float *v)
{
    const cpu_backend *cpu = job->cpu;
    const size_t dim = job->op->heads.head_dim, slot = (size_t)row->position % NUMERICS_PAGE;
    const size_t entry = job->op->first_page + (size_t)row->position / NUMERICS_PAGE;
    const size_t side_bytes = cpu_page_side_bytes(cpu, dim, job->op->quantised);
    uint8_t *keys = cpu_page_side(cpu, row, entry, kv_head, side_bytes, PAGE_KEYS);
    if (job->op->quantised) {
        store_quantised(k, dim, PAGE_KEYS, keys, slot);
        store_quantised(v, dim, PAGE_VALUES, keys + side_bytes, slot);
    } else {
        cpu_page_store_transposed(cpu, k, dim, keys, slot);
        cpu_page_store(cpu, v, dim, keys + side_bytes, slot);
    }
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
