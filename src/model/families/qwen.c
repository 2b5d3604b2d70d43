/* Qwen2 has biases on Q, K and V. Qwen3 norms each head of Q and K instead, and its MoE form
 * routes the FFN in most or all layers. */
#include "model/families/families.h"

static size_t read_window(model_config *config)
{
    if (!config_flag(config, KEY("use_sliding_window", NULL), false))
        return 0;
    const bool stated = json_object_object_get_ex(config->object, "sliding_window", NULL);
    return config_count(config, KEY("sliding_window", NULL), stated ? 0 : 4096, SPEC_MAX_TOKENS);
}

/* The dense models slide in the layers that layer_types names, or else from max_window_layers on.
 */
static void add_windows(model_config *config, model_spec *spec)
{
    const config_key first_key = KEY("max_window_layers", NULL);
    const bool listed = config_value(config, KEY("layer_types", NULL)) != NULL;
    const size_t window = read_window(config);
    const size_t first =
        config_value(config, first_key) ? config_count(config, first_key, 0, SPEC_MAX_TOKENS) : 28;
    for (size_t i = 0; i < spec->n_layers; i++)
        if (listed ? standard_layer_slides(config, i) : i >= first)
            spec->layers[i].heads.window = window;
}

void describe_qwen2(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){0}, spec);
    add_windows(config, spec);
    for (size_t i = 0; i < spec->n_layers; i++) {
        spec->layers[i].qkv_bias = true;
        spec->layers[i].output_bias = false;
    }
}

void describe_qwen3(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){.head_dim = 128}, spec);
    add_windows(config, spec);
    for (size_t i = 0; i < spec->n_layers; i++)
        spec->layers[i].head_norms = true;
}

static bool is_routed(model_config *config, size_t layer)
{
    const config_key key = KEY("mlp_only_layers", NULL);
    const json_object *dense = config_value(config, key);
    bool valid = !dense || (json_object_is_type(dense, json_type_array) &&
                            json_count(dense) <= SPEC_MAX_LAYERS);
    for (size_t i = 0; valid && i < json_count(dense); i++) {
        const json_object *item = json_object_array_get_idx(dense, i);
        valid = json_is_number(item);
        if (valid && json_object_get_double(item) == (double)layer)
            return false;
    }
    if (!valid)
        config_refuse(config, key, "a list of the numbers of layers");
    return (layer + 1) %
               config_count(config, KEY("decoder_sparse_step", NULL), 1, SPEC_MAX_LAYERS) ==
           0;
}

void describe_qwen3_moe(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){.n_kv_heads = 4}, spec);
    for (size_t i = 0; i < spec->n_layers; i++) {
        layer_spec *layer = &spec->layers[i];
        layer->head_norms = true;
        layer->heads.window = read_window(config);
        if (!is_routed(config, i))
            continue;
        standard_route(config, layer);
        /* GGUF has no key for this, and every published model sets it. */
        layer->router.renormalise =
            config_flag(config, KEY("norm_topk_prob", NULL), config_is_gguf(config));
        layer->ffn_width =
            config_count(config, KEY("moe_intermediate_size", "expert_feed_forward_length"),
                         CONFIG_REQUIRED, SPEC_MAX_WIDTH);
    }
}
