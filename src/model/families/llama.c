/* Llama and SmolLM; Mistral, which adds a sliding window; and Mixtral, which adds experts. GGUF
 * calls all of them llama. */
#include "model/families/families.h"

static const tensor_name mixtral_names[] = {
    {TENSOR_ROUTER, VIEW_WHOLE, "model.layers.#.block_sparse_moe.gate.weight"},
    {TENSOR_EXPERT_GATE, VIEW_WHOLE, "model.layers.#.block_sparse_moe.experts.@.w1.weight"},
    {TENSOR_EXPERT_UP, VIEW_WHOLE, "model.layers.#.block_sparse_moe.experts.@.w3.weight"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, "model.layers.#.block_sparse_moe.experts.@.w2.weight"},
    {0},
};

static void add_window(model_config *config, model_spec *spec, size_t fallback)
{
    const size_t window = config_count(config, KEY("sliding_window", "attention.sliding_window"),
                                       fallback, SPEC_MAX_TOKENS);
    for (size_t i = 0; i < spec->n_layers; i++)
        spec->layers[i].heads.window = window;
}

static void add_experts(model_config *config, model_spec *spec)
{
    spec->family = "mixtral";
    for (size_t i = 0; i < spec->n_layers; i++)
        standard_route(config, &spec->layers[i]);
}

void describe_llama(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){0}, spec);
    if (!config_is_gguf(config))
        return;
    spec->names[0] = standard_interleaved_names;
    add_window(config, spec, 0);
    if (config_count(config, KEY(NULL, "expert_count"), 0, SPEC_MAX_EXPERTS))
        add_experts(config, spec);
}

void describe_mistral(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){.n_kv_heads = 8}, spec);
    /* null means no window, while a missing key means the first Mistral's. */
    const bool stated = json_object_object_get_ex(config->object, "sliding_window", NULL);
    add_window(config, spec, stated ? 0 : 4096);
}

void describe_mixtral(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){.theta = 1e6f, .epsilon = 1e-5f, .n_kv_heads = 8},
                      spec);
    spec->names[0] = mixtral_names;
    add_window(config, spec, 0);
    add_experts(config, spec);
}
