#include "text/grammar/string_set.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/size.h"

int grammar_text_compare(const void *left, const void *right)
{
    const grammar_text *a = left, *b = right;
    const int order = memcmp(a->bytes, b->bytes, size_min(a->length, b->length));
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

int64_t grammar_strings_find(const grammar_strings *strings, grammar_text text)
{
    if (strings->n_choices == 0)
        return -1;
    const grammar_text *found =
        bsearch(&text, strings->choices, strings->n_choices, sizeof text, grammar_text_compare);
    return found ? found - strings->choices : -1;
}

/* -1 at the end. */
static int32_t code_at(grammar_text text, size_t offset)
{
    int32_t code = -1;
    utf8proc_iterate((const uint8_t *)text.bytes + offset, text.length - offset, &code);
    return code;
}

/* The first of the cursor's choices that goes on with `code` or a later one. */
static uint32_t first_choice_from(const grammar_cursor *cursor, const grammar_strings *strings,
                                  uint32_t code)
{
    uint32_t first = cursor->first, end = cursor->end;
    while (first < end) {
        const uint32_t middle = first + (end - first) / 2;
        if (code_at(strings->choices[middle], cursor->n_bytes) < (int32_t)code)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static size_t class_of(const regex_automaton *pattern, uint32_t code)
{
    size_t first = 0;
    for (size_t n = pattern->n_classes; n > 1; n -= n / 2)
        first += pattern->class_starts[first + n / 2] <= code ? n / 2 : 0;
    return first;
}

/* Whether a match of an allowed length is in reach from this state, after `n_codes`. */
static bool can_finish(const grammar_strings *strings, uint32_t state, uint32_t n_codes)
{
    const size_t owed = strings->min_length > n_codes ? strings->min_length - n_codes : 0;
    const uint32_t distance = strings->distances[owed * strings->pattern->n_states + state];
    return distance != GRAMMAR_UNBOUNDED && (uint64_t)n_codes + distance <= strings->max_length;
}

bool grammar_strings_exist(const grammar_strings *strings)
{
    return strings->pattern ? can_finish(strings, 0, 0)
                            : strings->min_length <= strings->max_length;
}

bool grammar_strings_have(const grammar_strings *strings, grammar_text text)
{
    if (strings->n_choices)
        return grammar_strings_find(strings, text) >= 0;
    grammar_cursor cursor = grammar_cursor_start(strings);
    while (cursor.n_bytes < text.length)
        grammar_cursor_advance(&cursor, strings, code_at(text, cursor.n_bytes));
    return grammar_cursor_may_end(&cursor, strings);
}

grammar_cursor grammar_cursor_start(const grammar_strings *strings)
{
    return (grammar_cursor){.end = strings->n_choices};
}

static bool admits_codes(const grammar_cursor *cursor, const grammar_strings *strings,
                         grammar_codes codes, const grammar_filter *filter)
{
    const regex_automaton *pattern = strings->pattern;
    if (codes.first > codes.last)
        return false;
    if (pattern) {
        const uint16_t *next = pattern->next + cursor->state * pattern->n_classes;
        for (size_t i = class_of(pattern, codes.first); pattern->class_starts[i] <= codes.last; i++)
            if (can_finish(strings, next[i], cursor->n_codes + 1))
                return true;
        return false;
    }
    for (uint32_t i = first_choice_from(cursor, strings, codes.first);
         i < cursor->end && code_at(strings->choices[i], cursor->n_bytes) <= (int32_t)codes.last;
         i++)
        if (filter->is_open(filter->context, i))
            return true;
    return false;
}

/* Among choices and in a pattern, printable ASCII has no \u escape. With one, a backslash would be
 * allowed everywhere, and a model that was refused its word would often take it. */
bool grammar_cursor_admits(const grammar_cursor *cursor, const grammar_strings *strings,
                           const grammar_outlook *outlook, const grammar_filter *filter)
{
    if (!strings->n_choices && !strings->pattern)
        return cursor->n_codes < strings->max_length;
    if (!outlook->backslash && !outlook->by_number)
        return admits_codes(cursor, strings, outlook->ranges[0], filter);
    for (size_t i = 0; i < outlook->n_ranges; i++) {
        const grammar_codes codes = outlook->ranges[i];
        const grammar_codes controls = {codes.first, size_min(codes.last, ' ' - 1)};
        const grammar_codes beyond = {size_max(codes.first, '~' + 1), codes.last};
        if (admits_codes(cursor, strings, controls, filter) ||
            admits_codes(cursor, strings, beyond, filter))
            return true;
    }
    return outlook->backslash &&
           (admits_codes(cursor, strings, (grammar_codes){'"', '"'}, filter) ||
            admits_codes(cursor, strings, (grammar_codes){'\\', '\\'}, filter));
}

void grammar_cursor_advance(grammar_cursor *cursor, const grammar_strings *strings, uint32_t code)
{
    const regex_automaton *pattern = strings->pattern;
    if (pattern)
        cursor->state = pattern->next[cursor->state * pattern->n_classes + class_of(pattern, code)];
    cursor->first = first_choice_from(cursor, strings, code);
    cursor->end = first_choice_from(cursor, strings, code + 1);
    cursor->n_bytes += 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    cursor->n_codes++;
}

bool grammar_cursor_may_end(const grammar_cursor *cursor, const grammar_strings *strings)
{
    if (strings->n_choices)
        return cursor->first < cursor->end &&
               strings->choices[cursor->first].length == cursor->n_bytes;
    return cursor->n_codes >= strings->min_length && cursor->n_codes <= strings->max_length &&
           (!strings->pattern || strings->pattern->distances[cursor->state] == 0);
}

uint32_t grammar_cursor_room(const grammar_cursor *cursor, const grammar_strings *strings)
{
    return strings->n_choices || strings->pattern ? 0 : strings->max_length - cursor->n_codes;
}
