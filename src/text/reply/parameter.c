#include "text/reply/parameter.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"

/* Adds JSON to the object, and to what the reading holds. */
static grammar_state add(const reply_step *step, grammar_state object, reply_reading reading,
                         const char *json)
{
    output_hold(step->output, reading, json, strlen(json));
    return reply_match(step, object, json);
}

static grammar_state add_escaped(const reply_step *step, grammar_state object, uint8_t byte)
{
    static const char raw[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    char json[sizeof "\\u0000"] = {(char)byte};
    const char *found = memchr(raw, byte, sizeof raw - 1);
    if (found) {
        json[0] = '\\';
        json[1] = letters[found - raw];
    } else if (byte < ' ') {
        snprintf(json, sizeof json, "\\u%04x", byte);
    }
    return add(step, object, READING_TEXT, json);
}

grammar_state parameter_step_key(const reply_step *step, grammar_state object, uint8_t byte)
{
    object = step->control ? GRAMMAR_NO_STATE : add_escaped(step, object, byte);
    output_release(step->output, READING_TEXT, 0, 0);
    return object;
}

static bool takes_one_of(const reply_step *step, grammar_state object, const char *bytes)
{
    for (; *bytes; bytes++)
        if (grammar_step(step->matcher, object, (uint8_t)*bytes))
            return true;
    return false;
}

bool parameter_may_be(const reply_step *step, grammar_state object, reply_reading reading)
{
    return takes_one_of(step, object, reading == READING_TEXT ? "\"" : "{[tfn-0123456789");
}

void parameter_begin(const reply_step *step, parameter_state *state, grammar_state object,
                     bool as_text, bool as_json)
{
    *state = (parameter_state){.awaits_newline = step->rules->syntax->calls->tagged->on_own_lines};
    if (as_text)
        state->readings[READING_TEXT].match = add(step, object, READING_TEXT, "\"");
    if (as_json)
        state->readings[READING_JSON].match = object;
}

/* Gives the JSON for a Python word that starts with `byte`, or NULL. */
static const char *begin_python(parameter_state *state, uint8_t byte)
{
    static const struct {
        const char *python, *json;
    } words[] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (byte == (uint8_t)words[i].python[0]) {
            state->python = words[i].python + 1;
            return words[i].json;
        }
    }
    return NULL;
}

/* The matcher is that of the whole object, so this keeps it from going past the one value. */
static grammar_state add_json(const reply_step *step, parameter_state *state, grammar_state object,
                              uint8_t byte)
{
    if (!byte)
        return GRAMMAR_NO_STATE;
    if (state->python)
        return *state->python && byte == (uint8_t)*state->python++ ? object : GRAMMAR_NO_STATE;
    const bool first = !state->begun;
    state->begun = true;
    const char *word =
        first && step->rules->syntax->python_scalars ? begin_python(state, byte) : NULL;
    if (word)
        return add(step, object, READING_JSON, word);

    if (state->depth == 0 && (reply_is_blank(byte) || strchr(",}\"", byte)))
        return GRAMMAR_NO_STATE;
    if (state->in_string) {
        state->in_string = state->escaped || byte != '"';
        state->escaped = !state->escaped && byte == '\\';
    } else {
        state->in_string = byte == '"';
        state->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
    return add(step, object, READING_JSON, (const char[]){(char)byte, '\0'});
}

static void add_content(const reply_step *step, parameter_state *state, reply_reading reading,
                        uint8_t byte)
{
    grammar_state *match = &state->readings[reading].match;
    if (step->control || !*match)
        *match = GRAMMAR_NO_STATE;
    else if (reading == READING_TEXT)
        *match = add_escaped(step, *match, byte);
    else
        *match = add_json(step, state, *match, byte);
}

static bool is_whole(const reply_step *step, const parameter_state *state, reply_reading reading)
{
    const grammar_state match = state->readings[reading].match;
    if (reading == READING_TEXT)
        return takes_one_of(step, match, "\"");
    return state->depth == 0 && !(state->python && *state->python) &&
           takes_one_of(step, match, ",}");
}

/* The bytes that were held back prove to be part of the value. */
static void add_held(const reply_step *step, parameter_state *state, reply_reading reading)
{
    parameter_reading *own = &state->readings[reading];
    const char *closer = step->rules->syntax->calls->tagged->after_value;
    reply_step earlier = *step;
    earlier.control = false;
    if (own->has_newline)
        add_content(&earlier, state, reading, '\n');
    for (size_t i = 0; i < own->n_closing; i++)
        add_content(&earlier, state, reading, (uint8_t)closer[i]);
    own->has_newline = false;
    own->n_closing = 0;
}

/* Returns whether the byte ends the value. after_value counts only where the schema lets the value
 * end, and its first byte occurs nowhere else in it. */
static bool step_reading(const reply_step *step, parameter_state *state, reply_reading reading,
                         uint8_t byte)
{
    const tagged_syntax *tagged = step->rules->syntax->calls->tagged;
    parameter_reading *own = &state->readings[reading];
    if (own->has_newline || own->n_closing) {
        if (byte == (uint8_t)tagged->after_value[own->n_closing])
            return !tagged->after_value[++own->n_closing];
        add_held(step, state, reading);
    }
    const bool frames = byte == '\n' && tagged->on_own_lines;
    if ((frames || byte == (uint8_t)tagged->after_value[0]) && is_whole(step, state, reading)) {
        own->has_newline = frames;
        own->n_closing = !frames;
    } else {
        add_content(step, state, reading, byte);
    }
    return false;
}

bool parameter_step(const reply_step *step, parameter_state *state, uint8_t byte,
                    grammar_state *object)
{
    const bool frames = state->awaits_newline && byte == '\n';
    state->awaits_newline = false;
    if (frames)
        return !step->control;

    const grammar_state *text = &state->readings[READING_TEXT].match;
    const grammar_state *json = &state->readings[READING_JSON].match;
    if (*json && step_reading(step, state, READING_JSON, byte)) {
        *object = *json;
        output_release(step->output, READING_JSON, 0, 0);
    } else if (*text && step_reading(step, state, READING_TEXT, byte)) {
        *object = add(step, *text, READING_TEXT, "\"");
        output_release(step->output, READING_TEXT, 0, 0);
    } else if (!*text || !*json) {
        output_release(step->output, *text ? READING_TEXT : READING_JSON, 0, 0);
    }
    return *text || *json;
}
