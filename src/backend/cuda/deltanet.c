/* Gated DeltaNet: one launch for one row, and three for more. */
#include "backend/cuda/kernels/deltanet.h"
#include "backend/cuda/card.h"

_Static_assert((int)DELTA_MAX_DIM == (int)DELTANET_MAX_DIM, "the kernels must take any head");

static void carve(card_carver *carver, const backend_deltanet *shape, size_t n_rows,
                  delta_arguments *args)
{
    if (shape->key_dim > DELTA_HELD_KEYS)
        return;
    args->prepared = card_carve(carver, n_rows * deltanet_channels(shape) * sizeof(float));
    args->rules = card_carve(carver, n_rows * shape->n_value_heads * sizeof(delta_rule));
}

size_t card_deltanet_scratch(const cuda_card *card, const backend_limits *limits)
{
    (void)card;
    card_carver carver = {0};
    carve(&carver, &limits->deltanet, limits->rows, &(delta_arguments){0});
    return carver.used;
}

/* Of n_rows rows from `first` on. */
static delta_arguments describe(const cuda_card *card, const op_deltanet *op, size_t first,
                                size_t n_rows)
{
    const backend_deltanet *shape = &op->shape;
    const size_t n_channels = deltanet_channels(shape), first_head = first * shape->n_value_heads;
    return (delta_arguments){
        .qkv = (float *)card_address(op->qkv) + first * n_channels,
        .gates = (float *)card_address(op->gates) + first_head * shape->value_dim,
        .steps = (const float *)card_address(op->steps) + first_head,
        .betas = (const float *)card_address(op->betas) + first_head,
        .taps = card_address(op->taps),
        .rates = card_address(op->rates),
        .step_bias = card_address(op->step_bias),
        .norm = card_address(op->norm),
        .rows = (const card_row *)card_address(op->rows) + first,
        .counters = card->counters,
        .state_offset = op->state_offset,
        .n_rows = (int32_t)n_rows,
        .n_channels = (int32_t)n_channels,
        .n_key_heads = (int32_t)shape->n_key_heads,
        .n_value_heads = (int32_t)shape->n_value_heads,
        .key_dim = (int32_t)shape->key_dim,
        .value_dim = (int32_t)shape->value_dim,
        .n_taps = (int32_t)shape->n_taps,
        .cycles_key_heads = shape->cycles_key_heads,
        .n_history_blocks = (int32_t)size_divide_up(n_channels, DELTA_THREADS),
        .epsilon = op->epsilon,
    };
}

static void step(cuda_card *card, const op_deltanet *op, size_t row)
{
    const backend_deltanet *shape = &op->shape;
    const delta_arguments args = describe(card, op, row, 1);
    const card_shape strips = {{shape->value_dim / DELTA_STRIP, shape->n_value_heads},
                               2 * (shape->key_dim + DELTA_STRIP),
                               shape->key_dim * DELTA_STRIP * sizeof(float)};
    card_launch(card, kernel_delta_step(), strips, args);
}

/* The recurrence runs at the pace of its slowest warp. Its blocks start while the kernel before it
 * ends, and would crowd onto the first processors to fall free, so each claims enough shared memory
 * to keep out all but a fair number of others. */
static size_t spreading_bytes(const cuda_card *card, size_t n_blocks)
{
    const size_t each = size_divide_up(n_blocks, card->facts.n_processors);
    return size_max(delta_recur_shared_bytes(),
                    size_round_up(card->facts.shared_bytes / (each + 1), DRIVER_ALIGNMENT) +
                        DRIVER_ALIGNMENT);
}

static void run_rows(cuda_card *card, const op_deltanet *op)
{
    const backend_deltanet *shape = &op->shape;
    delta_arguments args = describe(card, op, 0, op->n_rows);
    carve(&(card_carver){card->scratch, 0}, shape, op->n_rows, &args);
    const size_t n_heads = shape->n_value_heads, n_strips = shape->value_dim / DELTA_STRIP;
    const card_shape heads = {
        {size_divide_up(2 * shape->n_key_heads + n_heads, DELTA_BLOCK_HEADS), op->n_rows},
        DELTA_THREADS,
        0};
    const card_shape strips = {
        {n_strips, n_heads}, DELTA_RECUR_THREADS, spreading_bytes(card, n_strips * n_heads)};
    const card_shape outputs = {
        {(size_t)args.n_history_blocks + size_divide_up(op->n_rows * n_heads, DELTA_BLOCK_HEADS)},
        DELTA_THREADS,
        0};
    card_launch(card, kernel_delta_prepare(), heads, args);
    card_launch(card, kernel_delta_recur(shape->key_dim), strips, args);
    card_launch(card, kernel_delta_finish(), outputs, args);
}

void card_op_deltanet(backend *self, const op_deltanet *op)
{
    cuda_card *card = (cuda_card *)self;
    if (op->n_rows > 1 && op->shape.key_dim <= DELTA_HELD_KEYS)
        run_rows(card, op);
    else
        for (size_t row = 0; row < op->n_rows; row++)
            step(card, op, row);
}
