#include "base/json.h"

#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/size.h"

size_t json_tree_bytes(const char *text, size_t length)
{
    size_t bytes = 2 * length; /* a string passes through the parser's own buffer */
    /* json-c also takes comments and single quotes. After one, a quote may not open a string. */
    bool quoted = false, plain = true;
    for (size_t i = 0; i < length; i++) {
        const char c = text[i];
        if (quoted && c == '\\')
            i++;
        else if (c == '"')
            quoted = plain && !quoted;
        else if (quoted)
            continue;
        else if (c == '/' || c == '\'')
            plain = false;
        else
            bytes += c == '{'   ? JSON_OBJECT_BYTES + JSON_VALUE_BYTES
                     : c == '[' ? JSON_ARRAY_BYTES + JSON_VALUE_BYTES
                     : c == ',' ? JSON_VALUE_BYTES
                     : c == ':' ? JSON_KEY_BYTES
                                : 0;
    }
    return bytes;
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
    if (length > JSON_MAX_BYTES || json_tree_bytes(text, length) > JSON_MAX_TREE_BYTES)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: JSON is limited to %s, and to as many values as take %s in memory",
                           name, size_format(JSON_MAX_BYTES).text,
                           size_format(JSON_MAX_TREE_BYTES).text);
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener)
        return status_no_memory(why, name);
    errno = 0;
    json_object *value = json_tokener_parse_ex(tokener, text, (int)length);
    const size_t end = json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        value = json_tokener_parse_ex(tokener, "", 1); /* says that the text has ended */
    const enum json_tokener_error error = json_tokener_get_error(tokener);
    const bool lacked_memory = errno == ENOMEM; /* json-c 0.16 has no error of its own for that */
    json_tokener_free(tokener);
    if (error == json_tokener_success && end >= length) {
        *out = value;
        return WEIR_OK;
    }
    json_object_put(value);
    if (lacked_memory)
        return status_no_memory(why, name);
    if (error == json_tokener_error_depth)
        return status_fail(why, WEIR_UNSUPPORTED, "%s: JSON nests deeper than the limit of %d",
                           name, JSON_MAX_DEPTH);
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: not valid JSON at line %zu (%s); it must be one whole value, in UTF-8",
                       name, line_of(text, size_min(end, length)),
                       error ? json_tokener_error_desc(error) : "text follows the value");
}

weir_status json_read_file(const char *path, strbuf *out, weir_error *why)
{
    file_handle file; /* a pipe or a terminal would be waited for without end */
    STATUS_TRY(file_open(&file, NULL, path, NULL, why));
    file_close(&file);
    return file_read_text(path, JSON_MAX_BYTES, out, why);
}

weir_status json_parse_file(const char *path, json_object **out, weir_error *why)
{
    strbuf text = {0};
    weir_status status = json_read_file(path, &text, why);
    if (status == WEIR_OK)
        status = json_parse(text.bytes, text.length, path, out, why);
    strbuf_free(&text);
    return status;
}

/* json-c keeps what it has printed for as long as the value lives, so this takes one to release. */
static bool stream_copy(json_object *copy, size_t n_trimmed, json_sink sink, void *context)
{
    size_t length;
    const char *text =
        copy ? json_object_to_json_string_length(copy, JSON_C_TO_STRING_PLAIN, &length) : NULL;
    const bool taken = text && sink(context, text + n_trimmed, length - 2 * n_trimmed);
    json_object_put(copy);
    return taken;
}

static bool stream_text(const char *text, size_t length, json_sink sink, void *context)
{
    enum { PIECE = 4096 };
    bool going = sink(context, "\"", 1);
    for (size_t at = 0; going && at < length; at += PIECE)
        going =
            stream_copy(json_object_new_string_len(text + at, (int)size_min(PIECE, length - at)), 1,
                        sink, context);
    return going && sink(context, "\"", 1);
}

bool json_stream(json_object *value, json_sink sink, void *context)
{
    if (!value)
        return sink(context, "null", 4);
    if (json_object_is_type(value, json_type_string))
        return stream_text(json_object_get_string(value), (size_t)json_object_get_string_len(value),
                           sink, context);
    if (json_object_is_type(value, json_type_array)) {
        bool going = sink(context, "[", 1);
        for (size_t i = 0; going && i < json_count(value); i++)
            going = (i == 0 || sink(context, ",", 1)) &&
                    json_stream(json_object_array_get_idx(value, i), sink, context);
        return going && sink(context, "]", 1);
    }
    if (json_object_is_type(value, json_type_object)) {
        bool going = sink(context, "{", 1);
        size_t n_members = 0;
        json_object_object_foreach(value, key, member)
        {
            going = going && (n_members++ == 0 || sink(context, ",", 1)) &&
                    stream_text(key, strlen(key), sink, context) && sink(context, ":", 1) &&
                    json_stream(member, sink, context);
        }
        return going && sink(context, "}", 1);
    }
    json_object *copy = NULL;
    return json_object_deep_copy(value, &copy, NULL) == 0 && stream_copy(copy, 0, sink, context);
}

static bool add_to_excerpt(void *context, const char *text, size_t length)
{
    json_excerpt *excerpt = context;
    const size_t used = strlen(excerpt->text), room = sizeof excerpt->text - 1 - used;
    memcpy(excerpt->text + used, text, size_min(length, room));
    return length < room;
}

json_excerpt json_abridge(json_object *value)
{
    json_excerpt excerpt = {""};
    json_stream(value, add_to_excerpt, &excerpt);
    return excerpt;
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
