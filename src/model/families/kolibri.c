/* Kolibri-1. Sliding layers use RoPE, and full ones no positions at all. Each branch is normed
 * going in and coming out. Every layer is routed, beside a shared expert. */
#include "model/families/families.h"

#define LAYER "model.layers.#."

/* post_attention_layernorm, and ffn_norm in GGUF, is the one before the experts, as usual. */
static const tensor_name safetensors_names[] = {
    {TENSOR_ATTENTION_OUTPUT_NORM, VIEW_WHOLE, LAYER "post_attn_norm.weight"},
    {TENSOR_FFN_OUTPUT_NORM, VIEW_WHOLE, LAYER "post_ffn_norm.weight"},
    {TENSOR_ROUTER_BIAS, VIEW_WHOLE, LAYER "moe.router.expert_bias"},
    {TENSOR_GATE, VIEW_WHOLE, LAYER "mlp.shared_experts.gate_proj.weight"},
    {TENSOR_UP, VIEW_WHOLE, LAYER "mlp.shared_experts.up_proj.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, LAYER "mlp.shared_experts.down_proj.weight"},
    {0},
};

static const tensor_name gguf_names[] = {
    {TENSOR_ATTENTION_OUTPUT_NORM, VIEW_WHOLE, "blk.#.post_attention_norm.weight"},
    {TENSOR_FFN_OUTPUT_NORM, VIEW_WHOLE, "blk.#.post_ffw_norm.weight"},
    {TENSOR_ROUTER_BIAS, VIEW_WHOLE, "blk.#.exp_probs_b.bias"},
    {TENSOR_GATE, VIEW_WHOLE, "blk.#.ffn_gate_shexp.weight"},
    {TENSOR_UP, VIEW_WHOLE, "blk.#.ffn_up_shexp.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, "blk.#.ffn_down_shexp.weight"},
    {0},
};

/* One converter labels Kolibri-1.1 as Kolibri-1. */
static void refuse_relatives(model_config *config)
{
    const config_key keys[] = {KEY("index_topk", "attention.indexer.top_k"),
                               KEY("kv_source_layers", "attention.indexer.head_count")};
    for (size_t i = 0; i < 2; i++)
        if (config_value(config, keys[i]))
            config_refuse(config, keys[i],
                          "Kolibri-1; Kolibri-1.1's sparse attention is another model");
    if (json_count(config_value(config, KEY("mlp_only_layers", NULL))))
        config_refuse(config, KEY("mlp_only_layers", NULL), "experts in every layer");
}

void describe_kolibri1(model_config *config, model_spec *spec)
{
    const config_key width = KEY("moe_intermediate_size", "expert_feed_forward_length");
    refuse_relatives(config);
    standard_describe(
        config, (standard_defaults){.head_dim = 128, .n_kv_heads = 4, .width_key = width}, spec);
    spec->names[0] = config_is_gguf(config) ? gguf_names : safetensors_names;
    const size_t window = config_count(config, KEY("sliding_window", "attention.sliding_window"),
                                       CONFIG_REQUIRED, SPEC_MAX_TOKENS);
    for (size_t i = 0; i < spec->n_layers; i++) {
        layer_spec *layer = &spec->layers[i];
        const bool slides = standard_layer_slides(config, i);
        layer->heads.window = slides ? window : 0;
        layer->no_rope = !slides;
        layer->head_norms = layer->output_norms = true;
        standard_route(config, layer);
        /* Converters disagree on expert_gating_func, and all mean this router. */
        layer->router.kind = ROUTER_BIASED_SIGMOID;
        layer->router.renormalise =
            config_flag(config, KEY("norm_topk_prob", "expert_weights_norm"), false);
        layer->shared_width = config_count(
            config, KEY("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
            CONFIG_REQUIRED, SPEC_MAX_WIDTH);
    }
}
