/* A Responses request's tools and input items, as a chat. */
#include <stdio.h>
#include <string.h>

#include "server/fields.h"
#include "server/history.h"
#include "server/responses.h"
#include "server/wire.h"

typedef struct {
    char text[256];
} flat_name;

/* Chat templates know no namespaces, so the model sees GROUP__NAME. `group` may be NULL. */
static weir_status flatten(const char *group, const char *name, flat_name *out, weir_error *why)
{
    const int length = snprintf(out->text, sizeof out->text, "%s%s%s", group ? group : "",
                                group ? "__" : "", name);
    if ((size_t)length >= sizeof out->text)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "name has %d bytes with its namespace; the limit is %zu", length,
                           sizeof out->text - 1);
    return WEIR_OK;
}

/* `preface` goes before the description. */
static weir_status read_function(api_request *request, const json_object *tool, const char *group,
                                 const char *preface, weir_error *why)
{
    responses_state *state = request->state;
    const char *type = "", *name = "", *description = "";
    json_object *parameters = NULL;
    flat_name flat;
    STATUS_TRY(history_require_name(tool, "type", &type, why));
    if (strcmp(type, "function") != 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "type '%.60s' is not supported; give the tool as a function", type);
    STATUS_TRY(history_require_name(tool, "name", &name, why));
    STATUS_TRY(field_text(tool, "description", &description, why));
    STATUS_TRY(field_of_type(tool, "parameters", json_type_object, &parameters, why));
    STATUS_TRY(flatten(group, name, &flat, why));
    if (json_member(state->names, flat.text))
        return status_fail(why, WEIR_BAD_ARGUMENT, "name '%s' is taken by another tool", flat.text);
    json_object *names = wire_put(state->names, flat.text, json_object_new_object());
    wire_put_text(names, "name", name);
    wire_put_text(names, "namespace", group);

    strbuf text = {.budget = request->budget};
    strbuf_printf(&text, "%s%s%s", preface, *preface && *description ? "\n\n" : "", description);
    request_add_tool(request, flat.text, text.bytes, parameters, json_flag(tool, "strict", false));
    const bool failed = text.failed;
    strbuf_free(&text);
    return failed ? status_no_memory(why, "the tools") : WEIR_OK;
}

static weir_status read_tool(history *h, const json_object *tool, weir_error *why)
{
    const char *type = json_text(tool, "type", ""), *group = "", *description = "";
    if (strcmp(type, "web_search") == 0) /* Codex offers it to every model */
        return WEIR_OK;
    if (strcmp(type, "namespace") != 0)
        return read_function(h->request, tool, NULL, "", why);
    json_object *members = NULL;
    STATUS_TRY(history_require_name(tool, "name", &group, why));
    STATUS_TRY(field_text(tool, "description", &description, why));
    STATUS_TRY(field_of_type(tool, "tools", json_type_array, &members, why));
    for (size_t i = 0; i < json_count(members); i++)
        STATUS_TRY(field_within(read_function(h->request, json_object_array_get_idx(members, i),
                                              group, i == 0 ? description : "", why),
                                why, "tools[%zu].", i));
    return WEIR_OK;
}

static weir_status read_part(history *h, const json_object *part, weir_error *why)
{
    const char *type = "";
    STATUS_TRY(history_require_name(part, "type", &type, why));
    if (strcmp(type, "input_text") == 0 || strcmp(type, "output_text") == 0)
        return history_add_member(h, part, "text", why);
    if (strcmp(type, "refusal") == 0)
        return history_add_member(h, part, "refusal", why);
    if (strcmp(type, "input_image") == 0)
        history_add_text(h, REQUEST_IMAGE_PLACEHOLDER);
    else if (strcmp(type, "input_file") == 0 || strcmp(type, "input_audio") == 0)
        history_add_text(h, REQUEST_FILE_PLACEHOLDER);
    else
        return status_fail(why, WEIR_UNSUPPORTED,
                           "type '%.60s' is not supported; send the part as input_text", type);
    return WEIR_OK;
}

static weir_status read_message(history *h, const json_object *item, weir_error *why)
{
    const char *role = "";
    STATUS_TRY(history_require_name(item, "role", &role, why));
    if (strcmp(role, "developer") == 0)
        role = "system";
    if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "role must be user, assistant, system or developer, not '%.40s'", role);
    STATUS_TRY(field_require(item, "content", why));
    history_speak_as(h, role);
    return history_read_content(h, item, "content", read_part, why);
}

static weir_status read_thought(history *h, const json_object *part, weir_error *why)
{
    return history_add_reasoning(h, part, "text", why);
}

static weir_status read_call(history *h, const json_object *item, weir_error *why)
{
    const char *id = "", *name = "", *group = NULL;
    json_object *arguments = NULL;
    flat_name flat;
    STATUS_TRY(history_require_name(item, "call_id", &id, why));
    STATUS_TRY(history_require_name(item, "name", &name, why));
    STATUS_TRY(field_text(item, "namespace", &group, why));
    STATUS_TRY(flatten(group, name, &flat, why));
    STATUS_TRY(field_require(item, "arguments", why));
    STATUS_TRY(field_of_type(item, "arguments", json_type_string, &arguments, why));
    history_add_call(h, id, flat.text, request_usable_arguments(h->request, arguments));
    return WEIR_OK;
}

static weir_status read_item(history *h, const json_object *item, weir_error *why)
{
    const char *type = "message", *id = "";
    STATUS_TRY(field_text(item, "type", &type, why));
    if (strcmp(type, "message") == 0)
        return read_message(h, item, why);
    if (strcmp(type, "reasoning") == 0)
        return history_read_each(h, item,
                                 json_count(json_member(item, "content")) ? "content" : "summary",
                                 read_thought, why);
    if (strcmp(type, "function_call") == 0)
        return read_call(h, item, why);
    if (strcmp(type, "function_call_output") != 0)
        return status_fail(
            why, WEIR_UNSUPPORTED,
            "type '%.60s' is not supported; send messages, reasoning, function calls "
            "and their outputs, in full",
            type);
    STATUS_TRY(history_require_name(item, "call_id", &id, why));
    STATUS_TRY(field_require(item, "output", why));
    history_answer_call(h, id);
    return history_read_content(h, item, "output", read_part, why);
}

static weir_status read_all(history *h, const json_object *body, weir_error *why)
{
    STATUS_TRY(history_read_each(h, body, "tools", read_tool, why));
    if (json_member(body, "instructions")) {
        history_speak_as(h, "system");
        STATUS_TRY(history_add_member(h, body, "instructions", why));
    }
    STATUS_TRY(field_require(body, "input", why));
    if (json_text(body, "input", NULL))
        history_speak_as(h, "user");
    STATUS_TRY(history_read_content(h, body, "input", read_item, why));
    return h->message ? WEIR_OK : status_fail(why, WEIR_BAD_ARGUMENT, "input must not be empty");
}

weir_status responses_read_conversation(api_request *request, weir_error *why)
{
    responses_state *state = request->state;
    state->names = json_object_new_object();
    history h = history_begin(request);
    return history_finish(&h, read_all(&h, request->body, why), why);
}
