#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/jinja/operators.h"

enum { DOUBLE_DIGITS = 17, STEPS_PER_CONVERSION = 16 };

/* Whether a number in "%e" form reads back as `real`. Below a power of two the doubles lie closer
 * together, so there the nearest decimal can miss while the next one up does not. */
static bool adjust_to_read_back(char *text, double real)
{
    if (strtod(text, NULL) == real)
        return true;
    char *last_digit = strchr(text, 'e') - 1;
    int exponent;
    if (fabs(frexp(real, &exponent)) != 0.5 || *last_digit == '9')
        return false;
    ++*last_digit;
    return strtod(text, NULL) == real;
}

/* The fewest digits that read back as `real`, with an exponent only outside [1e-4, 1e16). */
static void print_float(jinja_run *run, double real)
{
    if (!isfinite(real)) {
        jinja_write_plain(run, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    char text[48];
    int decimals = -1;
    do {
        jinja_spend(run, 4 * STEPS_PER_CONVERSION);
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (decimals < DOUBLE_DIGITS - 1 && !adjust_to_read_back(text, real));
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    jinja_write_plain(run, text);
}

static void print_integer(jinja_run *run, jinja_value value)
{
    char text[24];
    jinja_spend(run, STEPS_PER_CONVERSION);
    if (value.kind == JINJA_UNSIGNED)
        snprintf(text, sizeof text, "%" PRIu64, value.large);
    else
        snprintf(text, sizeof text, "%" PRId64, value.integer);
    jinja_write_plain(run, text);
}

/* ---- Escapes ---- */

typedef struct {
    char text[16]; /* empty where a character stands for itself */
} escape;

/* An escape has the label of the character that it spells. */
static void write_escaped(jinja_run *run, jinja_text text, escape (*spell)(int32_t, int),
                          int option)
{
    size_t written = 0;
    jinja_spend(run, text.length / 2);
    for (size_t at = 0; at < text.length;) {
        const size_t start = at;
        const escape spelled = spell(jinja_text_next(text, &at), option);
        if (!spelled.text[0])
            continue;
        jinja_write(run, jinja_text_part(text, written, start));
        jinja_write_labelled(run, spelled.text, strlen(spelled.text), jinja_label_at(text, start));
        written = at;
    }
    jinja_write(run, jinja_text_part(text, written, text.length));
}

static escape spell_code(char letter, int n_digits, int32_t code)
{
    escape spelled = {{'\\', letter}};
    for (int i = 0; i < n_digits; i++)
        spelled.text[2 + i] = "0123456789abcdef"[(code >> 4 * (n_digits - 1 - i)) & 15];
    return spelled;
}

static bool is_printable(int32_t character)
{
    if (character < 0x7F)
        return character >= ' ';
    const utf8proc_category_t category = utf8proc_category(character);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

static escape spell_python(int32_t character, int quote)
{
    if (character == quote || character == '\\')
        return (escape){{'\\', (char)character}};
    if (is_printable(character))
        return (escape){""};
    if (character == '\n' || character == '\r' || character == '\t')
        return (escape){{'\\', character == '\n' ? 'n' : character == '\r' ? 'r' : 't'}};
    if (character < 0x100)
        return spell_code('x', 2, character);
    return character < 0x10000 ? spell_code('u', 4, character) : spell_code('U', 8, character);
}

static escape spell_json(int32_t character, int ascii_only)
{
    if (character == '"' || character == '\\')
        return (escape){{'\\', (char)character}};
    if (character >= ' ' && (character < 0x7F || !ascii_only))
        return (escape){""};
    if (character >= '\b' && character <= '\r' && character != '\v')
        return (escape){{'\\', "btnvfr"[character - '\b']}};
    if (character < 0x10000)
        return spell_code('u', 4, character);
    escape pair = spell_code('u', 4, 0xD800 + ((character - 0x10000) >> 10));
    const escape low = spell_code('u', 4, 0xDC00 + (character & 0x3FF));
    memcpy(pair.text + strlen(pair.text), low.text, strlen(low.text) + 1);
    return pair;
}

static escape spell_html(int32_t character, int unused)
{
    (void)unused;
    switch (character) {
    case '&':
        return (escape){"&amp;"};
    case '<':
        return (escape){"&lt;"};
    case '>':
        return (escape){"&gt;"};
    case '\'':
        return (escape){"&#39;"};
    case '"':
        return (escape){"&#34;"};
    default:
        return (escape){""};
    }
}

jinja_value jinja_escape(jinja_run *run, jinja_value value)
{
    if (value.markup)
        return value;
    const size_t start = run->length;
    write_escaped(run, jinja_to_text(run, value), spell_html, 0);
    jinja_value escaped = jinja_string_taken(run, start);
    escaped.markup = true;
    return escaped;
}

/* ---- str and repr ---- */

static void repr_string(jinja_run *run, jinja_value value)
{
    const jinja_text text = *value.text;
    const bool doubled =
        memchr(text.bytes, '\'', text.length) && !memchr(text.bytes, '"', text.length);
    const char *quote = doubled ? "\"" : "'";
    jinja_write_plain(run, value.markup ? "Markup(" : "");
    jinja_write_plain(run, quote);
    write_escaped(run, text, spell_python, *quote);
    jinja_write_plain(run, quote);
    jinja_write_plain(run, value.markup ? ")" : "");
}

static void repr_items(jinja_run *run, const char *open, const jinja_list *list, const char *close)
{
    jinja_write_plain(run, open);
    for (size_t i = 0; i < list->count; i++) {
        jinja_write_plain(run, i ? ", " : "");
        jinja_print_repr(run, list->items[i]);
    }
    jinja_write_plain(run, close);
}

static void repr_entries(jinja_run *run, const char *open, const jinja_dict *dict,
                         const char *close)
{
    jinja_write_plain(run, open);
    for (size_t i = 0; i < dict->count; i++) {
        jinja_write_plain(run, i ? ", " : "");
        jinja_print_repr(run, dict->entries[i].key);
        jinja_write_plain(run, ": ");
        jinja_print_repr(run, dict->entries[i].value);
    }
    jinja_write_plain(run, close);
}

static void repr_range(jinja_run *run, const jinja_list *list)
{
    jinja_value bounds[] = {jinja_integer(list->range.start), jinja_integer(list->range.stop),
                            jinja_integer(list->range.step)};
    repr_items(run, "range(",
               &(jinja_list){.items = bounds, .count = list->range.step == 1 ? 2 : 3}, ")");
}

void jinja_print_repr(jinja_run *run, jinja_value value)
{
    jinja_enter(run);
    switch (value.kind) {
    case JINJA_UNDEFINED:
        jinja_write_plain(run, "Undefined");
        break;
    case JINJA_NONE:
        jinja_write_plain(run, "None");
        break;
    case JINJA_BOOLEAN:
        jinja_write_plain(run, value.integer ? "True" : "False");
        break;
    case JINJA_INTEGER:
    case JINJA_UNSIGNED:
        print_integer(run, value);
        break;
    case JINJA_FLOAT:
        print_float(run, value.real);
        break;
    case JINJA_STRING:
        repr_string(run, value);
        break;
    case JINJA_LIST:
        repr_items(run, "[", value.list, "]");
        break;
    case JINJA_TUPLE:
        repr_items(run, "(", value.list, value.list->count == 1 ? ",)" : ")");
        break;
    case JINJA_RANGE:
        repr_range(run, value.list);
        break;
    case JINJA_VIEW:
        jinja_write_plain(run, jinja_type_name(value));
        repr_items(run, "([", value.list, "])");
        break;
    case JINJA_DICT:
        repr_entries(run, "{", value.dict, "}");
        break;
    case JINJA_NAMESPACE:
        repr_entries(run, "<Namespace {", value.dict, "}>");
        break;
    default: /* Python shows an address for most of these */
        jinja_write_plain(run, "<");
        jinja_write_plain(run, jinja_type_name(value));
        jinja_write_plain(run, ">");
    }
    jinja_leave(run);
}

void jinja_print(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        jinja_write(run, *value.text);
    else if (value.kind != JINJA_UNDEFINED)
        jinja_print_repr(run, value);
}

jinja_text jinja_to_text(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return *value.text;
    const size_t start = run->length;
    jinja_print(run, value);
    return jinja_take(run, start);
}

jinja_value jinja_to_string(jinja_run *run, jinja_value value)
{
    return value.kind == JINJA_STRING ? value : jinja_string(run, jinja_to_text(run, value));
}

/* ---- JSON ---- */

static void json_value(jinja_run *run, jinja_value value, const jinja_json_style *style, int level);

static void json_new_line(jinja_run *run, const jinja_json_style *style, int level)
{
    if (!style->indented)
        return;
    jinja_write_plain(run, "\n");
    jinja_write_repeated(run, style->indent, level);
}

static void json_key(jinja_run *run, jinja_value key, const jinja_json_style *style)
{
    if (key.kind < JINJA_NONE || key.kind > JINJA_STRING)
        jinja_raise(run, "a '%s' cannot be a key in JSON", jinja_type_name(key));
    const char *quote = key.kind == JINJA_STRING ? "" : "\"";
    jinja_write_plain(run, quote);
    json_value(run, key, style, 0);
    jinja_write_plain(run, quote);
    jinja_write(run, style->key_separator);
}

static void json_container(jinja_run *run, jinja_value value, const jinja_json_style *style,
                           int level)
{
    const bool is_object = value.kind == JINJA_DICT;
    const size_t count = jinja_length(run, value);
    jinja_entry *entries = is_object ? value.dict->entries : NULL;
    if (is_object && style->sort_keys) {
        entries =
            memcpy(jinja_alloc(run, count, sizeof *entries), entries, count * sizeof *entries);
        jinja_sort(run, entries, count, false);
    }
    jinja_write_plain(run, is_object ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        if (i)
            jinja_write(run, style->item_separator);
        json_new_line(run, style, level + 1);
        if (is_object)
            json_key(run, entries[i].key, style);
        json_value(run, is_object ? entries[i].value : value.list->items[i], style, level + 1);
    }
    if (count)
        json_new_line(run, style, level);
    jinja_write_plain(run, is_object ? "}" : "]");
}

static void json_value(jinja_run *run, jinja_value value, const jinja_json_style *style, int level)
{
    jinja_enter(run);
    if (value.kind == JINJA_NONE) {
        jinja_write_plain(run, "null");
    } else if (value.kind == JINJA_BOOLEAN) {
        jinja_write_plain(run, value.integer ? "true" : "false");
    } else if (value.kind == JINJA_FLOAT && !isfinite(value.real)) {
        jinja_write_plain(run, isnan(value.real) ? "NaN"
                               : value.real < 0  ? "-Infinity"
                                                 : "Infinity");
    } else if (jinja_is_number(value)) {
        jinja_print_repr(run, value);
    } else if (value.kind == JINJA_STRING) {
        jinja_write_plain(run, "\"");
        write_escaped(run, *value.text, spell_json, style->ascii_only);
        jinja_write_plain(run, "\"");
    } else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT) {
        json_container(run, value, style, level);
    } else {
        jinja_raise_type(run, value, "a value that JSON can hold");
    }
    jinja_leave(run);
}

void jinja_print_json(jinja_run *run, jinja_value value, const jinja_json_style *style)
{
    json_value(run, value, style, 0);
}
