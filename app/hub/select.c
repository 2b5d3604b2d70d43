#include "hub/select.h"

#include <string.h>

#include "base/json.h"
#include "base/size.h"
#include "hub/quant.h"

static const char index_name[] = "model.safetensors.index.json";

static const char *const settings_files[] = {
    "config.json",         "generation_config.json", "tokenizer.json",
    "tiktoken.model",      "tokenizer_config.json",  "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json",     "additional_chat_templates/tool_use.jinja",
};

static bool want(hub_listing *listing, const char *name)
{
    hub_file *file = listing_find(listing, name);
    if (file)
        file->wanted = true;
    return file != NULL;
}

static weir_status want_shard(hub_listing *listing, const char *name, weir_error *why)
{
    if (want(listing, name))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE, "the shard %s is missing; try another revision", name);
}

/* Wants a file, and its other parts if its name says that it has any. */
static weir_status want_parts(hub_listing *listing, const char *name, weir_error *why)
{
    unsigned part;
    size_t stem_length;
    const unsigned n_parts = quant_count_parts(name, &part, &stem_length);
    for (part = 1; part <= n_parts; part++) {
        file_path other;
        snprintf(other.text, sizeof other.text, "%.*s-%05u-of-%05u%s", (int)stem_length, name, part,
                 n_parts, strrchr(name, '.'));
        STATUS_TRY(want_shard(listing, other.text, why));
    }
    return want_shard(listing, name, why);
}

static weir_status want_mapped_shards(hub_listing *listing, json_object *map, weir_error *why)
{
    if (!map)
        return status_fail(why, WEIR_BAD_FILE, "%s has no weight_map; try another revision",
                           index_name);
    const char *previous = NULL;
    json_object_object_foreach(map, tensor, value)
    {
        (void)value;
        const char *name = json_text(map, tensor, "");
        if (!previous || strcmp(name, previous) != 0)
            STATUS_TRY(want_shard(listing, name, why));
        previous = name;
    }
    return WEIR_OK;
}

static weir_status want_indexed_shards(const hub_cache *cache, hub_listing *listing,
                                       weir_error *why)
{
    json_object *index = NULL;
    STATUS_TRY(json_parse_file(cache_snapshot_file(cache, index_name).text, &index, why));
    const weir_status status = want_mapped_shards(
        listing, json_member_of_type(index, "weight_map", json_type_object), why);
    json_object_put(index);
    return status;
}

/* Mistral's consolidated files repeat the weights under other tensor names. */
static bool is_weights(const char *name)
{
    return file_has_suffix(name, ".safetensors") && !strchr(name, '/') &&
           !strstr(name, "consolidated") && !strstr(name, "adapter");
}

/* In the order of preference of the safetensors reader. */
static weir_status want_safetensors(const hub_cache *cache, hub_listing *listing,
                                    hub_selection *out, weir_error *why)
{
    if (want(listing, "model.safetensors"))
        return WEIR_OK;
    if (want(listing, index_name)) {
        const hub_file *index = listing_find(listing, index_name);
        if (cache_has_file(cache, index))
            return want_indexed_shards(cache, listing, why);
        out->missing_index = index;
        return WEIR_OK;
    }
    for (size_t i = 0; i < listing->count; i++)
        if (is_weights(listing->files[i].name) && !listing->files[i].wanted)
            STATUS_TRY(want_parts(listing, listing->files[i].name, why));
    return WEIR_OK;
}

weir_status select_files(const hub_cache *cache, hub_listing *listing, const char *quant,
                         hub_need need, hub_selection *out, weir_error *why)
{
    *out = (hub_selection){0};
    bool has_safetensors = false, has_gguf = false, has_q4nx = false;
    for (size_t i = 0; i < listing->count; i++) {
        listing->files[i].wanted = false;
        has_safetensors |= is_weights(listing->files[i].name);
        has_gguf |= quant_is_model(listing->files[i].name);
        has_q4nx |= file_has_suffix(listing->files[i].name, ".q4nx");
    }
    has_safetensors &= listing_find(listing, "config.json") != NULL;

    if (quant || (has_gguf && !has_safetensors)) {
        STATUS_TRY(quant_choose(listing, quant, &out->gguf, why));
        /* The first part holds the vocabulary. */
        return need == HUB_TOKENIZER ? want_shard(listing, out->gguf->name, why)
                                     : want_parts(listing, out->gguf->name, why);
    }
    for (size_t i = 0; i < COUNT_OF(settings_files); i++)
        want(listing, settings_files[i]);
    if (need == HUB_TOKENIZER)
        return listing_find(listing, "tokenizer.json") || listing_find(listing, "tiktoken.model")
                   ? WEIR_OK
                   : status_fail(why, WEIR_UNSUPPORTED,
                                 "has no tokenizer.json and no GGUF model; name a repository "
                                 "that has either");
    if (!has_safetensors && has_q4nx)
        return status_fail(
            why, WEIR_UNSUPPORTED,
            "has its weights in Q4NX, FastFlowLM's format for AMD's NPUs, which Weir "
            "does not read; name a repository with safetensors or a GGUF model");
    if (!has_safetensors)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "has neither safetensors with a config.json nor a GGUF model; name a "
                           "repository that has either");
    return want_safetensors(cache, listing, out, why);
}

const hub_file *select_first_missing(const hub_cache *cache, const hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].wanted && !cache_has_file(cache, &listing->files[i]))
            return &listing->files[i];
    return NULL;
}

file_path select_path(const hub_cache *cache, const hub_selection *selection)
{
    return selection->gguf ? cache_snapshot_file(cache, selection->gguf->name)
                           : cache_snapshot(cache);
}
