#include "text/reply/turn.h"

#include <string.h>

#include "base/size.h"

/* The bits below these are those of reasoning_syntaxes. */
enum {
    MAY_BE_CALL = 1 << N_REASONING_SYNTAXES,
    MAY_BE_ANSWER = MAY_BE_CALL << 1,
    MAY_BE_REASONING = MAY_BE_CALL - 1,
};

/* The marker that opens calls, or NULL. */
static const char *call_opener(const reply_rules *rules)
{
    return rules->tools.count ? rules->syntax->calls->opener : NULL;
}

static void begin_opening(const reply_step *step, turn_state *state, bool after_reasoning)
{
    const reply_rules *rules = step->rules;
    *state = (turn_state){.candidates = after_reasoning ? 0 : MAY_BE_REASONING,
                          .skips_newlines = after_reasoning};
    output_switch(step->output, WEIR_PART_TEXT);
    /* A forbidden call is followed too, to be refused, unless nothing else could begin so. */
    if (rules->tools.count && !(rules->calls == WEIR_CALLS_NONE && rules->schema)) {
        state->candidates |= MAY_BE_CALL;
        call_begin(step, &state->call);
    }
    if (rules->calls != WEIR_CALLS_REQUIRED) {
        state->candidates |= MAY_BE_ANSWER;
        if (rules->schema)
            state->value = grammar_start(step->matcher, grammar_root(rules->schema));
    }
}

static void begin_reasoning(const reply_step *step, turn_state *state,
                            const reasoning_syntax *reasoning)
{
    *state = (turn_state){.phase = TURN_REASONING, .reasoning = reasoning, .skips_newlines = true};
    output_switch(step->output, WEIR_PART_REASONING);
}

void turn_begin(const reply_step *step, turn_state *state, const reasoning_syntax *open)
{
    if (open)
        begin_reasoning(step, state, open);
    else
        begin_opening(step, state, false);
}

static bool begin_calls(const reply_step *step, turn_state *state)
{
    state->phase = TURN_CALLS;
    output_switch(step->output, WEIR_PART_ARGUMENTS);
    return step->rules->calls != WEIR_CALLS_NONE;
}

/* The longest start of `marker` that ends the text, when `byte` follows `n_matched` of its bytes.
 */
static uint8_t advance_marker(const char *marker, size_t n_matched, uint8_t byte)
{
    size_t length = n_matched + 1;
    while (length && ((uint8_t)marker[length - 1] != byte ||
                      memcmp(marker, marker + n_matched + 1 - length, length - 1) != 0))
        length--;
    return (uint8_t)length;
}

/* Holds a byte of free text, and looks for `marker`, which may be NULL. */
static bool take_free(const reply_step *step, turn_state *state, const char *marker, uint8_t byte)
{
    state->n_marker = marker ? advance_marker(marker, state->n_marker, byte) : 0;
    output_hold(step->output, READING_TEXT, &byte, 1);
    return state->n_marker || !step->control;
}

static bool step_reasoning(const reply_step *step, turn_state *state, uint8_t byte)
{
    if (state->skips_newlines)
        return !step->control;
    const char *closer = state->reasoning->closer;
    if (!take_free(step, state, closer, byte))
        return false;
    output_release(step->output, READING_TEXT, state->n_marker, step->rules->syntax->reasoning_gap);
    if (!closer[state->n_marker])
        begin_opening(step, state, true);
    return true;
}

/* Holds a byte of the answer. */
static bool take_answer(const reply_step *step, turn_state *state, uint8_t byte)
{
    if (!step->rules->schema)
        return take_free(step, state, call_opener(step->rules), byte);
    if (step->control)
        return false;
    if (reply_is_blank(byte) && grammar_may_end(step->matcher, state->value))
        return state->n_blanks++ < REPLY_MAX_BLANKS;
    if (state->n_blanks)
        return false;
    output_hold(step->output, READING_TEXT, &byte, 1);
    state->value = grammar_step(step->matcher, state->value, byte);
    return state->value;
}

/* Gives out what can be no part of the opener of calls, and sees whether that is complete. */
static bool release_answer(const reply_step *step, turn_state *state)
{
    const reply_rules *rules = step->rules;
    const char *opener = rules->schema ? NULL : call_opener(rules);
    state->phase = TURN_ANSWER;
    output_release(step->output, READING_TEXT, state->n_marker,
                   opener ? rules->syntax->text_gap : 0);
    return opener && !opener[state->n_marker] ? begin_calls(step, state) : true;
}

static bool step_leading_blank(const reply_step *step, turn_state *state, uint8_t byte)
{
    const bool is_free = turn_is_free(step->rules, state);
    if (step->control)
        return false;
    if (is_free && !state->skips_newlines)
        output_hold(step->output, READING_TEXT, &byte, 1);
    return state->n_blanks++ < REPLY_MAX_BLANKS || (is_free && release_answer(step, state));
}

/* Every candidate takes the byte. The first to be certain wins. */
static bool step_opening(const reply_step *step, turn_state *state, uint8_t byte)
{
    if (state->n_opening == 0) {
        if (reply_is_blank(byte))
            return step_leading_blank(step, state, byte);
        state->n_blanks = 0;
    }
    const size_t at = state->n_opening++;
    for (size_t i = 0; i < N_REASONING_SYNTAXES; i++) {
        const char *opener = reasoning_syntaxes[i].opener;
        if (!(state->candidates & 1U << i) || (uint8_t)opener[at] != byte) {
            state->candidates &= ~(1U << i);
        } else if (!opener[at + 1]) {
            begin_reasoning(step, state, &reasoning_syntaxes[i]);
            return true;
        }
    }
    if (state->candidates & MAY_BE_CALL) {
        const char *opener = call_opener(step->rules);
        if (opener ? (uint8_t)opener[at] != byte : !call_step(step, &state->call, byte))
            state->candidates &= ~MAY_BE_CALL;
        else if (opener ? !opener[at + 1] : state->call.committed)
            return begin_calls(step, state);
    }
    if ((state->candidates & MAY_BE_ANSWER) && !take_answer(step, state, byte))
        state->candidates &= ~MAY_BE_ANSWER;
    return state->candidates == MAY_BE_ANSWER ? release_answer(step, state) : state->candidates;
}

bool turn_step(const reply_step *step, turn_state *state, uint8_t byte)
{
    state->skips_newlines &= byte == '\n';
    switch (state->phase) {
    case TURN_OPENING:
        return step_opening(step, state, byte);
    case TURN_REASONING:
        return step_reasoning(step, state, byte);
    case TURN_ANSWER:
        return take_answer(step, state, byte) && release_answer(step, state);
    case TURN_CALLS:
        return call_step(step, &state->call, byte);
    }
    return false;
}

static bool may_be_answer(const turn_state *state)
{
    return state->phase == TURN_ANSWER ||
           (state->phase == TURN_OPENING && (state->candidates & MAY_BE_ANSWER));
}

bool turn_may_end(const reply_rules *rules, const grammar_matcher *matcher, const turn_state *state)
{
    if (state->phase == TURN_CALLS)
        return call_may_end(&state->call);
    if (state->phase == TURN_REASONING)
        return !rules->schema && rules->calls != WEIR_CALLS_REQUIRED;
    return may_be_answer(state) && (!rules->schema || grammar_may_end(matcher, state->value));
}

bool turn_is_free(const reply_rules *rules, const turn_state *state)
{
    return state->phase == TURN_REASONING || (may_be_answer(state) && !rules->schema);
}

void turn_finish(const reply_step *step, const turn_state *state)
{
    if (state->phase == TURN_REASONING || may_be_answer(state))
        output_release(step->output, READING_TEXT, 0, 0);
    output_switch(step->output, WEIR_PART_TEXT);
}

void turn_keep(grammar_matcher *matcher, turn_state *state)
{
    parameter_reading *readings = state->call.value.readings;
    grammar_state *const places[] = {&state->value, &state->call.object,
                                     &readings[READING_TEXT].match, &readings[READING_JSON].match};
    grammar_state kept[COUNT_OF(places)];
    for (size_t i = 0; i < COUNT_OF(places); i++)
        kept[i] = *places[i];
    grammar_keep(matcher, kept, COUNT_OF(kept));
    for (size_t i = 0; i < COUNT_OF(places); i++)
        *places[i] = kept[i];
}
