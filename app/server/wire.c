#include "server/wire.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static int refuse_to_write(json_object *value, struct printbuf *text, int level, int flags)
{
    (void)value, (void)text, (void)level, (void)flags;
    return -1;
}

json_object *wire_string(const char *bytes, size_t length)
{
    strbuf repaired = {0};
    size_t copied = 0;
    for (size_t at = 0; at < length;) {
        int32_t character;
        const utf8proc_ssize_t used = utf8proc_iterate((const uint8_t *)bytes + at,
                                                       (utf8proc_ssize_t)(length - at), &character);
        if (used > 0) {
            at += (size_t)used;
            continue;
        }
        strbuf_append(&repaired, bytes + copied, at - copied);
        strbuf_append_text(&repaired, "\xEF\xBF\xBD");
        copied = ++at;
    }
    if (!copied)
        return json_object_new_string_len(length ? bytes : "", (int)length);
    strbuf_append(&repaired, bytes + copied, length - copied);
    json_object *string =
        json_object_new_string_len(repaired.bytes ? repaired.bytes : "", (int)repaired.length);
    if (string && repaired.failed)
        json_object_set_serializer(string, refuse_to_write, NULL, NULL);
    strbuf_free(&repaired);
    return string;
}

json_object *wire_put(json_object *object, const char *key, json_object *value)
{
    json_object_object_add(object, key, value);
    return value;
}

void wire_put_text(json_object *object, const char *key, const char *text)
{
    wire_put(object, key, text ? wire_string(text, strlen(text)) : NULL);
}

void wire_put_integer(json_object *object, const char *key, int64_t value)
{
    wire_put(object, key, json_object_new_int64(value));
}

void wire_json(strbuf *out, json_object *value)
{
    size_t length;
    const char *text = json_object_to_json_string_length(
        value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &length);
    if (text)
        strbuf_append(out, text, length);
    else
        out->failed = true;
    json_object_put(value);
}

/* json-c reads Infinity, NaN, "1." and "01.5", and writes a number as it was spelled. */
static int copy_in_plain_spelling(json_object *value, json_object *parent, const char *key,
                                  size_t index, json_object **copy)
{
    enum { FAILED = -1, HAS_ITS_SERIALIZER = 2 };
    if (!json_object_is_type(value, json_type_double))
        return json_c_shallow_copy_default(value, parent, key, index, copy);
    const double number = json_object_get_double(value);
    char text[32] = "null";
    for (int digits = 15; digits <= 17 && isfinite(number); digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    *copy = json_object_new_double_s(number, text);
    return *copy ? HAS_ITS_SERIALIZER : FAILED;
}

void wire_echo(strbuf *out, json_object *value)
{
    json_object *copy = NULL;
    out->failed |= json_object_deep_copy(value, &copy, copy_in_plain_spelling) != 0;
    wire_json(out, copy);
}

json_object *wire_view(const char *text)
{
    json_object *view = json_object_new_array();
    if (view)
        json_object_set_serializer(view, json_object_userdata_to_json_string, (void *)text, NULL);
    return view;
}

void wire_list_append(strbuf *list, json_object *element)
{
    const bool is_first = list->length == 0;
    if (!is_first)
        strbuf_truncate(list, list->length - 1);
    strbuf_append_text(list, is_first ? "[" : ",");
    wire_json(list, element);
    strbuf_append_text(list, "]");
}

json_object *wire_list_view(const strbuf *list)
{
    return wire_view(list->length && !list->failed ? list->bytes : "[]");
}

void wire_event(strbuf *out, const char *name, json_object *value)
{
    if (name)
        strbuf_printf(out, "event: %s\n", name);
    strbuf_append_text(out, "data: ");
    wire_json(out, value);
    strbuf_append_text(out, "\n\n");
}
