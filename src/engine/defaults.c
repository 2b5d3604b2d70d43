#include "engine/defaults.h"

static void add_end_tokens(generation_defaults *out, json_object *ids)
{
    const bool is_list = json_object_is_type(ids, json_type_array);
    for (size_t i = 0; i < (is_list ? json_count(ids) : 1); i++) {
        const json_object *id = is_list ? json_object_array_get_idx(ids, i) : ids;
        if (json_object_is_type(id, json_type_int) && out->n_end_tokens < DEFAULTS_MAX_END_TOKENS)
            out->end_tokens[out->n_end_tokens++] = json_object_get_int(id);
    }
}

static int32_t read_top_k(const json_object *settings, const char *key, int32_t fallback)
{
    const int64_t k = json_integer(settings, key, fallback);
    return k > 0 && k <= INT32_MAX ? (int32_t)k : 0;
}

weir_status defaults_read(const checkpoint *source, generation_defaults *out, weir_error *why)
{
    const json_object *metadata = source->metadata;
    if (source->kind == CHECKPOINT_GGUF) {
        *out = (generation_defaults){
            .temperature = (float)json_number(metadata, "general.sampling.temp", 0),
            .top_k = read_top_k(metadata, "general.sampling.top_k", 0),
            .top_p = (float)json_number(metadata, "general.sampling.top_p", 1),
            .min_p = (float)json_number(metadata, "general.sampling.min_p", 0),
            .repetition_penalty =
                (float)json_number(metadata, "general.sampling.penalty_repeat", 1),
        };
        add_end_tokens(out, json_member(metadata, "tokenizer.ggml.eos_token_id"));
        return WEIR_OK;
    }
    json_object *file;
    STATUS_TRY(checkpoint_read_json(source, "generation_config.json", &file, why));
    const bool samples = json_flag(file, "do_sample", json_member(file, "temperature") != NULL);
    *out = (generation_defaults){
        .temperature = samples ? (float)json_number(file, "temperature", 1) : 0,
        .top_k = read_top_k(file, "top_k", samples ? 50 : 0), /* as transformers has it */
        .top_p = (float)json_number(file, "top_p", 1),
        .min_p = (float)json_number(file, "min_p", 0),
        .repetition_penalty = (float)json_number(file, "repetition_penalty", 1),
    };
    add_end_tokens(out, json_member(file, "eos_token_id"));
    add_end_tokens(out, json_member(metadata, "eos_token_id"));
    json_object_put(file);
    return WEIR_OK;
}

static weir_status check_range(const char *name, float value, float low, float high,
                               weir_error *why)
{
    if (value >= low && value <= high)
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_ARGUMENT, "%s is %g; set it to a value from %g to %g", name,
                       value, low, high);
}

weir_status defaults_apply(const generation_defaults *defaults, weir_generation *settings,
                           weir_error *why)
{
    /* Whoever narrows the draw wants one, even from a greedy model. */
    const bool narrowed = settings->top_k >= 0 || settings->top_p >= 0 || settings->min_p >= 0;
    if (settings->temperature < 0)
        settings->temperature = defaults->temperature == 0 && narrowed ? 1 : defaults->temperature;
    if (settings->top_k < 0)
        settings->top_k = defaults->top_k;
    if (settings->top_p < 0)
        settings->top_p = defaults->top_p;
    if (settings->min_p < 0)
        settings->min_p = defaults->min_p;
    if (settings->repetition_penalty < 0)
        settings->repetition_penalty = defaults->repetition_penalty;
    STATUS_TRY(check_range("temperature", settings->temperature, 0, 100, why));
    STATUS_TRY(check_range("top_p", settings->top_p, 0, 1, why));
    STATUS_TRY(check_range("min_p", settings->min_p, 0, 1, why));
    STATUS_TRY(check_range("repetition_penalty", settings->repetition_penalty, 0.01f, 100, why));
    STATUS_TRY(check_range("presence_penalty", settings->presence_penalty, -100, 100, why));
    return check_range("frequency_penalty", settings->frequency_penalty, -100, 100, why);
}
