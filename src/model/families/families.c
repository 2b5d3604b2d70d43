#include "model/families/families.h"

#include <string.h>

#include "base/size.h"

static const struct {
    const char *model_type; /* in config.json, and the family's name */
    const char *gguf_architecture;
    family_describer *describe;
} families[] = {
    {"llama", "llama", describe_llama}, /* GGUF files of the next two say llama too */
    {"mistral", NULL, describe_mistral},
    {"mixtral", NULL, describe_mixtral},
    {"qwen2", "qwen2", describe_qwen2},
    {"qwen3", "qwen3", describe_qwen3},
    {"qwen3_moe", "qwen3moe", describe_qwen3_moe},
    {"qwen3_5", "qwen35", describe_qwen35},
    {"qwen3_5_text", NULL, describe_qwen35},
    {"qwen3_5_moe", "qwen35moe", describe_qwen35_moe},
    {"qwen3_5_moe_text", NULL, describe_qwen35_moe},
    {"granite", "granite", describe_granite},
    {"granitemoe", "granitemoe", describe_granite_moe},
    {"kolibri1", "kolibri1", describe_kolibri1},
    {"kolibri1", "kolibri", describe_kolibri1},         /* as forks of the converter write it */
    {"deepseek_v3", "deepseek2", describe_deepseek_v3}, /* as do those of the next two */
    {"kimi_k2", NULL, describe_deepseek_v3},
    {"glm4_moe_lite", NULL, describe_deepseek_v3},
    {"deepseek_v32", "deepseek32", describe_deepseek_v32},
    {"glm_moe_dsa", "glm-dsa", describe_glm_dsa},
};

weir_status families_describe(const checkpoint *source, model_spec *spec, weir_error *why)
{
    const bool gguf = source->kind == CHECKPOINT_GGUF;
    const char *key = gguf ? "general.architecture" : "model_type";
    const char *wanted = json_text(source->metadata, key, NULL);
    if (!wanted)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: has no %s, so it names no architecture; is it a language model?",
                           source->metadata_path, key);
    char known[512] = "";
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *name = gguf ? families[i].gguf_architecture : families[i].model_type;
        if (!name)
            continue;
        if (strcmp(name, wanted) == 0) {
            model_config config = {source, source->metadata, name, WEIR_OK, why};
            spec->family = families[i].model_type;
            families[i].describe(&config, spec);
            return config.status;
        }
        if (!strstr(known, name))
            snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                     name);
    }
    return status_fail(why, WEIR_UNSUPPORTED, "%s: unknown architecture '%.64s'; Weir runs %s",
                       source->metadata_path, wanted, known);
}
