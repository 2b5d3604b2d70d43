/* config.json and generation_config.json, on through binding, planning and a token. The tag of the
 * first document chooses a fixture's tensors, and that of the second the options.
 *
 * Few changes to a size would still fit those tensors. So with RESHAPE, they take the shapes that
 * the refusals ask for, and become zeros. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/documents.h"
#include "fuzz/models.h"

enum { RESHAPE = 32, METADATA_ONLY = 64, MOST_RESHAPES = 40 };

static const char *const fixtures[] = {"llama",
                                       "llama-yarn",
                                       "llama3-rope",
                                       "mistral",
                                       "mixtral",
                                       "qwen2",
                                       "qwen3",
                                       "qwen3-moe-mixed",
                                       "qwen35-mtp",
                                       "qwen35-moe-mtp",
                                       "granite",
                                       "granite-moe",
                                       "kolibri-moe",
                                       "kolibri-moe-fp8",
                                       "deepseek-v3-moe",
                                       "deepseek-v3-moe-direct-q",
                                       "deepseek-v32-moe",
                                       "kimi-k2-moe",
                                       "glm4-moe-lite",
                                       "glm-moe",
                                       "glm-moe-fp8"};

/* Those that the seeds lack, or have in only some families. */
static const char *const words[] = {"head_dim",
                                    "num_key_value_heads",
                                    "partial_rotary_factor",
                                    "rope_theta",
                                    "rope_scaling",
                                    "rope_parameters",
                                    "rope_type",
                                    "type",
                                    "factor",
                                    "default",
                                    "linear",
                                    "llama3",
                                    "yarn",
                                    "original_max_position_embeddings",
                                    "beta_fast",
                                    "beta_slow",
                                    "truncate",
                                    "mscale",
                                    "mscale_all_dim",
                                    "attention_factor",
                                    "low_freq_factor",
                                    "high_freq_factor",
                                    "sliding_window",
                                    "use_sliding_window",
                                    "max_window_layers",
                                    "layer_types",
                                    "sliding_attention",
                                    "full_attention",
                                    "linear_attention",
                                    "full_attention_interval",
                                    "mlp_only_layers",
                                    "decoder_sparse_step",
                                    "mlp_layer_types",
                                    "dense",
                                    "sparse",
                                    "first_k_dense_replace",
                                    "n_group",
                                    "topk_group",
                                    "moe_layer_freq",
                                    "topk_method",
                                    "scoring_func",
                                    "rope_interleave",
                                    "indexer_rope_interleave",
                                    "indexer_types",
                                    "index_topk",
                                    "index_topk_pattern",
                                    "index_topk_freq",
                                    "index_skip_topk_offset",
                                    "full",
                                    "shared",
                                    "FSFS",
                                    "num_nextn_predict_layers",
                                    "attention_bias",
                                    "mlp_bias",
                                    "is_causal",
                                    "quantization",
                                    "quantization_config",
                                    "quant_method",
                                    "text_config",
                                    "output_gate_type",
                                    "attn_output_gate",
                                    "llama",
                                    "mistral",
                                    "qwen3",
                                    "deepseek_v3",
                                    "deepseek_v32",
                                    "glm_moe_dsa",
                                    "do_sample",
                                    "temperature",
                                    "top_k",
                                    "top_p",
                                    "min_p",
                                    "repetition_penalty",
                                    "eos_token_id",
                                    NULL};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return fuzz_mutate_documents(data, size, most, seed, words);
}

/* Whether two names differ only in the numbers of a layer and an expert. */
static bool is_alike(const char *a, const char *b)
{
    for (; *a && *a == *b; a++, b++)
        while (*a == '.' && isdigit((unsigned char)a[1]) && isdigit((unsigned char)b[1])) {
            a += 1 + strspn(a + 1, "0123456789");
            b += 1 + strspn(b + 1, "0123456789");
        }
    return *a == *b;
}

static bool take_implied_shape(checkpoint *source, const char *refusal)
{
    char name[CHECKPOINT_MAX_NAME];
    const char *named = strstr(refusal, ": tensor "), *implied = strstr(refusal, " imply [");
    if (!named || !implied || sscanf(named, ": tensor %255s", name) != 1)
        return false;
    for (checkpoint_tensor *t = source->tensors; t < source->tensors + source->n_tensors; t++) {
        if (!is_alike(t->name, name))
            continue;
        t->n_dimensions = 0;
        t->extent.bytes = t->format->block_bytes;
        for (char *at = strchr(implied, '['); *at != ']';)
            t->extent.bytes *= t->shape[t->n_dimensions++] = strtoull(at + 1, &at, 10);
    }
    return true;
}

static void write_tensors(const checkpoint *source)
{
    json_object *header = json_object_new_object();
    for (const checkpoint_tensor *t = source->tensors; t < source->tensors + source->n_tensors;
         t++) {
        json_object *entry = json_object_new_object(), *shape = json_object_new_array();
        for (size_t i = 0; i < t->n_dimensions; i++)
            json_object_array_add(shape, json_object_new_uint64(t->shape[i]));
        json_object_object_add(entry, "dtype", json_object_new_string(t->type_name));
        json_object_object_add(entry, "shape", shape);
        json_object_object_add(header, t->name, entry);
    }
    unlink(source->files->path); /* or the fixture itself would be written */
    fuzz_write_safetensors("model.safetensors", header);
    json_object_put(header);
}

static bool reshape(checkpoint *source, weir_error why)
{
    for (int i = 0; i < MOST_RESHAPES && take_implied_shape(source, why.message); i++) {
        model_decoder *decoder;
        if (decoder_open(&decoder, source->budget, source, &why) == WEIR_OK) {
            decoder_close(decoder);
            write_tensors(source);
            return true;
        }
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_document documents[FUZZ_MAX_DOCUMENTS] = {0};
    if (!fuzz_split_documents(data, size, documents))
        return 0;
    const unsigned options = documents[1].tag;
    fuzz_empty_folder();
    fuzz_write("config.json", documents[0].text, documents[0].length);
    if (documents[1].length)
        fuzz_write("generation_config.json", documents[1].text, documents[1].length);
    const file_path fixture =
        file_join(FIXTURES "/models", fixtures[documents[0].tag % COUNT_OF(fixtures)]);
    REQUIRE(symlink(file_join(fixture.text, "model.safetensors").text,
                    file_join(fuzz_folder(), "model.safetensors").text) == 0);

    if (options & METADATA_ONLY)
        fuzz_close_checkpoint(fuzz_open_checkpoint(fuzz_folder(), CHECKPOINT_METADATA));
    checkpoint *source = fuzz_open_checkpoint(fuzz_folder(), CHECKPOINT_WEIGHTS);
    weir_error why;
    if (source && !fuzz_use_model(source, options, &why) && options & RESHAPE &&
        reshape(source, why)) {
        fuzz_close_checkpoint(source);
        if ((source = fuzz_open_checkpoint(fuzz_folder(), CHECKPOINT_WEIGHTS)))
            fuzz_use_model(source, options, &why);
    }
    fuzz_close_checkpoint(source);
    return 0;
}
