#include "model/families/sampling.h"

#include <string.h>

#include "base/size.h"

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
        for (size_t i = 0; i < SAMPLING_MAX_NAMES && row->names[i]; i++)
            if (strcmp(row->names[i], name) == 0)
                return row;
    return fallback;
}

const family_sampling *sampling_of_family(const checkpoint *source)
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
