/* Reading a schema's keywords, and saying where one is at fault. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "base/strbuf.h"
#include "text/grammar/compiler.h"
#include "text/tokenizer/unicode.h"

#define MAX_BYTES (32 * MIB)

/* Appends the way from `from` to `target`, if there is one. */
static bool find_path(strbuf *path, json_object *from, const json_object *target)
{
    const size_t length = path->length;
    if (from == target)
        return true;
    for (size_t i = 0; i < json_count(from); i++) {
        strbuf_printf(path, "/%zu", i);
        if (find_path(path, json_object_array_get_idx(from, i), target))
            return true;
        strbuf_truncate(path, length);
    }
    if (!json_object_is_type(from, json_type_object))
        return false;
    json_object_object_foreach(from, key, member)
    {
        strbuf_printf(path, "/%s", key);
        if (find_path(path, member, target))
            return true;
        strbuf_truncate(path, length);
    }
    return false;
}

void compile_fail(compiler *c, weir_status status, json_object *schema, const char *keyword,
                  const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    strbuf path = {.budget = c->scratch.budget};
    strbuf_append_text(&path, "#");
    if (schema)
        find_path(&path, c->root, schema);
    const char *where = path.failed ? "#" : path.bytes;
    const int length = (int)unicode_valid_prefix(where, size_min(strlen(where), 400));
    if (keyword)
        status_write(c->why, "schema: \"%s\" at %.*s %s", keyword, length, where, cause);
    else
        status_write(c->why, "schema: %.*s %s", length, where, cause);
    strbuf_free(&path);
    c->status = status;
    longjmp(c->stop, 1);
}

void compile_spend(compiler *c, size_t steps)
{
    c->effort -= (int64_t)steps;
    if (c->effort < 0 || c->kept->bytes + c->scratch.bytes > MAX_BYTES)
        compile_fail(c, WEIR_UNSUPPORTED, NULL, NULL,
                     "is past the limits on the work and the memory (%s) of compiling it; use "
                     "fewer combinations of anyOf, oneOf and allOf",
                     size_format(MAX_BYTES).text);
}

json_object *compile_keyword(compiler *c, json_object *schema, const char *keyword, json_type type)
{
    json_object *value = json_member(schema, keyword);
    const bool numeric = type == json_type_double;
    if (!value || (numeric ? json_is_number(value) && !isnan(json_object_get_double(value))
                           : json_object_is_type(value, type)))
        return value;
    compile_refuse(c, WEIR_BAD_ARGUMENT, schema, keyword, "must be a JSON %s",
                   numeric ? "number" : json_type_to_name(type));
    return NULL;
}

static uint32_t read_count(compiler *c, json_object *schema, const char *keyword, uint32_t fallback)
{
    json_object *value = compile_keyword(c, schema, keyword, json_type_double);
    if (!value)
        return fallback;
    const double count = json_object_get_double(value);
    if (count >= 0 && count == floor(count))
        return count < GRAMMAR_UNBOUNDED ? (uint32_t)count : GRAMMAR_UNBOUNDED;
    compile_refuse(c, WEIR_BAD_ARGUMENT, schema, keyword, "is %g; it must be a count", count);
    return fallback;
}

void compile_counts(compiler *c, const demand *wanted, const char *min_keyword,
                    const char *max_keyword, uint32_t *min, uint32_t *max)
{
    *min = 0;
    *max = GRAMMAR_UNBOUNDED;
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        *min = size_max(*min, read_count(c, wanted->schemas[i], min_keyword, *min));
        *max = size_min(*max, read_count(c, wanted->schemas[i], max_keyword, *max));
    }
}

bool compile_allows_all(json_object *schema)
{
    if (json_object_is_type(schema, json_type_object))
        return json_object_object_length(schema) == 0;
    return json_object_is_type(schema, json_type_boolean) && json_object_get_boolean(schema);
}

void compile_refuse_keywords(compiler *c, const demand *wanted, const char *const *keywords)
{
    for (; *keywords; keywords++)
        for (size_t i = 0; i < wanted->n_schemas; i++)
            if (json_member(wanted->schemas[i], *keywords))
                compile_refuse(c, WEIR_UNSUPPORTED, wanted->schemas[i], *keywords,
                               "is not supported; remove it, and check the reply for it instead");
}

grammar_text compile_text(compiler *c, json_object *schema, const char *keyword, const char *bytes,
                          size_t length)
{
    compile_spend(c, 1 + length / 8);
    if (unicode_valid_prefix(bytes, length) < length)
        compile_fail(c, WEIR_BAD_ARGUMENT, schema, keyword, "has text that is not valid UTF-8");
    return (grammar_text){bytes, length};
}

grammar_text compile_string(compiler *c, json_object *schema, const char *keyword,
                            json_object *string)
{
    return compile_text(c, schema, keyword, json_object_get_string(string),
                        json_object_get_string_len(string));
}

void compile_choices(compiler *c, grammar_text *texts, size_t n_texts, grammar_strings *strings)
{
    *strings = (grammar_strings){0};
    if (n_texts == 0)
        return;
    qsort(texts, n_texts, sizeof *texts, grammar_text_compare);
    grammar_text *choices = grammar_alloc(c->kept, n_texts, sizeof *choices);
    for (size_t i = 0; i < n_texts; i++) {
        if (i && grammar_text_compare(&texts[i - 1], &texts[i]) == 0)
            continue;
        char *copy = grammar_alloc(c->kept, texts[i].length + 1, 1);
        memcpy(copy, texts[i].bytes, texts[i].length);
        choices[strings->n_choices++] = (grammar_text){copy, texts[i].length};
        compile_spend(c, 8);
    }
    strings->choices = choices;
}
