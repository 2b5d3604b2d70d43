/* The body of POST /v1/chat/completions. Its messages and tools are already in the form that
 * templates take, so they are checked and passed on as they are. */
#include <string.h>

#include "base/size.h"
#include "server/fields.h"
#include "server/openai.h"
#include "server/wire.h"

static bool is_one_of(const char *text, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(text, names[i]) == 0)
            return true;
    return false;
}

static weir_status make_part_text(json_object *content, size_t index, weir_error *why)
{
    static const char *const attachments[] = {"file", "input_audio", "audio_url", "video_url"};
    const json_object *part = json_object_array_get_idx(content, index);
    const char *type = "", *text;
    STATUS_TRY(field_text(part, "type", &type, why));
    if (strcmp(type, "text") == 0)
        return WEIR_OK;
    if (strcmp(type, "image_url") == 0)
        text = REQUEST_IMAGE_PLACEHOLDER;
    else if (is_one_of(type, attachments, COUNT_OF(attachments)))
        text = REQUEST_FILE_PLACEHOLDER;
    else if (strcmp(type, "refusal") == 0)
        text = json_text(part, "refusal", "");
    else
        return status_fail(
            why, WEIR_BAD_ARGUMENT,
            "type must be text, image_url, input_audio, file or refusal, not '%.40s'", type);
    json_object *replacement = json_object_new_object();
    wire_put_text(replacement, "type", "text");
    wire_put_text(replacement, "text", text);
    json_object_array_put_idx(content, index, replacement);
    return WEIR_OK;
}

static void mend_arguments(const api_request *request, const json_object *call)
{
    json_object *function = json_member(call, "function");
    json_object *text = json_member_of_type(function, "arguments", json_type_string);
    if (text)
        wire_put(function, "arguments", request_usable_arguments(request, text));
}

static weir_status read_message(const api_request *request, const json_object *message,
                                weir_error *why)
{
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    const char *role = "";
    STATUS_TRY(field_require(message, "role", why));
    STATUS_TRY(field_text(message, "role", &role, why));
    if (!is_one_of(role, roles, COUNT_OF(roles)))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "role must be system, developer, user, assistant or tool, not '%.40s'",
                           role);
    if (strcmp(role, "assistant") != 0)
        STATUS_TRY(field_require(message, "content", why));
    STATUS_TRY(field_refuse(message, "function_call", "use tool_calls", why));
    const json_object *calls = json_member(message, "tool_calls");
    for (size_t i = 0; i < json_count(calls); i++)
        mend_arguments(request, json_object_array_get_idx(calls, i));
    json_object *content = json_member(message, "content");
    for (size_t i = 0; i < json_count(content); i++)
        STATUS_TRY(field_within(make_part_text(content, i, why), why, "content[%zu].", i));
    return WEIR_OK;
}

/* A tool and a named choice have the same shape. */
static weir_status read_function_name(const json_object *tool, const char **name, weir_error *why)
{
    const char *type = "function";
    STATUS_TRY(field_text(tool, "type", &type, why));
    if (strcmp(type, "function") != 0)
        return status_fail(why, WEIR_UNSUPPORTED, "type '%.40s' is not supported; use function",
                           type);
    const json_object *function = json_member(tool, "function");
    STATUS_TRY(field_within(field_require(function, "name", why), why, "function."));
    return field_within(field_text(function, "name", name, why), why, "function.");
}

static weir_status read_tools(api_request *request, weir_error *why)
{
    weir_generation *g = &request->generation;
    json_object *tools = NULL, *choice = json_member(request->body, "tool_choice");
    const char *name, *mode = "auto";
    bool parallel = true;
    STATUS_TRY(field_of_type(request->body, "tools", json_type_array, &tools, why));
    for (size_t i = 0; i < json_count(tools); i++)
        STATUS_TRY(field_within(read_function_name(json_object_array_get_idx(tools, i), &name, why),
                                why, "tools[%zu].", i));
    if (json_count(tools))
        wire_put(request->chat, "tools", json_object_get(tools));
    STATUS_TRY(field_flag(request->body, "parallel_tool_calls", &parallel, why));
    g->single_call = !parallel;

    if (json_object_is_type(choice, json_type_object)) {
        g->calls = WEIR_CALLS_REQUIRED;
        g->single_call = true;
        return field_within(read_function_name(choice, &g->required_tool, why), why,
                            "tool_choice.");
    }
    STATUS_TRY(field_text(request->body, "tool_choice", &mode, why));
    if (strcmp(mode, "none") == 0)
        g->calls = WEIR_CALLS_NONE;
    else if (strcmp(mode, "required") == 0)
        g->calls = WEIR_CALLS_REQUIRED;
    else if (strcmp(mode, "auto") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "tool_choice must be none, auto, required or a function, not '%.40s'",
                           mode);
    return WEIR_OK;
}

/* `reasoning` is OpenRouter's form, `thinking` GLM's, `enable_thinking` Qwen's, and
 * `thinking_token_budget` vLLM's. */
static weir_status read_reasoning(api_request *request, weir_error *why)
{
    int32_t *budget = &request->generation.think_budget;
    json_object *reasoning = NULL;
    const char *effort =
        json_flag(json_member(request->body, "reasoning"), "enabled", true) ? NULL : "none";
    json_object *thinking = NULL;
    if (json_member(request->body, "enable_thinking"))
        effort = json_flag(request->body, "enable_thinking", true) ? "high" : "none";
    STATUS_TRY(field_of_type(request->body, "thinking", json_type_object, &thinking, why));
    if (thinking)
        effort = strcmp(json_text(thinking, "type", ""), "disabled") == 0 ? "none" : "high";
    STATUS_TRY(field_within(field_integer(thinking, "budget_tokens", 0, INT32_MAX, budget, why),
                            why, "thinking."));
    STATUS_TRY(field_of_type(request->body, "reasoning", json_type_object, &reasoning, why));
    STATUS_TRY(field_within(field_text(reasoning, "effort", &effort, why), why, "reasoning."));
    STATUS_TRY(request_set_effort(request, "reasoning.effort", effort, why));
    STATUS_TRY(field_text(request->body, "reasoning_effort", &effort, why));
    STATUS_TRY(request_set_effort(request, "reasoning_effort", effort, why));
    STATUS_TRY(field_within(field_integer(reasoning, "max_tokens", 0, INT32_MAX, budget, why), why,
                            "reasoning."));
    return field_integer(request->body, "thinking_token_budget", -1, INT32_MAX, budget, why);
}

static weir_status refuse_the_rest(const json_object *body, weir_error *why)
{
    STATUS_TRY(field_refuse(body, "functions", "use tools", why));
    STATUS_TRY(field_refuse(body, "function_call", "use tool_choice", why));
    STATUS_TRY(field_refuse(body, "audio", "replies are text", why));
    STATUS_TRY(field_refuse(body, "moderation", "leave it out", why));
    STATUS_TRY(field_refuse(body, "echo", "use /v1/completions", why));
    if (strcmp(json_text(body, "verbosity", ""), "medium") != 0)
        STATUS_TRY(field_refuse(body, "verbosity", "ask for it in the prompt", why));
    if (json_member(body, "web_search_options"))
        return status_fail(why, WEIR_UNSUPPORTED,
                           "web_search_options is not supported; give the model a tool to search");
    json_object *modalities = json_member(body, "modalities");
    for (size_t i = 0; i < json_count(modalities); i++) {
        const char *kind = json_object_get_string(json_object_array_get_idx(modalities, i));
        if (!kind || strcmp(kind, "text") != 0)
            return status_fail(why, WEIR_UNSUPPORTED, "modalities may hold only text");
    }
    return WEIR_OK;
}

weir_status openai_read_chat(api_request *request, weir_error *why)
{
    static const char *const passed_on[] = {"messages", "documents", "add_generation_prompt"};
    const json_object *body = request->body;
    weir_generation *g = &request->generation;
    json_object *messages = NULL;
    STATUS_TRY(field_require(body, "messages", why));
    STATUS_TRY(field_of_type(body, "messages", json_type_array, &messages, why));
    for (size_t i = 0; i < json_count(messages); i++)
        STATUS_TRY(field_within(read_message(request, json_object_array_get_idx(messages, i), why),
                                why, "messages[%zu].", i));
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        if (json_member(body, passed_on[i]))
            wire_put(request->chat, passed_on[i], json_object_get(json_member(body, passed_on[i])));

    STATUS_TRY(refuse_the_rest(body, why));
    STATUS_TRY(openai_read_common(request, why));
    STATUS_TRY(field_integer(body, "max_completion_tokens", 0, INT32_MAX, &g->max_tokens, why));
    STATUS_TRY(field_flag(body, "logprobs", &request->wants_scores, why));
    STATUS_TRY(field_integer(body, "top_logprobs", 0, WEIR_MAX_LIKELIEST, &g->n_likeliest, why));
    if (g->n_likeliest && !request->wants_scores)
        return status_fail(why, WEIR_BAD_ARGUMENT, "top_logprobs needs logprobs to be true");
    STATUS_TRY(read_tools(request, why));
    return read_reasoning(request, why);
}
