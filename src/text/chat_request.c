#include "text/chat_request.h"

#include <string.h>

#include "text/tokenizer/unicode.h"

bool chat_share_member(json_object *object, const char *key, json_object *value)
{
    if (json_object_object_add(object, key, value) != 0)
        return false;
    json_object_get(value);
    return true;
}

bool chat_has_role(const json_object *message, const char *role)
{
    return strcmp(json_text(message, "role", ""), role) == 0;
}

bool chat_is_instruction(const json_object *message)
{
    return chat_has_role(message, "system") || chat_has_role(message, "developer");
}

static bool has_text_type(const json_object *part)
{
    const char *type = json_text(part, "type", "");
    return strcmp(type, "text") == 0 || strcmp(type, "input_text") == 0 ||
           strcmp(type, "output_text") == 0;
}

bool chat_is_text_parts(const json_object *content)
{
    for (size_t i = 0; i < json_count(content); i++) {
        const json_object *part = json_object_array_get_idx(content, i);
        if (!has_text_type(part) || !json_text(part, "text", NULL))
            return false;
    }
    return json_object_is_type(content, json_type_array);
}

json_object *chat_call_function(json_object *call)
{
    json_object *function = json_member_of_type(call, "function", json_type_object);
    return function ? function : call;
}

weir_status chat_parse_arguments(json_object *text, json_object **out, weir_error *why)
{
    /* Clients send "" for a call without arguments. */
    const size_t length = (size_t)json_object_get_string_len(text);
    *out = NULL;
    if (json_parse(length ? json_object_get_string(text) : "{}", length ? length : 2, "arguments",
                   out, NULL) == WEIR_NO_MEMORY)
        return status_no_memory(why, "a tool call's arguments");
    if (!json_object_is_type(*out, json_type_object)) {
        json_object_put(*out);
        *out = NULL;
    }
    return WEIR_OK;
}

/* Null counts as absent, as clients send it for fields that they do not use. */
static weir_status check_optional(const json_object *object, const char *key, json_type type,
                                  const char *wanted, weir_error *why)
{
    const json_object *value = json_member(object, key);
    if (value && !json_object_is_type(value, type))
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s must be %s", key, wanted);
    return WEIR_OK;
}

static weir_status check_objects(const json_object *object, const char *key, weir_error *why)
{
    STATUS_TRY(check_optional(object, key, json_type_array, "an array", why));
    const json_object *array = json_member(object, key);
    for (size_t i = 0; i < json_count(array); i++)
        if (!json_object_is_type(json_object_array_get_idx(array, i), json_type_object))
            return status_fail(why, WEIR_BAD_ARGUMENT, "%s[%zu] must be an object", key, i);
    return WEIR_OK;
}

static weir_status check_content(chat_request *request, const json_object *message, size_t index,
                                 weir_error *why)
{
    const json_object *content = json_member(message, "content");
    if (!content)
        request->repairs |= REPAIR_EMPTY_CONTENT;
    if (chat_is_text_parts(content))
        request->repairs |= REPAIR_JOIN_PARTS;
    if (!content || json_object_is_type(content, json_type_string) || chat_is_text_parts(content))
        return WEIR_OK;
    /* A tool's result may be any data, which some templates print as JSON. */
    if (chat_has_role(message, "tool") || chat_has_role(message, "ipython")) {
        status_write(&request->suspect, "messages[%zu].content is not text", index);
        return WEIR_OK;
    }
    if (!json_object_is_type(content, json_type_array))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "content must be a string, an array of parts or null");
    STATUS_TRY(check_objects(message, "content", why));
    for (size_t i = 0; i < json_count(content); i++) {
        const json_object *part = json_object_array_get_idx(content, i);
        if (!has_text_type(part))
            status_write(&request->suspect, "messages[%zu].content[%zu] is not a text part", index,
                         i);
        else if (!json_text(part, "text", NULL))
            return status_fail(why, WEIR_BAD_ARGUMENT, "content[%zu].text must be a string", i);
    }
    return WEIR_OK;
}

static weir_status check_calls(chat_request *request, const json_object *message, size_t index,
                               weir_error *why)
{
    STATUS_TRY(check_objects(message, "tool_calls", why));
    const json_object *calls = json_member(message, "tool_calls");
    for (size_t i = 0; i < json_count(calls); i++) {
        json_object *call = json_object_array_get_idx(calls, i);
        const json_object *function = chat_call_function(call);
        const char *nesting = function == call ? "" : ".function";
        if (!json_text(function, "name", NULL))
            return status_fail(why, WEIR_BAD_ARGUMENT, "tool_calls[%zu]%s.name must be a string", i,
                               nesting);
        json_object *text = json_member_of_type(function, "arguments", json_type_string), *parsed;
        if (!text)
            continue;
        STATUS_TRY(chat_parse_arguments(text, &parsed, why));
        if (parsed)
            request->repairs |= REPAIR_TEXT_ARGUMENTS;
        else
            status_write(&request->suspect,
                         "messages[%zu].tool_calls[%zu]%s.arguments is not a JSON object", index, i,
                         nesting);
        json_object_put(parsed);
    }
    return WEIR_OK;
}

static weir_status check_message(chat_request *request, size_t index, weir_error *why)
{
    const json_object *message = json_object_array_get_idx(request->messages, index);
    if (!json_text(message, "role", NULL))
        return status_fail(why, WEIR_BAD_ARGUMENT, "role must be a string");
    STATUS_TRY(check_content(request, message, index, why));
    return check_calls(request, message, index, why);
}

static weir_status check_messages(chat_request *request, weir_error *why)
{
    STATUS_TRY(check_objects(request->body, "messages", why));
    request->messages = json_member(request->body, "messages");
    if (!json_count(request->messages))
        return status_fail(why, WEIR_BAD_ARGUMENT, "messages must hold at least one message");
    bool leading = true;
    for (size_t i = 0; i < json_count(request->messages); i++) {
        const weir_status status = check_message(request, i, why);
        if (status == WEIR_BAD_ARGUMENT)
            status_write(why, "messages[%zu].%s", i, why ? why->message : "");
        STATUS_TRY(status);
        const json_object *message = json_object_array_get_idx(request->messages, i);
        leading &= chat_is_instruction(message);
        if (chat_has_role(message, "developer"))
            request->repairs |= REPAIR_DEVELOPER;
        if (i > 0 && chat_is_instruction(message))
            request->repairs |= leading ? REPAIR_MERGE_LEADING : REPAIR_FOLD_LATE;
    }
    return WEIR_OK;
}

weir_status chat_request_parse(chat_request *out, mem_budget *budget, const char *text,
                               weir_error *why)
{
    *out = (chat_request){.budget = budget};
    const size_t length = strlen(text), valid = unicode_valid_prefix(text, length);
    if (valid < length)
        return status_fail(why, WEIR_BAD_ARGUMENT, "the request is not UTF-8 at byte %zu", valid);
    const weir_status status = json_parse(text, length, "the request", &out->body, why);
    STATUS_TRY(status == WEIR_BAD_FILE ? WEIR_BAD_ARGUMENT : status);
    const json_object *body = out->body;
    if (!json_object_is_type(body, json_type_object))
        return status_fail(why, WEIR_BAD_ARGUMENT, "the request must be an object with `messages`");
    STATUS_TRY(check_objects(body, "tools", why));
    STATUS_TRY(check_objects(body, "documents", why));
    STATUS_TRY(check_optional(body, "add_generation_prompt", json_type_boolean, "a boolean", why));
    STATUS_TRY(check_optional(body, "chat_template_kwargs", json_type_object, "an object", why));
    if (json_object_object_get_ex(json_member(body, "chat_template_kwargs"), "messages", NULL))
        return status_fail(why, WEIR_BAD_ARGUMENT, "chat_template_kwargs cannot set messages");
    return check_messages(out, why);
}

void chat_request_free(chat_request *request)
{
    json_object_put(request->body);
}
