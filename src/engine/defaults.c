#include "engine/defaults.h"

#include <string.h>

#include "base/size.h"

enum { MAX_NAMES = 6 };

/* What a publisher recommends. Converted files often lose generation_config.json, and a reasoning
 * model that is decoded greedily falls into loops. */
typedef struct {
    const char *names[MAX_NAMES]; /* model types, and GGUF pre-tokenizers or architectures */
    float temperature, top_p;
    int32_t top_k;
} family_sampling;

static const family_sampling families[] = {
    {{"glm_moe_dsa", "glm4_moe_lite", "glm-dsa", "glm4"}, 1, 0.95f, 0},
    {{"kimi_k2", "kimi-k2"}, 0.6f, 1, 0},
    {{"deepseek_v3", "deepseek2"}, 0.6f, 0.95f, 0},
    {{"deepseek_v32", "deepseek32"}, 1, 0.95f, 0},
    {{"kolibri1", "kolibri"}, 1, 0.97f, 128},
    {{"qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text", "qwen35", "qwen35moe"},
     1,
     0.95f,
     20},
};

static const family_sampling greedy = {.top_p = 1};

static const family_sampling *find_named(const char *name, const family_sampling *fallback)
{
    for (const family_sampling *row = families; row < families + COUNT_OF(families); row++)
        for (size_t i = 0; i < MAX_NAMES && row->names[i]; i++)
            if (strcmp(row->names[i], name) == 0)
                return row;
    return fallback;
}

static const family_sampling *find_family(const checkpoint *source)
{
    const json_object *metadata = source->metadata;
    if (source->kind != CHECKPOINT_GGUF)
        return find_named(json_text(metadata, "model_type", ""), &greedy);
    const char *architecture = json_text(metadata, "general.architecture", "");
    const family_sampling *family = find_named(architecture, &greedy);
    /* Kimi-K2 and GLM-4.7-Flash are filed under DeepSeek's architecture. */
    if (strcmp(architecture, "deepseek2") == 0)
        return find_named(json_text(metadata, "tokenizer.ggml.pre", ""), family);
    return family;
}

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
    const family_sampling *family = find_family(source);
    if (source->kind == CHECKPOINT_GGUF) {
        *out = (generation_defaults){
            .temperature =
                (float)json_number(metadata, "general.sampling.temp", family->temperature),
            .top_k = read_top_k(metadata, "general.sampling.top_k", family->top_k),
            .top_p = (float)json_number(metadata, "general.sampling.top_p", family->top_p),
            .min_p = (float)json_number(metadata, "general.sampling.min_p", 0),
            .repetition_penalty =
                (float)json_number(metadata, "general.sampling.penalty_repeat", 1),
        };
        add_end_tokens(out, json_member(metadata, "tokenizer.ggml.eos_token_id"));
        return WEIR_OK;
    }
    json_object *file;
    STATUS_TRY(checkpoint_read_json(source, "generation_config.json", &file, why));
    const bool known = family != &greedy;
    const bool samples = json_flag(file, "do_sample", known || json_member(file, "temperature"));
    /* Without a family, what the file leaves out is as transformers has it. */
    const family_sampling usual =
        known ? *family
              : (family_sampling){.temperature = 1, .top_p = 1, .top_k = samples ? 50 : 0};
    *out = (generation_defaults){
        .temperature = samples ? (float)json_number(file, "temperature", usual.temperature) : 0,
        .top_k = read_top_k(file, "top_k", usual.top_k),
        .top_p = (float)json_number(file, "top_p", usual.top_p),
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
