/* Times products over integer weights on a device, at the widths of Qwen3-30B-A3B and of a dense
 * model. Calls take turns over more weights than the card's cache holds. */
#include <stdio.h>

#include "support/twin_experts.h"

enum { HIDDEN = 2048, WIDTH = 768, EXPERTS = 128, CHOSEN = 8, ROWS = 2048, TURNS = 24 };
enum { DENSE_HIDDEN = 5120, DENSE_WIDTH = 17408, VOCABULARY = 151936 };

typedef struct {
    size_t n_rows, n_calls;
    twin_buffer in, out;
    /* One of these three. */
    size_t n_turns, n_matrices;
    twin_matrix matrices[TURNS][3];
    bool is_ffn;
    twin_experts experts;
    twin_buffer slots, choices;
} workload;

static void queue_call(twin *pair, void *context)
{
    workload *work = context;
    backend *card = pair->on[TWIN_DEVICE];
    const size_t turn = work->n_calls++ % work->n_turns;
    const backend_ref in = work->in.on[TWIN_DEVICE], out = work->out.on[TWIN_DEVICE];
    const twin_matrix *w = work->matrices[turn];
    if (work->experts.n_experts) {
        const size_t first = turn * work->n_rows % ROWS * CHOSEN * sizeof(backend_choice);
        card->ops->slot_experts(
            card, &(op_slot_experts){out, in, backend_at(work->choices.on[TWIN_DEVICE], first),
                                     work->slots.on[TWIN_DEVICE], work->n_rows, EXPERTS, CHOSEN,
                                     work->experts.ffn});
    } else if (work->is_ffn) {
        const backend_ffn ffn = {w[0].on[TWIN_DEVICE], w[1].on[TWIN_DEVICE], w[2].on[TWIN_DEVICE]};
        card->ops->ffn(card, &(op_ffn){out, in, work->n_rows, ffn, 1, true});
    } else {
        op_matmul op = {in, work->n_rows, work->n_matrices, .scale = 1};
        for (size_t m = 0, at = 0; m < op.n_matrices; at += op.n_rows * op.matrices[m++].rows) {
            op.matrices[m] = w[m].on[TWIN_DEVICE];
            op.out[m] = backend_at(out, at * sizeof(float));
        }
        card->ops->matmul(card, &op);
    }
}

/* `n_weights` multiply each row, and `bytes` of them are read in all. */
static void report(twin *pair, const char *name, workload *work, double n_weights, double bytes)
{
    const size_t n_calls = work->n_rows < 100 ? 4 * work->n_turns : 4;
    const double seconds = twin_time(pair, queue_call, work, n_calls);
    printf("%-24s %5zu rows %9.1f us %5.1f%% of memory %6.1f TOP/s\n", name, work->n_rows,
           seconds * 1e6, 100 * bytes / seconds / pair->facts.memory_rate,
           2e-12 * n_weights * (double)work->n_rows / seconds);
}

static const size_t row_counts[] = {1, 4, 8, 16, 64, 512, ROWS};

static void time_dense(twin *pair, const char *name, workload work, const backend_matrix *shapes,
                       size_t most_rows)
{
    double n_weights = 0, bytes = 0;
    for (size_t m = 0; m < work.n_matrices; m++) {
        n_weights += (double)(shapes[m].rows * shapes[m].columns);
        bytes += (double)(shapes[m].rows * format_bytes(shapes[m].format, shapes[m].columns));
        for (size_t turn = 0; turn < work.n_turns; turn++)
            work.matrices[turn][m] = twin_random_matrix(pair, shapes[m]);
    }
    for (size_t i = 0; i < COUNT_OF(row_counts) && row_counts[i] <= most_rows; i++) {
        work.n_rows = row_counts[i];
        report(pair, name, &work, n_weights, bytes);
    }
}

static void time_experts(twin *pair, const char *name, workload work, format_id down)
{
    const backend_matrix gate = twin_shape(FORMAT_Q4_K, WIDTH, HIDDEN);
    work.experts = twin_random_experts(
        pair, (backend_ffn){gate, gate, twin_shape(down, HIDDEN, WIDTH)}, EXPERTS, 0);
    work.choices = twin_copy(pair, twin_random_choices(pair, ROWS, CHOSEN, EXPERTS),
                             sizeof(backend_choice) * ROWS * CHOSEN);
    work.slots = twin_slots(pair, &work.experts, 1);
    const double n_weights = 3.0 * WIDTH * HIDDEN * CHOSEN, bytes = (double)work.experts.slot_bytes;
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        work.n_rows = row_counts[i];
        report(pair, name, &work, n_weights,
               bytes * (double)size_min(work.n_rows * CHOSEN, EXPERTS));
    }
    work.slots = twin_slots(pair, &work.experts, 8);
    report(pair, "  an eighth of them", &work, n_weights / 8, bytes * EXPERTS / 8);
}

int main(void)
{
    if (!twin_is_real()) {
        puts("These widths need a card: set WEIR_TEST_DEVICE=cuda.");
        return 0;
    }
    twin *pair = twin_open(&(twin_options){.limits = {.rows = ROWS,
                                                      .columns = DENSE_HIDDEN,
                                                      .ffn_width = DENSE_WIDTH,
                                                      .n_experts = EXPERTS,
                                                      .n_chosen = CHOSEN,
                                                      .expert_width = WIDTH}});
    workload work = {.in = twin_floats(pair, (size_t)ROWS * DENSE_HIDDEN, 1),
                     .out = twin_zeros(pair, sizeof(float) * ROWS * DENSE_HIDDEN),
                     .n_turns = TURNS,
                     .n_matrices = 3};
    const backend_matrix qkv[] = {twin_shape(FORMAT_Q4_K, 512, HIDDEN),
                                  twin_shape(FORMAT_Q6_K, 512, HIDDEN),
                                  twin_shape(FORMAT_Q4_K, 4096, HIDDEN)};
    time_dense(pair, "k, v and q", work, qkv, ROWS);
    time_experts(pair, "experts, Q4_K", work, FORMAT_Q4_K);
    time_experts(pair, "experts, Q6_K down", work, FORMAT_Q6_K);

    work.n_matrices = 1;
    const backend_matrix output = twin_shape(FORMAT_Q4_K, HIDDEN, 4096);
    time_dense(pair, "attention's output", work, &output, ROWS);

    work.n_turns = 2;
    const backend_matrix head = twin_shape(FORMAT_Q6_K, VOCABULARY, HIDDEN);
    time_dense(pair, "head, Q6_K", work, &head, 64);

    work.n_matrices = 3;
    work.is_ffn = true;
    const format_id formats[] = {FORMAT_Q4_K, FORMAT_Q8_0, FORMAT_IQ3_XXS};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const backend_matrix gate = twin_shape(formats[i], DENSE_WIDTH, DENSE_HIDDEN);
        const backend_matrix ffn[] = {gate, gate,
                                      twin_shape(formats[i], DENSE_HIDDEN, DENSE_WIDTH)};
        char name[32];
        snprintf(name, sizeof name, "dense FFN, %s", gate.format->name);
        time_dense(pair, name, work, ffn, ROWS);
    }
    twin_close(pair);
    return 0;
}
