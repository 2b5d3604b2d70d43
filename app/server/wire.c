#include "server/wire.h"

#include <string.h>
#include <utf8proc.h>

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

void wire_event(strbuf *out, const char *name, json_object *value)
{
    if (name)
        strbuf_printf(out, "event: %s\n", name);
    strbuf_append_text(out, "data: ");
    wire_json(out, value);
    strbuf_append_text(out, "\n\n");
}
