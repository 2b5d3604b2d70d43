/* Gated DeltaNet, one token at a time in prefill too, so that no chunking changes a bit. Threads
 * take heads. A layer's state is each value head's [key_dim][value_dim] matrix, and then the last
 * inputs of the convolution, [n_taps - 1][channel], oldest first. */
#include <string.h>

#include "backend/cpu/state.h"
#include "base/maths.h"

enum {
    BATCH = 32,     /* tokens for which a strip of the state stays in the first-level cache */
    ROWS_AHEAD = 4, /* a head's rows lie too far apart for the hardware to fetch them */
};
_Static_assert((int)DELTANET_MAX_DIM <= (int)CPU_RECURRENCE_MAX_KEYS, "a strip holds every key");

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

static const backend_row *row_at(const deltanet_job *job, size_t index)
{
    return (const backend_row *)cpu_address(job->op->rows) + index;
}

/* The end of the rows from `first` that each go on from the one before, in place. */
static size_t run_end(const deltanet_job *job, size_t first, size_t most)
{
    const backend_buffer *state = row_at(job, first)->state_after;
    size_t end = first + 1;
    while (end < job->op->n_rows && end - first < most && row_at(job, end)->state_before == state &&
           row_at(job, end)->state_after == state)
        end++;
    return end;
}

static void prefetch(const float *values, size_t n)
{
    for (size_t i = 0; i < n; i += MEM_ALIGNMENT / sizeof *values)
        __builtin_prefetch(values + i);
}

/* The channels of one head of q, k or v. */
typedef struct {
    size_t channel, dim;
    const float *lengths; /* what it is normed to, or NULL */
    float ones[DELTANET_MAX_DIM];
    float taps[DELTANET_MAX_TAPS * DELTANET_MAX_DIM];   /* [tap][dim] */
    float recent[DELTANET_MAX_TAPS * DELTANET_MAX_DIM]; /* a ring of inputs */
} head_channels;

static float *remembered(const deltanet_job *job, const head_channels *head, backend_buffer *state,
                         size_t tap)
{
    return state_at(job, state, job->matrix_floats + tap * job->channels + head->channel);
}

/* Replaces the inputs of a run of rows by their activated convolutions, and remembers the last. */
static void convolve_run(const deltanet_job *job, head_channels *head, size_t first, size_t end)
{
    const size_t n_kept = job->op->shape.n_taps - 1, dim = head->dim, bytes = dim * sizeof(float);
    const backend_row *row = row_at(job, first);
    float *inputs[DELTANET_MAX_TAPS]; /* oldest first, and then room for the row's own */
    for (size_t tap = 0; tap < n_kept; tap++) {
        inputs[tap] = head->recent + tap * dim;
        if (row->state_before)
            memcpy(inputs[tap], remembered(job, head, row->state_before, tap), bytes);
        else
            memset(inputs[tap], 0, bytes);
    }
    inputs[n_kept] = head->recent + n_kept * dim;
    for (size_t r = first; r < end; r++) {
        float *values = (float *)cpu_address(job->op->qkv) + r * job->channels + head->channel;
        if (r + ROWS_AHEAD < end)
            prefetch(values + ROWS_AHEAD * job->channels, dim);
        memcpy(inputs[n_kept], values, bytes);
        job->kernels->convolve(values, head->taps, (const float *const *)inputs, n_kept + 1, dim);
        job->kernels->swiglu(values, head->ones, dim);
        if (head->lengths)
            job->kernels->norm(values, head->lengths, dim, 1e-6f / (float)dim, values);
        float *oldest = inputs[0];
        for (size_t tap = 0; tap < n_kept; tap++)
            inputs[tap] = inputs[tap + 1];
        inputs[n_kept] = oldest;
    }
    for (size_t tap = 0; tap < n_kept; tap++)
        memcpy(remembered(job, head, row->state_after, tap), inputs[tap], bytes);
}

/* Tasks are the heads of q, of k and of v. q and k come out with lengths 1 / sqrt(dim) and 1. */
static void prepare_heads(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const deltanet_job *job = context;
    const backend_deltanet *shape = &job->op->shape;
    const size_t n_keyed = 2 * shape->n_key_heads;
    head_channels head;
    float lengths[DELTANET_MAX_DIM];
    fill(head.ones, DELTANET_MAX_DIM, 1);
    for (size_t index = first; index < end; index++) {
        const bool keyed = index < n_keyed;
        const size_t dim = head.dim = keyed ? shape->key_dim : shape->value_dim;
        head.channel = keyed ? index * dim : n_keyed * shape->key_dim + (index - n_keyed) * dim;
        head.lengths = keyed ? lengths : NULL;
        fill(lengths, dim, 1 / (index < shape->n_key_heads ? (float)dim : sqrtf((float)dim)));
        const float *taps =
            (const float *)cpu_address(job->op->taps) + head.channel * shape->n_taps;
        for (size_t tap = 0; tap < shape->n_taps; tap++)
            for (size_t i = 0; i < dim; i++)
                head.taps[tap * dim + i] = taps[i * shape->n_taps + tap];
        for (size_t row = 0, next; row < job->op->n_rows; row = next) {
            next = run_end(job, row, SIZE_MAX);
            convolve_run(job, &head, row, next);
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

/* Takes one value head through a run of up to BATCH rows. */
static void advance_head(const deltanet_job *job, size_t head, size_t first, size_t end)
{
    const op_deltanet *op = job->op;
    const backend_deltanet *shape = &op->shape;
    const size_t key_width = shape->n_key_heads * shape->key_dim, dim = shape->value_dim;
    const size_t key_head = shape->cycles_key_heads
                                ? head % shape->n_key_heads
                                : head / (shape->n_value_heads / shape->n_key_heads);
    float *gates = cpu_address(op->gates), decays[BATCH], betas[BATCH];
    for (size_t r = first; r < end; r++) {
        const size_t at = r * shape->n_value_heads + head;
        const float step = softplus(element(op->steps, at) + element(op->step_bias, head));
        decays[r - first] = maths_exp(element(op->rates, head) * step);
        betas[r - first] = 1 / (1 + maths_exp(-element(op->betas, at)));
        prefetch(gates + at * dim, dim);
    }
    const backend_row *row = row_at(job, first);
    const size_t matrix = head * shape->key_dim * dim;
    float *after = state_at(job, row->state_after, matrix);
    const float *before = row->state_before
                              ? state_at(job, row->state_before, matrix)
                              : memset(after, 0, shape->key_dim * dim * sizeof *after);
    float *qkv = (float *)cpu_address(op->qkv) + first * job->channels;
    float *recalled = qkv + 2 * key_width + head * dim;
    job->kernels->recur(&(cpu_recurrence){.before = before,
                                          .after = after,
                                          .q = qkv + key_head * shape->key_dim,
                                          .k = qkv + key_width + key_head * shape->key_dim,
                                          .v = recalled,
                                          .stride = job->channels,
                                          .decays = decays,
                                          .betas = betas,
                                          .n_tokens = end - first,
                                          .key_dim = shape->key_dim,
                                          .value_dim = dim});
    for (size_t r = first; r < end; r++, recalled += job->channels) {
        job->kernels->norm(recalled, cpu_address(op->norm), dim, op->epsilon, recalled);
        job->kernels->swiglu(gates + (r * shape->n_value_heads + head) * dim, recalled, dim);
    }
}

/* Tasks are value heads. Neighbours share their keys, so they take each batch together. */
static void run_heads(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const deltanet_job *job = context;
    for (size_t row = 0, next; row < job->op->n_rows; row = next) {
        next = run_end(job, row, BATCH);
        for (size_t head = first; head < end; head++)
            advance_head(job, head, row, next);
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
