#include "text/jinja/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/jinja/access.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

enum { MAX_PRECISION = 100, MAX_FLOAT_DIGITS = 310 };

typedef struct {
    jinja_text fill;
    char align; /* '<', '>' or '^' */
    char sign;  /* what stands before a positive number: '+', ' ' or nothing */
    bool zeros;
    int64_t width, precision; /* negative if not given */
    char type;
} field;

typedef struct {
    jinja_text text;
    size_t at;
} cursor;

/* Takes the next byte and returns it, if it is one of `choices`. */
static char take(cursor *in, const char *choices)
{
    if (in->at == in->text.length || !in->text.bytes[in->at] ||
        !strchr(choices, in->text.bytes[in->at]))
        return '\0';
    return in->text.bytes[in->at++];
}

/* Negative if there are no digits. A larger count than any text can have is capped. */
static int64_t take_count(cursor *in)
{
    int64_t count = -1;
    for (char digit; (digit = take(in, "0123456789"));)
        if (count <= (int64_t)JINJA_MAX_TEXT)
            count = (count < 0 ? 0 : count) * 10 + digit - '0';
    return count;
}

static jinja_text take_until(cursor *in, const char *stops)
{
    const size_t start = in->at;
    while (in->at < in->text.length &&
           (!in->text.bytes[in->at] || !strchr(stops, in->text.bytes[in->at])))
        in->at++;
    return jinja_text_part(in->text, start, in->at);
}

static void take_sizes(cursor *in, field *out)
{
    out->width = take_count(in);
    out->precision = -1;
    if (take(in, ".") && (out->precision = take_count(in)) < 0)
        out->precision = 0;
}

static _Noreturn void refuse_pattern(jinja_run *run, jinja_text pattern)
{
    jinja_refuse(run, "the format '%.*s' is malformed or not supported", JINJA_SHOWN(pattern));
}

jinja_text jinja_pad_with_zeros(jinja_run *run, jinja_text number, int64_t width)
{
    const bool has_sign = number.length && (number.bytes[0] == '-' || number.bytes[0] == '+');
    const jinja_text digits = jinja_text_part(number, has_sign, number.length);
    return jinja_text_concat(
        run, jinja_text_part(number, 0, has_sign),
        jinja_pad(run, digits, width > 0 ? width - has_sign : 0, jinja_text_of("0"), JINJA_LEFT));
}

static void write_magnitude(jinja_run *run, jinja_value value, const field *format)
{
    char digits[MAX_FLOAT_DIGITS + MAX_PRECISION + 8];
    if (format->precision > MAX_PRECISION)
        jinja_refuse(run, "a precision is limited to %d digits", MAX_PRECISION);
    const int precision = format->precision < 0 ? 6 : (int)format->precision;
    const double real = fabs(jinja_need_number(run, value));
    jinja_spend(run, sizeof digits);
    if (format->type == 'f') {
        snprintf(digits, sizeof digits, "%.*f", precision, real);
    } else if (format->type == 'e') {
        snprintf(digits, sizeof digits, "%.*e", precision, real);
    } else if (format->type == 'g') {
        snprintf(digits, sizeof digits, "%.*g", precision, real);
    } else {
        const int64_t integer = jinja_need_integer(run, value);
        snprintf(digits, sizeof digits,
                 format->type == 'x'   ? "%.*" PRIx64
                 : format->type == 'X' ? "%.*" PRIX64
                 : format->type == 'o' ? "%.*" PRIo64
                                       : "%.*" PRIu64,
                 format->precision > 0 ? precision : 1,
                 integer < 0 ? -(uint64_t)integer : (uint64_t)integer);
    }
    jinja_write_plain(run, digits);
}

/* The types 's' and 'r' stand for str and repr, of any value. */
static void write_field(jinja_run *run, jinja_value value, const field *format)
{
    const size_t start = run->length;
    const bool is_text = format->type == 's' || format->type == 'r';
    if (is_text) {
        (format->type == 's' ? jinja_print : jinja_print_repr)(run, value);
    } else {
        const double real = jinja_need_number(run, value);
        const char sign = signbit(real) && !isnan(real) ? '-' : format->sign;
        if (sign)
            jinja_write_character(run, sign, 0);
        write_magnitude(run, value, format);
    }
    jinja_text text = jinja_take(run, start);
    if (is_text && format->precision >= 0)
        text = jinja_text_part(text, 0, jinja_text_offset(run, text, (size_t)format->precision));
    if (format->zeros)
        text = jinja_pad_with_zeros(run, text, format->width);
    const int64_t margin = format->width - (int64_t)jinja_text_count(run, text);
    const int64_t left = format->align == '<' ? 0 : format->align == '^' ? margin / 2 : margin;
    jinja_write_repeated(run, format->fill, left);
    jinja_write(run, text);
    jinja_write_repeated(run, format->fill, margin - left);
}

/* ---- pattern % values ---- */

static field take_percent_field(jinja_run *run, cursor *in)
{
    field format = {.fill = jinja_text_of(" "), .align = '>'};
    for (char flag; (flag = take(in, "-+ 0"));) {
        if (flag == '-')
            format.align = '<';
        else if (flag == '0')
            format.zeros = true;
        else if (format.sign != '+')
            format.sign = flag;
    }
    take_sizes(in, &format);
    if (!(format.type = take(in, "srdixXofeg")))
        refuse_pattern(run, in->text);
    format.zeros &= format.align == '>' && !strchr("sr", format.type);
    return format;
}

jinja_value jinja_format_percent(jinja_run *run, jinja_text pattern, jinja_value values)
{
    const size_t start = run->length, count = values.kind == JINJA_TUPLE ? values.list->count : 1;
    size_t n_used = 0;
    jinja_spend(run, pattern.length);
    for (cursor in = {pattern, 0}; jinja_write(run, take_until(&in, "%")), take(&in, "%");) {
        if (take(&in, "%")) {
            jinja_write(run, jinja_text_part(pattern, in.at - 1, in.at));
            continue;
        }
        jinja_value value = {0};
        if (take(&in, "(")) {
            const jinja_value key = jinja_string(run, take_until(&in, ")"));
            if (take(&in, ")") && values.kind == JINJA_DICT)
                value = jinja_dict_get(run, values.dict, key);
        } else if (n_used++ < count) {
            value = values.kind == JINJA_TUPLE ? values.list->items[n_used - 1] : values;
        }
        if (value.kind == JINJA_ABSENT)
            jinja_raise(run, "a value is missing for the format '%.*s'", JINJA_SHOWN(pattern));
        const field format = take_percent_field(run, &in);
        if (value.kind == JINJA_FLOAT && strchr("di", format.type))
            value = jinja_integer(jinja_truncate(run, value.real));
        write_field(run, value, &format);
    }
    /* Python excuses a value that it could have taken for a mapping. */
    const bool like_mapping = values.kind == JINJA_DICT || values.kind == JINJA_LIST ||
                              values.kind == JINJA_RANGE || values.kind == JINJA_UNDEFINED;
    if (n_used < count && !like_mapping)
        jinja_raise(run, "too many values for the format '%.*s'", JINJA_SHOWN(pattern));
    return jinja_string_taken(run, start);
}

/* ---- pattern.format(arguments) ---- */

static jinja_value index_or_name(jinja_run *run, jinja_text text)
{
    cursor in = {text, 0};
    const int64_t index = take_count(&in);
    return index >= 0 && in.at == text.length ? jinja_integer(index) : jinja_string(run, text);
}

static jinja_value take_brace_value(jinja_run *run, cursor *in, const jinja_arguments *arguments,
                                    size_t *n_automatic)
{
    const jinja_text name = take_until(in, ".[!:}");
    const jinja_value key =
        name.length ? index_or_name(run, name) : jinja_integer((int64_t)(*n_automatic)++);
    jinja_value value = jinja_dict_get(run, &arguments->named, key);
    if (key.kind == JINJA_INTEGER && (size_t)key.integer < arguments->positional.count)
        value = arguments->positional.items[key.integer];
    if (value.kind == JINJA_ABSENT)
        jinja_raise(run, "a value is missing for the format '%.*s'", JINJA_SHOWN(in->text));
    for (char step; (step = take(in, ".["));) {
        if (step == '.') {
            value = jinja_get_attribute(run, value, jinja_string(run, take_until(in, ".[!:}")));
        } else {
            value = jinja_get_item(run, value, index_or_name(run, take_until(in, "]")));
            take(in, "]");
        }
    }
    if (take(in, "!")) {
        const char conversion = take(in, "sr");
        if (!conversion)
            refuse_pattern(run, in->text);
        const size_t start = run->length;
        (conversion == 's' ? jinja_print : jinja_print_repr)(run, value);
        value = jinja_string_taken(run, start);
    }
    return value;
}

static field parse_brace_field(jinja_run *run, jinja_text specification, jinja_value value)
{
    const bool is_number = jinja_is_number(value);
    if (!is_number && value.kind != JINJA_STRING)
        jinja_raise_type(run, value, "a string or a number to format");
    field format = {.fill = jinja_text_of(" ")};
    cursor in = {specification, 0};
    jinja_text_next(specification, &in.at);
    if ((format.align = take(&in, "<>^"))) {
        format.fill = jinja_text_part(specification, 0, in.at - 1);
    } else {
        in.at = 0;
        format.align = take(&in, "<>^");
    }
    format.sign = is_number ? take(&in, "+ ") : '\0';
    format.zeros = take(&in, "0");
    take_sizes(&in, &format);
    format.type = take(&in, is_number ? "dxXofeg" : "s");
    const bool is_bare_float = !format.type && value.kind == JINJA_FLOAT;
    if (in.at < specification.length || (format.zeros && (format.align || !is_number)) ||
        (is_bare_float && (format.precision >= 0 || format.sign)))
        refuse_pattern(run, specification);
    if (!format.type)
        format.type = jinja_is_integer(value) ? 'd' : 's';
    if (format.precision >= 0 && strchr("dxXo", format.type))
        jinja_raise(run, "an integer format takes no precision");
    if (!format.align)
        format.align = is_number ? '>' : '<';
    return format;
}

jinja_value jinja_format_braces(jinja_run *run, jinja_text pattern,
                                const jinja_arguments *arguments)
{
    const size_t start = run->length;
    size_t n_automatic = 0;
    jinja_spend(run, pattern.length);
    for (cursor in = {pattern, 0};;) {
        jinja_write(run, take_until(&in, "{}"));
        const char brace[] = {take(&in, "{}"), '\0'};
        if (!brace[0])
            return jinja_string_taken(run, start);
        if (take(&in, brace)) {
            jinja_write(run, jinja_text_part(pattern, in.at - 1, in.at));
            continue;
        }
        if (brace[0] == '}')
            refuse_pattern(run, pattern);
        const jinja_value value = take_brace_value(run, &in, arguments, &n_automatic);
        const jinja_text specification = take(&in, ":") ? take_until(&in, "{}") : jinja_text_of("");
        if (!take(&in, "}"))
            refuse_pattern(run, pattern);
        if (specification.length) {
            const field format = parse_brace_field(run, specification, value);
            write_field(run, value, &format);
        } else {
            jinja_print(run, value);
        }
    }
}
