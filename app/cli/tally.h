/* The statistics that `score` gathers from rows of logits. */
#pragma once

#include "cli/output.h"

typedef struct score_tally score_tally;

/* With `compares`, every row comes with another model's. NULL if memory is short. */
score_tally *tally_new(size_t n_tokens, size_t vocabulary, bool compares);
void tally_free(score_tally *tally);

/* `next` is the token that followed, or -1 after the last. Fails on a logit that is not finite. */
weir_status tally_add(score_tally *tally, const float *logits, const float *other, int32_t next,
                      weir_error *why);

void tally_print(score_tally *tally, size_t window, bool json);
