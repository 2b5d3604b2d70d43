/* Turns ops into commands. */
#include <string.h>

#include "backend/tenstorrent/device.h"
#include "base/size.h"

#define SAME_LAYOUT(ours, theirs, last)                                                            \
    _Static_assert(sizeof(ours) == sizeof(theirs) &&                                               \
                       offsetof(ours, last) == offsetof(theirs, last),                             \
                   "the card reads what the host uploads")
SAME_LAYOUT(card_row, backend_row, state_after);
SAME_LAYOUT(card_ref, backend_ref, offset);
SAME_LAYOUT(card_choice, backend_choice, weight);

#define QUEUE(self, which, ...) queue_add(queue_of(self), &(card_command){which, {__VA_ARGS__}})

/* The scratch holds what lies between an FFN's matrices, for this many rows at a time. */
enum { SCRATCH_ROWS = 32, LEAST_SCRATCH = 65536 };
_Static_assert(SCRATCH_ROWS *NUMERICS_MAX_CHOICES <= COMMAND_MAX_PAIRS, "one command takes them");

size_t tt_scratch_bytes(const backend *self, const backend_limits *limits)
{
    (void)self;
    const size_t floats = size_max(2 * limits->ffn_width, limits->n_chosen * limits->expert_width);
    return size_max(LEAST_SCRATCH, SCRATCH_ROWS * floats * sizeof(float));
}

static card_address scratch_of(backend *self)
{
    return address_of(((tt_device *)self)->scratch);
}

void tt_gather(backend *self, const op_gather *op)
{
    QUEUE(self, COMMAND_GATHER,
          .gather = {address_of(op->out), address_of(op->in), address_of(op->indices), op->n_rows,
                     op->row_bytes, op->in_stride});
}

void tt_norm(backend *self, const op_norm *op)
{
    QUEUE(self, COMMAND_NORM,
          .norm = {address_of(op->out), address_of(op->in), address_of(op->weight),
                   address_of(op->total), op->n_rows, op->width, op->epsilon});
}

void tt_matmul(backend *self, const op_matmul *op)
{
    for (size_t i = 0; i < op->n_matrices; i++)
        QUEUE(self, COMMAND_MATMUL,
              .matmul = {address_of(op->out[i]), address_of(op->in),
                         tt_describe_matrix(&op->matrices[i]), op->n_rows, op->accumulate,
                         op->scale});
}

void tt_ffn(backend *self, const op_ffn *op)
{
    const size_t width = op->ffn.gate.rows;
    const card_address gates = scratch_of(self);
    const card_address values = gates + SCRATCH_ROWS * width * sizeof(float);
    for (size_t first = 0; first < op->n_rows; first += SCRATCH_ROWS) {
        const uint32_t n_rows = size_min(SCRATCH_ROWS, op->n_rows - first);
        const card_address in = address_of(op->in) + first * op->ffn.gate.columns * sizeof(float);
        const card_address out = address_of(op->out) + first * op->ffn.down.rows * sizeof(float);
        QUEUE(self, COMMAND_MATMUL,
              .matmul = {gates, in, tt_describe_matrix(&op->ffn.gate), n_rows, false, 1});
        QUEUE(self, COMMAND_MATMUL,
              .matmul = {values, in, tt_describe_matrix(&op->ffn.up), n_rows, false, 1});
        QUEUE(self, COMMAND_GATE,
              .gate = {values, gates, 0, n_rows, width, width, .by_silu = true});
        QUEUE(self, COMMAND_MATMUL,
              .matmul = {out, values, tt_describe_matrix(&op->ffn.down), n_rows, op->accumulate,
                         op->scale});
    }
}

static card_heads describe_heads(const backend_heads *heads, backend_ref rows, size_t n_rows,
                                 size_t first_page)
{
    return (card_heads){address_of(rows),  n_rows,         first_page, heads->n_heads,
                        heads->n_kv_heads, heads->head_dim};
}

void tt_store_keys(backend *self, const op_store_keys *op)
{
    QUEUE(self, COMMAND_STORE_KEYS,
          .store_keys = {describe_heads(&op->heads, op->rows, op->n_rows, op->first_page),
                         address_of(op->q), address_of(op->k), address_of(op->v),
                         address_of(op->q_norm), address_of(op->k_norm), address_of(op->angles),
                         op->rotary_dim, op->epsilon, op->q_scale});
}

void tt_attend(backend *self, const op_attend *op)
{
    QUEUE(self, COMMAND_ATTEND,
          .attend = {describe_heads(&op->heads, op->rows, op->n_rows, op->first_page),
                     address_of(op->out), address_of(op->q), op->heads.window});
}

void tt_deltanet(backend *self, const op_deltanet *op)
{
    const backend_deltanet *shape = &op->shape;
    const command_deltanet command = {.qkv = address_of(op->qkv),
                                      .gates = address_of(op->gates),
                                      .steps = address_of(op->steps),
                                      .betas = address_of(op->betas),
                                      .taps = address_of(op->taps),
                                      .rates = address_of(op->rates),
                                      .step_bias = address_of(op->step_bias),
                                      .norm = address_of(op->norm),
                                      .rows = address_of(op->rows),
                                      .state_offset = op->state_offset,
                                      .n_rows = op->n_rows,
                                      .n_key_heads = shape->n_key_heads,
                                      .n_value_heads = shape->n_value_heads,
                                      .key_dim = shape->key_dim,
                                      .value_dim = shape->value_dim,
                                      .n_taps = shape->n_taps,
                                      .cycles_key_heads = shape->cycles_key_heads,
                                      .epsilon = op->epsilon};
    QUEUE(self, COMMAND_CONVOLVE, .deltanet = command);
    QUEUE(self, COMMAND_RECUR, .deltanet = command);
}

void tt_gate(backend *self, const op_gate *op)
{
    QUEUE(self, COMMAND_GATE,
          .gate = {address_of(op->values), address_of(op->gates), address_of(op->total), op->n_rows,
                   op->width, op->gate_stride, .by_silu = false});
}

void tt_route(backend *self, const op_route *op)
{
    const backend_router *router = &op->router;
    QUEUE(self, COMMAND_ROUTE,
          .route = {address_of(op->out), address_of(op->scores), address_of(op->bias), op->n_rows,
                    op->n_experts, op->n_chosen, router->n_groups, router->n_chosen_groups,
                    .by_softmax = router->kind == ROUTER_SOFTMAX,
                    .ranks_sigmoids = router->kind == ROUTER_SIGMOID_THEN_BIAS, router->renormalise,
                    router->scale});
}

void tt_slot_experts(backend *self, const op_slot_experts *op)
{
    command_experts command = {.sums = address_of(op->sums),
                               .in = address_of(op->in),
                               .choices = address_of(op->choices),
                               .slots = address_of(op->slots),
                               .hidden = scratch_of(self),
                               .gate = tt_describe_matrix(&op->ffn.gate),
                               .up = tt_describe_matrix(&op->ffn.up),
                               .down = tt_describe_matrix(&op->ffn.down),
                               .n_all_rows = op->n_rows,
                               .n_experts = op->n_experts,
                               .n_chosen = op->n_chosen};
    for (; command.first_row < op->n_rows; command.first_row += SCRATCH_ROWS) {
        command.n_rows = size_min(SCRATCH_ROWS, op->n_rows - command.first_row);
        QUEUE(self, COMMAND_EXPERTS_UP, .experts = command);
        QUEUE(self, COMMAND_EXPERTS_DOWN, .experts = command);
    }
}

/* The cores cannot reach the host's memory, so its sums go through the scratch. */
static void join_host_sums(backend *self, const op_add_sums *op)
{
    uint8_t *host = (uint8_t *)op->host_sums.buffer + op->host_sums.offset;
    const size_t bytes = op->n_rows * op->width * sizeof(int64_t);
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = size_min(bytes - done, ((tt_device *)self)->scratch_bytes);
        queue_drain(queue_of(self));
        queue_write(queue_of(self), scratch_of(self), host + done, piece);
        QUEUE(
            self, COMMAND_JOIN_SUMS,
            .join_sums = {address_of(op->sums) + done, scratch_of(self), piece / sizeof(int64_t)});
    }
    memset(host, 0, bytes);
}

void tt_add_sums(backend *self, const op_add_sums *op)
{
    if (op->host_sums.buffer)
        join_host_sums(self, op);
    QUEUE(self, COMMAND_ADD_SUMS,
          .add_sums = {address_of(op->out), address_of(op->sums), op->n_rows, op->width,
                       op->accumulate, op->scale});
}
