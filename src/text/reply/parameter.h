/* Turns the key and the value of one tagged argument into JSON.
 *
 * Only the schema tells "42" from 42. A value is therefore read both as raw text and as JSON, for
 * as long as the schema takes both, and it is JSON if both last to its end. */
#pragma once

#include "text/reply/step.h"

typedef struct {
    grammar_state match; /* of the whole object; GRAMMAR_NO_STATE if this reading has failed */
    /* Held back, since they may end the value: a newline, then bytes of after_value. */
    bool has_newline;
    uint8_t n_closing;
} parameter_reading;

typedef struct {
    parameter_reading readings[N_READINGS];
    bool awaits_newline;
    /* Of the JSON reading: */
    bool begun, in_string, escaped;
    uint32_t depth;
    const char *python; /* the rest of True, False or None; or NULL */
} parameter_state;

/* Takes a byte of a key. `object` is the state inside the key's string. */
grammar_state parameter_step_key(const reply_step *step, grammar_state object, uint8_t byte);

/* Whether the value after a key's colon may be read so. */
bool parameter_may_be(const reply_step *step, grammar_state object, reply_reading reading);

void parameter_begin(const reply_step *step, parameter_state *state, grammar_state object,
                     bool as_text, bool as_json);

/* On the last byte of after_value, sets *object to the state after the value. */
bool parameter_step(const reply_step *step, parameter_state *state, uint8_t byte,
                    grammar_state *object);
