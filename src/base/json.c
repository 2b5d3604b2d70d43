#include "base/json.h"

#include <string.h>

#include "base/file.h"
#include "base/size.h"

/* Counts the brackets that open an object or an array. */
static size_t count_brackets(const char *text, size_t length)
{
    size_t brackets = 0;
    bool quoted = false;
    for (size_t i = 0; i < length; i++) {
        if (quoted && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            quoted = !quoted;
        else
            brackets += !quoted && (text[i] == '[' || text[i] == '{');
    }
    return brackets;
}

static size_t line_of(const char *text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += text[i] == '\n';
    return line;
}

weir_status json_parse(const char *text, size_t length, const char *name, json_object **out,
                       weir_error *why)
{
    if (length == 0)
        return status_fail(why, WEIR_BAD_FILE, "%s: empty, where JSON was expected", name);
    STATUS_TRY(file_refuse_pointer(name, text, length, why));
    if (length > JSON_MAX_BYTES || count_brackets(text, length) > JSON_MAX_BRACKETS)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: JSON is limited to %s and %d objects and arrays", name,
                           size_format(JSON_MAX_BYTES).text, JSON_MAX_BRACKETS);
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener)
        return status_no_memory(why, name);
    json_object *value = json_tokener_parse_ex(tokener, text, (int)length);
    const size_t end = json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        value = json_tokener_parse_ex(tokener, "", 1); /* says that the text has ended */
    const enum json_tokener_error error = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    if (error == json_tokener_success && end >= length) {
        *out = value;
        return WEIR_OK;
    }
    json_object_put(value);
    if (error == json_tokener_error_depth)
        return status_fail(why, WEIR_UNSUPPORTED, "%s: JSON nests deeper than the limit of %d",
                           name, JSON_MAX_DEPTH);
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: not valid JSON at line %zu (%s); it must be one whole value, in UTF-8",
                       name, line_of(text, size_min(end, length)),
                       error ? json_tokener_error_desc(error) : "text follows the value");
}

weir_status json_parse_file(const char *path, json_object **out, weir_error *why)
{
    strbuf text = {0};
    weir_status status = file_read_text(path, JSON_MAX_BYTES, &text, why);
    if (status == WEIR_OK)
        status = json_parse(text.bytes, text.length, path, out, why);
    strbuf_free(&text);
    return status;
}

json_object *json_member(const json_object *object, const char *key)
{
    json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return value;
}

json_object *json_member_of_type(const json_object *object, const char *key, json_type type)
{
    json_object *value = json_member(object, key);
    return json_object_is_type(value, type) ? value : NULL;
}

const char *json_text(const json_object *object, const char *key, const char *fallback)
{
    json_object *value = json_member_of_type(object, key, json_type_string);
    return value ? json_object_get_string(value) : fallback;
}

int64_t json_integer(const json_object *object, const char *key, int64_t fallback)
{
    const json_object *value = json_member_of_type(object, key, json_type_int);
    return value ? json_object_get_int64(value) : fallback;
}

bool json_is_number(const json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           json_object_is_type(value, json_type_double);
}

double json_number(const json_object *object, const char *key, double fallback)
{
    const json_object *value = json_member(object, key);
    return json_is_number(value) ? json_object_get_double(value) : fallback;
}

bool json_flag(const json_object *object, const char *key, bool fallback)
{
    const json_object *value = json_member_of_type(object, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : fallback;
}

size_t json_count(const json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}
