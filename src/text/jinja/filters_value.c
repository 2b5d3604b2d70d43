/* The filters that take one value: a string, a number, or anything. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/jinja/access.h"
#include "text/jinja/format.h"
#include "text/jinja/lexer.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

static jinja_value argument_or(const jinja_call *call, size_t index, jinja_value fallback)
{
    return call->argument[index].kind == JINJA_ABSENT ? fallback : call->argument[index];
}

static jinja_value filter_default(const jinja_call *call)
{
    const bool missing = call->self.kind == JINJA_UNDEFINED ||
                         (jinja_truth(call->argument[1]) && !jinja_truth(call->self));
    return missing ? argument_or(call, 0, jinja_string(call->run, jinja_text_of(""))) : call->self;
}

static jinja_value filter_attribute(const jinja_call *call)
{
    jinja_need_text(call->run, call->argument[0]);
    return jinja_get_own_attribute(call->run, call->self, call->argument[0]);
}

/* An indent is a string, or a count of spaces. */
static jinja_text indent_text(jinja_run *run, jinja_value indent)
{
    if (indent.kind == JINJA_STRING)
        return *indent.text;
    const size_t start = run->length;
    jinja_write_repeated(run, jinja_text_of(" "), jinja_need_integer(run, indent));
    return jinja_take(run, start);
}

static jinja_value filter_to_json(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_json_style style = {.ascii_only = jinja_truth(call->argument[0]),
                              .indented = jinja_is_given(call->argument[1]),
                              .sort_keys = jinja_truth(call->argument[3]),
                              .key_separator = jinja_text_of(": ")};
    style.item_separator = jinja_text_of(style.indented ? "," : ", ");
    if (style.indented)
        style.indent = indent_text(run, call->argument[1]);
    if (jinja_is_given(call->argument[2])) {
        const jinja_list separators = jinja_iterate(run, call->argument[2]);
        if (separators.count != 2)
            jinja_raise(run, "'separators' must be a pair");
        style.item_separator = jinja_need_text(run, separators.items[0]);
        style.key_separator = jinja_need_text(run, separators.items[1]);
    }
    const size_t start = run->length;
    jinja_print_json(run, call->self, &style);
    return jinja_string_taken(run, start);
}

/* ---- Strings ---- */

static jinja_value filter_string(const jinja_call *call)
{
    return jinja_to_string(call->run, call->self);
}

static jinja_value filter_safe(const jinja_call *call)
{
    jinja_value string = jinja_to_string(call->run, call->self);
    string.markup = true;
    return string;
}

static jinja_value filter_escape(const jinja_call *call)
{
    const bool forced = call->variant;
    jinja_value value = call->self;
    value.markup &= !forced;
    return jinja_escape(call->run, value);
}

static jinja_value filter_case(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_text text = jinja_change_case(run, jinja_to_text(run, call->self), call->variant);
    return call->variant == CASE_TITLE_WORDS ? jinja_string(run, text)
                                             : jinja_string_like(run, call->self, text);
}

static jinja_value filter_trim(const jinja_call *call)
{
    jinja_run *run = call->run;
    const bool given = jinja_is_given(call->argument[0]);
    const jinja_text characters =
        given ? jinja_need_text(run, call->argument[0]) : jinja_text_of("");
    const jinja_text text = jinja_to_text(run, call->self);
    return jinja_string_like(run, call->self,
                             jinja_text_strip(run, text, given ? &characters : NULL, JINJA_BOTH));
}

static jinja_value filter_replace(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_text text = jinja_to_text(run, call->self);
    const jinja_text old = jinja_to_text(run, call->argument[0]);
    const jinja_text replacement = jinja_to_text(run, call->argument[1]);
    const int64_t limit = jinja_integer_or(run, call->argument[2], -1);
    return jinja_string(run, jinja_replace(run, text, old, replacement, limit));
}

static jinja_value filter_center(const jinja_call *call)
{
    jinja_run *run = call->run;
    const int64_t width = jinja_need_integer(run, argument_or(call, 0, jinja_integer(80)));
    return jinja_string_like(
        run, call->self,
        jinja_pad(run, jinja_to_text(run, call->self), width, jinja_text_of(" "), JINJA_BOTH));
}

static jinja_value filter_indent(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_text indent = indent_text(run, argument_or(call, 0, jinja_integer(4)));
    const bool first = jinja_truth(call->argument[1]), blank = jinja_truth(call->argument[2]);
    const jinja_text ended =
        jinja_text_concat(run, jinja_need_text(run, call->self), jinja_text_of("\n"));
    const jinja_list *lines = jinja_split_lines(run, ended, false).list;
    const size_t start = run->length;
    for (size_t i = 0; i < lines->count; i++) {
        const jinja_text line = *lines->items[i].text;
        jinja_write_plain(run, i ? "\n" : "");
        if (i ? blank || line.length : first)
            jinja_write(run, indent);
        jinja_write(run, line);
    }
    return jinja_string_like(run, call->self, jinja_take(run, start));
}

static jinja_value filter_truncate(const jinja_call *call)
{
    jinja_run *run = call->run;
    const int64_t length = jinja_need_integer(run, argument_or(call, 0, jinja_integer(255)));
    const jinja_text end =
        jinja_need_text(run, argument_or(call, 2, jinja_string(run, jinja_text_of("..."))));
    const int64_t leeway = jinja_integer_or(run, call->argument[3], 5);
    const int64_t end_length = (int64_t)jinja_text_count(run, end);
    if (length < end_length || leeway < 0)
        jinja_raise(run, "'truncate' needs room for its ending, and a leeway of 0 or more");
    if ((int64_t)jinja_length(run, call->self) - leeway <= length)
        return call->self;
    jinja_text kept = jinja_need_text(run, call->self);
    kept.length = jinja_text_offset(run, kept, (size_t)(length - end_length));
    if (!jinja_truth(call->argument[1]))
        kept.length = size_min(kept.length, jinja_text_find_last(run, kept, jinja_text_of(" ")));
    return jinja_string_like(run, call->self, jinja_text_concat(run, kept, end));
}

static jinja_value filter_word_count(const jinja_call *call)
{
    const jinja_text text = jinja_to_text(call->run, call->self);
    int64_t count = 0;
    bool in_word = false;
    jinja_spend(call->run, text.length);
    for (size_t at = 0; at < text.length;) {
        const int32_t character = jinja_text_next(text, &at);
        const utf8proc_category_t category = utf8proc_category(character);
        const bool is_word =
            character == '_' ||
            (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) ||
            (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
        count += is_word && !in_word;
        in_word = is_word;
    }
    return jinja_integer(count);
}

static jinja_value filter_format(const jinja_call *call)
{
    jinja_arguments given = *call->all;
    if (given.positional.count && given.named.count)
        jinja_raise(call->run, "'format' takes named or unnamed arguments, but not both");
    const jinja_value values = given.named.count
                                   ? (jinja_value){.kind = JINJA_DICT, .dict = &given.named}
                                   : (jinja_value){.kind = JINJA_TUPLE, .list = &given.positional};
    return jinja_format_percent(call->run, jinja_to_text(call->run, call->self), values);
}

/* ---- Numbers ---- */

/* A terminated copy for strtod and strtoll, without outer space and the underscores between digits.
 * It is empty if it holds something that those functions accept and Python does not. */
static const char *number_spelling(jinja_run *run, jinja_text text, int base)
{
    text = jinja_text_strip(run, text, NULL, JINJA_BOTH);
    jinja_spend(run, text.length);
    char *copy = jinja_alloc(run, text.length + 1, 1), *end = copy;
    for (size_t at = 0; at < text.length; at++) {
        const char byte = text.bytes[at];
        if (!byte || byte == '(' || (base == 10 && (byte | 0x20) == 'x'))
            return "";
        if (byte != '_' || at == 0 || at + 1 == text.length ||
            jinja_digit_value(text.bytes[at - 1]) >= base ||
            jinja_digit_value(text.bytes[at + 1]) >= base)
            *end++ = byte;
    }
    return copy;
}

static bool to_float(jinja_run *run, jinja_value value, double *out)
{
    jinja_need_defined(run, value);
    if (jinja_is_number(value))
        *out = jinja_need_number(run, value);
    if (value.kind != JINJA_STRING)
        return jinja_is_number(value);
    const char *spelling = number_spelling(run, *value.text, 10);
    char *end;
    *out = strtod(spelling, &end);
    return *spelling && !*end;
}

static jinja_value filter_float(const jinja_call *call)
{
    double real;
    return to_float(call->run, call->self, &real) ? jinja_float(real)
                                                  : argument_or(call, 0, jinja_float(0));
}

static jinja_value filter_integer(const jinja_call *call)
{
    jinja_run *run = call->run;
    if (call->self.kind == JINJA_INTEGER || call->self.kind == JINJA_UNSIGNED)
        return call->self;
    const int64_t base = jinja_integer_or(run, call->argument[1], 10);
    if (call->self.kind == JINJA_STRING && base >= 2 && base <= 36) {
        const char *spelling = number_spelling(run, *call->self.text, (int)base);
        if (spelling[0] == '0' && (spelling[1] | 0x20) == (base == 2 ? 'b' : base == 8 ? 'o' : 0))
            spelling += 2;
        char *end;
        errno = 0;
        const long long integer = strtoll(spelling, &end, (int)base);
        if (*spelling && !*end && errno != ERANGE)
            return jinja_integer(integer);
    }
    double real;
    if (!to_float(run, call->self, &real) || isnan(real) ||
        (isinf(real) && call->self.kind == JINJA_STRING))
        return argument_or(call, 0, jinja_integer(0));
    return jinja_integer(jinja_truncate(run, real));
}

static jinja_value filter_absolute(const jinja_call *call)
{
    const double real = jinja_need_number(call->run, call->self);
    if (call->self.kind == JINJA_FLOAT)
        return jinja_float(fabs(real));
    return jinja_compute(call->run, JINJA_MULTIPLY, call->self, jinja_integer(real < 0 ? -1 : 1));
}

/* Python rounds the exact decimal value, ties to even, and so does printf. */
static double round_decimal(jinja_run *run, double real, int decimals)
{
    if (decimals < 0)
        return nearbyint(real / pow(10, -decimals)) * pow(10, -decimals);
    char digits[400];
    jinja_spend(run, sizeof digits);
    snprintf(digits, sizeof digits, "%.*f", decimals, real);
    return strtod(digits, NULL);
}

static jinja_value filter_round(const jinja_call *call)
{
    enum { MAX_DECIMALS = 22 }; /* the largest power of ten that a double holds exactly */
    jinja_run *run = call->run;
    const double real = jinja_need_number(run, call->self);
    const int64_t decimals = jinja_integer_or(run, call->argument[0], 0);
    const jinja_text method =
        jinja_need_text(run, argument_or(call, 1, jinja_string(run, jinja_text_of("common"))));
    if (decimals < -MAX_DECIMALS || decimals > MAX_DECIMALS)
        jinja_refuse(run, "'round' is limited to %d digits", MAX_DECIMALS);
    if (jinja_text_among(method, "ceil floor")) {
        const double scale = pow(10, (double)decimals);
        const double whole =
            jinja_text_is(method, "ceil") ? ceil(real * scale) : floor(real * scale);
        return jinja_float((double)jinja_truncate(run, whole) / scale);
    }
    if (!jinja_text_is(method, "common"))
        jinja_raise(run, "the method of 'round' must be common, ceil or floor");
    if (call->self.kind == JINJA_FLOAT)
        return jinja_float(round_decimal(run, real, (int)decimals));
    return jinja_integer(decimals >= 0
                             ? jinja_need_integer(run, call->self)
                             : jinja_truncate(run, round_decimal(run, real, (int)decimals)));
}

const jinja_builtin jinja_value_filters[] = {
    {"default", filter_default, "default_value boolean", 0, 0},
    {"d", filter_default, "default_value boolean", 0, 0},
    {"attr", filter_attribute, "name", 1, 0},
    {"tojson", filter_to_json, "ensure_ascii indent separators sort_keys", 0, 0},
    {"string", filter_string, "", 0, 0},
    {"safe", filter_safe, "", 0, 0},
    {"escape", filter_escape, "", 0, false},
    {"e", filter_escape, "", 0, false},
    {"forceescape", filter_escape, "", 0, true},
    {"lower", filter_case, "", 0, CASE_LOWER},
    {"upper", filter_case, "", 0, CASE_UPPER},
    {"capitalize", filter_case, "", 0, CASE_CAPITALIZE},
    {"title", filter_case, "", 0, CASE_TITLE_WORDS},
    {"trim", filter_trim, "chars", 0, 0},
    {"replace", filter_replace, "old new count", 2, 0},
    {"center", filter_center, "width", 0, 0},
    {"indent", filter_indent, "width first blank", 0, 0},
    {"truncate", filter_truncate, "length killwords end leeway", 0, 0},
    {"wordcount", filter_word_count, "", 0, 0},
    {"format", filter_format, NULL, 0, 0},
    {"float", filter_float, "default", 0, 0},
    {"int", filter_integer, "default base", 0, 0},
    {"abs", filter_absolute, "", 0, 0},
    {"round", filter_round, "precision method", 0, 0},
    {0},
};
