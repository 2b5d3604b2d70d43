/* Runs a fixture model and keeps its logits. */
#pragma once

#include <string.h>

#include "engine/model.h"
#include "support/testing.h"

#define MODEL(name) FIXTURES "/models/" name

enum { VOCABULARY = 301 }; /* of every fixture */

/* The same tokens for the same seed. Release them with free, as the logits below. */
int32_t *random_tokens(size_t n, uint64_t seed);

/* Opens a model with one sequence, or fails the test. `options` and `seams` may be NULL. */
weir_sequence *open_sequence(const char *path, const weir_options *options,
                             const engine_seams *seams);
void close_sequence_and_model(weir_sequence *sequence);

/* A sink whose context is float[][VOCABULARY]. */
bool keep_logits(void *context, size_t index, const float *logits);

/* Prefills the first `prefix` tokens and feeds the rest singly, into logits[n][VOCABULARY]. */
weir_status evaluate_split(weir_sequence *sequence, const int32_t *tokens, size_t n, size_t prefix,
                           float *logits, weir_error *why);

/* The logits of one prefill, on the CPU. */
float *plain_logits(const char *path, const int32_t *tokens, size_t n);

#define assert_same_logits(a, b, n)                                                                \
    REQUIRE(memcmp((const void *)(a), (const void *)(b), (n)*VOCABULARY * sizeof(float)) == 0)
