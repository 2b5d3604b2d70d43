/* The methods of Python's str. */
#include "text/jinja/strings.h"

#include <utf8proc.h>

#include "text/jinja/access.h"
#include "text/jinja/format.h"

/* ---- Case and classes ---- */

enum { SHARP_S = 0xDF, DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool in_categories(int32_t character, utf8proc_category_t first, utf8proc_category_t last)
{
    const utf8proc_category_t category = utf8proc_category(character);
    return category >= first && category <= last;
}

static bool is_cased(int32_t character)
{
    return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static bool wants_capital(jinja_case change, bool is_first, int32_t previous)
{
    if (change == CASE_LOWER || change == CASE_UPPER)
        return change == CASE_UPPER;
    if (is_first || change == CASE_CAPITALIZE)
        return is_first;
    if (change == CASE_TITLE)
        return !is_cased(previous);
    return jinja_is_space(previous) || (previous && previous < 0x80 && strchr("-({[<", previous));
}

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_case change)
{
    const size_t start = run->length;
    int32_t previous = 0;
    for (size_t at = 0; at < text.length;) {
        const jinja_label label = jinja_label_at(text, at);
        const bool capital = wants_capital(change, at == 0, previous);
        const bool is_title = change == CASE_CAPITALIZE || change == CASE_TITLE;
        const int32_t character = jinja_text_next(text, &at);
        size_t ahead = at;
        if (capital && character == SHARP_S) {
            jinja_write_labelled(run, is_title ? "Ss" : "SS", 2, label);
        } else if (capital) {
            jinja_write_character(
                run, is_title ? utf8proc_totitle(character) : utf8proc_toupper(character), label);
        } else if (character == SIGMA && is_cased(previous) &&
                   (at == text.length || !is_cased(jinja_text_next(text, &ahead)))) {
            jinja_write_character(run, FINAL_SIGMA, label);
        } else {
            jinja_write_character(run, utf8proc_tolower(character), label);
            if (character == DOTTED_I)
                jinja_write_character(run, DOT_ABOVE, label);
        }
        previous = character;
    }
    return jinja_take(run, start);
}

bool jinja_has_case(jinja_run *run, jinja_text text, jinja_case wanted)
{
    const utf8proc_category_t category =
        wanted == CASE_LOWER ? UTF8PROC_CATEGORY_LL : UTF8PROC_CATEGORY_LU;
    bool found = false;
    jinja_spend(run, text.length);
    for (size_t at = 0; at < text.length;) {
        const int32_t character = jinja_text_next(text, &at);
        if (is_cased(character) && utf8proc_category(character) != category)
            return false;
        found |= is_cased(character);
    }
    return found;
}

static jinja_value string_case(const jinja_call *call)
{
    return jinja_string_like(call->run, call->self,
                             jinja_change_case(call->run, *call->self.text, call->variant));
}

static jinja_value string_has_case(const jinja_call *call)
{
    return jinja_boolean(jinja_has_case(call->run, *call->self.text, call->variant));
}

enum { CLASS_SPACE = 1, CLASS_LETTER = 2, CLASS_DIGIT = 4, CLASS_NUMERAL = 8, CLASS_ASCII = 16 };

static int classes_of(int32_t character)
{
    return (jinja_is_space(character) ? CLASS_SPACE : 0) | (character < 0x80 ? CLASS_ASCII : 0) |
           (in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO) ? CLASS_LETTER
                                                                                 : 0) |
           (utf8proc_category(character) == UTF8PROC_CATEGORY_ND ? CLASS_DIGIT : 0) |
           (in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO) ? CLASS_NUMERAL
                                                                                 : 0);
}

static jinja_value string_in_class(const jinja_call *call)
{
    const jinja_text text = *call->self.text;
    jinja_spend(call->run, text.length);
    for (size_t at = 0; at < text.length;)
        if (!(classes_of(jinja_text_next(text, &at)) & call->variant))
            return jinja_boolean(false);
    return jinja_boolean(text.length || call->variant == CLASS_ASCII);
}

/* ---- Searching ---- */

/* The part that the optional start and end arguments select. */
static jinja_text searched_part(const jinja_call *call)
{
    const jinja_value bounds[3] = {call->argument[1], call->argument[2]};
    if (!jinja_is_given(bounds[0]) && !jinja_is_given(bounds[1]))
        return *call->self.text;
    return *jinja_get_slice(call->run, call->self, bounds).text;
}

static bool has_affix(jinja_run *run, jinja_text text, jinja_text affix, int side)
{
    jinja_spend_bytes(run, affix.length);
    return affix.length <= text.length &&
           memcmp(text.bytes + (side == JINJA_LEFT ? 0 : text.length - affix.length), affix.bytes,
                  affix.length) == 0;
}

static jinja_value string_has_affix(const jinja_call *call)
{
    const jinja_text text = searched_part(call);
    const jinja_value given = call->argument[0];
    const bool several = given.kind == JINJA_TUPLE;
    for (size_t i = 0; i < (several ? given.list->count : 1); i++) {
        const jinja_text affix = jinja_need_text(call->run, several ? given.list->items[i] : given);
        if (has_affix(call->run, text, affix, call->variant))
            return jinja_boolean(true);
    }
    return jinja_boolean(false);
}

static jinja_value string_remove_affix(const jinja_call *call)
{
    const jinja_text text = *call->self.text, affix = jinja_need_text(call->run, call->argument[0]);
    if (!has_affix(call->run, text, affix, call->variant))
        return call->self;
    const size_t start = call->variant == JINJA_LEFT ? affix.length : 0;
    return jinja_string_like(call->run, call->self,
                             jinja_text_part(text, start, start + text.length - affix.length));
}

static size_t find_from_side(jinja_run *run, jinja_text text, jinja_text needle, int side)
{
    return side & JINJA_LEFT ? jinja_text_find(run, text, needle, 0)
                             : jinja_text_find_last(run, text, needle);
}

enum { MUST_FIND = 4 }; /* beside a side */

static jinja_value string_find(const jinja_call *call)
{
    const jinja_text whole = *call->self.text, part = searched_part(call);
    const size_t at = find_from_side(call->run, part, jinja_need_text(call->run, call->argument[0]),
                                     call->variant);
    if (at == JINJA_NOT_FOUND && (call->variant & MUST_FIND))
        jinja_raise(call->run, "substring not found");
    if (at == JINJA_NOT_FOUND)
        return jinja_integer(-1);
    const jinja_text before = jinja_text_part(whole, 0, (size_t)(part.bytes - whole.bytes) + at);
    return jinja_integer((int64_t)jinja_text_count(call->run, before));
}

static jinja_value string_count(const jinja_call *call)
{
    const jinja_text text = searched_part(call);
    const jinja_text needle = jinja_need_text(call->run, call->argument[0]);
    if (!needle.length)
        return jinja_integer((int64_t)jinja_text_count(call->run, text) + 1);
    int64_t count = 0;
    for (size_t at = 0; (at = jinja_text_find(call->run, text, needle, at)) != JINJA_NOT_FOUND;
         at += needle.length)
        count++;
    return jinja_integer(count);
}

jinja_text jinja_replace(jinja_run *run, jinja_text text, jinja_text old, jinja_text replacement,
                         int64_t limit)
{
    const size_t start = run->length;
    size_t written = 0;
    for (size_t at = 0; limit != 0; limit -= limit > 0) {
        if ((at = jinja_text_find(run, text, old, at)) == JINJA_NOT_FOUND)
            break;
        jinja_write(run, jinja_text_part(text, written, at));
        jinja_write(run, replacement);
        written = at += old.length;
        if (at == text.length)
            break;
        if (!old.length) /* the empty string is found between all characters */
            jinja_text_next(text, &at);
    }
    jinja_write(run, jinja_text_part(text, written, text.length));
    return jinja_take(run, start);
}

static jinja_value string_replace(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_text old = jinja_need_text(run, call->argument[0]);
    const jinja_text replacement = jinja_need_text(run, call->argument[1]);
    const int64_t limit = jinja_integer_or(run, call->argument[2], -1);
    return jinja_string_like(run, call->self,
                             jinja_replace(run, *call->self.text, old, replacement, limit));
}

/* ---- Cutting and joining ---- */

static jinja_value string_strip(const jinja_call *call)
{
    const bool given = jinja_is_given(call->argument[0]);
    const jinja_text characters =
        given ? jinja_need_text(call->run, call->argument[0]) : jinja_text_of("");
    return jinja_string_like(
        call->run, call->self,
        jinja_text_strip(call->run, *call->self.text, given ? &characters : NULL, call->variant));
}

/* Finds the separator nearest to one side, or a white space character if `separator` is NULL. */
static bool find_separator(jinja_run *run, jinja_text text, const jinja_text *separator, int side,
                           size_t *start, size_t *end)
{
    if (separator) {
        if (!separator->length)
            jinja_raise(run, "the separator is empty");
        *start = find_from_side(run, text, *separator, side);
        *end = *start + separator->length;
        return *start != JINJA_NOT_FOUND;
    }
    const bool forward = side == JINJA_LEFT;
    for (size_t at = forward ? 0 : text.length; forward ? at < text.length : at > 0;) {
        const size_t from = at;
        jinja_spend(run, 1);
        if (jinja_is_space(forward ? jinja_text_next(text, &at) : jinja_text_previous(text, &at))) {
            *start = size_min(from, at);
            *end = size_max(from, at);
            return true;
        }
    }
    return false;
}

static jinja_value string_split(const jinja_call *call)
{
    jinja_run *run = call->run;
    const int side = call->variant;
    const jinja_text *separator = NULL;
    if (jinja_is_given(call->argument[0])) {
        jinja_need_text(run, call->argument[0]);
        separator = call->argument[0].text;
    }
    const jinja_value parts = jinja_new_list(run, JINJA_LIST, 0);
    jinja_text rest = *call->self.text;
    for (int64_t limit = jinja_integer_or(run, call->argument[1], -1);; limit -= limit > 0) {
        if (!separator)
            rest = jinja_text_strip(run, rest, NULL, side);
        size_t start, end;
        if (limit == 0 || !find_separator(run, rest, separator, side, &start, &end))
            break;
        const jinja_text before = jinja_text_part(rest, 0, start);
        const jinja_text after = jinja_text_part(rest, end, rest.length);
        jinja_list_add(run, parts.list,
                       jinja_string_like(run, call->self, side == JINJA_LEFT ? before : after));
        rest = side == JINJA_LEFT ? after : before;
    }
    if (separator || rest.length)
        jinja_list_add(run, parts.list, jinja_string_like(run, call->self, rest));
    const jinja_value backward[3] = {[2] = jinja_integer(-1)};
    return side == JINJA_LEFT ? parts : jinja_get_slice(run, parts, backward);
}

static jinja_value string_partition(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_text text = *call->self.text, separator = jinja_need_text(run, call->argument[0]);
    size_t cuts[4] = {[3] = text.length};
    if (!find_separator(run, text, &separator, call->variant, &cuts[1], &cuts[2]))
        cuts[1] = cuts[2] = call->variant == JINJA_LEFT ? text.length : 0;
    const jinja_value parts = jinja_new_list(run, JINJA_TUPLE, 3);
    for (size_t i = 0; i < 3; i++)
        jinja_list_add(
            run, parts.list,
            jinja_string_like(run, call->self, jinja_text_part(text, cuts[i], cuts[i + 1])));
    return parts;
}

static bool ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

jinja_value jinja_split_lines(jinja_run *run, jinja_text text, bool keep_ends)
{
    const jinja_value lines = jinja_new_list(run, JINJA_LIST, 0);
    size_t start = 0;
    jinja_spend(run, text.length / 2);
    for (size_t at = 0; at < text.length;) {
        const size_t end = at;
        const int32_t character = jinja_text_next(text, &at);
        if (!ends_line(character))
            continue;
        at += character == '\r' && at < text.length && text.bytes[at] == '\n';
        jinja_list_add(run, lines.list,
                       jinja_string(run, jinja_text_part(text, start, keep_ends ? at : end)));
        start = at;
    }
    if (start < text.length)
        jinja_list_add(run, lines.list,
                       jinja_string(run, jinja_text_part(text, start, text.length)));
    return lines;
}

static jinja_value string_split_lines(const jinja_call *call)
{
    return jinja_split_lines(call->run, *call->self.text, jinja_truth(call->argument[0]));
}

static jinja_value string_join(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list parts = jinja_iterate(run, call->argument[0]);
    const size_t start = run->length;
    for (size_t i = 0; i < parts.count; i++) {
        if (i)
            jinja_write(run, *call->self.text);
        jinja_write(run, jinja_need_text(run, parts.items[i]));
    }
    return jinja_string_like(run, call->self, jinja_take(run, start));
}

/* ---- Layout ---- */

jinja_text jinja_pad(jinja_run *run, jinja_text text, int64_t width, jinja_text fill, int sides)
{
    const int64_t count = (int64_t)jinja_text_count(run, text);
    if (width <= count)
        return text;
    const int64_t margin = width - count;
    int64_t left = sides == JINJA_LEFT ? margin : 0;
    if (sides == JINJA_BOTH) /* str.center puts an odd space on the left if the width is odd */
        left = margin / 2 + (margin & width & 1);
    const size_t start = run->length;
    jinja_write_repeated(run, fill, left);
    jinja_write(run, text);
    jinja_write_repeated(run, fill, margin - left);
    return jinja_take(run, start);
}

static jinja_value string_pad(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_text fill = call->argument[1].kind == JINJA_ABSENT
                                ? jinja_text_of(" ")
                                : jinja_need_text(run, call->argument[1]);
    if (jinja_text_count(run, fill) != 1)
        jinja_raise(run, "the fill must be one character");
    const int64_t width = jinja_need_integer(run, call->argument[0]);
    return jinja_string_like(run, call->self,
                             jinja_pad(run, *call->self.text, width, fill, call->variant));
}

static jinja_value string_zero_fill(const jinja_call *call)
{
    const int64_t width = jinja_need_integer(call->run, call->argument[0]);
    return jinja_string_like(call->run, call->self,
                             jinja_pad_with_zeros(call->run, *call->self.text, width));
}

static jinja_value string_format(const jinja_call *call)
{
    return jinja_format_braces(call->run, *call->self.text, call->all);
}

const jinja_builtin jinja_string_methods[] = {
    {"strip", string_strip, "chars", 0, JINJA_BOTH},
    {"lstrip", string_strip, "chars", 0, JINJA_LEFT},
    {"rstrip", string_strip, "chars", 0, JINJA_RIGHT},
    {"split", string_split, "sep maxsplit", 0, JINJA_LEFT},
    {"rsplit", string_split, "sep maxsplit", 0, JINJA_RIGHT},
    {"splitlines", string_split_lines, "keepends", 0, 0},
    {"partition", string_partition, "sep", 1, JINJA_LEFT},
    {"rpartition", string_partition, "sep", 1, JINJA_RIGHT},
    {"join", string_join, "iterable", 1, 0},
    {"startswith", string_has_affix, "prefix start end", 1, JINJA_LEFT},
    {"endswith", string_has_affix, "suffix start end", 1, JINJA_RIGHT},
    {"removeprefix", string_remove_affix, "prefix", 1, JINJA_LEFT},
    {"removesuffix", string_remove_affix, "suffix", 1, JINJA_RIGHT},
    {"find", string_find, "sub start end", 1, JINJA_LEFT},
    {"rfind", string_find, "sub start end", 1, JINJA_RIGHT},
    {"index", string_find, "sub start end", 1, JINJA_LEFT | MUST_FIND},
    {"rindex", string_find, "sub start end", 1, JINJA_RIGHT | MUST_FIND},
    {"count", string_count, "sub start end", 1, 0},
    {"replace", string_replace, "old new count", 2, 0},
    {"lower", string_case, "", 0, CASE_LOWER},
    {"upper", string_case, "", 0, CASE_UPPER},
    {"capitalize", string_case, "", 0, CASE_CAPITALIZE},
    {"title", string_case, "", 0, CASE_TITLE},
    {"islower", string_has_case, "", 0, CASE_LOWER},
    {"isupper", string_has_case, "", 0, CASE_UPPER},
    {"isspace", string_in_class, "", 0, CLASS_SPACE},
    {"isalpha", string_in_class, "", 0, CLASS_LETTER},
    {"isalnum", string_in_class, "", 0, CLASS_LETTER | CLASS_NUMERAL},
    {"isdigit", string_in_class, "", 0, CLASS_DIGIT},
    {"isdecimal", string_in_class, "", 0, CLASS_DIGIT},
    {"isnumeric", string_in_class, "", 0, CLASS_NUMERAL},
    {"isascii", string_in_class, "", 0, CLASS_ASCII},
    {"ljust", string_pad, "width fillchar", 1, JINJA_RIGHT},
    {"rjust", string_pad, "width fillchar", 1, JINJA_LEFT},
    {"center", string_pad, "width fillchar", 1, JINJA_BOTH},
    {"zfill", string_zero_fill, "width", 1, 0},
    {"format", string_format, NULL, 0, 0},
    {0},
};
