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
               in + (indices ? (size_t)indices[row] : row) * op->in_stride, op->row_bytes);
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
    float *total = cpu_address_or_null(op->total);
    for (size_t at = first * op->width; at < end * op->width; at += op->width) {
        float *out = (float *)cpu_address(op->out) + at;
        job->kernels->norm((const float *)cpu_address(op->in) + at, cpu_address(op->weight),
                           op->width, op->epsilon, out);
        for (size_t i = 0; total && i < op->width; i++)
            total[at + i] += out[i];
    }
}

void cpu_op_norm(backend *self, const op_norm *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->n_rows, norm_rows, &(norm_job){&cpu->kernels, op});
}

typedef struct {
    const cpu_kernels *kernels;
    const op_gate *op;
} gate_job;

static void gate_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const gate_job *job = context;
    const op_gate *op = job->op;
    float *total = cpu_address_or_null(op->total);
    for (size_t row = first; row < end; row++) {
        float *values = (float *)cpu_address(op->values) + row * op->width;
        const float *gates = (const float *)cpu_address(op->gates) + row * op->gate_stride;
        if (op->gate_stride > 1) {
            job->kernels->gate(values, gates, op->width);
        } else {
            const float weight = 1 / (1 + maths_exp(-*gates));
            for (size_t i = 0; i < op->width; i++)
                values[i] *= weight;
        }
        for (size_t i = 0; total && i < op->width; i++)
            total[row * op->width + i] += values[i];
    }
}

void cpu_op_gate(backend *self, const op_gate *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->n_rows, gate_rows, &(gate_job){&cpu->kernels, op});
}

/* Leaves each choice's rank score as its weight. Indices are distinct even if a score is NaN. */
static void choose_highest(const op_route *op, const float *scores, backend_choice *chosen)
{
    const float *bias = cpu_address_or_null(op->bias);
    for (size_t expert = 0; expert < op->n_experts; expert++) {
        const float score = bias ? scores[expert] + bias[expert] : scores[expert];
        size_t at = size_min(expert, op->n_chosen);
        for (; at > 0 && score > chosen[at - 1].weight; at--)
            if (at < op->n_chosen)
                chosen[at] = chosen[at - 1];
        if (at < op->n_chosen)
            chosen[at] = (backend_choice){(int32_t)expert, score};
    }
}

/* The sum is one chain: over the choices in order, or over the experts in order. */
static void weigh_by_softmax(const op_route *op, const float *scores, backend_choice *chosen)
{
    const float max = chosen[0].weight;
    float sum = 0;
    for (size_t i = 0; i < (op->renormalise ? op->n_chosen : op->n_experts); i++)
        sum += maths_exp((op->renormalise ? chosen[i].weight : scores[i]) - max);
    for (size_t i = 0; i < op->n_chosen; i++)
        chosen[i].weight = maths_exp(chosen[i].weight - max) / sum;
}

static void weigh_by_sigmoid(const op_route *op, const float *scores, backend_choice *chosen)
{
    float sum = 0;
    for (size_t i = 0; i < op->n_chosen; i++) {
        chosen[i].weight = 1 / (1 + maths_exp(-scores[chosen[i].index]));
        sum += chosen[i].weight;
    }
    for (size_t i = 0; op->renormalise && i < op->n_chosen; i++)
        chosen[i].weight /= sum + 1e-20f;
}

static void route_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const op_route *op = context;
    for (size_t row = first; row < end; row++) {
        const float *scores = (const float *)cpu_address(op->scores) + row * op->n_experts;
        backend_choice *chosen = (backend_choice *)cpu_address(op->out) + row * op->n_chosen;
        choose_highest(op, scores, chosen);
        if (op->kind == ROUTER_SOFTMAX)
            weigh_by_softmax(op, scores, chosen);
        else
            weigh_by_sigmoid(op, scores, chosen);
    }
}

void cpu_op_route(backend *self, const op_route *op)
{
    team_run(((cpu_backend *)self)->team, op->n_rows, route_rows, (void *)op);
}
