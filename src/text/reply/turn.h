/* Follows a whole reply: any reasoning, and then text, a schema's value, or tool calls. */
#pragma once

#include "text/reply/call.h"

typedef enum {
    TURN_OPENING, /* it is not yet known which of the others has begun */
    TURN_REASONING,
    TURN_ANSWER, /* text, or the schema's value */
    TURN_CALLS,
} turn_phase;

typedef struct {
    turn_phase phase;
    uint8_t candidates;   /* what the opening may still be: a set of bits */
    uint8_t n_blanks;     /* before the opening, or after the value */
    uint16_t n_opening;   /* its bytes so far */
    uint8_t n_matched[2]; /* of each marker that would end the reasoning or the text */
    bool skips_newlines;  /* nothing else has come since a marker of reasoning */
    const reasoning_syntax *reasoning;
    grammar_state value;
    call_state call;
} turn_state;

/* `open` is the reasoning that the prompt has opened, or NULL. */
void turn_begin(const reply_step *step, turn_state *state, const reasoning_syntax *open);

bool turn_step(const reply_step *step, turn_state *state, uint8_t byte);
bool turn_may_end(const reply_rules *rules, const grammar_matcher *matcher,
                  const turn_state *state);

/* Whether any text may come next. */
bool turn_is_free(const reply_rules *rules, const turn_state *state);

/* Gives out what was held in case it began a marker. */
void turn_finish(const reply_step *step, const turn_state *state);

/* Discards the matcher's states that `state` does not use. */
void turn_keep(grammar_matcher *matcher, turn_state *state);
