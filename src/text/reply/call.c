#include "text/reply/call.h"

#include <string.h>

enum { MAX_ID = 32 };

static const call_syntax *syntax_of(const reply_step *step)
{
    return step->rules->syntax->calls;
}

static void follow(const reply_step *step, call_state *state, call_sequel then);

/* Either pattern may be NULL. Only the first may be empty. */
static void expect(const reply_step *step, call_state *state, const char *first,
                   call_sequel after_first, const char *second, call_sequel after_second)
{
    state->phase = CALL_PATTERN;
    state->patterns[0] = (call_pattern){first, 0, after_first};
    state->patterns[1] = (call_pattern){second, 0, after_second};
    if (first && !*first)
        follow(step, state, after_first);
}

static void expect_either(const reply_step *step, call_state *state, const char *const patterns[2],
                          call_sequel then)
{
    expect(step, state, patterns[0], then, patterns[1], then);
}

/* Adds JSON to the arguments. */
static void add(const reply_step *step, call_state *state, const char *json)
{
    state->object = reply_match(step, state->object, json);
    output_give(step->output, json);
}

static const char *key_opening(const call_state *state)
{
    return state->has_members ? ",\"" : "\"";
}

/* A tag is offered only if the schema allows what it leads to. */
static void expect_member(const reply_step *step, call_state *state)
{
    const call_syntax *syntax = syntax_of(step);
    const bool may_go_on = reply_match(step, state->object, key_opening(state));
    const bool may_close = reply_match(step, state->object, "}");
    expect(step, state, may_go_on ? syntax->tagged->before_key : NULL, THEN_KEY,
           may_close ? syntax->after_arguments[0] : NULL, THEN_CLOSE);
}

static void begin_arguments(const reply_step *step, call_state *state)
{
    const reply_tool *tool = &step->rules->tools.items[state->tool];
    output_call(step->output, tool->name);
    *state = (call_state){.phase = CALL_OBJECT, .committed = true};
    state->object = grammar_start(step->matcher, grammar_root(tool->arguments));
    if (syntax_of(step)->tagged) {
        add(step, state, "{");
        expect_member(step, state);
    }
}

static void begin_value(const reply_step *step, call_state *state, call_sequel then)
{
    const tagged_syntax *tagged = syntax_of(step)->tagged;
    const bool text =
        then != THEN_JSON_VALUE && parameter_may_be(step, state->object, READING_TEXT);
    const bool json =
        then != THEN_TEXT_VALUE && parameter_may_be(step, state->object, READING_JSON);
    if (then == THEN_VALUE && tagged->before_text) {
        expect(step, state, text ? tagged->before_text : NULL, THEN_TEXT_VALUE,
               json ? tagged->before_json : NULL, THEN_JSON_VALUE);
    } else {
        state->phase = CALL_VALUE;
        parameter_begin(step, &state->value, state->object, text, json);
    }
}

static void follow(const reply_step *step, call_state *state, call_sequel then)
{
    const call_syntax *syntax = syntax_of(step);
    switch (then) {
    case THEN_NAME:
        state->phase = CALL_NAME;
        state->tool = state->n_name = 0;
        break;
    case THEN_ARGUMENTS:
        begin_arguments(step, state);
        break;
    case THEN_KEY:
        state->phase = CALL_KEY;
        add(step, state, key_opening(state));
        state->has_members = true;
        break;
    case THEN_VALUE:
    case THEN_TEXT_VALUE:
    case THEN_JSON_VALUE:
        begin_value(step, state, then);
        break;
    case THEN_CLOSE:
        if (syntax->tagged)
            add(step, state, "}");
        expect(step, state, syntax->closer, THEN_END,
               step->rules->single_call ? NULL : syntax->before_next, THEN_NAME);
        break;
    case THEN_END: /* a closer ends in a wildcard, so it is never used up */
        break;
    }
}

static bool run_takes(const call_pattern *pattern, uint8_t byte)
{
    if (*pattern->rest == PATTERN_BLANKS)
        return reply_is_blank(byte) && pattern->n_run < REPLY_MAX_BLANKS;
    const bool is_letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
    return (is_letter || (byte >= '0' && byte <= '9')) && pattern->n_run < MAX_ID;
}

static bool pattern_takes(call_pattern *pattern, uint8_t byte)
{
    for (; *pattern->rest == PATTERN_BLANKS || *pattern->rest == PATTERN_ID; pattern->rest++) {
        if (run_takes(pattern, byte)) {
            pattern->n_run++;
            return true;
        }
        pattern->n_run = 0;
    }
    return byte && byte == (uint8_t)*pattern->rest++;
}

static bool step_patterns(const reply_step *step, call_state *state, uint8_t byte)
{
    for (call_pattern *pattern = state->patterns; pattern < state->patterns + 2; pattern++) {
        if (!pattern->rest || !pattern_takes(pattern, byte)) {
            pattern->rest = NULL;
        } else if (!*pattern->rest) {
            follow(step, state, pattern->then);
            return true;
        }
    }
    return state->patterns[0].rest || state->patterns[1].rest;
}

static bool step_name(const reply_step *step, call_state *state, uint8_t byte)
{
    const reply_tools *tools = &step->rules->tools;
    const char *name = tools->items[state->tool].name;
    for (size_t i = state->tool; i < tools->count && byte && !step->control; i++) {
        const char *other = tools->items[i].name;
        if (strncmp(other, name, state->n_name) != 0)
            break;
        if ((uint8_t)other[state->n_name] == byte) {
            state->tool = (uint16_t)i;
            state->n_name++;
            return true;
        }
    }
    if (name[state->n_name])
        return false;
    expect_either(step, state, syntax_of(step)->after_name, THEN_ARGUMENTS);
    return call_step(step, state, byte);
}

static bool step_object(const reply_step *step, call_state *state, uint8_t byte)
{
    if (step->control || !byte)
        return false;
    if (!state->in_object && reply_is_blank(byte))
        return state->n_blanks++ < REPLY_MAX_BLANKS;
    state->in_object = true;
    add(step, state, (const char[]){(char)byte, '\0'});
    if (!state->object)
        return false;
    if (grammar_may_end(step->matcher, state->object))
        expect_either(step, state, syntax_of(step)->after_arguments, THEN_CLOSE);
    return true;
}

static bool step_key(const reply_step *step, call_state *state, uint8_t byte)
{
    const char *after_key = syntax_of(step)->tagged->after_key;
    if (byte == (uint8_t)after_key[0] && reply_match(step, state->object, "\":")) {
        add(step, state, "\":");
        expect(step, state, after_key + 1, THEN_VALUE, NULL, THEN_VALUE);
        return true;
    }
    state->object = parameter_step_key(step, state->object, byte);
    return state->object;
}

static bool step_value(const reply_step *step, call_state *state, uint8_t byte)
{
    grammar_state after = GRAMMAR_NO_STATE;
    if (!parameter_step(step, &state->value, byte, &after))
        return false;
    if (after) {
        state->object = after;
        state->value = (parameter_state){0};
        expect_member(step, state);
    }
    return true;
}

void call_begin(const reply_step *step, call_state *state)
{
    *state = (call_state){0};
    expect_either(step, state, syntax_of(step)->before_name, THEN_NAME);
}

bool call_step(const reply_step *step, call_state *state, uint8_t byte)
{
    switch (state->phase) {
    case CALL_PATTERN:
        return step_patterns(step, state, byte);
    case CALL_NAME:
        return step_name(step, state, byte);
    case CALL_OBJECT:
        return step_object(step, state, byte);
    case CALL_KEY:
        return step_key(step, state, byte);
    case CALL_VALUE:
        return step_value(step, state, byte);
    }
    return false;
}

bool call_may_end(const call_state *state)
{
    const call_pattern *closer = &state->patterns[0];
    return state->phase == CALL_PATTERN && closer->then == THEN_END && closer->rest &&
           !closer->rest[1];
}
