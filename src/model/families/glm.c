/* GLM-5 to 5.3: DeepSeek-V3.2's blocks. From 5.2 on, most layers share a lower layer's indexer. */
#include <string.h>

#include "model/families/families.h"

enum { CONTEXT_FROM_5_2 = 1 << 20 };

static bool shares_indexer(model_config *config, const model_spec *spec, size_t layer)
{
    const config_key types = KEY("indexer_types", "attention.indexer.types");
    const config_key pattern = KEY("index_topk_pattern", NULL);
    if (config_value(config, types))
        return !standard_layer_is(config, types, layer, "full", "shared");
    if (json_object_is_type(config_value(config, pattern), json_type_array))
        return !standard_layer_is(config, pattern, layer, "full", "shared");
    const char *letters = config_text(config, pattern, NULL);
    if (letters && (strnlen(letters, layer + 1) <= layer || !strchr("FS", letters[layer])))
        config_refuse(config, pattern, "an F or an S for each layer");
    else if (letters)
        return letters[layer] == 'S';
    /* Many GGUF files do not say, and have a copy of the indexer in every block. */
    const bool is_5_2 = config_is_gguf(config) && spec->trained_context >= CONTEXT_FROM_5_2;
    const config_key offset_key = KEY("index_skip_topk_offset", NULL);
    const size_t period =
        config_count(config, KEY("index_topk_freq", NULL), is_5_2 ? 4 : 1, SPEC_MAX_LAYERS);
    const size_t offset = config_value(config, offset_key)
                              ? config_count(config, offset_key, 0, SPEC_MAX_LAYERS)
                          : is_5_2 ? 3
                                   : 2;
    return layer >= offset && (layer - offset + 1) % period != 0;
}

void describe_glm_dsa(model_config *config, model_spec *spec)
{
    deepseek_describe(config, (standard_defaults){.epsilon = 1e-5f}, spec);
    deepseek_add_indexer(config, spec);
    const config_key pairings[] = {KEY("rope_interleave", NULL),
                                   KEY("indexer_rope_interleave", NULL)};
    for (size_t i = 0; i < 2; i++)
        if (!config_flag(config, pairings[i], true))
            config_refuse(config, pairings[i], "true");
    if (spec->unindexed_positions)
        return;
    spec->indexer.adjacent_pairs = true;
    standard_skip(spec, "copies of the indexer in layers that share one", ".indexer.");
    for (size_t i = 0; i < spec->n_layers; i++)
        if (shares_indexer(config, spec, i))
            spec->layers[i].index = INDEX_SHARED;
    if (spec->layers[0].index == INDEX_SHARED)
        config_refuse(config, KEY("indexer_types", "attention.indexer.types"),
                      "an indexer in the first layer");
}
