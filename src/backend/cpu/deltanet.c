/* Gated DeltaNet, one token at a time in prefill too, so that no chunking changes a bit. Threads
 * take heads. A layer's state is each value head's [key_dim][value_dim] matrix, and then the last
 * inputs of the convolution, [n_taps - 1][channel], oldest first. */
#include <string.h>

#include "backend/cpu/state.h"
#include "base/maths.h"

typedef struct {
    const cpu_kernels *kernels;
    const op_deltanet *op;
    size_t channels, matrix_floats;
} deltanet_job;

static float *state_at(const deltanet_job *job, backend_buffer *buffer, size_t offset)
{
    return (float *)cpu_address((backend_ref){buffer, job->op->state_offset}) + offset;
}

static void fill(float *values, size_t n, float value)
{
    for (size_t i = 0; i < n; i++)
        values[i] = value;
}

/* Replaces n inputs by their convolutions, with products added oldest first, and remembers them. */
static void convolve(const deltanet_job *job, const backend_row *row, size_t first, size_t n,
                     float *inputs)
{
    const size_t n_taps = job->op->shape.n_taps;
    const float *taps = (const float *)cpu_address(job->op->taps) + first * n_taps;
    static const float zeros[DELTANET_MAX_DIM];
    float sums[DELTANET_MAX_DIM] = {0};
    for (size_t tap = 0; tap < n_taps; tap++) {
        const size_t at = job->matrix_floats + tap * job->channels + first;
        const float *values = tap + 1 == n_taps   ? inputs
                              : row->state_before ? state_at(job, row->state_before, at)
                                                  : zeros;
        for (size_t i = 0; i < n; i++)
            sums[i] += taps[i * n_taps + tap] * values[i];
        if (tap > 0)
            memcpy(state_at(job, row->state_after, at - job->channels), values, n * sizeof *values);
    }
    memcpy(inputs, sums, n * sizeof *sums);
}

/* Tasks are the heads of q, of k and of v. q and k come out with lengths 1 / sqrt(dim) and 1. */
static void prepare_heads(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const deltanet_job *job = context;
    const backend_deltanet *shape = &job->op->shape;
    const size_t n_keyed = 2 * shape->n_key_heads;
    float ones[DELTANET_MAX_DIM], lengths[DELTANET_MAX_DIM];
    fill(ones, DELTANET_MAX_DIM, 1);
    for (size_t head = first; head < end; head++) {
        const bool keyed = head < n_keyed;
        const size_t dim = keyed ? shape->key_dim : shape->value_dim;
        const size_t channel =
            keyed ? head * dim : n_keyed * shape->key_dim + (head - n_keyed) * dim;
        fill(lengths, dim, 1 / (head < shape->n_key_heads ? (float)dim : sqrtf((float)dim)));
        for (size_t r = 0; r < job->op->n_rows; r++) {
            float *values = (float *)cpu_address(job->op->qkv) + r * job->channels + channel;
            convolve(job, (const backend_row *)cpu_address(job->op->rows) + r, channel, dim,
                     values);
            job->kernels->swiglu(values, ones, dim);
            if (keyed)
                job->kernels->norm(values, lengths, dim, 1e-6f / (float)dim, values);
        }
    }
}

static float softplus(float x)
{
    return x < 20 ? (float)maths_log(1 + (double)maths_exp(x)) : x;
}

static float element(backend_ref floats, size_t index)
{
    return ((const float *)cpu_address(floats))[index];
}

/* Tasks are value heads. */
static void run_heads(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const deltanet_job *job = context;
    const op_deltanet *op = job->op;
    const backend_deltanet *shape = &op->shape;
    const size_t key_width = shape->n_key_heads * shape->key_dim, dim = shape->value_dim;
    for (size_t head = first; head < end; head++) {
        const size_t key_head = shape->cycles_key_heads
                                    ? head % shape->n_key_heads
                                    : head / (shape->n_value_heads / shape->n_key_heads);
        for (size_t r = 0; r < op->n_rows; r++) {
            const backend_row *row = (const backend_row *)cpu_address(op->rows) + r;
            const float *qkv = (const float *)cpu_address(op->qkv) + r * job->channels;
            const size_t at = r * shape->n_value_heads + head, matrix = head * shape->key_dim * dim;
            const float step = softplus(element(op->steps, at) + element(op->step_bias, head));
            float *after = state_at(job, row->state_after, matrix);
            const float *before = row->state_before
                                      ? state_at(job, row->state_before, matrix)
                                      : memset(after, 0, shape->key_dim * dim * sizeof *after);
            float recalled[DELTANET_MAX_DIM];
            job->kernels->recur(
                &(cpu_recurrence){.before = before,
                                  .after = after,
                                  .q = qkv + key_head * shape->key_dim,
                                  .k = qkv + key_width + key_head * shape->key_dim,
                                  .v = qkv + 2 * key_width + head * dim,
                                  .decay = maths_exp(element(op->rates, head) * step),
                                  .beta = 1 / (1 + maths_exp(-element(op->betas, at))),
                                  .key_dim = shape->key_dim,
                                  .value_dim = dim,
                                  .out = recalled});
            job->kernels->norm(recalled, cpu_address(op->norm), dim, op->epsilon, recalled);
            job->kernels->swiglu((float *)cpu_address(op->gates) + at * dim, recalled, dim);
        }
    }
}

void cpu_op_deltanet(backend *self, const op_deltanet *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    const backend_deltanet *shape = &op->shape;
    deltanet_job job = {&cpu->kernels, op, deltanet_channels(shape),
                        shape->n_value_heads * shape->key_dim * shape->value_dim};
    team_run(cpu->team, 2 * shape->n_key_heads + shape->n_value_heads, prepare_heads, &job);
    team_run(cpu->team, shape->n_value_heads, run_heads, &job);
}
