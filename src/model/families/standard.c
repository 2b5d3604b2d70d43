/* The pre-norm decoder that most families vary: grouped-query attention with RoPE, a gated FFN. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/size.h"
#include "model/families/families.h"
#include "model/rope.h"

static const tensor_name safetensors_names[] = {
    {TENSOR_EMBEDDING, VIEW_WHOLE, "model.embed_tokens.weight"},
    {TENSOR_FINAL_NORM, VIEW_WHOLE, "model.norm.weight"},
    {TENSOR_HEAD, VIEW_WHOLE, "lm_head.weight"},
    {TENSOR_ATTENTION_NORM, VIEW_WHOLE, "model.layers.#.input_layernorm.weight"},
    {TENSOR_Q, VIEW_WHOLE, "model.layers.#.self_attn.q_proj.weight"},
    {TENSOR_K, VIEW_WHOLE, "model.layers.#.self_attn.k_proj.weight"},
    {TENSOR_V, VIEW_WHOLE, "model.layers.#.self_attn.v_proj.weight"},
    {TENSOR_ATTENTION_OUTPUT, VIEW_WHOLE, "model.layers.#.self_attn.o_proj.weight"},
    {TENSOR_Q_NORM, VIEW_WHOLE, "model.layers.#.self_attn.q_norm.weight"},
    {TENSOR_K_NORM, VIEW_WHOLE, "model.layers.#.self_attn.k_norm.weight"},
    {TENSOR_FFN_NORM, VIEW_WHOLE, "model.layers.#.post_attention_layernorm.weight"},
    {TENSOR_GATE, VIEW_WHOLE, "model.layers.#.mlp.gate_proj.weight"},
    {TENSOR_UP, VIEW_WHOLE, "model.layers.#.mlp.up_proj.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, "model.layers.#.mlp.down_proj.weight"},
    {TENSOR_ROUTER, VIEW_WHOLE, "model.layers.#.mlp.gate.weight"},
    {TENSOR_EXPERT_GATE, VIEW_WHOLE, "model.layers.#.mlp.experts.@.gate_proj.weight"},
    {TENSOR_EXPERT_UP, VIEW_WHOLE, "model.layers.#.mlp.experts.@.up_proj.weight"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, "model.layers.#.mlp.experts.@.down_proj.weight"},
    {TENSOR_EXPERT_GATE, VIEW_FIRST_HALF, "model.layers.#.mlp.experts.gate_up_proj"},
    {TENSOR_EXPERT_UP, VIEW_SECOND_HALF, "model.layers.#.mlp.experts.gate_up_proj"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, "model.layers.#.mlp.experts.down_proj"},
    {0},
};

static const tensor_name gguf_names[] = {
    {TENSOR_EMBEDDING, VIEW_WHOLE, "token_embd.weight"},
    {TENSOR_FINAL_NORM, VIEW_WHOLE, "output_norm.weight"},
    {TENSOR_HEAD, VIEW_WHOLE, "output.weight"},
    {TENSOR_ROPE_DIVISORS, VIEW_WHOLE, "rope_freqs.weight"},
    {TENSOR_ATTENTION_NORM, VIEW_WHOLE, "blk.#.attn_norm.weight"},
    {TENSOR_Q, VIEW_WHOLE, "blk.#.attn_q.weight"},
    {TENSOR_K, VIEW_WHOLE, "blk.#.attn_k.weight"},
    {TENSOR_V, VIEW_WHOLE, "blk.#.attn_v.weight"},
    {TENSOR_ATTENTION_OUTPUT, VIEW_WHOLE, "blk.#.attn_output.weight"},
    {TENSOR_Q_NORM, VIEW_WHOLE, "blk.#.attn_q_norm.weight"},
    {TENSOR_K_NORM, VIEW_WHOLE, "blk.#.attn_k_norm.weight"},
    {TENSOR_FFN_NORM, VIEW_WHOLE, "blk.#.ffn_norm.weight"},
    {TENSOR_GATE, VIEW_WHOLE, "blk.#.ffn_gate.weight"},
    {TENSOR_UP, VIEW_WHOLE, "blk.#.ffn_up.weight"},
    {TENSOR_DOWN, VIEW_WHOLE, "blk.#.ffn_down.weight"},
    {TENSOR_ROUTER, VIEW_WHOLE, "blk.#.ffn_gate_inp.weight"},
    {TENSOR_EXPERT_GATE, VIEW_WHOLE, "blk.#.ffn_gate_exps.weight"},
    {TENSOR_EXPERT_UP, VIEW_WHOLE, "blk.#.ffn_up_exps.weight"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, "blk.#.ffn_down_exps.weight"},
    {TENSOR_EXPERT_GATE, VIEW_FIRST_HALF, "blk.#.ffn_gate_up_exps.weight"},
    {TENSOR_EXPERT_UP, VIEW_SECOND_HALF, "blk.#.ffn_gate_up_exps.weight"},
    {TENSOR_EXPERT_GATE, VIEW_WHOLE, "blk.#.ffn_gate.@.weight"},
    {TENSOR_EXPERT_UP, VIEW_WHOLE, "blk.#.ffn_up.@.weight"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, "blk.#.ffn_down.@.weight"},
    {TENSOR_MTP_EMBEDDING_NORM, VIEW_WHOLE, "blk.#.nextn.enorm.weight"},
    {TENSOR_MTP_HIDDEN_NORM, VIEW_WHOLE, "blk.#.nextn.hnorm.weight"},
    {TENSOR_MTP_JOIN, VIEW_WHOLE, "blk.#.nextn.eh_proj.weight"},
    {TENSOR_MTP_FINAL_NORM, VIEW_WHOLE, "blk.#.nextn.shared_head_norm.weight"},
    {0},
};

const tensor_name standard_interleaved_names[] = {
    {TENSOR_Q, VIEW_INTERLEAVED, "blk.#.attn_q.weight"},
    {TENSOR_K, VIEW_INTERLEAVED, "blk.#.attn_k.weight"},
    {0},
};

/* GGUF may give a count for each layer, with zeros where a layer has no attention. */
static size_t read_kv_heads(model_config *config, config_key key, size_t fallback)
{
    const json_object *list = config_value(config, KEY(NULL, key.gguf));
    if (!json_count(list))
        return config_count(config, key, fallback, SPEC_MAX_HEADS);
    int64_t common = 0;
    for (size_t i = 0; i < json_count(list); i++) {
        const int64_t count = json_object_get_int64(json_object_array_get_idx(list, i));
        common = !count || count == common ? common : common ? -1 : count;
    }
    if (common > 0 && common <= SPEC_MAX_HEADS)
        return (size_t)common;
    config_refuse(config, key, "the same count in every layer that has attention");
    return 1;
}

static backend_heads read_heads(model_config *config, standard_defaults defaults, size_t hidden)
{
    const config_key kv_key = KEY("num_key_value_heads", "attention.head_count_kv");
    const config_key dim_key = KEY("head_dim", "attention.key_length");
    backend_heads heads = {0};
    heads.n_heads = config_count(config, KEY("num_attention_heads", "attention.head_count"),
                                 CONFIG_REQUIRED, SPEC_MAX_HEADS);
    heads.n_kv_heads =
        read_kv_heads(config, kv_key, defaults.n_kv_heads ? defaults.n_kv_heads : heads.n_heads);
    heads.head_dim = config_count(config, dim_key,
                                  defaults.head_dim ? defaults.head_dim : hidden / heads.n_heads,
                                  SPEC_MAX_HEAD_DIM);
    if (heads.n_heads % heads.n_kv_heads)
        config_refuse(config, kv_key, "a divisor of the number of attention heads");
    if (!heads.head_dim || heads.head_dim % NUMERICS_LANES || heads.head_dim > SPEC_MAX_HEAD_DIM)
        config_refuse(config, dim_key, "heads whose size is a multiple of 16, up to 1024");
    const config_key value_key = KEY(NULL, "attention.value_length");
    if (config_count(config, value_key, heads.head_dim, SPEC_MAX_WIDTH) != heads.head_dim)
        config_refuse(config, value_key, "the size of a key head");
    return heads;
}

static size_t read_rotary_dim(model_config *config, const rope_spec *rope, size_t head_dim,
                              bool may_be_partial)
{
    const config_key count = KEY(NULL, "rope.dimension_count");
    const size_t stated = (size_t)fmin((double)head_dim * rope->share, SPEC_MAX_WIDTH);
    const size_t dim = config_count(config, count, stated, SPEC_MAX_WIDTH);
    if (dim == head_dim || (may_be_partial && dim > 0 && dim < head_dim && dim % 2 == 0))
        return dim;
    config_refuse(config, KEY("partial_rotary_factor", count.gguf),
                  may_be_partial ? "an even part of each head" : "RoPE on the whole of each head");
    return head_dim;
}

/* GGUF says that a bias exists only by holding it. */
static bool has_bias(model_config *config, const char *json_key, const char *gguf_tensor)
{
    return config_is_gguf(config) ? checkpoint_find(config->source, gguf_tensor) != NULL
                                  : config_flag(config, KEY(json_key, NULL), false);
}

#define FORMATS_READ "F32, F16, BF16 or block-scaled FP8 safetensors, or a GGUF file"

/* Which tensors are FP8 is left to their types, since configs do not list them all. */
static void read_scale_block(model_config *config, model_spec *spec)
{
    const config_key key = KEY("quantization_config", NULL);
    const json_object *inner = config->object;
    config->object = config->source->metadata; /* it stands outside any text_config */
    const json_object *section = config_value(config, key);
    const json_object *block = json_member(section, "weight_block_size");
    size_t *sides[] = {&spec->scale_block_rows, &spec->scale_block_columns};
    bool valid = json_count(block) == 2 && !strcmp(json_text(section, "quant_method", ""), "fp8") &&
                 !strcmp(json_text(section, "activation_scheme", "dynamic"), "dynamic");
    for (size_t i = 0; i < 2; i++) {
        const int64_t side = valid ? json_object_get_int64(json_object_array_get_idx(block, i)) : 0;
        valid = side > 0 && side <= SPEC_MAX_WIDTH && side % NUMERICS_BLOCK == 0;
        *sides[i] = valid ? (size_t)side : 128;
    }
    if (strcmp(json_text(section, "quant_method", "fp8"), "fp8") != 0) {
        config->object = section;
        config_refuse(config, KEY("quant_method", NULL), FORMATS_READ);
    } else if (section && !valid) {
        config_refuse(config, key, FORMATS_READ);
    }
    config->object = inner;
}

static void refuse_other_maths(model_config *config)
{
    const char *activation = config_text(config, KEY("hidden_act", NULL), "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        config_refuse(config, KEY("hidden_act", NULL), "silu");
    if (config_value(config, KEY("quantization", NULL))) /* MLX's */
        config_refuse(config, KEY("quantization", NULL), FORMATS_READ);
    if (!config_flag(config, KEY("is_causal", "attention.causal"), true))
        config_refuse(config, KEY("is_causal", "attention.causal"), "causal attention");
    const config_key absent[] = {KEY(NULL, "attention.max_alibi_bias"),
                                 KEY(NULL, "attention.clamp_kqv")};
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        if (config_real(config, absent[i], 0) != 0)
            config_refuse(config, absent[i], "a model without it");
}

void standard_describe_stack(model_config *config, standard_defaults defaults, model_spec *spec)
{
    const bool gguf = config_is_gguf(config);
    refuse_other_maths(config);
    read_scale_block(config, spec);
    spec->names[1] = gguf ? gguf_names : safetensors_names;
    spec->n_layers = config_count(config, KEY("num_hidden_layers", "block_count"), CONFIG_REQUIRED,
                                  SPEC_MAX_LAYERS);
    spec->hidden = config_count(config, KEY("hidden_size", "embedding_length"), CONFIG_REQUIRED,
                                SPEC_MAX_WIDTH);
    spec->vocabulary = config_count(config, KEY("vocab_size", "vocab_size"), 0, SPEC_MAX_TOKENS);
    spec->trained_context = config_count(config, KEY("max_position_embeddings", "context_length"),
                                         2048, SPEC_MAX_TOKENS);
    spec->tied_head = config_flag(config, KEY("tie_word_embeddings", NULL), gguf);
    spec->epsilon = config_real(config, KEY("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
                                defaults.epsilon != 0 ? defaults.epsilon : 1e-6f);
    spec->rope =
        rope_read(config, defaults.theta != 0 ? defaults.theta : 10000,
                  defaults.rotary_share != 0 ? defaults.rotary_share : 1, spec->trained_context);
    spec->rope.has_divisors = gguf && checkpoint_find(config->source, "rope_freqs.weight");
    if (spec->rope.scaling == ROPE_YARN) /* configs extended by hand keep the old maximum */
        spec->trained_context =
            (size_t)fmin(fmax((double)spec->trained_context,
                              (double)spec->rope.original_context * spec->rope.factor),
                         SPEC_MAX_TOKENS);

    layer_spec layer = {0};
    layer.qkv_bias = has_bias(config, "attention_bias", "blk.0.attn_q.bias");
    layer.output_bias = has_bias(config, "attention_bias", "blk.0.attn_output.bias");
    layer.ffn_bias = has_bias(config, "mlp_bias", "blk.0.ffn_gate.bias");
    const config_key usual_width = KEY("intermediate_size", "feed_forward_length");
    layer.ffn_width =
        config_count(config, defaults.width_key.json ? defaults.width_key : usual_width,
                     CONFIG_REQUIRED, SPEC_MAX_WIDTH);
    for (size_t i = 0; i < spec->n_layers; i++)
        spec->layers[i] = layer;
    spec->embedding_scale = spec->residual_scale = spec->logit_scale = 1;
}

void standard_describe(model_config *config, standard_defaults defaults, model_spec *spec)
{
    standard_describe_stack(config, defaults, spec);
    if (config_is_gguf(config)) /* converters leave out only what follows from the other keys */
        defaults.head_dim = defaults.n_kv_heads = 0;
    const backend_heads heads = read_heads(config, defaults, spec->hidden);
    spec->rope.dim =
        read_rotary_dim(config, &spec->rope, heads.head_dim, defaults.rotary_share != 0);
    spec->attention_scale = (float)(1 / sqrt((double)heads.head_dim));
    for (size_t i = 0; i < spec->n_layers; i++)
        spec->layers[i].heads = heads;
}

void standard_skip(model_spec *spec, const char *what, const char *marker, ...)
{
    skipped_part *part = spec->skipped;
    while (part->what)
        part++;
    part->what = what;
    va_list arguments;
    va_start(arguments, marker);
    vsnprintf(part->marker, sizeof part->marker, marker, arguments);
    va_end(arguments);
}

static bool block_has(const model_config *config, size_t block, const char *module)
{
    char name[64];
    snprintf(name, sizeof name, "blk.%zu.%s.weight", block, module);
    return checkpoint_find(config->source, name) != NULL;
}

/* A file may leave the head out, and then may or may not count it, so the tensors decide. */
void standard_skip_last_block(model_config *config, model_spec *spec)
{
    const config_key key = KEY(NULL, "nextn_predict_layers");
    const size_t last = spec->n_layers - 1;
    if (!config_count(config, key, 0, 1) ||
        (block_has(config, last, "attn_norm") && !block_has(config, last, "nextn.eh_proj")))
        return;
    if (last == 0 || !block_has(config, 0, "attn_norm")) {
        config_refuse(config, key,
                      "a file with the model's own layers too, not its MTP head alone");
        return;
    }
    spec->n_layers = last;
    standard_skip(spec, SPEC_MTP_HEAD, "blk.%zu.", last);
}

void standard_route(model_config *config, layer_spec *layer)
{
    const char *name = config_value(config, KEY("num_local_experts", NULL))  ? "num_local_experts"
                       : config_value(config, KEY("n_routed_experts", NULL)) ? "n_routed_experts"
                                                                             : "num_experts";
    layer->n_experts =
        config_count(config, KEY(name, "expert_count"), CONFIG_REQUIRED, SPEC_MAX_EXPERTS);
    layer->n_chosen = config_count(
        config, KEY("num_experts_per_tok", "expert_used_count"), CONFIG_REQUIRED,
        layer->n_experts < NUMERICS_MAX_CHOICES ? layer->n_experts : NUMERICS_MAX_CHOICES);
    layer->router = (backend_router){.renormalise = true, .scale = 1};
}

bool standard_layer_is(model_config *config, config_key list, size_t layer, const char *type,
                       const char *other)
{
    const json_object *types = config_value(config, list);
    json_object *item = layer < json_count(types) ? json_object_array_get_idx(types, layer) : NULL;
    if (config_is_gguf(config) && json_object_is_type(item, json_type_boolean))
        return json_object_get_boolean(item);
    const char *name =
        json_object_is_type(item, json_type_string) ? json_object_get_string(item) : "";
    const bool matches = strcmp(name, type) == 0;
    if (!matches && strcmp(name, other) != 0)
        config_refuse(config, list, "a list that gives each layer one of this family's two types");
    return matches;
}

bool standard_layer_slides(model_config *config, size_t layer)
{
    return standard_layer_is(config, KEY("layer_types", "attention.sliding_window_pattern"), layer,
                             "sliding_attention", "full_attention");
}
