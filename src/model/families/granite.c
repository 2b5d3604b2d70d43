/* Granite is Llama with four constant multipliers. Its MoE form stacks the experts, with gate and
 * up in one tensor. */
#include "model/families/families.h"

#define MOE "model.layers.#.block_sparse_moe."

static const tensor_name moe_names[] = {
    {TENSOR_ROUTER, VIEW_WHOLE, MOE "router.layer.weight"},
    {TENSOR_EXPERT_GATE, VIEW_FIRST_HALF, MOE "input_linear.weight"},
    {TENSOR_EXPERT_UP, VIEW_SECOND_HALF, MOE "input_linear.weight"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, MOE "output_linear.weight"},
    {TENSOR_ROUTER, VIEW_WHOLE, MOE "router.weight"},
    {TENSOR_EXPERT_GATE, VIEW_FIRST_HALF, MOE "experts.gate_up_proj"},
    {TENSOR_EXPERT_UP, VIEW_SECOND_HALF, MOE "experts.gate_up_proj"},
    {TENSOR_EXPERT_DOWN, VIEW_WHOLE, MOE "experts.down_proj"},
    {0},
};

void describe_granite(model_config *config, model_spec *spec)
{
    standard_describe(config, (standard_defaults){0}, spec);
    const bool gguf = config_is_gguf(config);
    spec->names[0] = gguf ? standard_interleaved_names : moe_names;
    spec->embedding_scale = config_real(config, KEY("embedding_multiplier", "embedding_scale"), 1);
    spec->residual_scale = config_real(config, KEY("residual_multiplier", "residual_scale"), 1);
    spec->logit_scale = 1 / config_real(config, KEY("logits_scaling", "logit_scale"), 1);
    spec->attention_scale = config_real(config, KEY("attention_multiplier", "attention.scale"),
                                        gguf ? spec->attention_scale : 1);
    if (!config_flag(config, KEY(NULL, "rope.scaling.finetuned"), true)) /* marks "no RoPE" */
        config_refuse(config, KEY(NULL, "rope.scaling.finetuned"), "a model that uses RoPE");
}

void describe_granite_moe(model_config *config, model_spec *spec)
{
    describe_granite(config, spec);
    for (size_t i = 0; i < spec->n_layers; i++)
        standard_route(config, &spec->layers[i]);
}
