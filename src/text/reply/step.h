/* What the automata of a reply share. Their states are small values: to try a byte is to step a
 * copy with no output, so the parser and the constraint cannot disagree. After a refused byte a
 * state is of no more use. Whatever they accept can be completed. */
#pragma once

#include "text/grammar/matcher.h"
#include "text/reply/output.h"
#include "text/reply/syntax.h"
#include "text/reply/tools.h"

/* The longest run of optional white space, so that a model cannot stall in one. */
enum { REPLY_MAX_BLANKS = 20 };

typedef struct {
    const reply_syntax *syntax;
    reply_tools tools;
    grammar *schema; /* or NULL */
    weir_calls calls;
    bool single_call;
} reply_rules;

typedef struct {
    const reply_rules *rules;
    grammar_matcher *matcher;
    reply_output *output; /* NULL if the byte is only being tried */
    bool control;         /* the byte is a control token's, so it may only be part of a marker */
} reply_step;

/* Steps the matcher through every byte of `text`. */
static inline grammar_state reply_match(const reply_step *step, grammar_state state,
                                        const char *text)
{
    for (; *text; text++)
        state = grammar_step(step->matcher, state, (uint8_t)*text);
    return state;
}
