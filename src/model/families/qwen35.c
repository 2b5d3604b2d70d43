/* Qwen3.5, 3.6 and 3.8, dense and MoE: Gated DeltaNet layers, with gated attention every few. The
 * vision tower is skipped. */
#include <string.h>

#include "model/families/families.h"

#define LAYER "model.layers.#."
#define DELTA LAYER "linear_attn."

/* Norm weights are centred on zero, but for DeltaNet's own. */
static const tensor_name safetensors_names[] = {
    {TENSOR_FINAL_NORM, VIEW_PLUS_ONE, "model.norm.weight"},
    {TENSOR_ATTENTION_NORM, VIEW_PLUS_ONE, LAYER "input_layernorm.weight"},
    {TENSOR_FFN_NORM, VIEW_PLUS_ONE, LAYER "post_attention_layernorm.weight"},
    {TENSOR_Q_NORM, VIEW_PLUS_ONE, LAYER "self_attn.q_norm.weight"},
    {TENSOR_K_NORM, VIEW_PLUS_ONE, LAYER "self_attn.k_norm.weight"},
    {TENSOR_DELTA_QKV, VIEW_WHOLE, DELTA "in_proj_qkv.weight"},
    {TENSOR_DELTA_GATE, VIEW_WHOLE, DELTA "in_proj_z.weight"},
    {TENSOR_DELTA_STEP, VIEW_WHOLE, DELTA "in_proj_a.weight"},
    {TENSOR_DELTA_BETA, VIEW_WHOLE, DELTA "in_proj_b.weight"},
    {TENSOR_DELTA_TAPS, VIEW_FLAT, DELTA "conv1d.weight"},
    {TENSOR_DELTA_RATE, VIEW_NEGATIVE_EXP, DELTA "A_log"},
    {TENSOR_DELTA_STEP_BIAS, VIEW_WHOLE, DELTA "dt_bias"},
    {TENSOR_DELTA_NORM, VIEW_WHOLE, DELTA "norm.weight"},
    {TENSOR_DELTA_OUTPUT, VIEW_WHOLE, DELTA "out_proj.weight"},
    {TENSOR_GATE, VIEW_WHOLE, LAYER "mlp.shared_expert.gate_proj.weight"},
    {TENSOR_UP, VIEW_WHOLE, LAYER "mlp.shared_expert.up_proj.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, LAYER "mlp.shared_expert.down_proj.weight"},
    {TENSOR_SHARED_GATE, VIEW_WHOLE, LAYER "mlp.shared_expert_gate.weight"},
    {TENSOR_MTP_EMBEDDING_NORM, VIEW_PLUS_ONE, "mtp.pre_fc_norm_embedding.weight"},
    {TENSOR_MTP_HIDDEN_NORM, VIEW_PLUS_ONE, "mtp.pre_fc_norm_hidden.weight"},
    {TENSOR_MTP_JOIN, VIEW_WHOLE, "mtp.fc.weight"},
    {TENSOR_MTP_FINAL_NORM, VIEW_PLUS_ONE, "mtp.norm.weight"},
    {0},
};

/* The converter has added the ones and taken the exponential. */
static const tensor_name gguf_names[] = {
    {TENSOR_FFN_NORM, VIEW_WHOLE, "blk.#.post_attention_norm.weight"},
    {TENSOR_DELTA_QKV, VIEW_WHOLE, "blk.#.attn_qkv.weight"},
    {TENSOR_DELTA_GATE, VIEW_WHOLE, "blk.#.attn_gate.weight"},
    {TENSOR_DELTA_STEP, VIEW_WHOLE, "blk.#.ssm_alpha.weight"},
    {TENSOR_DELTA_BETA, VIEW_WHOLE, "blk.#.ssm_beta.weight"},
    {TENSOR_DELTA_TAPS, VIEW_FLAT, "blk.#.ssm_conv1d.weight"},
    {TENSOR_DELTA_RATE, VIEW_WHOLE, "blk.#.ssm_a"},
    {TENSOR_DELTA_STEP_BIAS, VIEW_WHOLE, "blk.#.ssm_dt.bias"},
    {TENSOR_DELTA_STEP_BIAS, VIEW_WHOLE, "blk.#.ssm_dt"}, /* Ollama's */
    {TENSOR_DELTA_NORM, VIEW_WHOLE, "blk.#.ssm_norm.weight"},
    {TENSOR_DELTA_OUTPUT, VIEW_WHOLE, "blk.#.ssm_out.weight"},
    {TENSOR_GATE, VIEW_WHOLE, "blk.#.ffn_gate_shexp.weight"},
    {TENSOR_UP, VIEW_WHOLE, "blk.#.ffn_up_shexp.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, "blk.#.ffn_down_shexp.weight"},
    {TENSOR_SHARED_GATE, VIEW_FLAT, "blk.#.ffn_gate_inp_shexp.weight"},
    {0},
};

static backend_deltanet read_deltanet(model_config *config)
{
    const config_key heads = KEY("linear_num_value_heads", "ssm.time_step_rank");
    const config_key key_dim = KEY("linear_key_head_dim", "ssm.state_size");
    const config_key value_dim = KEY("linear_value_head_dim", "ssm.state_size");
    /* llama.cpp's converter always reorders the value heads. Ollama's says so when it has. */
    const bool by_ollama = json_count(config_value(config, KEY(NULL, "attention.head_count_kv")));
    backend_deltanet shape = {.cycles_key_heads =
                                  config_flag(config, KEY(NULL, "ssm.v_head_reordered"),
                                              config_is_gguf(config) && !by_ollama)};
    shape.n_key_heads = config_count(config, KEY("linear_num_key_heads", "ssm.group_count"),
                                     CONFIG_REQUIRED, SPEC_MAX_HEADS);
    shape.n_value_heads = config_count(config, heads, CONFIG_REQUIRED, SPEC_MAX_HEADS);
    shape.key_dim = config_count(config, key_dim, CONFIG_REQUIRED, DELTANET_MAX_DIM);
    shape.value_dim = config_count(config, value_dim, CONFIG_REQUIRED, DELTANET_MAX_DIM);
    shape.n_taps = config_count(config, KEY("linear_conv_kernel_dim", "ssm.conv_kernel"), 4,
                                DELTANET_MAX_TAPS);
    if (shape.n_value_heads % shape.n_key_heads)
        config_refuse(config, heads, "a multiple of the number of key heads");
    if (shape.key_dim % NUMERICS_BLOCK || shape.value_dim % NUMERICS_BLOCK)
        config_refuse(config, shape.key_dim % NUMERICS_BLOCK ? key_dim : value_dim,
                      "a multiple of 32");
    const char *gate = config_text(config, KEY("output_gate_type", NULL), "silu");
    if (strcmp(gate, "silu") != 0 && strcmp(gate, "swish") != 0)
        config_refuse(config, KEY("output_gate_type", NULL), "silu");
    if (!config_flag(config, KEY("attn_output_gate", NULL), true))
        config_refuse(config, KEY("attn_output_gate", NULL), "true");
    return shape;
}

static bool is_recurrent(model_config *config, size_t layer)
{
    const config_key listed = KEY("layer_types", "attention.recurrent_layers");
    if (config_value(config, listed))
        return standard_layer_is(config, listed, layer, "linear_attention", "full_attention");
    const config_key interval = KEY("full_attention_interval", "full_attention_interval");
    return (layer + 1) % config_count(config, interval, 4, SPEC_MAX_LAYERS) != 0;
}

static void skip_extras(model_config *config, model_spec *spec)
{
    standard_skip(spec, "the vision tower", config_is_gguf(config) ? "v." : "model.visual.");
    standard_skip(spec, SPEC_MTP_HEAD, "mtp.");
    standard_skip_last_block(config, spec);
}

static void describe(model_config *config, model_spec *spec, config_key width)
{
    const json_object *outer = config->object;
    const json_object *text = json_member_of_type(outer, "text_config", json_type_object);
    if (text)
        config->object = text;
    standard_describe(
        config, (standard_defaults){.head_dim = 256, .rotary_share = 0.25f, .width_key = width},
        spec);
    spec->names[0] = config_is_gguf(config) ? gguf_names : safetensors_names;
    if (checkpoint_find(config->source, "model.language_model.embed_tokens.weight"))
        spec->trunk_prefix = "model.language_model.";
    spec->mtp_prefix = "mtp.layers.0.";
    spec->tied_head = json_flag(outer, "tie_word_embeddings", spec->tied_head);
    spec->deltanet = read_deltanet(config);
    skip_extras(config, spec);
    for (size_t i = 0; i < spec->n_layers; i++) {
        spec->layers[i].mixer = is_recurrent(config, i) ? MIXER_DELTANET : MIXER_ATTENTION;
        spec->layers[i].head_norms = spec->layers[i].gated = true;
    }
}

void describe_qwen35(model_config *config, model_spec *spec)
{
    describe(config, spec, KEY(NULL, NULL));
}

void describe_qwen35_moe(model_config *config, model_spec *spec)
{
    describe(config, spec, KEY("moe_intermediate_size", "expert_feed_forward_length"));
    for (size_t i = 0; i < spec->n_layers; i++) {
        standard_route(config, &spec->layers[i]);
        spec->layers[i].gated_shared = true;
        spec->layers[i].shared_width = config_count(
            config, KEY("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
            CONFIG_REQUIRED, SPEC_MAX_WIDTH);
    }
}
