/* The settings of a Responses request. */
#include <string.h>

#include "base/size.h"
#include "server/fields.h"
#include "server/history.h"
#include "server/responses.h"
#include "server/wire.h"

/* What a response repeats of its request, and says if the request has none. */
static const struct {
    const char *key, *absent;
} repeated[] = {
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", "{\"format\":{\"type\":\"text\"}}"},
    {"tool_choice", "\"auto\""},
    {"tools", "[]"},
    {"top_p", "null"},
};

static weir_status keep_settings(api_request *request, weir_error *why)
{
    strbuf *settings = &((responses_state *)request->state)->settings;
    settings->budget = request->budget;
    for (size_t i = 0; i < COUNT_OF(repeated); i++) {
        json_object *given = json_member(request->body, repeated[i].key);
        if (given)
            wire_echo(settings, given);
        else
            strbuf_append_text(settings, repeated[i].absent);
        strbuf_append(settings, "", 1);
    }
    return settings->failed ? status_no_memory(why, "the request") : WEIR_OK;
}

void responses_put_settings(const api_request *request, json_object *response)
{
    const char *text = ((const responses_state *)request->state)->settings.bytes;
    for (size_t i = 0; i < COUNT_OF(repeated); i++, text += strlen(text) + 1)
        wire_put(response, repeated[i].key, wire_view(text));
    wire_put(response, "store", json_object_new_boolean(false));
}

static weir_status refuse_stored_state(const json_object *body, weir_error *why)
{
    static const char send_all[] = "nothing is stored, so send the whole conversation as input";
    STATUS_TRY(field_refuse(body, "previous_response_id", send_all, why));
    STATUS_TRY(field_refuse(body, "conversation", send_all, why));
    STATUS_TRY(field_refuse(body, "prompt", send_all, why));
    STATUS_TRY(field_refuse(body, "background", "wait for the reply, or stream it", why));
    STATUS_TRY(field_refuse(body, "context_management", "shorten the input in the client", why));
    return field_refuse(body, "moderation", "moderate in the client", why);
}

static weir_status allow_only(const json_object *object, const char *key, const char *usual,
                              weir_error *why)
{
    const char *given = usual;
    STATUS_TRY(field_text(object, key, &given, why));
    if (strcmp(given, usual) != 0)
        return status_fail(why, WEIR_UNSUPPORTED, "%s '%.40s' is not supported; use %s", key, given,
                           usual);
    return WEIR_OK;
}

static weir_status read_reasoning(api_request *request, const json_object *reasoning,
                                  weir_error *why)
{
    const char *effort = NULL;
    STATUS_TRY(allow_only(reasoning, "mode", "standard", why));
    STATUS_TRY(allow_only(reasoning, "context", "auto", why));
    STATUS_TRY(field_text(reasoning, "effort", &effort, why));
    return request_set_effort(request, "effort", effort, why);
}

static weir_status read_text(api_request *request, const json_object *text, weir_error *why)
{
    json_object *format = NULL;
    STATUS_TRY(allow_only(text, "verbosity", "medium", why));
    STATUS_TRY(field_of_type(text, "format", json_type_object, &format, why));
    const char *type = json_text(format, "type", "");
    if (!format || strcmp(type, "text") == 0)
        return WEIR_OK;
    if (strcmp(type, "json_object") == 0)
        return request_set_schema(request, NULL, why);
    if (strcmp(type, "json_schema") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "format.type must be text, json_object or json_schema, not '%.40s'",
                           type);
    STATUS_TRY(field_within(field_require(format, "schema", why), why, "format."));
    return request_set_schema(request, json_member(format, "schema"), why);
}

static weir_status read_tool_choice(weir_generation *g, const json_object *body, weir_error *why)
{
    const json_object *choice = json_member(body, "tool_choice");
    const char *mode = json_text(body, "tool_choice", "");
    bool parallel = true;
    STATUS_TRY(field_flag(body, "parallel_tool_calls", &parallel, why));
    if (strcmp(json_text(choice, "type", ""), "function") == 0)
        STATUS_TRY(field_within(history_require_name(choice, "name", &g->required_tool, why), why,
                                "tool_choice."));
    g->single_call = !parallel || g->required_tool;
    if (g->required_tool || strcmp(mode, "required") == 0)
        g->calls = WEIR_CALLS_REQUIRED;
    else if (strcmp(mode, "none") == 0)
        g->calls = WEIR_CALLS_NONE;
    else if (choice && strcmp(mode, "auto") != 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "tool_choice must be auto, none, required or a function, not '%.40s'",
                           json_text(choice, "type", mode));
    return WEIR_OK;
}

static weir_status read_logprobs(api_request *request, weir_error *why)
{
    json_object *include = NULL;
    int32_t *n_likeliest = &request->generation.n_likeliest;
    STATUS_TRY(
        field_integer(request->body, "top_logprobs", 0, WEIR_MAX_LIKELIEST, n_likeliest, why));
    STATUS_TRY(field_of_type(request->body, "include", json_type_array, &include, why));
    request->wants_scores = *n_likeliest > 0;
    for (size_t i = 0; i < json_count(include); i++) {
        const char *name = json_object_get_string(json_object_array_get_idx(include, i));
        request->wants_scores |= name && strcmp(name, "message.output_text.logprobs") == 0;
    }
    return WEIR_OK;
}

weir_status responses_read(api_request *request, weir_error *why)
{
    const json_object *body = request->body;
    weir_generation *g = &request->generation;
    json_object *reasoning = NULL, *text = NULL;
    STATUS_TRY(refuse_stored_state(body, why));
    STATUS_TRY(allow_only(body, "truncation", "disabled", why));
    STATUS_TRY(field_refuse(body, "response_format", "use text.format", why));
    if (json_integer(body, "n", 0) != 1)
        STATUS_TRY(field_refuse(body, "n", "send that many requests", why));
    STATUS_TRY(request_read_common(request, why));
    STATUS_TRY(request_read_stops(request, "stop", why));
    STATUS_TRY(field_integer(body, "max_output_tokens", 0, INT32_MAX, &g->max_tokens, why));
    STATUS_TRY(field_of_type(body, "reasoning", json_type_object, &reasoning, why));
    STATUS_TRY(field_within(read_reasoning(request, reasoning, why), why, "reasoning."));
    STATUS_TRY(field_of_type(body, "text", json_type_object, &text, why));
    STATUS_TRY(field_within(read_text(request, text, why), why, "text."));
    STATUS_TRY(read_tool_choice(g, body, why));
    STATUS_TRY(read_logprobs(request, why));
    STATUS_TRY(keep_settings(request, why));
    return responses_read_conversation(request, why);
}
