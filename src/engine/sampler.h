/* Picks the next token. The steps and their order are transformers': penalties, biases,
 * temperature, top-k, top-p, min-p. The draw depends only on the seed and the position. */
#pragma once

#include "backend/cpu/cpu.h"
#include "engine/penalties.h"
#include "text/tokenizer.h"

typedef struct {
    float logit;
    int32_t token;
} sampler_candidate;

typedef struct {
    size_t vocabulary;
    size_t n_drawable;             /* the ids from here on only pad the embedding */
    bool *is_gap;                  /* [n_drawable]: so do these; NULL if there are none */
    float *logits;                 /* [vocabulary], after the penalties */
    sampler_candidate *candidates; /* [vocabulary] */
    token_tally tally;
    /* The drawable ids in blocks, most of which a step can pass over. */
    size_t n_blocks;
    float *peaks;          /* [n_blocks]: the highest logit */
    float *peak_weights;   /* [n_blocks] */
    double *block_weights; /* [n_blocks]: the sum */
    cpu_sampling kernels;
    thread_team *team;
} token_sampler;

size_t sampler_bytes(size_t vocabulary);

/* Only the ids that `tokenizer` has are ever picked. With a NULL one, any may be. */
weir_status sampler_init(token_sampler *sampler, mem_budget *budget, size_t vocabulary,
                         const text_tokenizer *tokenizer, const cpu_options *cpu, weir_error *why);
void sampler_free(token_sampler *sampler);

/* Returns -1 if a logit is not finite. */
int32_t sampler_pick(token_sampler *sampler, const sampler_request *request, const float *logits);

/* scores.c. Fills in chosen->value and the likeliest tokens. False if a logit is not finite. */
bool sampler_score(const token_sampler *sampler, const float *logits, weir_token_value *chosen,
                   weir_token_value *likeliest, size_t n_likeliest);

/* The first of the highest logits, or -1 if one is not finite. */
int32_t sampler_argmax(const float *logits, size_t n);
