/* A family turns a checkpoint's settings into a model_spec. Nothing outside this folder knows one
 * by name. */
#pragma once

#include "model/config.h"
#include "model/spec.h"

weir_status families_describe(const checkpoint *source, model_spec *spec, weir_error *why);

typedef void family_describer(model_config *config, model_spec *spec);
family_describer describe_llama, describe_mistral, describe_mixtral, describe_qwen2, describe_qwen3,
    describe_qwen3_moe, describe_granite, describe_granite_moe, describe_kolibri1, describe_qwen35,
    describe_qwen35_moe, describe_deepseek_v3, describe_deepseek_v32, describe_glm_dsa;

/* ---- What the families share, in standard.c. ---- */

/* transformers' defaults, where they differ between families. 0 takes the usual one. */
typedef struct {
    float theta, epsilon;
    float rotary_share; /* of a head, in a family whose RoPE may turn only part of it */
    size_t head_dim, n_kv_heads;
    config_key width_key; /* of the FFN, in a family that has no intermediate_size */
} standard_defaults;

/* Describes a stack of equal dense layers under the usual names, for a family to adjust. */
void standard_describe(model_config *config, standard_defaults defaults, model_spec *spec);

/* The same, but for the heads of attention and what follows from them. */
void standard_describe_stack(model_config *config, standard_defaults defaults, model_spec *spec);

/* Leaves out the tensors whose names have the marker, as in skipped_part. */
__attribute__((format(printf, 3, 4))) void standard_skip(model_spec *spec, const char *what,
                                                         const char *marker, ...);

/* Leaves out an MTP head that a GGUF file has as its last block. */
void standard_skip_last_block(model_config *config, model_spec *spec);

/* Reads the number of experts and of choices, for a layer whose FFN is routed. */
void standard_route(model_config *config, layer_spec *layer);

/* Whether a list of layer types, which must exist, names `type` for this layer, and not
 * `other`. In GGUF the list is of booleans. */
bool standard_layer_is(model_config *config, config_key list, size_t layer, const char *type,
                       const char *other);
bool standard_layer_slides(model_config *config, size_t layer);

/* ---- Latent attention over a sigmoid-routed MoE, in deepseek.c. ---- */

void deepseek_describe(model_config *config, standard_defaults defaults, model_spec *spec);

/* Gives every layer an indexer of its own, unless the files have none. */
void deepseek_add_indexer(model_config *config, model_spec *spec);

/* GGUF files of several architectures interleave the rows of Q and K. */
extern const tensor_name standard_interleaved_names[];
