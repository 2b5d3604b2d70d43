/* The ops that treat each row on its own. */
#include <string.h>

#include "backend/cpu/state.h"
#include "base/maths.h"

static void gather_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const op_gather *op = context;
    const int32_t *indices = cpu_address_or_null(op->indices);
    const uint8_t *in = cpu_address(op->in);
    uint8_t *out = cpu_address(op->out);
    for (size_t row = first; row < end; row++)
        memcpy(out + row * op->row_bytes,
               in + (indices ? (size_t)indices[row] : row) * op->in_stride, op->row_bytes);
}

void cpu_op_gather(backend *self, const op_gather *op)
{
    if (op->n_rows * op->row_bytes <= CPU_COPY_PIECE)
        gather_rows((void *)op, 0, op->n_rows, 0);
    else
        team_run(((cpu_backend *)self)->team, op->n_rows, gather_rows, (void *)op);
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
