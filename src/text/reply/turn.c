#include "text/reply/turn.h"

#include <string.h>

#include "base/size.h"

/* The bits below these are those of reasoning_syntaxes. */
enum {
    MAY_BE_CALL = 1 << N_REASONING_SYNTAXES, /* and the next bit, for the second opener */
    MAY_BE_ANSWER = MAY_BE_CALL << 2,
};

/* The two markers that end free text by opening calls. Either may be NULL. */
static const char *const *call_openers(const reply_rules *rules)
{
    static const char *const none[2];
    return rules->tools.count ? rules->syntax->calls->openers : none;
}

static bool answer_is_free(const reply_rules *rules)
{
    return !rules->schema && rules->calls != WEIR_CALLS_REQUIRED;
}

static void begin_opening(const reply_step *step, turn_state *state, bool after_reasoning)
{
    const reply_rules *rules = step->rules;
    *state = (turn_state){.skips_newlines = after_reasoning};
    output_switch(step->output, WEIR_PART_TEXT);
    /* A model that knows no reasoning would escape the constraint into it, and never close it. */
    for (size_t i = 0; i < N_REASONING_SYNTAXES && !after_reasoning; i++)
        if (answer_is_free(rules) || rules->syntax->knows_reasoning[i])
            state->candidates |= 1U << i;
    /* A forbidden call is followed too, to be refused, unless nothing else could begin so. */
    if (rules->tools.count && !(rules->calls == WEIR_CALLS_NONE && rules->schema)) {
        state->candidates |= MAY_BE_CALL | (call_openers(rules)[1] ? MAY_BE_CALL << 1 : 0);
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

/* Holds a byte of free text, and looks for the markers. */
static bool take_free(const reply_step *step, turn_state *state, const char *const markers[2],
                      uint8_t byte)
{
    for (size_t i = 0; i < 2 && markers[i]; i++)
        state->n_matched[i] = advance_marker(markers[i], state->n_matched[i], byte);
    output_hold(step->output, READING_TEXT, &byte, 1);
    return state->n_matched[0] || state->n_matched[1] || !step->control;
}

/* Gives out what can be no part of a marker or of the gap before it. Returns whether a marker is
 * complete. */
static bool release_free(const reply_step *step, const turn_state *state,
                         const char *const markers[2], size_t gap)
{
    output_release(step->output, READING_TEXT, size_max(state->n_matched[0], state->n_matched[1]),
                   markers[0] ? gap : 0);
    for (size_t i = 0; i < 2 && markers[i]; i++)
        if (!markers[i][state->n_matched[i]])
            return true;
    return false;
}

static bool step_reasoning(const reply_step *step, turn_state *state, uint8_t byte)
{
    if (state->skips_newlines)
        return !step->control;
    const char *const closers[2] = {state->reasoning->closer};
    if (!take_free(step, state, closers, byte))
        return false;
    if (release_free(step, state, closers, step->rules->syntax->reasoning_gap))
        begin_opening(step, state, true);
    return true;
}

/* Holds a byte of the answer. */
static bool take_answer(const reply_step *step, turn_state *state, uint8_t byte)
{
    if (!step->rules->schema)
        return take_free(step, state, call_openers(step->rules), byte);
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

static bool release_answer(const reply_step *step, turn_state *state)
{
    const reply_rules *rules = step->rules;
    state->phase = TURN_ANSWER;
    return !release_free(step, state, call_openers(rules), rules->syntax->text_gap) ||
           begin_calls(step, state);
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

/* Gives byte `at` of the opening to the candidate that is `marker`. Returns whether that ends it.
 */
static bool completes(turn_state *state, unsigned candidate, const char *marker, size_t at,
                      uint8_t byte)
{
    if ((state->candidates & candidate) && (uint8_t)marker[at] == byte)
        return !marker[at + 1];
    state->candidates &= ~candidate;
    return false;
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
        if (completes(state, 1U << i, reasoning_syntaxes[i].opener, at, byte)) {
            begin_reasoning(step, state, &reasoning_syntaxes[i]);
            return true;
        }
    }
    const char *const *openers = call_openers(step->rules);
    for (size_t i = 0; i < 2 && openers[i]; i++)
        if (completes(state, (unsigned)MAY_BE_CALL << i, openers[i], at, byte))
            return begin_calls(step, state);
    if (!openers[0] && (state->candidates & MAY_BE_CALL)) {
        if (!call_step(step, &state->call, byte))
            state->candidates &= ~MAY_BE_CALL;
        else if (state->call.committed)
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
        return answer_is_free(rules);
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
