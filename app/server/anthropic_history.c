/* A Messages request's tools and content blocks, as a chat. */
#include <string.h>

#include "server/anthropic.h"
#include "server/fields.h"
#include "server/history.h"
#include "server/wire.h"

static json_object *add_tool(api_request *request, const json_object *tool)
{
    json_object *added =
        request_add_tool(request, json_text(tool, "name", ""), json_text(tool, "description", NULL),
                         json_member(tool, "input_schema"), json_flag(tool, "strict", false));
    json_object *examples = json_member(tool, "input_examples");
    if (json_count(examples))
        wire_put(json_member(added, "function"), "input_examples", json_object_get(examples));
    return added;
}

static weir_status read_tool(history *h, const json_object *tool, weir_error *why)
{
    const char *type = "custom", *name = "", *description;
    json_object *schema;
    bool is_deferred = false;
    STATUS_TRY(field_text(tool, "type", &type, why));
    if (strcmp(type, "custom") != 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "type '%.60s' is not supported; give tools with an input_schema", type);
    STATUS_TRY(history_require_name(tool, "name", &name, why));
    STATUS_TRY(field_text(tool, "description", &description, why));
    STATUS_TRY(field_require(tool, "input_schema", why));
    STATUS_TRY(field_of_type(tool, "input_schema", json_type_object, &schema, why));
    STATUS_TRY(field_flag(tool, "defer_loading", &is_deferred, why));
    anthropic_state *state = h->request->state;
    if (is_deferred)
        wire_put(state->deferred, name, json_object_get((json_object *)tool));
    else
        add_tool(h->request, tool);
    return WEIR_OK;
}

/* The definition goes where the reference is. Among the tools at the top of the prompt, it would
 * change the prefix. */
static weir_status load_tool(history *h, const json_object *reference, const char *key,
                             weir_error *why)
{
    anthropic_state *state = h->request->state;
    const char *name = "";
    STATUS_TRY(history_require_name(reference, key, &name, why));
    history_add_text(h, "This tool can now be called: ");
    strbuf_append_text(&h->text, name);
    const json_object *tool = json_member(state->deferred, name);
    if (!tool)
        return WEIR_OK;
    json_object *added = add_tool(h->request, tool);
    strbuf_append_text(&h->text, "\n");
    wire_json(&h->text, json_object_get(json_member(added, "function")));
    wire_put(added, "defer_loading", json_object_new_boolean(true));
    json_object_object_del(state->deferred, name);
    return WEIR_OK;
}

static weir_status read_plain_block(history *h, const json_object *block, weir_error *why);

/* A document or a search result: its headings, then its text if it has any. */
static weir_status read_document(history *h, const json_object *block, weir_error *why)
{
    STATUS_TRY(field_within(field_refuse(json_member(block, "citations"), "enabled",
                                         "ask the model to quote its sources", why),
                            why, "citations."));
    history_add_text(h, json_text(block, "title", ""));
    history_add_text(h, json_text(block, "context", ""));
    history_add_text(h, json_text(block, "source", ""));
    const json_object *source = json_member(block, "source");
    if (json_member(block, "content"))
        return history_read_content(h, block, "content", read_plain_block, why);
    if (json_member(source, "content"))
        return field_within(history_read_content(h, source, "content", read_plain_block, why), why,
                            "source.");
    if (strcmp(json_text(source, "type", ""), "text") == 0)
        return field_within(history_add_member(h, source, "data", why), why, "source.");
    history_add_text(h, REQUEST_FILE_PLACEHOLDER);
    return WEIR_OK;
}

/* A block that adds only text to the open message. */
static weir_status read_plain_block(history *h, const json_object *block, weir_error *why)
{
    const char *type = "";
    STATUS_TRY(history_require_name(block, "type", &type, why));
    if (strcmp(type, "text") == 0)
        return history_add_member(h, block, "text", why);
    if (strcmp(type, "document") == 0 || strcmp(type, "search_result") == 0)
        return read_document(h, block, why);
    if (strcmp(type, "tool_reference") == 0)
        return load_tool(h, block, "tool_name", why);
    if (strcmp(type, "tool_addition") == 0)
        return field_within(load_tool(h, json_member(block, "tool"), "name", why), why, "tool.");
    if (strcmp(type, "image") != 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "type '%.60s' is not supported here; send the block as text", type);
    history_add_text(h, REQUEST_IMAGE_PLACEHOLDER);
    return WEIR_OK;
}

static weir_status read_system_block(history *h, const json_object *block, weir_error *why)
{
    /* Claude Code's; in some versions it differs in every request, and so would the prefix. */
    static const char billing[] = "x-anthropic-billing-header:";
    if (strncmp(json_text(block, "text", ""), billing, strlen(billing)) == 0)
        return WEIR_OK;
    history_speak_as(h, "system");
    return read_plain_block(h, block, why);
}

static weir_status read_user_block(history *h, const json_object *block, weir_error *why)
{
    if (strcmp(json_text(block, "type", ""), "tool_result") != 0) {
        history_speak_as(h, "user");
        return read_plain_block(h, block, why);
    }
    const char *id = "";
    bool is_error = strcmp(json_text(block, "status", ""), "failed") == 0;
    STATUS_TRY(history_require_name(block, "tool_use_id", &id, why));
    STATUS_TRY(field_flag(block, "is_error", &is_error, why));
    history_answer_call(h, id);
    if (is_error)
        history_add_text(h, "The call failed.");
    return history_read_content(h, block, "content", read_plain_block, why);
}

static weir_status read_assistant_block(history *h, const json_object *block, weir_error *why)
{
    const char *type = json_text(block, "type", ""), *id = "", *name = "";
    history_speak_as(h, "assistant");
    if (strcmp(type, "thinking") == 0)
        return history_add_reasoning(h, block, "thinking", why);
    if (strcmp(type, "redacted_thinking") == 0) /* only the model that wrote it can read it */
        return WEIR_OK;
    if (strcmp(type, "tool_use") != 0)
        return read_plain_block(h, block, why);
    json_object *input = NULL;
    STATUS_TRY(history_require_name(block, "id", &id, why));
    STATUS_TRY(history_require_name(block, "name", &name, why));
    STATUS_TRY(field_require(block, "input", why));
    STATUS_TRY(field_of_type(block, "input", json_type_object, &input, why));
    history_add_call(h, id, name, json_object_get(input));
    return WEIR_OK;
}

static weir_status read_message(history *h, const json_object *message, weir_error *why)
{
    const char *role = "";
    STATUS_TRY(history_require_name(message, "role", &role, why));
    const history_reader read = strcmp(role, "user") == 0        ? read_user_block
                                : strcmp(role, "assistant") == 0 ? read_assistant_block
                                : strcmp(role, "system") == 0    ? read_system_block
                                                                 : NULL;
    if (!read)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "role must be user, assistant or system, not '%.40s'", role);
    if (strcmp(json_text(message, "clear_at", "never"), "never") != 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "clear_at is not supported; leave the message out once it is stale");
    STATUS_TRY(field_refuse(message, "output_config", "set it for the whole request", why));
    STATUS_TRY(field_require(message, "content", why));
    /* Blocks open their own messages, since a user's may hold only results. */
    if (!json_count(json_member(message, "content")))
        history_speak_as(h, role);
    return history_read_content(h, message, "content", read, why);
}

static weir_status read_all(history *h, const json_object *body, weir_error *why)
{
    STATUS_TRY(history_read_each(h, body, "tools", read_tool, why));
    if (*json_text(body, "system", ""))
        history_speak_as(h, "system");
    STATUS_TRY(history_read_content(h, body, "system", read_system_block, why));
    STATUS_TRY(field_require(body, "messages", why));
    STATUS_TRY(history_read_each(h, body, "messages", read_message, why));
    if (!json_count(json_member(body, "messages")))
        return status_fail(why, WEIR_BAD_ARGUMENT, "messages must not be empty");
    return WEIR_OK;
}

weir_status anthropic_read_conversation(api_request *request, weir_error *why)
{
    anthropic_state *state = request->state;
    state->deferred = json_object_new_object();
    history h = history_begin(request);
    return history_finish(&h, read_all(&h, request->body, why), why);
}
