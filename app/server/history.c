#include "server/history.h"

#include <string.h>

#include "server/fields.h"
#include "server/wire.h"

history history_begin(api_request *request)
{
    const strbuf empty = {.budget = request->budget};
    return (history){.request = request, .text = empty, .reasoning = empty};
}

static void close_message(history *h)
{
    if (!h->message)
        return;
    wire_put(h->message, "content", wire_string(h->text.bytes, h->text.length));
    if (h->reasoning.length)
        wire_put(h->message, "reasoning_content",
                 wire_string(h->reasoning.bytes, h->reasoning.length));
    strbuf_truncate(&h->text, 0);
    strbuf_truncate(&h->reasoning, 0);
}

weir_status history_finish(history *h, weir_status status, weir_error *why)
{
    close_message(h);
    if (status == WEIR_OK && (h->text.failed || h->reasoning.failed))
        status = status_no_memory(why, "the conversation");
    strbuf_free(&h->text);
    strbuf_free(&h->reasoning);
    return status;
}

void history_speak_as(history *h, const char *role)
{
    if (strcmp(json_text(h->message, "role", ""), role) == 0)
        return;
    close_message(h);
    h->message = request_add_message(h->request, role);
}

void history_answer_call(history *h, const char *id)
{
    close_message(h);
    h->message = request_add_message(h->request, "tool");
    wire_put_text(h->message, "tool_call_id", id);
}

static void add_paragraph(strbuf *to, const char *text, size_t length)
{
    if (to->length && length)
        strbuf_append_text(to, "\n\n");
    strbuf_append(to, text, length);
}

static weir_status add_member(strbuf *to, const json_object *object, const char *key,
                              weir_error *why)
{
    json_object *text = NULL;
    STATUS_TRY(field_require(object, key, why));
    STATUS_TRY(field_of_type(object, key, json_type_string, &text, why));
    add_paragraph(to, json_object_get_string(text), (size_t)json_object_get_string_len(text));
    return WEIR_OK;
}

void history_add_text(history *h, const char *text)
{
    add_paragraph(&h->text, text, strlen(text));
}

weir_status history_add_member(history *h, const json_object *object, const char *key,
                               weir_error *why)
{
    return add_member(&h->text, object, key, why);
}

weir_status history_add_reasoning(history *h, const json_object *object, const char *key,
                                  weir_error *why)
{
    history_speak_as(h, "assistant");
    return add_member(&h->reasoning, object, key, why);
}

void history_add_call(history *h, const char *id, const char *name, json_object *arguments)
{
    history_speak_as(h, "assistant");
    json_object *calls = json_member(h->message, "tool_calls"), *call = json_object_new_object();
    if (!calls)
        calls = wire_put(h->message, "tool_calls", json_object_new_array());
    json_object_array_add(calls, call);
    wire_put_text(call, "id", id);
    wire_put_text(call, "type", "function");
    json_object *function = wire_put(call, "function", json_object_new_object());
    wire_put_text(function, "name", name);
    wire_put(function, "arguments", arguments);
}

weir_status history_read_each(history *h, const json_object *object, const char *key,
                              history_reader read, weir_error *why)
{
    json_object *list = NULL;
    STATUS_TRY(field_of_type(object, key, json_type_array, &list, why));
    for (size_t i = 0; i < json_count(list); i++) {
        const json_object *element = json_object_array_get_idx(list, i);
        if (!json_object_is_type(element, json_type_object))
            return status_fail(why, WEIR_BAD_ARGUMENT, "%s[%zu] must be an object", key, i);
        STATUS_TRY(field_within(read(h, element, why), why, "%s[%zu].", key, i));
    }
    return WEIR_OK;
}

weir_status history_read_content(history *h, const json_object *object, const char *key,
                                 history_reader read, weir_error *why)
{
    const json_object *content = json_member(object, key);
    if (json_object_is_type(content, json_type_string))
        return history_add_member(h, object, key, why);
    if (content && !json_object_is_type(content, json_type_array))
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s must be a string or an array", key);
    return history_read_each(h, object, key, read, why);
}

weir_status history_require_name(const json_object *object, const char *key, const char **out,
                                 weir_error *why)
{
    STATUS_TRY(field_require(object, key, why));
    return field_text(object, key, out, why);
}
