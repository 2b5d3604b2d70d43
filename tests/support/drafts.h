/* A drafter that knows the reply, and is wrong exactly where it is told to be. */
#pragma once

#include "support/runs.h"

typedef struct {
    drafter base;
    const int32_t *truth; /* the prompt, and then the plain reply */
    size_t wrong_depth;   /* of the guess that is wrong, from 0; the chain may end before it */
    size_t right_rank;    /* of the runner-up there that is right, or 0 for none */
    size_t chain_length;
    size_t n_followed; /* positions */
} scripted_drafter;

scripted_drafter scripted_drafter_new(void);

/* A plain reply, and the logits that follow it. */
typedef struct {
    weir_generation settings;
    size_t n_prompt, n_tokens;
    int32_t *tokens;
    float next_logits[VOCABULARY];
} known_reply;

/* From the CPU, with no drafts. Release `tokens` with free. */
known_reply reply_without_drafts(const char *path, size_t n_prompt, size_t n_reply, bool sampled);

/* Generates it again from its prompt, and requires the same tokens and the same state. */
weir_reply require_same_reply(weir_sequence *sequence, const known_reply *known);
