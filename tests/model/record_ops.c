/* Usage: record_ops MODEL. Evaluates one token through the public interface, and prints each op
 * that reaches the back end, with the first bytes, in hex, of each weight that it reads. */
#include "backend/cpu/state.h"
#include "support/runs.h"

static const backend_ops *cpu_ops;

static void print_weights(backend_ref weights)
{
    enum { FINGERPRINT_BYTES = 16 };
    if (!weights.buffer)
        return;
    putchar(' ');
    for (size_t i = 0; i < FINGERPRINT_BYTES; i++)
        printf("%02x", ((const uint8_t *)cpu_address(weights))[i]);
}

static void print_op(const char *name, const backend_ref *weights, size_t n)
{
    fputs(name, stdout);
    for (size_t i = 0; i < n; i++)
        print_weights(weights[i]);
    putchar('\n');
}

#define PRINT_OP(name, ...)                                                                        \
    print_op(name, (backend_ref[]){__VA_ARGS__}, COUNT_OF(((backend_ref[]){__VA_ARGS__})))

static void norm(backend *self, const op_norm *op)
{
    PRINT_OP("norm", op->weight);
    cpu_ops->norm(self, op);
}

static void matmul(backend *self, const op_matmul *op)
{
    const backend_matrix *m = op->matrices;
    PRINT_OP("matmul", m[0].weights, m[1].weights, m[2].weights, m[3].weights);
    cpu_ops->matmul(self, op);
}

static void matmul_heads(backend *self, const op_matmul_heads *op)
{
    PRINT_OP(op->transposed ? "transposed_heads" : "matmul_heads", op->matrix.weights);
    cpu_ops->matmul_heads(self, op);
}

static void ffn(backend *self, const op_ffn *op)
{
    PRINT_OP("ffn", op->ffn.gate.weights, op->ffn.up.weights, op->ffn.down.weights);
    cpu_ops->ffn(self, op);
}

static void store_keys(backend *self, const op_store_keys *op)
{
    PRINT_OP(op->angles.buffer ? "rotate_and_store" : "store", op->q_norm, op->k_norm);
    cpu_ops->store_keys(self, op);
}

static void attend(backend *self, const op_attend *op)
{
    puts(op->heads.window ? "attend_window" : "attend");
    cpu_ops->attend(self, op);
}

static void store_latents(backend *self, const op_store_latents *op)
{
    PRINT_OP("store_latents", op->norm, op->index_norm, op->index_bias);
    cpu_ops->store_latents(self, op);
}

static void select_keys(backend *self, const op_select_keys *op)
{
    puts("select_keys");
    cpu_ops->select_keys(self, op);
}

static void attend_latents(backend *self, const op_attend_latents *op)
{
    puts(op->at.lists.buffer ? "attend_listed_latents" : "attend_latents");
    cpu_ops->attend_latents(self, op);
}

static void deltanet(backend *self, const op_deltanet *op)
{
    PRINT_OP("deltanet", op->taps, op->norm);
    cpu_ops->deltanet(self, op);
}

static void gate(backend *self, const op_gate *op)
{
    puts("gate");
    cpu_ops->gate(self, op);
}

static void route(backend *self, const op_route *op)
{
    PRINT_OP("route", op->bias);
    cpu_ops->route(self, op);
}

static void experts(backend *self, const op_experts *op)
{
    printf("%zu_experts\n", op->n_experts);
    cpu_ops->experts(self, op);
}

static void add_sums(backend *self, const op_add_sums *op)
{
    puts("add_sums");
    cpu_ops->add_sums(self, op);
}

static backend *record(backend *cpu)
{
    static backend_ops ops;
    cpu_ops = cpu->ops;
    ops = *cpu_ops;
    ops.norm = norm;
    ops.matmul = matmul;
    ops.matmul_heads = matmul_heads;
    ops.ffn = ffn;
    ops.store_keys = store_keys;
    ops.attend = attend;
    ops.store_latents = store_latents;
    ops.select_keys = select_keys;
    ops.attend_latents = attend_latents;
    ops.deltanet = deltanet;
    ops.gate = gate;
    ops.route = route;
    ops.experts = experts;
    ops.add_sums = add_sums;
    cpu->ops = &ops;
    return cpu;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    weir_error why;
    float logits[VOCABULARY];
    weir_sequence *sequence = open_sequence(argv[1], NULL, &(engine_seams){.wrap_backend = record});
    REQUIRE_OK(weir_evaluate(sequence, &(int32_t){7}, 1, 1, keep_logits, logits, &why), why);
    close_sequence_and_model(sequence);
    return 0;
}
