/* The settings of a Messages request. */
#include <string.h>

#include "server/anthropic.h"
#include "server/fields.h"
#include "server/history.h"

static weir_status refuse_hosted_features(const json_object *body, weir_error *why)
{
    static const char send_all[] = "send the whole conversation, shortened as you see fit";
    STATUS_TRY(field_refuse(body, "container", "run tools in the client", why));
    STATUS_TRY(field_refuse(body, "mcp_servers", "run tools in the client", why));
    STATUS_TRY(field_refuse(body, "compaction", send_all, why));
    STATUS_TRY(field_refuse(body, "thread", send_all, why));
    STATUS_TRY(field_refuse(body, "resumption", send_all, why));
    STATUS_TRY(field_refuse(body, "response_format", "use output_config.format", why));
    const json_object *edits = json_member(json_member(body, "context_management"), "edits");
    for (size_t i = 0; i < json_count(edits); i++) {
        const json_object *edit = json_object_array_get_idx(edits, i);
        const json_object *keep = json_member(edit, "keep");
        if (strcmp(json_text(edit, "keep", json_text(keep, "type", "")), "all") != 0)
            return status_fail(why, WEIR_UNSUPPORTED,
                               "context_management.edits[%zu] is not supported unless it keeps "
                               "all; %s",
                               i, send_all);
    }
    return WEIR_OK;
}

/* `between_tools` allows only notes between calls, which a model here writes as text. */
static bool turns_thinking_off(const char *type)
{
    return strcmp(type, "disabled") == 0 || strcmp(type, "between_tools") == 0;
}

/* As in Anthropic's API, the model thinks only if asked, and then at high effort. The command
 * line's level takes the place of both defaults. */
static weir_status read_thinking(api_request *request, const json_object *output, weir_error *why)
{
    json_object *thinking = NULL;
    const char *effort = NULL, *type = "disabled";
    const bool has_level = json_member(request->chat, "chat_template_kwargs") != NULL;
    STATUS_TRY(field_within(field_text(output, "effort", &effort, why), why, "output_config."));
    STATUS_TRY(field_of_type(request->body, "thinking", json_type_object, &thinking, why));
    if (thinking)
        STATUS_TRY(
            field_within(history_require_name(thinking, "type", &type, why), why, "thinking."));
    else if (has_level && !request->thinking_off)
        type = "adaptive";

    if (!effort && (!has_level || request->thinking_off))
        effort = "high";
    STATUS_TRY(request_set_effort(request, "output_config.effort", effort, why));
    if (turns_thinking_off(type))
        return request_set_effort(request, "thinking", "none", why);
    if (strcmp(type, "adaptive") == 0)
        return WEIR_OK;
    if (strcmp(type, "enabled") != 0)
        return status_fail(
            why, WEIR_BAD_ARGUMENT,
            "thinking.type must be enabled, adaptive, between_tools or disabled, not '%.40s'",
            type);
    STATUS_TRY(field_within(field_require(thinking, "budget_tokens", why), why, "thinking."));
    return field_within(field_integer(thinking, "budget_tokens", 0, INT32_MAX,
                                      &request->generation.think_budget, why),
                        why, "thinking.");
}

static weir_status read_format(api_request *request, const json_object *parent, const char *key,
                               weir_error *why)
{
    json_object *format = NULL, *schema = json_member(json_member(parent, key), "schema");
    STATUS_TRY(field_of_type(parent, key, json_type_object, &format, why));
    if (!format)
        return WEIR_OK;
    if (!schema || strcmp(json_text(format, "type", ""), "json_schema") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s needs the type json_schema, and a schema",
                           key);
    return request_set_schema(request, schema, why);
}

static weir_status read_output(api_request *request, const json_object *output, weir_error *why)
{
    STATUS_TRY(field_refuse(output, "task_budget", "use max_tokens", why));
    return read_format(request, output, "format", why);
}

static weir_status read_tool_choice(weir_generation *g, const json_object *choice, weir_error *why)
{
    const char *type = "";
    STATUS_TRY(history_require_name(choice, "type", &type, why));
    STATUS_TRY(field_flag(choice, "disable_parallel_tool_use", &g->single_call, why));
    if (strcmp(type, "tool") == 0)
        STATUS_TRY(history_require_name(choice, "name", &g->required_tool, why));
    if (g->required_tool || strcmp(type, "any") == 0)
        g->calls = WEIR_CALLS_REQUIRED;
    else if (strcmp(type, "none") == 0)
        g->calls = WEIR_CALLS_NONE;
    else if (strcmp(type, "auto") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "type must be auto, any, tool or none, not '%.40s'", type);
    return WEIR_OK;
}

/* A final assistant message is the start of the reply's text. */
static weir_status take_prefill(api_request *request, weir_error *why)
{
    anthropic_state *state = request->state;
    json_object *messages = json_member(request->chat, "messages");
    const size_t count = json_count(messages);
    const json_object *last = count ? json_object_array_get_idx(messages, count - 1) : NULL;
    if (strcmp(json_text(last, "role", ""), "assistant") != 0)
        return WEIR_OK;
    const json_object *thinking = json_member(request->body, "thinking");
    const bool thinks = !turns_thinking_off(json_text(thinking, "type", "disabled"));
    const char *conflict = json_member(last, "tool_calls")                    ? "tool_use"
                           : json_member(last, "reasoning_content") || thinks ? "thinking"
                           : request->generation.schema                       ? "an output format"
                           : request->generation.calls == WEIR_CALLS_REQUIRED ? "a forced tool"
                                                                              : NULL;
    if (conflict && request->counts_only)
        return WEIR_OK;
    if (conflict)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "a final assistant message is a prefill, which cannot go with %s; end "
                           "messages with a user's",
                           conflict);
    STATUS_TRY(field_within(field_text(last, "content", &request->reply_start, why), why,
                            "the final assistant message's "));
    state->prefill = json_object_get(json_member(last, "content"));
    json_object_array_del_idx(messages, count - 1, 1);
    return request_set_effort(request, "thinking", "none", why);
}

static weir_status read_request(api_request *request, weir_error *why)
{
    const json_object *body = request->body;
    json_object *output = NULL, *choice = NULL;
    STATUS_TRY(refuse_hosted_features(body, why));
    STATUS_TRY(field_of_type(body, "output_config", json_type_object, &output, why));
    STATUS_TRY(read_thinking(request, output, why));
    STATUS_TRY(request_read_common(request, why));
    STATUS_TRY(request_read_stops(request, "stop_sequences", why));
    STATUS_TRY(read_format(request, body, "output_format", why)); /* its name in older SDKs */
    STATUS_TRY(field_within(read_output(request, output, why), why, "output_config."));
    STATUS_TRY(field_of_type(body, "tool_choice", json_type_object, &choice, why));
    if (choice)
        STATUS_TRY(
            field_within(read_tool_choice(&request->generation, choice, why), why, "tool_choice."));
    STATUS_TRY(anthropic_read_conversation(request, why));
    return take_prefill(request, why);
}

weir_status anthropic_read_message(api_request *request, weir_error *why)
{
    STATUS_TRY(field_require(request->body, "max_tokens", why));
    STATUS_TRY(field_integer(request->body, "max_tokens", 0, INT32_MAX,
                             &request->generation.max_tokens, why));
    return read_request(request, why);
}

weir_status anthropic_read_count(api_request *request, weir_error *why)
{
    request->counts_only = true;
    return read_request(request, why);
}
