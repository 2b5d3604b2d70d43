/* The ops that treat each row on its own. */
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/card.h"
#include "backend/cuda/kernels/route.h"

enum { WARP_THREADS = 32, GATHER_PIECE = 16 /* bytes */, GATHER_MAX_BLOCKS = 64 /* for a row */ };

static size_t threads_for(size_t n, size_t most)
{
    return size_min(size_round_up(n, WARP_THREADS), most);
}

/* A thread for each of a row's `n` pieces. */
static card_shape along_rows(size_t n_rows, size_t n)
{
    return (card_shape){{n ? n_rows : 0, size_divide_up(n, ROWS_THREADS)},
                        .n_threads = threads_for(n, ROWS_THREADS)};
}

void card_op_gather(backend *self, const op_gather *op)
{
    const gather_arguments args = {.out = card_address(op->out),
                                   .in = card_address(op->in),
                                   .indices = card_address(op->indices),
                                   .row_bytes = op->row_bytes,
                                   .in_stride = op->in_stride};
    const bool aligned =
        (op->out.offset | op->in.offset | op->row_bytes | op->in_stride) % GATHER_PIECE == 0;
    card_shape shape = along_rows(op->n_rows, op->row_bytes / (aligned ? GATHER_PIECE : 1));
    shape.grid[1] = size_min(shape.grid[1], GATHER_MAX_BLOCKS);
    card_launch((cuda_card *)self, kernel_gather(aligned), shape, args);
}

void card_op_norm(backend *self, const op_norm *op)
{
    const norm_arguments args = {.out = card_address(op->out),
                                 .total = card_address(op->total),
                                 .in = card_address(op->in),
                                 .weight = card_address(op->weight),
                                 .width = (int32_t)op->width,
                                 .epsilon = op->epsilon};
    const size_t n_threads = threads_for(size_divide_up(op->width, NORM_HELD), NORM_THREADS);
    const card_shape shape = {{op->n_rows}, n_threads, n_threads * NORM_HELD * sizeof(float)};
    card_launch((cuda_card *)self, kernel_norm(), shape, args);
}

void card_op_gate(backend *self, const op_gate *op)
{
    const gate_arguments args = {.values = card_address(op->values),
                                 .total = card_address(op->total),
                                 .gates = card_address(op->gates),
                                 .width = (uint32_t)op->width,
                                 .gate_stride = (uint32_t)op->gate_stride};
    card_launch((cuda_card *)self, kernel_gate(), along_rows(op->n_rows, op->width), args);
}

void card_op_route(backend *self, const op_route *op)
{
    const route_arguments args = {.out = card_address(op->out),
                                  .scores = card_address(op->scores),
                                  .bias = card_address(op->bias),
                                  .n_experts = (int32_t)op->n_experts,
                                  .n_chosen = (int32_t)op->n_chosen,
                                  .n_groups = (int32_t)op->router.n_groups,
                                  .n_chosen_groups = (int32_t)op->router.n_chosen_groups,
                                  .scale = op->router.scale,
                                  .by_softmax = op->router.kind == ROUTER_SOFTMAX,
                                  .squashes = op->router.kind == ROUTER_SIGMOID_THEN_BIAS,
                                  .renormalise = op->router.renormalise};
    /* Once rows fill the card, small blocks waste less of it at their barriers. */
    const cuda_card *card = (cuda_card *)self;
    const size_t most = op->n_rows > card->facts.n_processors ? 2 * WARP_THREADS : ROUTE_THREADS;
    const card_shape shape = {{op->n_rows},
                              threads_for(op->n_experts, most),
                              op->n_experts * (sizeof(float) + sizeof(int32_t))};
    card_launch((cuda_card *)self, kernel_route(), shape, args);
}

void card_op_add_sums(backend *self, const op_add_sums *op)
{
    const add_sums_arguments args = {.out = card_address(op->out),
                                     .sums = card_address(op->sums),
                                     .host_sums = card_address(op->host_sums),
                                     .n_rows = (uint32_t)op->n_rows,
                                     .width = (uint32_t)op->width,
                                     .scale = op->scale,
                                     .accumulate = op->accumulate};
    card_launch((cuda_card *)self, kernel_add_sums(), along_rows(op->n_rows, op->width), args);
}
