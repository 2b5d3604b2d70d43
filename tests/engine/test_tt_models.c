/* Greedy decodes on a Tenstorrent card. What its cores count must be all that the CPU alone would
 * have run, and the CPU must then run nothing. */
#include "backend/tenstorrent/device.h"
#include "support/runs.h"
#include "support/twin_tenstorrent.h"

enum { N_PROMPT = 3, N_REPLY = 3 };

static const backend_ops *cpu_ops;
static uint32_t n_on_cpu[COMMAND_KINDS];

#define COUNTING(name, kind, count)                                                                \
    static void name(backend *self, const op_##name *op)                                           \
    {                                                                                              \
        n_on_cpu[kind] += (count);                                                                 \
        cpu_ops->name(self, op);                                                                   \
    }
COUNTING(norm, COMMAND_NORM, 1)
COUNTING(matmul, COMMAND_MATMUL, op->n_matrices)
COUNTING(ffn, COMMAND_MATMUL, 3)
COUNTING(store_keys, COMMAND_STORE_KEYS, 1)
COUNTING(attend, COMMAND_ATTEND, 1)
COUNTING(deltanet, COMMAND_RECUR, 1)
COUNTING(route, COMMAND_ROUTE, 1)
COUNTING(experts, COMMAND_EXPERTS_DOWN, 1)

static backend *count_ops(backend *cpu)
{
    static backend_ops ops;
    cpu_ops = cpu->ops;
    ops = *cpu_ops;
    ops.norm = norm;
    ops.matmul = matmul;
    ops.ffn = ffn;
    ops.store_keys = store_keys;
    ops.attend = attend;
    ops.deltanet = deltanet;
    ops.route = route;
    ops.experts = experts;
    cpu->ops = &ops;
    return cpu;
}

static weir_sequence *decode(const char *path, const char *device)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.device = device;
    options.plugin_folder = twin_plugin_folder();
    options.precision = "f32";
    options.draft = "off";
    options.context = NUMERICS_PAGE;
    weir_generation greedy = WEIR_GENERATION_INIT;
    greedy.temperature = 0;
    greedy.max_tokens = N_REPLY;
    greedy.ignore_eos = true;
    weir_error why;
    weir_sequence *sequence =
        open_sequence(path, &options, &(engine_seams){.wrap_backend = count_ops});
    memset(n_on_cpu, 0, sizeof n_on_cpu);
    REQUIRE_OK(
        weir_generate(sequence, (int32_t[N_PROMPT]){5, 77, 200}, N_PROMPT, &greedy, NULL, &why),
        why);
    return sequence;
}

static void compare_decodes(const char *path, bool is_hybrid)
{
    uint32_t expected[COMMAND_KINDS];
    weir_sequence *alone = decode(path, "cpu");
    memcpy(expected, n_on_cpu, sizeof expected);
    weir_sequence *placed = decode(path, tenstorrent_name());
    assert_memory_equal(placed->tokens, alone->tokens, (N_PROMPT + N_REPLY) * sizeof(int32_t));

    const command_kind kinds[] = {COMMAND_MATMUL, COMMAND_NORM,  COMMAND_STORE_KEYS,
                                  COMMAND_ATTEND, COMMAND_ROUTE, COMMAND_EXPERTS_DOWN,
                                  COMMAND_RECUR};
    const uint32_t *n_on_card = queue_of(placed->model->sides[SIDE_DEVICE])->status.n_run;
    for (const command_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        print_message("command %d: %u on the card\n", *kind, n_on_card[*kind]);
        assert_int_equal(expected[*kind] > 0, is_hybrid || *kind != COMMAND_RECUR);
        assert_int_equal(n_on_card[*kind], expected[*kind]);
        assert_int_equal(n_on_cpu[*kind], 0);
    }
    close_sequence_and_model(alone);
    close_sequence_and_model(placed);
}

TEST(slow_kolibri_runs_wholly_on_the_card)
{
    compare_decodes(MODEL("kolibri-moe-fp8"), false);
}

TEST(slow_qwen35_runs_wholly_on_the_card)
{
    compare_decodes(MODEL("qwen35-moe"), true);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_kolibri_runs_wholly_on_the_card),
        cmocka_unit_test(slow_qwen35_runs_wholly_on_the_card),
    };
    return RUN_TESTS(tests, argc, argv);
}
