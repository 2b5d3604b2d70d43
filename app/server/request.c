#include "server/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "base/size.h"
#include "cli/thinking.h"
#include "server/fields.h"
#include "server/limits.h"
#include "server/wire.h"

/* Adds the members of `settings` to the chat's chat_template_kwargs. */
static void merge_template_settings(api_request *request, json_object *settings)
{
    json_object *merged = json_member(request->chat, "chat_template_kwargs");
    if (!merged)
        merged = wire_put(request->chat, "chat_template_kwargs", json_object_new_object());
    json_object_iter member;
    json_object_object_foreachC(settings, member)
    {
        wire_put(merged, member.key, json_object_get(member.val));
    }
}

/* The command line's level comes first, then the API's own field, then chat_template_kwargs. */
static void set_thinking(api_request *request, const char *level)
{
    json_object *settings = thinking_settings(level);
    json_object *given =
        json_member_of_type(request->body, "chat_template_kwargs", json_type_object);
    wire_put(request->chat, "chat_template_kwargs", settings);
    if (given)
        merge_template_settings(request, given);
    request->thinking_off = strcmp(level, "off") == 0;
}

weir_status request_init(api_request *request, json_object *body, mem_budget *budget,
                         const weir_generation *defaults, const char *think, weir_error *why)
{
    request->body = body;
    request->budget = budget;
    request->created = time(NULL);
    request->n = 1;
    request->generation = *defaults;
    request->chat = json_object_new_object();
    wire_put(request->chat, "messages", json_object_new_array());
    if (think)
        set_thinking(request, think);

    uint8_t random[sizeof request->id / 2];
    if (getentropy(random, sizeof random) != 0)
        return status_fail(why, WEIR_IO, "the system gave no random bytes");
    for (size_t i = 0; i < sizeof random; i++)
        snprintf(request->id + 2 * i, 3, "%02x", random[i]);
    if (!json_object_is_type(body, json_type_object))
        return status_fail(why, WEIR_BAD_ARGUMENT, "the body must be a JSON object");
    return WEIR_OK;
}

static weir_status read_biases(api_request *request, weir_error *why)
{
    json_object *table = NULL;
    STATUS_TRY(field_of_type(request->body, "logit_bias", json_type_object, &table, why));
    if (!table)
        return WEIR_OK;
    request->biases = mem_alloc(request->budget, (size_t)json_object_object_length(table),
                                sizeof *request->biases);
    if (!request->biases)
        return status_no_memory(why, "logit_bias");
    request->generation.biases = request->biases;
    json_object_iter member;
    json_object_object_foreachC(table, member)
    {
        const size_t digits = strspn(member.key, "0123456789");
        if (digits == 0 || digits > 9 || member.key[digits])
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "logit_bias has the key '%.40s'; its keys must be token ids",
                               member.key);
        weir_token_value *bias = &request->biases[request->generation.n_biases++];
        bias->token = (int32_t)strtol(member.key, NULL, 10);
        STATUS_TRY(field_within(field_number(table, member.key, -100, 100, &bias->value, why), why,
                                "logit_bias."));
    }
    return WEIR_OK;
}

static weir_status refuse_extensions(const json_object *body, weir_error *why)
{
    static const char *const constraints[] = {
        "grammar",        "json_schema",   "guided_json",        "guided_regex",
        "guided_grammar", "guided_choice", "structured_outputs",
    };
    /* Zero, false or nothing leaves each of these off. */
    static const char *const switches[] = {
        "allowed_token_ids",
        "bad_words",
        "chat_template",
        "continue_final_message",
        "dry_multiplier",
        "dynatemp_range",
        "include_stop_str_in_output",
        "logits_processors",
        "min_tokens",
        "mirostat",
        "n_predict",
        "no_repeat_ngram_size",
        "prompt_logprobs",
        "stop_token_ids",
        "top_a",
        "truncate_prompt_tokens",
        "use_beam_search",
        "xtc_probability",
    };
    static const char *const factors[] = {"length_penalty", "tfs_z", "typical_p"};
    for (size_t i = 0; i < COUNT_OF(constraints); i++)
        STATUS_TRY(field_refuse(body, constraints[i], "give a JSON schema as this API does", why));
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        STATUS_TRY(field_refuse(body, switches[i], "leave it out", why));
    for (size_t i = 0; i < COUNT_OF(factors); i++)
        if (json_number(body, factors[i], 0) != 1)
            STATUS_TRY(field_refuse(body, factors[i], "leave it out", why));
    return WEIR_OK;
}

weir_status request_read_common(api_request *request, weir_error *why)
{
    const json_object *body = request->body;
    weir_generation *g = &request->generation;
    STATUS_TRY(refuse_extensions(body, why));
    STATUS_TRY(field_flag(body, "stream", &request->stream, why));
    STATUS_TRY(field_flag(body, "ignore_eos", &g->ignore_eos, why));
    STATUS_TRY(field_number(body, "temperature", 0, 100, &g->temperature, why));
    STATUS_TRY(field_number(body, "top_p", 0, 1, &g->top_p, why));
    STATUS_TRY(field_number(body, "min_p", 0, 1, &g->min_p, why));
    STATUS_TRY(field_integer(body, "top_k", -1, INT32_MAX, &g->top_k, why));
    if (json_member(body, "top_k") && g->top_k < 0) /* vLLM's way to keep all */
        g->top_k = 0;
    STATUS_TRY(field_number(body, "repeat_penalty", 0.01f, 100, &g->repetition_penalty, why));
    STATUS_TRY(field_number(body, "repetition_penalty", 0.01f, 100, &g->repetition_penalty, why));
    STATUS_TRY(field_number(body, "presence_penalty", -100, 100, &g->presence_penalty, why));
    STATUS_TRY(field_number(body, "frequency_penalty", -100, 100, &g->frequency_penalty, why));
    STATUS_TRY(field_bits(body, "seed", &g->seed, why));

    json_object *settings = NULL;
    STATUS_TRY(field_of_type(body, "chat_template_kwargs", json_type_object, &settings, why));
    if (settings)
        merge_template_settings(request, settings);
    return read_biases(request, why);
}

weir_status request_read_stops(api_request *request, const char *key, weir_error *why)
{
    json_object *given = json_member(request->body, key);
    if (!given)
        return WEIR_OK;
    const bool is_list = json_object_is_type(given, json_type_array);
    const size_t count = is_list ? json_count(given) : 1;
    if (count > REQUEST_MAX_STOPS)
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s has %zu strings; the limit is %d", key,
                           count, REQUEST_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        json_object *stop = is_list ? json_object_array_get_idx(given, i) : given;
        const size_t length = (size_t)json_object_get_string_len(stop);
        if (length == 0 || length > REQUEST_MAX_STOP_BYTES ||
            strlen(json_object_get_string(stop)) != length)
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "%s must hold strings of 1 to %d bytes, without U+0000", key,
                               REQUEST_MAX_STOP_BYTES);
        request->stops[i] = json_object_get_string(stop);
    }
    request->generation.stops = request->stops;
    request->generation.n_stops = count;
    return WEIR_OK;
}

weir_status request_set_effort(api_request *request, const char *name, const char *level,
                               weir_error *why)
{
    static const char *const levels[][2] = {
        {"none", "off"},  {"minimal", "low"}, {"low", "low"},   {"medium", "medium"},
        {"high", "high"}, {"xhigh", "xhigh"}, {"max", "xhigh"},
    };
    if (!level)
        return WEIR_OK;
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (strcmp(level, levels[i][0]) == 0) {
            set_thinking(request, levels[i][1]);
            return WEIR_OK;
        }
    return status_fail(why, WEIR_BAD_ARGUMENT,
                       "%s must be none, minimal, low, medium, high, xhigh or max, not '%.40s'",
                       name, level);
}

/* json-c would keep the text beside the value, outside the budget. */
static char *copy_as_text(mem_budget *budget, json_object *value)
{
    json_object *wrapper = json_object_new_array();
    json_object_array_add(wrapper, json_object_get(value));
    size_t length;
    const char *text = json_object_to_json_string_length(wrapper, JSON_C_TO_STRING_PLAIN, &length);
    char *copy = text ? mem_copy_text(budget, text + 1, length - 2) : NULL;
    json_object_put(wrapper);
    return copy;
}

weir_status request_set_schema(api_request *request, json_object *schema, weir_error *why)
{
    mem_free(request->schema);
    request->schema = schema ? copy_as_text(request->budget, schema) : NULL;
    request->generation.schema = schema ? request->schema : "{\"type\": \"object\"}";
    return request->generation.schema ? WEIR_OK : status_no_memory(why, "the schema");
}

json_object *request_add_message(api_request *request, const char *role)
{
    json_object *message = json_object_new_object();
    wire_put_text(message, "role", role);
    json_object_array_add(json_member(request->chat, "messages"), message);
    return message;
}

json_object *request_add_tool(api_request *request, const char *name, const char *description,
                              json_object *parameters, bool strict)
{
    json_object *tools = json_member(request->chat, "tools"), *tool = json_object_new_object();
    if (!tools)
        tools = wire_put(request->chat, "tools", json_object_new_array());
    json_object_array_add(tools, tool);
    wire_put_text(tool, "type", "function");
    json_object *function = wire_put(tool, "function", json_object_new_object());
    wire_put_text(function, "name", name);
    wire_put_text(function, "description", description ? description : "");
    wire_put(function, "parameters",
             parameters ? json_object_get(parameters)
                        : json_tokener_parse("{\"type\": \"object\", \"properties\": {}}"));
    if (strict)
        wire_put(function, "strict", json_object_new_boolean(true));
    return tool;
}

json_object *request_usable_arguments(const api_request *request, json_object *arguments)
{
    mem_budget *budget = request->budget;
    const char *text = json_object_get_string(arguments);
    const size_t length = (size_t)json_object_get_string_len(arguments);
    const size_t tree_bytes = limits_tree_bytes(text, length);
    if (length == 0 || !limits_charge(budget, tree_bytes)) /* too large is refused later */
        return json_object_get(arguments);
    json_object *parsed = NULL;
    const bool is_object = json_parse(text, length, "", &parsed, NULL) == WEIR_OK &&
                           json_object_is_type(parsed, json_type_object);
    json_object_put(parsed);
    limits_refund(budget, tree_bytes);
    if (is_object)
        return json_object_get(arguments);
    json_object *wrapper = json_object_new_object();
    wire_put(wrapper, "invalid_json", json_object_get(arguments));
    return wrapper;
}

static bool has_called(const json_object *chat)
{
    const json_object *messages = json_member(chat, "messages");
    for (size_t i = 0; i < json_count(messages); i++)
        if (json_count(json_member(json_object_array_get_idx(messages, i), "tool_calls")))
            return true;
    return false;
}

weir_status request_complete(api_request *request, weir_error *why)
{
    weir_generation *g = &request->generation;
    request->stream &= !request->counts_only;
    /* Some templates have no switch, and always open the reasoning. */
    const json_object *settings = json_member(request->chat, "chat_template_kwargs");
    if (request->thinking_off && !request->prompts && !json_flag(settings, "enable_thinking", true))
        g->think_budget = 0;

    json_object *tools = json_member(request->chat, "tools");
    if (!json_count(tools))
        return g->calls != WEIR_CALLS_REQUIRED
                   ? WEIR_OK
                   : status_fail(why, WEIR_BAD_ARGUMENT,
                                 "tool_choice requires a call, but there are no tools");
    /* A model that sees a tool tries to call it. After a call they stay, as the cached prefix. */
    if (g->calls == WEIR_CALLS_NONE && !has_called(request->chat)) {
        json_object_object_del(request->chat, "tools");
        return WEIR_OK;
    }
    g->tools = request->tools = copy_as_text(request->budget, tools);
    for (size_t i = json_count(tools); i-- > 0;)
        if (json_flag(json_object_array_get_idx(tools, i), "defer_loading", false))
            json_object_array_del_idx(tools, i, 1);
    return g->tools ? WEIR_OK : status_no_memory(why, "the tools");
}

void request_free(api_request *request)
{
    json_object_put(request->body);
    json_object_put(request->chat);
    json_object_put(request->prompts);
    mem_free(request->state);
    mem_free(request->biases);
    mem_free(request->schema);
    mem_free(request->tools);
}
