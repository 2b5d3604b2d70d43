/* Usage: draft_logits MODEL N_GUESSED ID...
 * Evaluates all but the last N_GUESSED ids, chains the MTP head through those, and writes each of
 * its rows of logits as raw floats. */
#include <stdio.h>

#include "support/runs.h"

static bool write_logits(void *context, size_t row, const float *logits)
{
    (void)context, (void)row;
    return fwrite(logits, sizeof *logits, VOCABULARY, stdout) == VOCABULARY;
}

int main(int argc, char **argv)
{
    REQUIRE(argc > 4);
    weir_error why;
    const size_t n_ids = (size_t)argc - 3, n_evaluated = n_ids - strtoul(argv[2], NULL, 10);
    int32_t *ids = testing_alloc(n_ids, sizeof *ids);
    for (size_t i = 0; i < n_ids; i++)
        ids[i] = (int32_t)strtol(argv[3 + i], NULL, 10);
    weir_options options = WEIR_OPTIONS_INIT;
    options.device = "cpu";
    options.precision = "f32";
    options.draft = "mtp";
    weir_sequence *sequence = open_sequence(argv[1], &options, NULL);
    model_pass *pass = sequence->model->pass;
    REQUIRE_OK(weir_evaluate(sequence, ids, n_evaluated, 0, NULL, NULL, &why), why);
    REQUIRE_OK(engine_reserve(sequence, n_ids, &why), why);
    for (size_t next = n_evaluated; next < n_ids; next++) {
        *pass_rows(pass) = (model_row){.sequence = sequence->state,
                                       .position = (int32_t)next - 1,
                                       .token = ids[next],
                                       .parent = ROW_NO_PARENT,
                                       .flags = ROW_LOGITS,
                                       .hidden = next > n_evaluated ? 0 : ROW_LAST_HIDDEN};
        REQUIRE_OK(pass_begin_mtp(pass, 1, VOCABULARY, (pass_watcher){0}, &why), why);
        REQUIRE_OK(pass_complete(pass, write_logits, NULL, &why), why);
    }
    close_sequence_and_model(sequence);
    free(ids);
    return 0;
}
