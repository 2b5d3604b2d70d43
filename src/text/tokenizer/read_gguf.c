/* The vocabulary in a GGUF's header. */
#include <string.h>

#include "base/size.h"
#include "text/tokenizer/parts.h"

#define KEY(name) "tokenizer.ggml." name

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };

typedef struct {
    text_tokenizer *tokenizer;
    const checkpoint *source;
    const checkpoint_array *spellings, *types; /* `types` may be NULL */
    bool is_sentencepiece;
    int32_t bos, eos, eot, eom, unknown;
    weir_error *why;
} gguf_reader;

static weir_status find_texts(const gguf_reader *reader, const char *key,
                              const checkpoint_array **out)
{
    *out = checkpoint_find_array(reader->source, key);
    if (!*out || !checkpoint_array_holds_text(*out))
        return vocabulary_damaged(reader->why, "%s must be an array of strings", key);
    return WEIR_OK;
}

/* *out is NULL if the file has no such key. */
static weir_status find_token_numbers(const gguf_reader *reader, const char *key,
                                      const checkpoint_array **out)
{
    const checkpoint_array *array = *out = checkpoint_find_array(reader->source, key);
    if (array ? checkpoint_array_holds_text(array) || array->count != reader->spellings->count
              : json_member(reader->source->metadata, key) != NULL)
        return vocabulary_damaged(reader->why, "%s must hold one number for each of %zu tokens",
                                  key, reader->spellings->count);
    return WEIR_OK;
}

/* `usual` is the id that SentencePiece gives this token, for a file that names none. */
static weir_status read_id(const gguf_reader *reader, const char *key, int32_t usual, int32_t *out)
{
    const int64_t n_tokens = (int64_t)reader->spellings->count;
    json_object *value = json_member(reader->source->metadata, key);
    const int64_t id = json_integer(reader->source->metadata, key, n_tokens);
    if (!value)
        *out = reader->is_sentencepiece && usual < n_tokens ? usual : NO_TOKEN;
    else if (id == -1 || id == UINT32_MAX) /* how converters write "none" */
        *out = NO_TOKEN;
    else if (id >= 0 && id < n_tokens)
        *out = (int32_t)id;
    else
        return vocabulary_damaged(reader->why, "%s is %s, but there are %zu tokens", key,
                                  json_object_get_string(value), reader->spellings->count);
    return WEIR_OK;
}

static weir_status read_ids(gguf_reader *reader)
{
    STATUS_TRY(read_id(reader, KEY("unknown_token_id"), 0, &reader->unknown));
    STATUS_TRY(read_id(reader, KEY("bos_token_id"), 1, &reader->bos));
    STATUS_TRY(read_id(reader, KEY("eos_token_id"), 2, &reader->eos));
    STATUS_TRY(read_id(reader, KEY("eot_token_id"), NO_TOKEN, &reader->eot));
    return read_id(reader, KEY("eom_token_id"), NO_TOKEN, &reader->eom);
}

/* Converters fill the vocabulary up to the size of the embedding. Early ones called the filler
 * user-defined, so its spelling counts too. */
static bool is_padding(double type, int32_t id, const char *spelling, size_t length)
{
    char filler[24];
    return type == TYPE_UNUSED ||
           (type == TYPE_USER_DEFINED &&
            (size_t)snprintf(filler, sizeof filler, "[PAD%d]", id) == length &&
            memcmp(filler, spelling, length) == 0);
}

static weir_status read_token(const gguf_reader *reader, int32_t id, const char *spelling,
                              size_t length)
{
    vocabulary_table *vocabulary = &reader->tokenizer->vocabulary;
    const double type =
        reader->types ? checkpoint_array_number(reader->source, reader->types, id) : TYPE_NORMAL;
    if (!(type >= 0 && type <= TYPE_BYTE))
        return vocabulary_damaged(reader->why, "token %d has the unknown type %g", id, type);
    if (is_padding(type, id, spelling, length))
        return vocabulary_put(vocabulary, id, "", 0, 0, reader->why);

    const bool is_end = id == reader->eos || id == reader->eot || id == reader->eom;
    /* Early converters gave every token the ordinary type. */
    const bool is_mistyped = type == TYPE_NORMAL && added_looks_like_markup(spelling, length) &&
                             (is_end || id == reader->bos || id == reader->unknown);
    const bool is_special = type == TYPE_CONTROL || type == TYPE_UNKNOWN || is_mistyped;
    const unsigned flags = TOKEN_IN_MODEL | (is_end ? TOKEN_END : 0) |
                           (is_special ? TOKEN_SPECIAL : 0) |
                           (is_special || type == TYPE_USER_DEFINED ? TOKEN_VERBATIM : 0);
    return vocabulary_put(vocabulary, id, spelling, length, flags, reader->why);
}

static weir_status read_tokens(gguf_reader *reader)
{
    STATUS_TRY(find_texts(reader, KEY("tokens"), &reader->spellings));
    STATUS_TRY(find_token_numbers(reader, KEY("token_type"), &reader->types));
    STATUS_TRY(read_ids(reader));
    size_t cursor = reader->spellings->offset;
    for (int32_t id = 0; (size_t)id < reader->spellings->count; id++) {
        size_t length;
        const char *spelling = checkpoint_array_next_text(reader->source, &cursor, &length);
        STATUS_TRY(read_token(reader, id, spelling, length));
    }
    return vocabulary_index(&reader->tokenizer->vocabulary, reader->why);
}

static bool architecture_starts_with(const gguf_reader *reader, const char *prefix)
{
    const char *architecture = json_text(reader->source->metadata, "general.architecture", "");
    return strncmp(architecture, prefix, strlen(prefix)) == 0;
}

/* GGUF has no place for rstrip, which Phi-3's tokenizer.json sets on its chat tokens. */
static bool swallows_spaces(const gguf_reader *reader, int32_t id)
{
    static const char exception[] = "<|endoftext|>";
    return reader->is_sentencepiece && architecture_starts_with(reader, "phi3") &&
           id != reader->bos && id != reader->unknown &&
           id != vocabulary_find(&reader->tokenizer->vocabulary, exception, strlen(exception));
}

static weir_status read_added_tokens(const gguf_reader *reader)
{
    text_tokenizer *tokenizer = reader->tokenizer;
    for (int32_t id = 0; (size_t)id < tokenizer->vocabulary.n_tokens; id++) {
        const unsigned flags = vocabulary_flags(&tokenizer->vocabulary, id);
        if (!(flags & TOKEN_VERBATIM))
            continue;
        const added_token token = {
            .id = id, .special = flags & TOKEN_SPECIAL, .rstrip = swallows_spaces(reader, id)};
        STATUS_TRY(added_insert(&tokenizer->added, token, &tokenizer->normalizer, reader->why));
    }
    return WEIR_OK;
}

static weir_status read_merges(const gguf_reader *reader)
{
    bpe_model *model = &reader->tokenizer->model;
    const checkpoint_array *merges;
    STATUS_TRY(find_texts(reader, KEY("merges"), &merges));
    weir_status status = bpe_reserve_merges(model, merges->count, reader->why);
    strbuf scratch = {.budget = reader->tokenizer->budget};
    size_t cursor = merges->offset;
    for (size_t i = 0; i < merges->count && status == WEIR_OK; i++) {
        size_t length;
        const char *line = checkpoint_array_next_text(reader->source, &cursor, &length);
        status = bpe_add_merge_line(model, i, line, length, &scratch, reader->why);
    }
    strbuf_free(&scratch);
    return status;
}

/* Converters pick the name by the ids of one test text, so a model can get a near relative's. */
static const char *preset_name(const gguf_reader *reader)
{
    static const struct {
        const char *architecture, *stated, *meant;
    } corrections[] = {
        {"kolibri", "qwen2", "kolibri1"}, /* has no normalizer */
        {"granite", "refact", "gpt-2"},   /* does not split digits first */
    };
    const char *stated = json_text(reader->source->metadata, KEY("pre"), "default");
    for (size_t i = 0; i < COUNT_OF(corrections); i++)
        if (architecture_starts_with(reader, corrections[i].architecture) &&
            strcmp(stated, corrections[i].stated) == 0)
            return corrections[i].meant;
    return stated;
}

static weir_status read_byte_level(const gguf_reader *reader, bool *adds_bos)
{
    const json_object *metadata = reader->source->metadata;
    if (json_flag(metadata, KEY("add_space_prefix"), false))
        STATUS_TRY(splitter_add_space_marks(&reader->tokenizer->splitter, " ", PREPEND_ALWAYS,
                                            reader->why));
    const char *preset = preset_name(reader);
    STATUS_TRY(tokenizer_apply_preset(reader->tokenizer, preset, adds_bos, reader->why));
    /* Kimi's ids are tiktoken's ranks, so its files may leave the merges out. */
    if (strcmp(preset, "kimi-k2") == 0 && !checkpoint_find_array(reader->source, KEY("merges")))
        return bpe_derive_merges(&reader->tokenizer->model, NULL, reader->why);
    return read_merges(reader);
}

static weir_status read_scores(const gguf_reader *reader)
{
    const checkpoint_array *array;
    STATUS_TRY(find_token_numbers(reader, KEY("scores"), &array));
    if (!array)
        return vocabulary_damaged(reader->why, "%s is missing", KEY("scores"));
    float *scores = mem_alloc(reader->tokenizer->budget, array->count, sizeof *scores);
    if (!scores)
        return status_no_memory(reader->why, "the vocabulary");
    for (size_t id = 0; id < array->count; id++)
        scores[id] = (float)checkpoint_array_number(reader->source, array, id);
    const weir_status status = bpe_derive_merges(&reader->tokenizer->model, scores, reader->why);
    mem_free(scores);
    return status;
}

static weir_status read_sentencepiece(const gguf_reader *reader)
{
    text_tokenizer *tokenizer = reader->tokenizer;
    const json_object *metadata = reader->source->metadata;
    if (json_flag(metadata, KEY("remove_extra_whitespaces"), false))
        return status_fail(reader->why, WEIR_UNSUPPORTED,
                           "%s is not implemented; tokenize elsewhere and pass --ids",
                           KEY("remove_extra_whitespaces"));
    tokenizer->model.unknown = reader->unknown;
    tokenizer->model.fuse_unknown = true;
    memcpy(tokenizer->space_mark, UNICODE_SPACE_MARK, sizeof UNICODE_SPACE_MARK);
    tokenizer->strips_first_space = json_flag(metadata, KEY("add_space_prefix"), true);
    if (tokenizer->strips_first_space)
        STATUS_TRY(normalizer_add(&tokenizer->normalizer, NORMALIZE_PREPEND, " ", 1, reader->why));
    STATUS_TRY(splitter_add_space_marks(&tokenizer->splitter, UNICODE_SPACE_MARK, PREPEND_NEVER,
                                        reader->why));
    return read_scores(reader);
}

static weir_status read_affix(const gguf_reader *reader, const char *key, bool usual, int32_t id,
                              tokenizer_affix *affix)
{
    if (!json_flag(reader->source->metadata, key, usual && id != NO_TOKEN))
        return WEIR_OK;
    if (id == NO_TOKEN)
        return vocabulary_damaged(reader->why, "%s is set, but that token has no id", key);
    *affix = (tokenizer_affix){{id}, 1};
    return WEIR_OK;
}

static weir_status read_parts(gguf_reader *reader)
{
    text_tokenizer *tokenizer = reader->tokenizer;
    const char *model = json_text(reader->source->metadata, KEY("model"), "none");
    if (strcmp(model, "none") == 0 || strcmp(model, "no_vocab") == 0)
        return status_fail(reader->why, WEIR_UNSUPPORTED,
                           "holds no vocabulary; tokenize elsewhere and pass --ids");
    reader->is_sentencepiece = strcmp(model, "llama") == 0;
    if (!reader->is_sentencepiece && strcmp(model, "gpt2") != 0)
        return status_fail(reader->why, WEIR_UNSUPPORTED,
                           "%s \"%s\" is not implemented; Weir reads gpt2 and llama vocabularies",
                           KEY("model"), model);
    STATUS_TRY(read_tokens(reader));
    STATUS_TRY(read_added_tokens(reader));
    bpe_init(&tokenizer->model, &tokenizer->vocabulary, reader->is_sentencepiece);
    bool adds_bos = true;
    STATUS_TRY(reader->is_sentencepiece ? read_sentencepiece(reader)
                                        : read_byte_level(reader, &adds_bos));
    STATUS_TRY(read_affix(reader, KEY("add_bos_token"), adds_bos, reader->bos, &tokenizer->prefix));
    return read_affix(reader, KEY("add_eos_token"), false, reader->eos, &tokenizer->suffix);
}

weir_status tokenizer_read_gguf(text_tokenizer *tokenizer, const checkpoint *source,
                                weir_error *why)
{
    gguf_reader reader = {.tokenizer = tokenizer, .source = source, .why = why};
    const weir_status status = read_parts(&reader);
    if (status != WEIR_OK)
        status_prefix(why, "%s", source->metadata_path);
    return status;
}
