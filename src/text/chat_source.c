#include "text/chat_source.h"

#include <string.h>

#include "text/chat_builtin.h"
#include "text/tokenizer/unicode.h"

static const struct {
    const char *name, *gguf_key;
} special_tokens[] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
    {"sep_token", "tokenizer.ggml.seperator_token_id"}, /* as the format spells it */
    {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"cls_token", "tokenizer.ggml.cls_token_id"},
    {"mask_token", "tokenizer.ggml.mask_token_id"},
};

static bool is_found(const chat_template *template)
{
    return template->compiled || template->status != WEIR_OK;
}

static void compile_text(chat_template *out, mem_budget *budget, const char *text, size_t length,
                         const char *origin)
{
    out->status = jinja_compile(&out->compiled, budget, text, length, &out->problem);
    if (out->status == WEIR_BAD_ARGUMENT)
        out->status = WEIR_BAD_FILE;
    if (out->status != WEIR_OK)
        status_write(&out->problem, "%s: chat template: %s; give another with --template", origin,
                     out->problem.message);
}

/* Does nothing unless `text` is a string and the template is still to be found. */
static void compile_string(chat_template *out, mem_budget *budget, json_object *text,
                           const char *origin)
{
    if (!is_found(out) && json_object_is_type(text, json_type_string))
        compile_text(out, budget, json_object_get_string(text),
                     (size_t)json_object_get_string_len(text), origin);
}

static void compile_file(chat_template *out, mem_budget *budget, const checkpoint *source,
                         const char *name)
{
    const file_path path = file_join(source->path, name);
    if (!file_exists(path.text))
        return;
    strbuf text = {.budget = budget};
    out->status = file_read_text(path.text, JINJA_MAX_SOURCE, &text, &out->problem);
    if (out->status == WEIR_OK)
        out->status = file_refuse_pointer(path.text, text.bytes, text.length, &out->problem);
    if (out->status == WEIR_OK && text.length == 0)
        out->status =
            status_fail(&out->problem, WEIR_BAD_FILE,
                        "%s: empty; download it again, or give another with --template", path.text);
    if (out->status == WEIR_OK)
        compile_text(out, budget, text.bytes, text.length, path.text);
    strbuf_free(&text);
}

/* "chat_template" is a string, a list of {"name", "template"}, or an object from name to text. */
static void compile_member(chat_source *out, mem_budget *budget, const json_object *config,
                           const char *origin)
{
    json_object *member = json_member(config, "chat_template");
    compile_string(&out->standard, budget, member, origin);
    compile_string(&out->standard, budget, json_member(member, "default"), origin);
    compile_string(&out->tool_use, budget, json_member(member, "tool_use"), origin);
    for (size_t i = 0; i < json_count(member); i++) {
        const json_object *entry = json_object_array_get_idx(member, i);
        const char *name = json_text(entry, "name", "");
        if (strcmp(name, "default") == 0)
            compile_string(&out->standard, budget, json_member(entry, "template"), origin);
        else if (strcmp(name, "tool_use") == 0)
            compile_string(&out->tool_use, budget, json_member(entry, "template"), origin);
    }
}

static bool has_any(const chat_source *chat)
{
    return is_found(&chat->standard) || is_found(&chat->tool_use);
}

static void read_folder_templates(chat_source *out, mem_budget *budget, const checkpoint *source,
                                  const json_object *config)
{
    compile_file(&out->standard, budget, source, "chat_template.jinja");
    compile_file(&out->tool_use, budget, source, "additional_chat_templates/tool_use.jinja");
    if (!has_any(out))
        compile_member(out, budget, config, file_join(source->path, "tokenizer_config.json").text);
    if (has_any(out))
        return;
    json_object *file = NULL;
    out->standard.status =
        checkpoint_read_json(source, "chat_template.json", &file, &out->standard.problem);
    compile_member(out, budget, file, file_join(source->path, "chat_template.json").text);
    json_object_put(file);
}

static weir_status add_token(chat_source *out, const char *name, const char *text, size_t length,
                             weir_error *why)
{
    if (unicode_valid_prefix(text, length) < length)
        return WEIR_OK;
    json_object *token = json_object_new_string_len(text, (int)length);
    if (token && json_object_object_add(out->special_tokens, name, token) == 0)
        return WEIR_OK;
    json_object_put(token);
    return status_no_memory(why, "the special tokens");
}

/* A token is a string, or an object with "content". */
static weir_status read_tokens(chat_source *out, const json_object *config, weir_error *why)
{
    for (size_t i = 0; i < COUNT_OF(special_tokens); i++) {
        const char *name = special_tokens[i].name;
        const char *text =
            json_text(config, name, json_text(json_member(config, name), "content", NULL));
        if (text)
            STATUS_TRY(add_token(out, name, text, strlen(text), why));
    }
    return WEIR_OK;
}

static weir_status read_folder(chat_source *out, mem_budget *budget, const checkpoint *source,
                               weir_error *why)
{
    json_object *config = NULL, *map = NULL;
    weir_status status = checkpoint_read_json(source, "tokenizer_config.json", &config, why);
    if (status == WEIR_OK)
        status = checkpoint_read_json(source, "special_tokens_map.json", &map, why);
    /* As in transformers, the map overrides only a config too old to list its added tokens. */
    const bool map_wins = !json_member(config, "added_tokens_decoder");
    if (status == WEIR_OK)
        status = read_tokens(out, map_wins ? config : map, why);
    if (status == WEIR_OK)
        status = read_tokens(out, map_wins ? map : config, why);
    if (status == WEIR_OK)
        read_folder_templates(out, budget, source, config);
    json_object_put(config);
    json_object_put(map);
    return status;
}

static weir_status read_gguf(chat_source *out, mem_budget *budget, const checkpoint *source,
                             weir_error *why)
{
    const json_object *metadata = source->metadata;
    compile_string(&out->standard, budget, json_member(metadata, "tokenizer.chat_template"),
                   source->metadata_path);
    compile_string(&out->tool_use, budget,
                   json_member(metadata, "tokenizer.chat_template.tool_use"),
                   source->metadata_path);
    const checkpoint_array *tokens = checkpoint_find_array(source, "tokenizer.ggml.tokens");
    if (!tokens || !checkpoint_array_holds_text(tokens))
        return WEIR_OK;
    for (size_t i = 0; i < COUNT_OF(special_tokens); i++) {
        const int64_t id = json_integer(metadata, special_tokens[i].gguf_key, -1);
        if (id < 0 || (uint64_t)id >= tokens->count)
            continue;
        size_t cursor = tokens->offset, length;
        for (int64_t skipped = 0; skipped < id; skipped++)
            checkpoint_array_next_text(source, &cursor, &length);
        const char *text = checkpoint_array_next_text(source, &cursor, &length);
        STATUS_TRY(add_token(out, special_tokens[i].name, text, length, why));
    }
    return WEIR_OK;
}

weir_status chat_source_read(chat_source *out, mem_budget *budget, const checkpoint *source,
                             weir_error *why)
{
    if (!(out->special_tokens = json_object_new_object()))
        return status_no_memory(why, "the special tokens");
    STATUS_TRY(source->kind == CHECKPOINT_GGUF ? read_gguf(out, budget, source, why)
                                               : read_folder(out, budget, source, why));
    const char *builtin = has_any(out) ? NULL : chat_builtin_template(source);
    if (builtin)
        compile_text(&out->standard, budget, builtin, strlen(builtin), source->path);
    if (out->standard.status == WEIR_NO_MEMORY || out->tool_use.status == WEIR_NO_MEMORY)
        return status_no_memory(why, "the chat template");
    if (!is_found(&out->standard))
        out->standard.status = status_fail(
            &out->standard.problem, WEIR_UNSUPPORTED,
            "%s has no %schat template; give one with --template, or send plain text with --raw",
            source->path, has_any(out) ? "default " : "");
    return WEIR_OK;
}

void chat_source_free(chat_source *chat)
{
    jinja_template_free(chat->standard.compiled);
    jinja_template_free(chat->tool_use.compiled);
    json_object_put(chat->special_tokens);
}
