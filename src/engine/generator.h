/* One reply in the making: takes logits, chooses tokens, and gives out their text. weir_generate
 * and the batch differ only in how they come by the logits. */
#pragma once

#include "engine/model.h"
#include "text/stream.h"

enum { GENERATOR_MAX_ENDS = 64 };

/* It must not move once it is open. */
typedef struct {
    weir_model *model;
    uint64_t text_id;        /* see sampler_request */
    weir_sequence *sequence; /* NULL while a batch has it waiting */
    weir_generation settings;
    size_t n_prompt, n_tokens; /* in sequence->tokens */
    size_t n_scored;           /* of the prompt: those whose scores are given, or not wanted */
    prefix_marks marks;
    int32_t sampled;
    bool has_begun, has_ended;
    weir_status failure; /* of sampling */
    weir_reply reply;

    reply_reader *reader; /* NULL unless the reply is parsed or constrained */
    bool is_thinking;
    int32_t n_thought; /* tokens in the open reasoning */
    bool *allowed;     /* [vocabulary]; NULL unless the reply is constrained */
    int32_t ends[GENERATOR_MAX_ENDS];
    size_t n_ends;

    /* For on_text. */
    text_stream stream;
    int32_t think_open, think_close; /* -1 if the vocabulary has none */
    bool strip_space;

    double since;           /* when the prompt's turn began, and then the reply's */
    weir_model_info before; /* the reply */
} generator;

/* Checks the request. After a failure there is nothing to close. */
weir_status generator_open(generator *g, weir_model *model, const int32_t *prompt, size_t n_prompt,
                           const weir_generation *generation, weir_error *why);

/* Before the reply begins: frees what reads and constrains it, and makes that again if need be. */
void generator_drop_reader(generator *g);
weir_status generator_need_reader(generator *g, const int32_t *prompt, weir_error *why);

/* Gives `sequence` the n_tokens so far, and as much of their state as can be found. */
void generator_adopt(generator *g, weir_sequence *sequence, const int32_t *tokens);

/* The same for a sequence whose tokens begin these, and whose state is to stay as it is. */
void generator_resume(generator *g, weir_sequence *sequence, const int32_t *tokens,
                      size_t n_spared);

/* The first position whose logits it needs. */
size_t generator_logits_from(const generator *g);

/* A weir_logits_sink, by position. The last position's logits choose a token. */
bool generator_see(void *context, size_t position, const float *logits);

/* Adds that token to the reply, once its pass has committed. */
void generator_take(generator *g);

/* One pass of a reply that has begun, with a draft if one pays, and the tokens that it gives. */
weir_status generator_step(generator *g, weir_error *why);

/* Completes g->reply, given how the last pass went, and returns the outcome. Nothing that the
 * settings point to is used afterwards, though a pass under way may still call generator_see. */
weir_status generator_close(generator *g, weir_status status, weir_error *why);
