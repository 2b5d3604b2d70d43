/* Gated DeltaNet for many rows. Only the recurrence takes them in order. A run is some consecutive
 * rows, of which all but the first advance in place the state that the first left. */
#include "backend/cuda/kernels/deltanet.cuh"

DEVICE bool is_continued(const delta_arguments &args, int row)
{
    if (row + 1 >= args.n_rows)
        return false;
    const card_row *own = args.rows + row;
    return own[1].state_before == own->state_after && own[1].state_after == own->state_after;
}

/* ---- Convolution, lengths and rules ---- */

/* The last row before `end` that writes a state, or -1. For a whole warp, as is the next. */
DEVICE int find_writer(const delta_arguments &args, const uint8_t *state, int end)
{
    for (; state && end > 0; end -= WARP) {
        const int row = end - 1 - (int)threadIdx.x;
        const uint32_t found =
            __ballot_sync(ALL_LANES, row >= 0 && args.rows[row].state_after == state);
        if (found)
            return end - __ffs(found);
    }
    return -1;
}

/* Follows a row's sequence back through the op's rows, and then into the state that it came with.
 */
DEVICE void find_inputs(const delta_arguments &args, int row, const float **inputs)
{
    int tap = args.n_taps - 1;
    const uint8_t *state = nullptr;
    for (; tap >= 0 && row >= 0; tap--) {
        if (threadIdx.x == 0)
            inputs[tap] = args.qkv + (size_t)row * args.n_channels;
        state = args.rows[row].state_before;
        row = tap ? find_writer(args, state, row) : -1;
    }
    if ((int)threadIdx.x <= tap)
        inputs[threadIdx.x] = state_history(args, state, args.n_taps - 2 - tap + threadIdx.x);
}

DEVICE void store_rule(const delta_arguments &args, int row, int head)
{
    delta_rule *rule = args.rules + row * args.n_value_heads + head;
    const float decay = find_decay(args, row, head);
    rule->decay = decay;
    rule->beta = sigmoid(args.betas[row * args.n_value_heads + head]);
    rule->continued = is_continued(args, row);
    if (!rule->continued)
        rule->next_decay = 1;
    if (row > 0 && is_continued(args, row - 1))
        rule[-args.n_value_heads].next_decay = decay;
}

/* A warp has a head of q, of k or of v. */
static __global__ void __launch_bounds__(DELTA_THREADS) delta_prepare(const delta_arguments args)
{
    __shared__ const float *inputs[DELTA_MAX_TAPS];
    __shared__ float convolved[DELTA_BLOCK_HEADS][DELTA_MAX_DIM];
    const int row = blockIdx.y, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    follow_earlier_kernels();
    if (warp == 0)
        find_inputs(args, row, inputs);
    const int ruled = blockIdx.x * WARP + lane;
    if (warp == 1 && ruled < args.n_value_heads)
        store_rule(args, row, ruled);
    __syncthreads();
    const int head = blockIdx.x * DELTA_BLOCK_HEADS + warp, n_keyed = 2 * args.n_key_heads;
    if (head >= n_keyed + args.n_value_heads)
        return;
    const bool keyed = head < n_keyed;
    const int dim = keyed ? args.key_dim : args.value_dim;
    const int channel = keyed ? head * dim : value_channel(args, head - n_keyed);
    float *out = args.prepared + (size_t)row * args.n_channels + channel;
    for (int i = lane; i < dim; i += WARP)
        convolved[warp][i] = convolve(args, channel + i, [&](int tap) { return inputs[tap]; });
    __syncwarp();
    if (keyed)
        set_length(out, convolved[warp], dim, head < args.n_key_heads);
    else
        for (int i = lane; i < dim; i += WARP)
            out[i] = convolved[warp][i];
}

const void *kernel_delta_prepare(void)
{
    return KERNEL_HANDLE(delta_prepare);
}

/* ---- The recurrence ---- */

enum { BATCH_ROWS = 8 };

template <int KEYS> struct staged_row {
    float4 q[KEYS / 4], k[KEYS / 4];
    float v[DELTA_STRIP];
    delta_rule rule;
};

/* Where a block's values are in the first row. */
DEVICE float *own_values(const delta_arguments &args)
{
    return args.prepared + value_channel(args, blockIdx.y) + blockIdx.x * DELTA_STRIP;
}

/* A warp brings a batch of rows into shared memory, and the row after it. */
template <int KEYS>
DEVICE void stage_batch(const delta_arguments &args, staged_row<KEYS> *batch, int first)
{
    const int lane = threadIdx.x % WARP, count = min(BATCH_ROWS + 1, args.n_rows - first);
    const float *q = args.prepared + key_head_of(args, blockIdx.y) * KEYS + 4 * lane;
    const float *k = q + args.n_key_heads * KEYS, *v = own_values(args) + 4 * lane;
#pragma unroll 3
    for (int i = 0; i < count; i++) {
        const size_t at = (size_t)(first + i) * args.n_channels;
        if (lane < KEYS / 4) {
            copy_async(batch[i].q + lane, q + at);
            copy_async(batch[i].k + lane, k + at);
        }
        if (lane < DELTA_STRIP / 4 && i < BATCH_ROWS)
            copy_async(batch[i].v + 4 * lane, v + at);
    }
    if (lane < count)
        copy_async(&batch[lane].rule,
                   args.rules + (first + lane) * args.n_value_heads + blockIdx.y);
    commit_copies();
    await_copies<0>();
}

/* One column of a state that has been decayed for a row, and what it recalls for that row's key. */
template <int KEYS> struct held_column {
    float cells[KEYS], recalled;
};

template <int KEYS>
DEVICE void begin_run(held_column<KEYS> &column, const float *before, int stride,
                      const staged_row<KEYS> &row)
{
#pragma unroll
    for (int key = 0; key < KEYS; key++)
        column.cells[key] = 0;
    if (before) {
        before += threadIdx.x;
#pragma unroll
        for (int key = 0; key < KEYS; key++, before += stride)
            column.cells[key] = __ldcg(before);
    }
    column.recalled = 0;
#pragma unroll
    for (int key = 0; key < KEYS; key++) {
        column.cells[key] *= row.rule.decay;
        column.recalled =
            fmaf(column.cells[key], element(row.k[key / 4], key % 4), column.recalled);
    }
}

template <int KEYS> DEVICE void end_run(const held_column<KEYS> &column, float *after, int stride)
{
    after += threadIdx.x;
#pragma unroll
    for (int key = 0; key < KEYS; key++, after += stride)
        __stcg(after, column.cells[key]);
}

/* Updates a column and returns its output. In the same sweep it readies the column for the next
 * row, so that each of the two chains fills the other's waits. */
template <int KEYS>
DEVICE float advance(held_column<KEYS> &column, const staged_row<KEYS> &row,
                     const staged_row<KEYS> &next)
{
    const float change = row.rule.beta * (row.v[threadIdx.x] - column.recalled);
    const float decay = row.rule.next_decay;
    float out = 0, recalled = 0;
#pragma unroll
    for (int quad = 0; quad < KEYS / 4; quad++) {
        const float4 q = row.q[quad], k = row.k[quad], next_k = next.k[quad];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float &cell = column.cells[4 * quad + i];
            const float updated = fmaf(element(k, i), change, cell);
            out = fmaf(updated, element(q, i), out);
            cell = updated * decay;
            recalled = fmaf(cell, element(next_k, i), recalled);
        }
    }
    column.recalled = recalled;
    return out;
}

/* Each thread of the first warp keeps a column in registers through a whole run. The second warp
 * fetches the next batch of rows meanwhile. */
template <int KEYS>
static __global__ void __launch_bounds__(DELTA_RECUR_THREADS, 1)
    delta_recur(const delta_arguments args)
{
    const auto batches = (staged_row<KEYS>(*)[BATCH_ROWS + 1]) dynamic_shared(); /* two */
    const int strip = blockIdx.x, head = blockIdx.y;
    float *out = own_values(args) + threadIdx.x;
    held_column<KEYS> column = {};
    bool continued = false;
    follow_earlier_kernels();
    for (int first = -BATCH_ROWS, side = 0; first < args.n_rows; first += BATCH_ROWS, side ^= 1) {
        const int end = min(first + BATCH_ROWS, args.n_rows);
        const staged_row<KEYS> *staged = batches[side];
        if (threadIdx.x >= WARP)
            stage_batch(args, batches[side ^ 1], first + BATCH_ROWS);
        else
            for (int row = max(first, 0); row < end;) {
                if (!continued)
                    begin_run(column, state_strip(args, args.rows[row].state_before, head, strip),
                              args.value_dim, *staged);
                do {
                    continued = staged->rule.continued;
                    *out = advance(column, staged[0], staged[1]);
                    out += args.n_channels;
                    staged++;
                } while (++row < end && continued);
                if (!continued)
                    end_run(column, state_strip(args, args.rows[row - 1].state_after, head, strip),
                            args.value_dim);
            }
        __syncthreads();
    }
}

size_t delta_recur_shared_bytes(void)
{
    return sizeof(staged_row<DELTA_HELD_KEYS>[2][BATCH_ROWS + 1]);
}

const void *kernel_delta_recur(size_t key_dim)
{
    return key_dim == 32   ? KERNEL_HANDLE(delta_recur<32>)
           : key_dim == 64 ? KERNEL_HANDLE(delta_recur<64>)
           : key_dim == 96 ? KERNEL_HANDLE(delta_recur<96>)
                           : KERNEL_HANDLE(delta_recur<DELTA_HELD_KEYS>);
}

/* ---- The history, and the output's norm and gate ---- */

/* A warp finds the ends of the runs together, and each of its threads serves one channel. */
DEVICE void remember_runs(const delta_arguments &args, int channel)
{
    int first = 0;
    for (int base = 0; base < args.n_rows; base += WARP) {
        const int row = base + threadIdx.x % WARP;
        uint32_t ends = __ballot_sync(ALL_LANES, row < args.n_rows && !is_continued(args, row));
        for (; ends; ends &= ends - 1) {
            const int end = base + __ffs(ends);
            remember_inputs(args, channel, first, end);
            first = end;
        }
    }
}

static __global__ void __launch_bounds__(DELTA_THREADS, 4) delta_finish(const delta_arguments args)
{
    follow_earlier_kernels();
    const int block = (int)blockIdx.x - args.n_history_blocks;
    if (block < 0) {
        const int channel = blockIdx.x * DELTA_THREADS + threadIdx.x;
        if (channel < args.n_channels)
            remember_runs(args, channel);
        return;
    }
    const int at = block * DELTA_BLOCK_HEADS + threadIdx.x / WARP;
    const int row = at / args.n_value_heads, head = at % args.n_value_heads;
    if (row < args.n_rows)
        gate_recalled(
            args, args.prepared + (size_t)row * args.n_channels + value_channel(args, head),
            args.gates + (size_t)at * args.value_dim, [](float gate) { return silu(gate); });
}

const void *kernel_delta_finish(void)
{
    return KERNEL_HANDLE(delta_finish);
}
