/* The ops that treat each row on its own. */
#include <string.h>

#include "backend/cpu/state.h"
#include "base/maths.h"

void cpu_op_gather(backend *self, const op_gather *op)
{
    (void)self;
    const int32_t *indices = cpu_address_or_null(op->indices);
    const uint8_t *in = cpu_address(op->in);
    uint8_t *out = cpu_address(op->out);
    for (size_t row = 0; row < op->n_rows; row++)
        memcpy(out + row * op->row_bytes,
               in + (indices ? (size_t)indices[row] : row) * op->row_bytes, op->row_bytes);
}

typedef struct {
    const cpu_kernels *kernels;
    const op_norm *op;
} norm_job;

static void norm_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const norm_job *job = context;
    const op_norm *op = job->op;
    for (size_t row = first; row < end; row++)
        job->kernels->norm((const float *)cpu_address(op->in) + row * op->width,
                           cpu_address(op->weight), op->width, op->epsilon,
                           (float *)cpu_address(op->out) + row * op->width);
}

void cpu_op_norm(backend *self, const op_norm *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->n_rows, norm_rows, &(norm_job){&cpu->kernels, op});
}

/* Leaves each choice's score as its weight. Indices are distinct even if a score is NaN. */
static void choose_highest(const float *scores, size_t n, backend_choice *chosen, size_t n_chosen)
{
    for (size_t expert = 0; expert < n; expert++) {
        size_t at = size_min(expert, n_chosen);
        for (; at > 0 && scores[expert] > chosen[at - 1].weight; at--)
            if (at < n_chosen)
                chosen[at] = chosen[at - 1];
        if (at < n_chosen)
            chosen[at] = (backend_choice){(int32_t)expert, scores[expert]};
    }
}

/* The softmax's sum is one chain: over the choices in order, or over the experts in order. */
static void route_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const op_route *op = context;
    for (size_t row = first; row < end; row++) {
        const float *scores = (const float *)cpu_address(op->scores) + row * op->n_experts;
        backend_choice *chosen = (backend_choice *)cpu_address(op->out) + row * op->n_chosen;
        choose_highest(scores, op->n_experts, chosen, op->n_chosen);
        const float max = chosen[0].weight;
        float sum = 0;
        for (size_t i = 0; i < (op->renormalise ? op->n_chosen : op->n_experts); i++)
            sum += maths_exp((op->renormalise ? chosen[i].weight : scores[i]) - max);
        for (size_t i = 0; i < op->n_chosen; i++)
            chosen[i].weight = maths_exp(chosen[i].weight - max) / sum;
    }
}

void cpu_op_route(backend *self, const op_route *op)
{
    team_run(((cpu_backend *)self)->team, op->n_rows, route_rows, (void *)op);
}
