/* DeepSeek-V3 and the models of its shape, Kimi-K2 and GLM-4.7-Flash among them: latent attention,
 * dense first layers, then a sigmoid router beside a shared expert. V3.2 adds an indexer. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/maths.h"
#include "model/families/families.h"

#define LAYER "model.layers.#."
#define ATTENTION LAYER "self_attn."

static const tensor_name safetensors_names[] = {
    {TENSOR_Q_DOWN, VIEW_WHOLE, ATTENTION "q_a_proj.weight"},
    {TENSOR_Q_DOWN_NORM, VIEW_WHOLE, ATTENTION "q_a_layernorm.weight"},
    {TENSOR_Q, VIEW_WHOLE, ATTENTION "q_b_proj.weight"},
    {TENSOR_LATENT, VIEW_WHOLE, ATTENTION "kv_a_proj_with_mqa.weight"},
    {TENSOR_LATENT_NORM, VIEW_WHOLE, ATTENTION "kv_a_layernorm.weight"},
    {TENSOR_LATENT_KV, VIEW_WHOLE, ATTENTION "kv_b_proj.weight"},
    {TENSOR_INDEX_Q, VIEW_WHOLE, ATTENTION "indexer.wq_b.weight"},
    {TENSOR_INDEX_K, VIEW_WHOLE, ATTENTION "indexer.wk.weight"},
    {TENSOR_INDEX_NORM, VIEW_WHOLE, ATTENTION "indexer.k_norm.weight"},
    {TENSOR_INDEX_WEIGHTS, VIEW_WHOLE, ATTENTION "indexer.weights_proj.weight"},
    {TENSOR_ROUTER_BIAS, VIEW_WHOLE, LAYER "mlp.gate.e_score_correction_bias"},
    {TENSOR_GATE, VIEW_WHOLE, LAYER "mlp.shared_experts.gate_proj.weight"},
    {TENSOR_UP, VIEW_WHOLE, LAYER "mlp.shared_experts.up_proj.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, LAYER "mlp.shared_experts.down_proj.weight"},
    {TENSOR_MTP_EMBEDDING_NORM, VIEW_WHOLE, LAYER "enorm.weight"},
    {TENSOR_MTP_HIDDEN_NORM, VIEW_WHOLE, LAYER "hnorm.weight"},
    {TENSOR_MTP_JOIN, VIEW_WHOLE, LAYER "eh_proj.weight"},
    {TENSOR_MTP_FINAL_NORM, VIEW_WHOLE, LAYER "shared_head.norm.weight"},
    {0},
};

static const tensor_name gguf_names[] = {
    {TENSOR_Q_DOWN, VIEW_WHOLE, "blk.#.attn_q_a.weight"},
    {TENSOR_Q_DOWN_NORM, VIEW_WHOLE, "blk.#.attn_q_a_norm.weight"},
    {TENSOR_Q, VIEW_WHOLE, "blk.#.attn_q_b.weight"},
    {TENSOR_LATENT, VIEW_WHOLE, "blk.#.attn_kv_a_mqa.weight"},
    {TENSOR_LATENT_NORM, VIEW_WHOLE, "blk.#.attn_kv_a_norm.weight"},
    {TENSOR_LATENT_KV, VIEW_WHOLE, "blk.#.attn_kv_b.weight"}, /* from older converters */
    {TENSOR_LATENT_K, VIEW_BY_HEAD, "blk.#.attn_k_b.weight"},
    {TENSOR_LATENT_V, VIEW_BY_HEAD, "blk.#.attn_v_b.weight"},
    {TENSOR_INDEX_Q, VIEW_WHOLE, "blk.#.indexer.attn_q_b.weight"},
    {TENSOR_INDEX_K, VIEW_WHOLE, "blk.#.indexer.attn_k.weight"},
    {TENSOR_INDEX_NORM, VIEW_WHOLE, "blk.#.indexer.k_norm.weight"},
    {TENSOR_INDEX_WEIGHTS, VIEW_WHOLE, "blk.#.indexer.proj.weight"},
    {TENSOR_ROUTER_BIAS, VIEW_WHOLE, "blk.#.exp_probs_b.bias"},
    {TENSOR_GATE, VIEW_WHOLE, "blk.#.ffn_gate_shexp.weight"},
    {TENSOR_UP, VIEW_WHOLE, "blk.#.ffn_up_shexp.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, "blk.#.ffn_down_shexp.weight"},
    {0},
};

static size_t read_multiple(model_config *config, config_key key, size_t unit, size_t most)
{
    const size_t value = config_count(config, key, CONFIG_REQUIRED, most);
    if (value % unit)
        config_refuse(config, key,
                      unit == NUMERICS_BLOCK ? "a multiple of 32" : "a multiple of 16");
    return value;
}

static backend_latent read_latent(model_config *config)
{
    /* Where GGUF has these two, key_length and value_length describe the cache instead. */
    const bool split = config_value(config, KEY(NULL, "attention.key_length_mla")) != NULL;
    const config_key key_dim =
        KEY("qk_nope_head_dim", split ? "attention.key_length_mla" : "attention.key_length");
    const config_key value_dim =
        KEY("v_head_dim", split ? "attention.value_length_mla" : "attention.value_length");
    backend_latent shape = {.adjacent_pairs =
                                config_flag(config, KEY("rope_interleave", NULL), true)};
    shape.n_heads = config_count(config, KEY("num_attention_heads", "attention.head_count"),
                                 CONFIG_REQUIRED, SPEC_MAX_HEADS);
    shape.rank = read_multiple(config, KEY("kv_lora_rank", "attention.kv_lora_rank"),
                               NUMERICS_BLOCK, SPEC_MAX_HEAD_DIM);
    shape.rotary_dim = read_multiple(config, KEY("qk_rope_head_dim", "rope.dimension_count"),
                                     NUMERICS_LANES, LATENT_MAX_ROTARY_DIM);
    shape.plain_dim = config_count(config, key_dim, CONFIG_REQUIRED, SPEC_MAX_HEAD_DIM);
    shape.value_dim = config_count(config, value_dim, CONFIG_REQUIRED, SPEC_MAX_HEAD_DIM);
    if (config_is_gguf(config) && shape.plain_dim <= shape.rotary_dim)
        config_refuse(config, key_dim, "more than the dimensions that RoPE turns");
    else if (config_is_gguf(config))
        shape.plain_dim -= shape.rotary_dim;
    return shape;
}

static void describe_attention(model_config *config, model_spec *spec)
{
    rope_spec *rope = &spec->rope;
    spec->latent = read_latent(config);
    spec->query_rank =
        config_count(config, KEY("q_lora_rank", "attention.q_lora_rank"), 0, SPEC_MAX_WIDTH);
    rope->dim = spec->latent.rotary_dim;
    /* These GGUF files have a tenth of mscale_all_dim, and take mscale to equal it. */
    const float tenth = config_real(config, KEY(NULL, "rope.scaling.yarn_log_multiplier"), 0);
    if (tenth != 0 && rope->scaling == ROPE_YARN) {
        rope->score_magnitude = (float)(tenth * maths_log(rope->factor) + 1);
        rope->magnitude = 1;
    }
    /* Converters before late 2025 left the betas out. Kimi-K2, known by its base, has 1 for both.
     */
    if (config_is_gguf(config) && rope->theta == 50000 &&
        !config_value(config, KEY(NULL, "rope.scaling.yarn_beta_fast")))
        rope->beta_fast = 1;
    spec->attention_scale = (float)((double)rope->score_magnitude * rope->score_magnitude /
                                    sqrt((double)(spec->latent.plain_dim + rope->dim)));
    if (rope->share != 1)
        config_refuse(config, KEY("partial_rotary_factor", NULL), "1");
    if (spec->layers[0].qkv_bias)
        config_refuse(config, KEY("attention_bias", NULL), "false");
    if (config_real(config, KEY(NULL, "attention.temperature_scale"), 0) != 0)
        config_refuse(config, KEY(NULL, "attention.temperature_scale"), "a model without it");
}

static void read_groups(model_config *config, const model_spec *spec, layer_spec *layer)
{
    /* Converters before late 2025 left the groups out, so DeepSeek-V3 is known by its sizes. */
    const bool is_v3 = spec->hidden == 7168 && layer->n_experts == 256;
    const config_key all = KEY("n_group", "expert_group_count");
    const config_key used = KEY("topk_group", "expert_group_used_count");
    const size_t n_groups = config_count(config, all, is_v3 ? 8 : 1, NUMERICS_MAX_CHOICES);
    const size_t n_used = config_count(config, used, is_v3 ? 4 : n_groups, n_groups);
    if (n_used >= n_groups)
        return;
    if (layer->n_experts % n_groups || layer->n_experts < 2 * n_groups)
        config_refuse(config, all, "equal groups of at least two experts");
    if (layer->n_experts / n_groups * n_used < layer->n_chosen)
        config_refuse(config, used, "enough groups to hold a token's experts");
    layer->router.n_groups = n_groups;
    layer->router.n_chosen_groups = n_used;
}

static void refuse_other_routers(model_config *config, const model_spec *spec)
{
    /* Where GGUF does not say, only the sigmoid router has a bias. */
    enum { GGUF_SOFTMAX = 1, GGUF_SIGMOID = 2 };
    char bias[64];
    snprintf(bias, sizeof bias, "blk.%zu.exp_probs_b.bias", spec->n_layers - 1);
    const size_t implied = checkpoint_find(config->source, bias) ? GGUF_SIGMOID : GGUF_SOFTMAX;
    const config_key scoring = KEY("scoring_func", "expert_gating_func");
    if (config_is_gguf(config) ? config_count(config, scoring, implied, 16) != GGUF_SIGMOID
                               : strcmp(config_text(config, scoring, "sigmoid"), "sigmoid") != 0)
        config_refuse(config, scoring, "a sigmoid router; DeepSeek-V2's is another model");
    if (strcmp(config_text(config, KEY("topk_method", NULL), "noaux_tc"), "noaux_tc") != 0)
        config_refuse(config, KEY("topk_method", NULL), "noaux_tc");
    if (config_count(config, KEY("moe_layer_freq", NULL), 1, SPEC_MAX_LAYERS) != 1)
        config_refuse(config, KEY("moe_layer_freq", NULL), "1");
}

static void route(model_config *config, const model_spec *spec, layer_spec *layer)
{
    const bool gguf = config_is_gguf(config);
    standard_route(config, layer);
    layer->ffn_width =
        config_count(config, KEY("moe_intermediate_size", "expert_feed_forward_length"),
                     CONFIG_REQUIRED, SPEC_MAX_WIDTH);
    layer->shared_width =
        layer->ffn_width *
        config_count(config, KEY("n_shared_experts", "expert_shared_count"), 0, 64);
    layer->router = (backend_router){
        .kind = ROUTER_SIGMOID_THEN_BIAS,
        .renormalise = config_flag(config, KEY("norm_topk_prob", "expert_weights_norm"), !gguf),
        .scale = config_real(config, KEY("routed_scaling_factor", "expert_weights_scale"),
                             gguf ? 1 : -1),
    };
    read_groups(config, spec, layer);
}

static bool is_dense(model_config *config, size_t layer)
{
    const config_key listed = KEY("mlp_layer_types", NULL);
    if (config_value(config, listed))
        return standard_layer_is(config, listed, layer, "dense", "sparse");
    return layer < config_count(config, KEY("first_k_dense_replace", "leading_dense_block_count"),
                                0, SPEC_MAX_LAYERS);
}

/* In safetensors the head is one more layer, which the config does not count. */
static void skip_mtp_head(model_config *config, model_spec *spec)
{
    if (config_is_gguf(config)) {
        standard_skip_last_block(config, spec);
        return;
    }
    char joiner[64];
    snprintf(joiner, sizeof joiner, "model.layers.%zu.eh_proj.weight", spec->n_layers);
    if (config_count(config, KEY("num_nextn_predict_layers", NULL), 0, 1) ||
        checkpoint_find(config->source, joiner))
        standard_skip(spec, SPEC_MTP_HEAD, "model.layers.%zu.", spec->n_layers);
}

void deepseek_describe(model_config *config, standard_defaults defaults, model_spec *spec)
{
    standard_describe_stack(config, defaults, spec);
    spec->names[0] = config_is_gguf(config) ? gguf_names : safetensors_names;
    skip_mtp_head(config, spec);
    spec->mtp_blanks_start = true;
    if (checkpoint_find(config->source, "blk.0.attn_kv_b.weight")) { /* ik_llama.cpp writes all */
        standard_skip(spec, "copies of the key weights", ".attn_k_b.");
        standard_skip(spec, "copies of the value weights", ".attn_v_b.");
    }
    describe_attention(config, spec);
    refuse_other_routers(config, spec);
    for (size_t i = 0; i < spec->n_layers; i++) {
        spec->layers[i].mixer = MIXER_LATENT;
        if (!is_dense(config, i))
            route(config, spec, &spec->layers[i]);
    }
}

/* The MTP head's own does not count. */
static bool has_any_indexer(const checkpoint *source, const model_spec *spec)
{
    for (size_t i = 0; i < source->n_tensors; i++) {
        const char *name = source->tensors[i].name;
        if (strstr(name, ".indexer.") &&
            strtoul(name + strcspn(name, "0123456789"), NULL, 10) < spec->n_layers)
            return true;
    }
    return false;
}

void deepseek_add_indexer(model_config *config, model_spec *spec)
{
    const config_key dim = KEY("index_head_dim", "attention.indexer.key_length");
    backend_indexer shape = {0};
    shape.n_heads = config_count(config, KEY("index_n_heads", "attention.indexer.head_count"),
                                 CONFIG_REQUIRED, SPEC_MAX_HEADS);
    shape.head_dim = read_multiple(config, dim, NUMERICS_LANES, SPEC_MAX_HEAD_DIM);
    shape.top_k = config_count(config, KEY("index_topk", "attention.indexer.top_k"),
                               CONFIG_REQUIRED, SPEC_MAX_WIDTH);
    if (shape.head_dim < spec->latent.rotary_dim)
        config_refuse(config, dim, "at least the dimensions that RoPE turns");
    if (!spec->query_rank)
        config_refuse(config, KEY("q_lora_rank", "attention.q_lora_rank"),
                      "a rank, for the indexer");
    if (!has_any_indexer(config->source, spec)) {
        spec->unindexed_positions = shape.top_k;
        return;
    }
    spec->indexer = shape;
    for (size_t i = 0; i < spec->n_layers; i++)
        spec->layers[i].index = INDEX_OWN;
}

void describe_deepseek_v3(model_config *config, model_spec *spec)
{
    deepseek_describe(config, (standard_defaults){0}, spec);
}

void describe_deepseek_v32(model_config *config, model_spec *spec)
{
    describe_deepseek_v3(config, spec);
    deepseek_add_indexer(config, spec);
}
