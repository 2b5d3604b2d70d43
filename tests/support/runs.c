#include "support/runs.h"

int32_t *random_tokens(size_t n, uint64_t seed)
{
    int32_t *tokens = testing_alloc(n, sizeof *tokens);
    for (size_t i = 0; i < n; i++)
        tokens[i] = (int32_t)(random_bits(&seed) % VOCABULARY);
    return tokens;
}

weir_sequence *open_sequence(const char *path, const weir_options *options,
                             const engine_seams *seams)
{
    weir_error why;
    weir_model *model;
    weir_sequence *sequence;
    REQUIRE_OK(engine_open(path, options, seams ? seams : &(engine_seams){0}, &model, &why), why);
    REQUIRE_OK(weir_sequence_open(model, &sequence, &why), why);
    return sequence;
}

void close_sequence_and_model(weir_sequence *sequence)
{
    weir_model *model = sequence->model;
    weir_sequence_close(sequence);
    weir_model_close(model);
}

bool keep_logits(void *context, size_t index, const float *logits)
{
    memcpy((float *)context + index * VOCABULARY, logits, VOCABULARY * sizeof *logits);
    return true;
}

weir_status evaluate_split(weir_sequence *sequence, const int32_t *tokens, size_t n, size_t prefix,
                           float *logits, weir_error *why)
{
    STATUS_TRY(weir_evaluate(sequence, tokens, prefix, prefix, keep_logits, logits, why));
    for (size_t i = prefix; i < n; i++)
        STATUS_TRY(
            weir_evaluate(sequence, tokens + i, 1, 1, keep_logits, logits + i * VOCABULARY, why));
    return WEIR_OK;
}

float *plain_logits(const char *path, const int32_t *tokens, size_t n)
{
    weir_error why;
    float *logits = testing_alloc(n * VOCABULARY, sizeof *logits);
    weir_options on_cpu = WEIR_OPTIONS_INIT;
    on_cpu.device = "cpu";
    weir_sequence *sequence = open_sequence(path, &on_cpu, NULL);
    REQUIRE_OK(evaluate_split(sequence, tokens, n, n, logits, &why), why);
    close_sequence_and_model(sequence);
    return logits;
}
