/* Products in which each head has its own input and its own rows of a matrix. Those rows need not
 * start on a tile: whole tiles are computed, and what belongs to a neighbour is left out. */
#include "backend/cpu/tiles.h"

enum { BLOCK_ROWS = 96, PADDING = 2 * NUMERICS_LANES /* floats */ };

typedef struct {
    const cpu_backend *cpu;
    const op_matmul_heads *op;
} heads_job;

/* Some rows of the op, for one head. */
typedef struct {
    const cpu_backend *cpu;
    const op_matmul_heads *op;
    cpu_tile_room tiles;
    uint8_t *room; /* the rows' prepared inputs, or their sums if transposed */
    const float *in;
    float *out;
    size_t n_rows;
    size_t start, end; /* the head's rows of the matrix */
} head_block;

static void carve_block(cpu_carver *carver, const backend_limits *limits, head_block *block)
{
    const size_t longest = size_max(limits->latent.rank, limits->latent.plain_dim);
    block->tiles = cpu_carve_tiles(carver, limits);
    block->room = cpu_carve(carver, longest ? BLOCK_ROWS * (longest + PADDING) * sizeof(float) : 0);
}

cpu_scratch_size cpu_matmul_heads_scratch(const backend_limits *limits)
{
    cpu_carver thread = {.measures = true};
    carve_block(&thread, limits, &(head_block){0});
    return (cpu_scratch_size){0, thread.used};
}

static size_t tile_end(const head_block *block, size_t row)
{
    return size_min(block->end, size_round_up(row + 1, CPU_TILE));
}

static void multiply_block(const head_block *block)
{
    const op_matmul_heads *op = block->op;
    const cpu_inputs inputs = cpu_inputs_for(block->cpu, &op->matrix, false, block->room);
    for (size_t i = 0; i < block->n_rows; i++)
        cpu_prepare_input(block->cpu, &inputs, i, block->in + i * op->n_heads * op->in_stride,
                          &block->tiles);
    for (size_t row = block->start, end; row < block->end; row = end) {
        end = tile_end(block, row);
        const size_t next = end < block->end ? end : block->start + op->row_stride;
        const cpu_tile_task task = {
            .matrix = &op->matrix,
            .tile = row / CPU_TILE,
            .next = cpu_tile_weights(&op->matrix, size_min(next, op->matrix.rows - 1) / CPU_TILE),
            .inputs = &inputs,
            .n_inputs = block->n_rows};
        cpu_multiply_tile(block->cpu, &task, &block->tiles, block->tiles.out[0]);
        for (size_t i = 0; i < block->n_rows; i++)
            memcpy(block->out + i * op->n_heads * op->n_own + row - block->start,
                   block->tiles.out[0] + i * CPU_TILE + row % CPU_TILE,
                   (end - row) * sizeof(float));
    }
}

static void multiply_block_transposed(const head_block *block)
{
    const op_matmul_heads *op = block->op;
    const size_t columns = op->matrix.columns;
    cpu_product product = {.c = (float *)block->room,
                           .m = block->n_rows,
                           .n = columns,
                           .c_stride = columns + NUMERICS_LANES,
                           .a_stride = op->n_heads * op->in_stride,
                           .b_stride = columns};
    memset(product.c, 0, product.m * product.c_stride * sizeof(float));
    for (size_t row = block->start; row < block->end; row += product.k) {
        product.k = tile_end(block, row) - row;
        product.a = block->in + row - block->start;
        product.b = cpu_decode_tile(block->cpu, &op->matrix, row / CPU_TILE, &block->tiles) +
                    row % CPU_TILE * columns;
        block->cpu->kernels.accumulate(&product);
    }
    for (size_t i = 0; i < block->n_rows; i++)
        memcpy(block->out + i * op->n_heads * columns, product.c + i * product.c_stride,
               columns * sizeof(float));
}

/* Tasks are [head][block of rows]. */
static void multiply_heads(void *context, size_t first, size_t end, size_t thread)
{
    const heads_job *job = context;
    const op_matmul_heads *op = job->op;
    const size_t n_blocks = size_divide_up(op->n_rows, BLOCK_ROWS);
    const size_t n_outputs = op->transposed ? op->matrix.columns : op->n_own;
    head_block block = {.cpu = job->cpu, .op = op};
    cpu_carver carver = cpu_thread_scratch(job->cpu, thread);
    carve_block(&carver, &job->cpu->limits, &block);
    for (size_t task = first; task < end; task++) {
        const size_t head = task / n_blocks, row = task % n_blocks * BLOCK_ROWS;
        block.in = (const float *)cpu_address(op->in) + (row * op->n_heads + head) * op->in_stride;
        block.out = (float *)cpu_address(op->out) + (row * op->n_heads + head) * n_outputs;
        block.n_rows = size_min(BLOCK_ROWS, op->n_rows - row);
        block.start = op->first_row + head * op->row_stride;
        block.end = block.start + op->n_own;
        if (op->transposed)
            multiply_block_transposed(&block);
        else
            multiply_block(&block);
    }
}

void cpu_op_matmul_heads(backend *self, const op_matmul_heads *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->n_heads * size_divide_up(op->n_rows, BLOCK_ROWS), multiply_heads,
             &(heads_job){cpu, op});
}
