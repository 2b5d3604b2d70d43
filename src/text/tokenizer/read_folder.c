/* A model folder's tokenizer: which file holds it, and tokenizer.json's model and added tokens. */
#include <string.h>

#include "base/size.h"
#include "text/tokenizer/json_scan.h"
#include "text/tokenizer/parts.h"

typedef struct {
    text_tokenizer *tokenizer;
    strbuf file;
    json_scanner vocab, merges; /* their text in `file`; `at` is NULL for an absent one */
    json_object *root;          /* everything else */
    strbuf spelling, pair;      /* scratch */
    size_t n_model_tokens;
    weir_error *why;
} folder_reader;

/* ---- The file ---- */

static bool key_is(const strbuf *key, const char *name)
{
    return key->length == strlen(name) && memcmp(key->bytes, name, key->length) == 0;
}

static void locate_in_model(folder_reader *reader, json_scanner *scanner)
{
    for (size_t i = 0; json_scan_item(scanner, '{', i); i++) {
        json_scan_key(scanner, &reader->spelling);
        const char *start = scanner->at;
        json_scan_skip(scanner);
        if (key_is(&reader->spelling, "vocab"))
            reader->vocab = (json_scanner){start, scanner->at, false};
        else if (key_is(&reader->spelling, "merges"))
            reader->merges = (json_scanner){start, scanner->at, false};
    }
}

/* Returns where the text stops being JSON as the standard has it, or NULL. */
static const char *locate_large_values(folder_reader *reader)
{
    json_scanner scanner = {reader->file.bytes, reader->file.bytes + reader->file.length, false};
    for (size_t i = 0; json_scan_item(&scanner, '{', i); i++) {
        json_scan_key(&scanner, &reader->spelling);
        if (key_is(&reader->spelling, "model") && json_scan_sees(&scanner, '{'))
            locate_in_model(reader, &scanner);
        else
            json_scan_skip(&scanner);
    }
    /* json-c then gets the whole file, and says what is wrong with it. */
    if (scanner.failed)
        reader->vocab = reader->merges = (json_scanner){0};
    return scanner.failed ? scanner.at : NULL;
}

/* Parses the file with null in place of each large value. */
static weir_status parse_small_values(folder_reader *reader, const char *path)
{
    const bool swap = reader->vocab.at && reader->merges.at && reader->merges.at < reader->vocab.at;
    const json_scanner cuts[] = {swap ? reader->merges : reader->vocab,
                                 swap ? reader->vocab : reader->merges};
    strbuf rest = {.budget = reader->tokenizer->budget};
    const char *at = reader->file.bytes;
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        if (!cuts[i].at)
            continue;
        strbuf_append(&rest, at, cuts[i].at - at);
        strbuf_append_text(&rest, "null");
        at = cuts[i].end;
    }
    strbuf_append(&rest, at, reader->file.bytes + reader->file.length - at);
    const weir_status status =
        rest.failed || reader->spelling.failed
            ? status_no_memory(reader->why, path)
            : json_parse(rest.bytes, rest.length, path, &reader->root, reader->why);
    strbuf_free(&rest);
    return status;
}

static weir_status parse_file(folder_reader *reader, const char *path)
{
    STATUS_TRY(file_read_text(path, JSON_MAX_BYTES, &reader->file, reader->why));
    const size_t n_valid = unicode_valid_prefix(reader->file.bytes, reader->file.length);
    if (n_valid < reader->file.length)
        return vocabulary_damaged(reader->why, "%s: not valid UTF-8 at byte %zu", path, n_valid);
    const char *fault = locate_large_values(reader);
    STATUS_TRY(parse_small_values(reader, path));
    if (fault && json_object_is_type(reader->root, json_type_object))
        return vocabulary_damaged(reader->why,
                                  "%s: at byte %td, a comment, a trailing comma or something else "
                                  "that is not standard JSON",
                                  path, fault - reader->file.bytes);
    return WEIR_OK;
}

/* ---- The model ---- */

static weir_status check_scan(const folder_reader *reader, const json_scanner *scanner,
                              const char *expected)
{
    if (reader->spelling.failed)
        return status_no_memory(reader->why, "the vocabulary");
    if (!scanner->at)
        return vocabulary_damaged(reader->why, "%s, but is missing", expected);
    if (scanner->failed)
        return vocabulary_damaged(reader->why, "%s, but is not at byte %td", expected,
                                  scanner->at - reader->file.bytes);
    return WEIR_OK;
}

static weir_status read_vocab(folder_reader *reader)
{
    static const char expected[] = "model.vocab must be an object of tokens and their ids";
    json_scanner *scanner = &reader->vocab;
    strbuf *spelling = &reader->spelling;
    STATUS_TRY(check_scan(reader, scanner, expected));
    for (; json_scan_item(scanner, '{', reader->n_model_tokens); reader->n_model_tokens++) {
        json_scan_key(scanner, spelling);
        const int64_t id = json_scan_integer(scanner);
        STATUS_TRY(check_scan(reader, scanner, expected));
        STATUS_TRY(vocabulary_put(&reader->tokenizer->vocabulary, id, spelling->bytes,
                                  spelling->length, TOKEN_IN_MODEL, reader->why));
    }
    STATUS_TRY(check_scan(reader, scanner, expected));
    return vocabulary_index(&reader->tokenizer->vocabulary, reader->why);
}

static const char merges_expected[] = "model.merges must be an array of pairs of tokens";

/* Reads "left right" or ["left", "right"]. */
static weir_status read_merge(folder_reader *reader, size_t index)
{
    json_scanner *scanner = &reader->merges;
    strbuf *spelling = &reader->spelling;
    bpe_model *model = &reader->tokenizer->model;
    strbuf_truncate(spelling, 0);
    if (json_scan_sees(scanner, '"')) {
        json_scan_string(scanner, spelling);
        STATUS_TRY(check_scan(reader, scanner, merges_expected));
        if (index == 0 && strncmp(spelling->bytes, "#version", strlen("#version")) == 0)
            return WEIR_OK;
        return bpe_add_merge_line(model, index, spelling->bytes, spelling->length, &reader->pair,
                                  reader->why);
    }
    size_t n_items = 0, left_length = 0;
    for (; json_scan_item(scanner, '[', n_items); n_items++) {
        left_length = spelling->length;
        json_scan_string(scanner, spelling);
    }
    scanner->failed |= n_items != 2;
    STATUS_TRY(check_scan(reader, scanner, merges_expected));
    return bpe_add_merge(model, index, spelling->bytes, left_length, spelling->length, reader->why);
}

static weir_status read_merges(folder_reader *reader)
{
    json_scanner counter = reader->merges;
    size_t n_merges = 0;
    STATUS_TRY(check_scan(reader, &counter, merges_expected));
    for (; json_scan_item(&counter, '[', n_merges); n_merges++)
        json_scan_skip(&counter);
    STATUS_TRY(check_scan(reader, &counter, merges_expected));
    STATUS_TRY(bpe_reserve_merges(&reader->tokenizer->model, n_merges, reader->why));
    for (size_t i = 0; i < n_merges && json_scan_item(&reader->merges, '[', i); i++)
        STATUS_TRY(read_merge(reader, i));
    return check_scan(reader, &reader->merges, merges_expected);
}

static weir_status refuse_other_models(const folder_reader *reader, const json_object *model)
{
    if (!model)
        return vocabulary_damaged(reader->why, "%s", "there is no \"model\" object");
    const char *type = json_text(model, "type", reader->merges.at ? "BPE" : "(unnamed)");
    if (strcmp(type, "BPE") != 0)
        return status_fail(reader->why, WEIR_UNSUPPORTED,
                           "the model type %s is not implemented; Weir reads BPE tokenizers", type);
    const char *option = json_number(model, "dropout", 0) != 0 ? "dropout" : NULL;
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        option = *json_text(model, affixes[i], "") ? affixes[i] : option;
    if (option)
        return status_fail(
            reader->why, WEIR_UNSUPPORTED,
            "model.%s is not implemented; use a model whose tokenizer leaves it unset", option);
    return WEIR_OK;
}

static weir_status read_model(folder_reader *reader)
{
    const json_object *settings = json_member_of_type(reader->root, "model", json_type_object);
    vocabulary_table *vocabulary = &reader->tokenizer->vocabulary;
    bpe_model *model = &reader->tokenizer->model;
    STATUS_TRY(refuse_other_models(reader, settings));
    STATUS_TRY(read_vocab(reader));
    bpe_init(model, vocabulary, json_flag(settings, "byte_fallback", false));
    model->fuse_unknown = json_flag(settings, "fuse_unk", false);
    model->ignore_merges = json_flag(settings, "ignore_merges", false);
    const char *unknown = json_text(settings, "unk_token", NULL);
    if (unknown)
        model->unknown = vocabulary_find(vocabulary, unknown, strlen(unknown));
    return WEIR_OK;
}

/* ---- Added tokens ---- */

/* The reference ignores the ids that the file states. A token that the model lacks gets the next
 * free id, so a gap in the file's numbering closes. */
static weir_status read_added_token(folder_reader *reader, const json_object *entry, size_t index,
                                    int32_t *next_id)
{
    text_tokenizer *tokenizer = reader->tokenizer;
    json_object *content = json_member_of_type(entry, "content", json_type_string);
    const int64_t stated_id = json_integer(entry, "id", -1);
    if (!content || stated_id < 0 || stated_id >= VOCABULARY_MAX_TOKENS)
        return vocabulary_damaged(reader->why,
                                  "added_tokens[%zu] needs a content and an id from 0 to %d", index,
                                  VOCABULARY_MAX_TOKENS - 1);
    const char *spelling = json_object_get_string(content);
    const size_t length = json_object_get_string_len(content);
    if (length == 0)
        return WEIR_OK;
    added_token token = {
        .id = vocabulary_find(&tokenizer->vocabulary, spelling, length),
        .special = json_flag(entry, "special", false),
        .lstrip = json_flag(entry, "lstrip", false),
        .rstrip = json_flag(entry, "rstrip", false),
        .single_word = json_flag(entry, "single_word", false),
    };
    token.normalized = json_flag(entry, "normalized", !token.special);
    if (token.id == NO_TOKEN)
        token.id = added_find(&tokenizer->added, spelling, length);
    if (token.id == NO_TOKEN) {
        token.id = (*next_id)++;
        STATUS_TRY(vocabulary_put(&tokenizer->vocabulary, token.id, spelling, length,
                                  TOKEN_VERBATIM, reader->why));
    }
    return added_insert(&tokenizer->added, token, &tokenizer->normalizer, reader->why);
}

static weir_status read_added_tokens(folder_reader *reader)
{
    const json_object *entries = json_member(reader->root, "added_tokens");
    if (entries && !json_object_is_type(entries, json_type_array))
        return vocabulary_damaged(reader->why, "%s", "added_tokens must be an array");
    int32_t next_id = (int32_t)reader->n_model_tokens;
    for (size_t i = 0; i < json_count(entries); i++)
        STATUS_TRY(read_added_token(reader, json_object_array_get_idx(entries, i), i, &next_id));
    return WEIR_OK;
}

static weir_status check_affix(const folder_reader *reader, const tokenizer_affix *affix)
{
    for (size_t i = 0; i < affix->n_ids; i++)
        if (!vocabulary_flags(&reader->tokenizer->vocabulary, affix->ids[i]))
            return vocabulary_damaged(
                reader->why, "the post_processor adds id %d, which is not in the vocabulary",
                affix->ids[i]);
    return WEIR_OK;
}

static weir_status read_parts(folder_reader *reader)
{
    STATUS_TRY(read_model(reader));
    STATUS_TRY(tokenizer_read_pipeline(reader->tokenizer, reader->root, reader->why));
    STATUS_TRY(read_added_tokens(reader));
    STATUS_TRY(read_merges(reader));
    STATUS_TRY(check_affix(reader, &reader->tokenizer->prefix));
    return check_affix(reader, &reader->tokenizer->suffix);
}

/* ---- The folder ---- */

static void mark_eos_token(text_tokenizer *tokenizer, const json_object *settings)
{
    const char *spelling = json_text(
        settings, "eos_token", json_text(json_member(settings, "eos_token"), "content", NULL));
    int32_t id = spelling ? tokenizer_find_added(tokenizer, spelling) : NO_TOKEN;
    if (spelling && id == NO_TOKEN)
        id = vocabulary_find(&tokenizer->vocabulary, spelling, strlen(spelling));
    if (id != NO_TOKEN)
        tokenizer->vocabulary.entries[id].flags |= TOKEN_END;
}

static weir_status explain_missing_file(const char *folder, weir_error *why)
{
    static const char *const others[] = {"tokenizer.model", "vocab.json", "tekken.json"};
    if (file_exists(file_join(folder, "tiktoken.model").text))
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: has tiktoken.model, but no tokenizer_config.json whose "
                           "tokenizer_class is TikTokenTokenizer; for a Kimi model download that "
                           "file, and for another use a GGUF",
                           folder);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (file_exists(file_join(folder, others[i]).text))
            return status_fail(why, WEIR_UNSUPPORTED,
                               "%s: has %s but no tokenizer.json, which Weir needs; write one with "
                               "transformers' save_pretrained, or use a GGUF of the model",
                               folder, others[i]);
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: no tokenizer.json here; download it from the model's repository",
                       folder);
}

static weir_status read_json(text_tokenizer *tokenizer, const char *folder, weir_error *why)
{
    const file_path path = file_join(folder, "tokenizer.json");
    if (!file_exists(path.text))
        return explain_missing_file(folder, why);
    folder_reader reader = {.tokenizer = tokenizer, .why = why};
    reader.file.budget = reader.spelling.budget = reader.pair.budget = tokenizer->budget;
    weir_status status = parse_file(&reader, path.text);
    if (status == WEIR_OK && (status = read_parts(&reader)))
        status_prefix(why, "%s", path.text);
    json_object_put(reader.root);
    strbuf_free(&reader.pair);
    strbuf_free(&reader.spelling);
    strbuf_free(&reader.file);
    return status;
}

/* A tiktoken.model holds no split pattern, so only Kimi's class says how to read one. As in
 * transformers, that class ignores a tokenizer.json beside it. */
static weir_status read_vocabulary(text_tokenizer *tokenizer, const char *folder,
                                   const json_object *config, weir_error *why)
{
    const file_path ranks = file_join(folder, "tiktoken.model");
    const bool is_kimi = strcmp(json_text(config, "tokenizer_class", ""), "TikTokenTokenizer") == 0;
    if (is_kimi &&
        (file_exists(ranks.text) || !file_exists(file_join(folder, "tokenizer.json").text)))
        return tokenizer_read_tiktoken(tokenizer, ranks.text, config, why);
    return read_json(tokenizer, folder, why);
}

weir_status tokenizer_read_folder(text_tokenizer *tokenizer, const checkpoint *source,
                                  weir_error *why)
{
    json_object *config = NULL, *map = NULL;
    weir_status status = checkpoint_read_json(source, "tokenizer_config.json", &config, why);
    if (status == WEIR_OK)
        status = read_vocabulary(tokenizer, source->path, config, why);
    if (status == WEIR_OK)
        status = checkpoint_read_json(source, "special_tokens_map.json", &map, why);
    if (status == WEIR_OK) {
        mark_eos_token(tokenizer, config);
        mark_eos_token(tokenizer, map);
    }
    json_object_put(map);
    json_object_put(config);
    return status;
}
