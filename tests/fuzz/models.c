#include "fuzz/models.h"

#include <dirent.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/system.h"
#include "engine/defaults.h"

#define ROOM (64 * MIB)
#define MOST_RUN_BYTES (4 * MIB)

static mem_budget budget = {.limit = ROOM};

static void check_refusal(weir_status status, const weir_error *why)
{
    REQUIRE(status == WEIR_BAD_FILE || status == WEIR_UNSUPPORTED || status == WEIR_NO_MEMORY ||
            status == WEIR_BAD_ARGUMENT || status == WEIR_IO);
    REQUIRE(status == WEIR_NO_MEMORY || strstr(why->message, fuzz_folder()));
}

static void check_tensors(const checkpoint *source)
{
    for (size_t i = 0; i < source->n_tensors; i++) {
        const checkpoint_tensor *tensor = &source->tensors[i];
        const file_extent extent = tensor->extent;
        REQUIRE(checkpoint_find(source, tensor->name) == tensor);
        REQUIRE(extent.offset <= extent.file->bytes &&
                extent.bytes <= extent.file->bytes - extent.offset);
        double weights = 1;
        for (size_t d = 0; d < tensor->n_dimensions; d++)
            weights *= (double)tensor->shape[d];
        REQUIRE(!tensor->format ||
                weights * (double)tensor->format->block_bytes ==
                    (double)extent.bytes * (double)tensor->format->block_weights);
    }
    for (size_t i = 0; i < source->n_files; i++)
        REQUIRE(strcmp(file_join(fuzz_folder(), file_base_name(source->files[i].path)).text,
                       source->files[i].path) == 0);
}

static bool add_piece(void *text, const char *piece, size_t length)
{
    strbuf_append(text, piece, length);
    return true;
}

/* Prompts' state is filed under a hash of this text. */
static void check_stream(json_object *metadata)
{
    strbuf text = {0};
    REQUIRE(json_stream(metadata, add_piece, &text));
    REQUIRE(!strcmp(text.bytes, json_object_to_json_string_ext(metadata, JSON_C_TO_STRING_PLAIN)));
    strbuf_free(&text);
}

checkpoint *fuzz_open_checkpoint(const char *path, checkpoint_depth depth)
{
    checkpoint *source;
    weir_error why;
    const weir_status status = checkpoint_open(&source, &budget, path, depth, NULL, &why);
    if (status != WEIR_OK) {
        check_refusal(status, &why);
        REQUIRE(budget.used == 0);
        return NULL;
    }
    if (depth == CHECKPOINT_WEIGHTS)
        check_tensors(source);
    else
        check_stream(source->metadata);
    return source;
}

void fuzz_close_checkpoint(checkpoint *source)
{
    checkpoint_close(source);
    REQUIRE(budget.used == 0);
}

weir_options fuzz_model_options(void)
{
    setenv("HWLOC_SYNTHETIC", "core:1 pu:1", 0);
    weir_options options = WEIR_OPTIONS_INIT;
    options.threads = 1;
    options.device = "cpu";
    return options;
}

static void generate(weir_model *model, const weir_model_info *info)
{
    weir_sequence *sequence;
    weir_error why;
    REQUIRE(weir_sequence_open(model, &sequence, &why) == WEIR_OK);
    const int32_t prompt[] = {0, info->vocabulary - 1, 0};
    weir_generation generation = WEIR_GENERATION_INIT;
    generation.max_tokens = 3;
    weir_reply reply = WEIR_REPLY_INIT;
    const weir_status status =
        weir_generate(sequence, prompt, COUNT_OF(prompt), &generation, &reply, &why);
    REQUIRE(status == WEIR_OK || status == WEIR_NUMERIC || status == WEIR_CONTEXT_FULL ||
            status == WEIR_BAD_ARGUMENT || status == WEIR_UNSUPPORTED);
    for (size_t i = 0; status == WEIR_OK && i < reply.n_tokens; i++)
        REQUIRE(reply.tokens[i] >= 0 && reply.tokens[i] < info->vocabulary);
    weir_sequence_close(sequence);
}

static void plan_and_run(const model_decoder *decoder, unsigned variant)
{
    const char *path = decoder->source->path;
    const expert_sources experts = decoder_expert_sources(decoder);
    const bool is_small =
        decoder_resident_bytes(decoder) + experts_routed_bytes(&experts) <= MOST_RUN_BYTES;
    weir_options options = fuzz_model_options();
    options.memory_bytes = system_resident_bytes() + (is_small ? ROOM : (size_t)1 << 50);
    options.chunk = 4;
    options.precision = variant & 1 ? "f32" : "fast";
    options.draft = variant & 2 ? "mtp" : "off";
    options.expert_cache_bytes = variant & 4 ? 0 : WEIR_NO_LIMIT;
    options.kv_format = variant & 8 ? "q8_0" : NULL;
    options.resident_format = variant & 16 ? "q8_0" : NULL;
    weir_model *model = NULL;
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_error why;
    const weir_status status = is_small ? weir_model_open(path, &options, &model, &why)
                                        : weir_model_plan(path, &options, &info, &why);
    if (status != WEIR_OK) {
        check_refusal(status, &why);
        REQUIRE(status != WEIR_NO_MEMORY || strstr(why.message, "too small"));
        return;
    }
    if (model)
        weir_model_describe(model, &info);
    REQUIRE(info.context >= 1 && info.context <= info.trained_context);
    REQUIRE(info.resident_bytes < info.minimum_memory_bytes);
    if (model)
        generate(model, &info);
    weir_model_close(model);
}

/* Running takes a hundred times as long as binding, and most inputs differ in nothing that runs. */
static bool is_new(const model_decoder *decoder, unsigned variant)
{
    static uint64_t seen[1 << 16];
    const model_spec *spec = &decoder->spec;
    uint64_t hash = XXH3_64bits_withSeed(
        spec, (const char *)&spec->layers[spec->n_layers] - (const char *)spec, variant % 32);
    for (size_t i = 0; i < decoder->source->n_tensors; i++) {
        const format *kind = decoder->source->tensors[i].format;
        hash = hash * 31 + (kind ? kind->id : FORMAT_COUNT);
    }
    const bool is_known = seen[hash % COUNT_OF(seen)] == hash;
    seen[hash % COUNT_OF(seen)] = hash;
    return !is_known;
}

static void check_defaults(const checkpoint *source)
{
    generation_defaults defaults;
    weir_generation settings = WEIR_GENERATION_INIT;
    weir_error why;
    const weir_status status = defaults_read(source, &defaults, &why);
    if (status != WEIR_OK)
        check_refusal(status, &why);
    else if (defaults_apply(&defaults, &settings, &why) == WEIR_OK)
        REQUIRE(isfinite(settings.temperature) && settings.top_k >= 0 && settings.top_p <= 1);
}

bool fuzz_use_model(const checkpoint *source, unsigned variant, weir_error *why)
{
    model_decoder *decoder;
    const weir_status status = decoder_open(&decoder, &budget, source, why);
    if (status != WEIR_OK) {
        check_refusal(status, why);
        return false;
    }
    check_defaults(source);
    if (is_new(decoder, variant))
        plan_and_run(decoder, variant);
    decoder_close(decoder);
    return true;
}

void fuzz_write_sparse(const char *name, const void *start, size_t length, uint64_t n_zeros)
{
    REQUIRE(truncate(fuzz_write(name, start, length),
                     (off_t)(length + size_min(n_zeros, 1024 * GIB))) == 0);
}

void fuzz_empty_folder(void)
{
    DIR *listing = opendir(fuzz_folder());
    REQUIRE(listing);
    for (const struct dirent *item; (item = readdir(listing));)
        if (item->d_type != DT_DIR)
            unlinkat(dirfd(listing), item->d_name, 0);
    closedir(listing);
}
