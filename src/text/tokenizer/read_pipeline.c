/* The steps around the model in a tokenizer.json. Each stage has a table of the types it knows. */
#include <string.h>

#include "base/size.h"
#include "text/tokenizer/parts.h"

typedef weir_status step_reader(text_tokenizer *tokenizer, const json_object *step,
                                weir_error *why);

typedef struct {
    const char *name;
    step_reader *read; /* NULL if it changes neither ids nor their bytes */
} step_type;

typedef struct {
    const char *key, *sequence_key;
    const step_type *types;
    size_t n_types;
} pipeline_stage;

static weir_status read_string(const json_object *step, const char *key, pattern_source *out,
                               weir_error *why)
{
    json_object *value = json_member_of_type(step, key, json_type_string);
    if (!value)
        return vocabulary_damaged(why, "\"%s\" must be a string", key);
    *out =
        (pattern_source){json_object_get_string(value), json_object_get_string_len(value), false};
    return WEIR_OK;
}

static weir_status read_pattern(const json_object *step, pattern_source *out, weir_error *why)
{
    const json_object *pattern = json_member(step, "pattern");
    const bool is_regex = json_member(pattern, "Regex") != NULL;
    STATUS_TRY(read_string(pattern, is_regex ? "Regex" : "String", out, why));
    out->is_regex = is_regex;
    return WEIR_OK;
}

/* Finds a setting among `names`. An absent one leaves *choice as it is. */
static weir_status read_choice(const json_object *step, const char *key, const char *const *names,
                               size_t n_names, size_t *choice, weir_error *why)
{
    json_object *value = json_member(step, key);
    if (!value)
        return WEIR_OK;
    for (*choice = 0; *choice < n_names; ++*choice)
        if (strcmp(names[*choice], json_object_get_string(value)) == 0)
            return WEIR_OK;
    return status_fail(why, WEIR_UNSUPPORTED, "the %s %s is not implemented", key,
                       json_object_get_string(value));
}

/* ---- Normalizers ---- */

static weir_status read_normal_form(text_tokenizer *tokenizer, const json_object *step,
                                    weir_error *why)
{
    static const char *const names[] = {[NORMALIZE_NFC] = "NFC",
                                        [NORMALIZE_NFD] = "NFD",
                                        [NORMALIZE_NFKC] = "NFKC",
                                        [NORMALIZE_NFKD] = "NFKD"};
    size_t kind = NORMALIZE_NFC;
    STATUS_TRY(read_choice(step, "type", names, COUNT_OF(names), &kind, why));
    return normalizer_add(&tokenizer->normalizer, kind, "", 0, why);
}

static weir_status read_prepend(text_tokenizer *tokenizer, const json_object *step, weir_error *why)
{
    pattern_source content;
    STATUS_TRY(read_string(step, "prepend", &content, why));
    return normalizer_add(&tokenizer->normalizer, NORMALIZE_PREPEND, content.text, content.length,
                          why);
}

static weir_status read_replace(text_tokenizer *tokenizer, const json_object *step, weir_error *why)
{
    pattern_source pattern, content;
    STATUS_TRY(read_pattern(step, &pattern, why));
    STATUS_TRY(read_string(step, "content", &content, why));
    return normalizer_add_replace(&tokenizer->normalizer, pattern, content.text, content.length,
                                  why);
}

/* ---- Pre-tokenizers ---- */

static weir_status read_behavior(const json_object *step, size_t *behavior, weir_error *why)
{
    static const char *const names[] = {[SPLIT_ISOLATED] = "Isolated",
                                        [SPLIT_REMOVED] = "Removed",
                                        [SPLIT_CONTIGUOUS] = "Contiguous",
                                        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext"};
    *behavior = SPLIT_ISOLATED;
    return read_choice(step, "behavior", names, COUNT_OF(names), behavior, why);
}

static weir_status read_split(text_tokenizer *tokenizer, const json_object *step, weir_error *why)
{
    pattern_source pattern;
    size_t behavior;
    STATUS_TRY(read_pattern(step, &pattern, why));
    STATUS_TRY(read_behavior(step, &behavior, why));
    return splitter_add_split(&tokenizer->splitter, pattern, behavior,
                              json_flag(step, "invert", false), why);
}

static weir_status read_digits(text_tokenizer *tokenizer, const json_object *step, weir_error *why)
{
    const bool individual = json_flag(step, "individual_digits", false);
    return splitter_add_regex(&tokenizer->splitter, SPLITTER_DIGIT,
                              individual ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS, why);
}

static weir_status read_punctuation(text_tokenizer *tokenizer, const json_object *step,
                                    weir_error *why)
{
    size_t behavior;
    STATUS_TRY(read_behavior(step, &behavior, why));
    return splitter_add_regex(&tokenizer->splitter, SPLITTER_PUNCTUATION, behavior, why);
}

static weir_status read_byte_level(text_tokenizer *tokenizer, const json_object *step,
                                   weir_error *why)
{
    text_splitter *splitter = &tokenizer->splitter;
    if (json_flag(step, "add_prefix_space", true))
        STATUS_TRY(splitter_add_space_marks(splitter, " ", PREPEND_ALWAYS, why));
    if (json_flag(step, "use_regex", true))
        STATUS_TRY(splitter_add_regex(splitter, SPLITTER_GPT2_WORDS, SPLIT_ISOLATED, why));
    *tokenizer->space_mark = '\0';
    return splitter_add_byte_spelling(splitter, why);
}

/* The settings that a Metaspace pre-tokenizer and decoder share. */
static weir_status read_space_mark(text_tokenizer *tokenizer, const json_object *step,
                                   size_t *scheme, weir_error *why)
{
    static const char *const names[] = {
        [PREPEND_NEVER] = "never", [PREPEND_FIRST] = "first", [PREPEND_ALWAYS] = "always"};
    const char *mark = json_text(step, "replacement", "");
    if (strlen(mark) != unicode_width(*mark))
        return vocabulary_damaged(why, "%s", "\"replacement\" must be one character");
    memcpy(tokenizer->space_mark, mark, strlen(mark) + 1);
    *scheme = json_flag(step, "add_prefix_space", true) ? PREPEND_ALWAYS : PREPEND_NEVER;
    return read_choice(step, "prepend_scheme", names, COUNT_OF(names), scheme, why);
}

static weir_status read_metaspace(text_tokenizer *tokenizer, const json_object *step,
                                  weir_error *why)
{
    size_t scheme;
    STATUS_TRY(read_space_mark(tokenizer, step, &scheme, why));
    STATUS_TRY(splitter_add_space_marks(&tokenizer->splitter, tokenizer->space_mark, scheme, why));
    if (!json_flag(step, "split", true))
        return WEIR_OK;
    const pattern_source mark = {tokenizer->space_mark, strlen(tokenizer->space_mark), false};
    return splitter_add_split(&tokenizer->splitter, mark, SPLIT_MERGED_WITH_NEXT, false, why);
}

/* ---- Post-processors ---- */

static weir_status append_id(tokenizer_affix *affix, const json_object *id, weir_error *why)
{
    if (!json_object_is_type(id, json_type_int))
        return vocabulary_damaged(why, "%s", "a token's id must be an integer");
    if (affix->n_ids == TOKENIZER_MAX_AFFIX)
        return status_fail(why, WEIR_UNSUPPORTED, "at most %d tokens may be added on each side",
                           TOKENIZER_MAX_AFFIX);
    affix->ids[affix->n_ids++] = json_object_get_int(id);
    return WEIR_OK;
}

static weir_status refuse_second_template(const text_tokenizer *tokenizer, weir_error *why)
{
    if (tokenizer->prefix.n_ids || tokenizer->suffix.n_ids)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "a second step that adds tokens is not implemented");
    return WEIR_OK;
}

static weir_status read_template(text_tokenizer *tokenizer, const json_object *step,
                                 weir_error *why)
{
    STATUS_TRY(refuse_second_template(tokenizer, why));
    const json_object *items = json_member(step, "single");
    size_t n_texts = 0;
    for (size_t i = 0; i < json_count(items); i++) {
        const json_object *item = json_object_array_get_idx(items, i);
        if (json_member(item, "Sequence")) {
            n_texts++;
            continue;
        }
        const char *name = json_text(json_member(item, "SpecialToken"), "id", "");
        const json_object *ids = json_member_of_type(
            json_member(json_member(step, "special_tokens"), name), "ids", json_type_array);
        if (!ids)
            return vocabulary_damaged(why, "special_tokens has no ids for \"%s\"", name);
        for (size_t j = 0; j < json_count(ids); j++)
            STATUS_TRY(append_id(n_texts ? &tokenizer->suffix : &tokenizer->prefix,
                                 json_object_array_get_idx(ids, j), why));
    }
    if (n_texts != 1)
        return status_fail(why, WEIR_UNSUPPORTED, "\"single\" must hold the text exactly once");
    return WEIR_OK;
}

/* The id of a [spelling, id] pair, or NULL. */
static const json_object *paired_id(const json_object *step, const char *key)
{
    const json_object *pair = json_member(step, key);
    return json_count(pair) == 2 ? json_object_array_get_idx(pair, 1) : NULL;
}

static weir_status read_cls_and_sep(text_tokenizer *tokenizer, const json_object *step,
                                    weir_error *why)
{
    STATUS_TRY(refuse_second_template(tokenizer, why));
    STATUS_TRY(append_id(&tokenizer->prefix, paired_id(step, "cls"), why));
    return append_id(&tokenizer->suffix, paired_id(step, "sep"), why);
}

/* ---- Decoders. The steps above have settled how tokens are spelled. ---- */

static weir_status read_strip(text_tokenizer *tokenizer, const json_object *step, weir_error *why)
{
    (void)why;
    tokenizer->strips_first_space =
        strcmp(json_text(step, "content", ""), " ") == 0 && json_integer(step, "start", 0) > 0;
    return WEIR_OK;
}

static weir_status read_metaspace_decoder(text_tokenizer *tokenizer, const json_object *step,
                                          weir_error *why)
{
    size_t scheme;
    STATUS_TRY(read_space_mark(tokenizer, step, &scheme, why));
    tokenizer->strips_first_space = scheme != PREPEND_NEVER;
    return WEIR_OK;
}

static const step_type normalizers[] = {
    {"NFC", read_normal_form},  {"NFD", read_normal_form}, {"NFKC", read_normal_form},
    {"NFKD", read_normal_form}, {"Prepend", read_prepend}, {"Replace", read_replace},
};
static const step_type pre_tokenizers[] = {
    {"Split", read_split},
    {"Digits", read_digits},
    {"Punctuation", read_punctuation},
    {"ByteLevel", read_byte_level},
    {"Metaspace", read_metaspace},
};
static const step_type post_processors[] = {
    {"TemplateProcessing", read_template},
    {"RobertaProcessing", read_cls_and_sep},
    {"BertProcessing", read_cls_and_sep},
    {"ByteLevel", NULL},
};
static const step_type decoders[] = {
    {"Strip", read_strip}, {"Metaspace", read_metaspace_decoder},
    {"ByteLevel", NULL},   {"ByteFallback", NULL},
    {"Replace", NULL},     {"Fuse", NULL},
};

static const pipeline_stage stages[] = {
    {"normalizer", "normalizers", normalizers, COUNT_OF(normalizers)},
    {"pre_tokenizer", "pretokenizers", pre_tokenizers, COUNT_OF(pre_tokenizers)},
    {"post_processor", "processors", post_processors, COUNT_OF(post_processors)},
    {"decoder", "decoders", decoders, COUNT_OF(decoders)},
};

static weir_status read_step(text_tokenizer *tokenizer, const pipeline_stage *stage,
                             const json_object *step, weir_error *why)
{
    const char *type = json_text(step, "type", NULL);
    if (!type)
        return vocabulary_damaged(why, "a %s has no type", stage->key);
    if (strcmp(type, "Sequence") == 0) {
        const json_object *steps = json_member_of_type(step, stage->sequence_key, json_type_array);
        if (!steps)
            return vocabulary_damaged(why, "%s must be an array", stage->sequence_key);
        for (size_t i = 0; i < json_count(steps); i++)
            STATUS_TRY(read_step(tokenizer, stage, json_object_array_get_idx(steps, i), why));
        return WEIR_OK;
    }
    for (const step_type *known = stage->types; known < stage->types + stage->n_types; known++) {
        if (strcmp(known->name, type) != 0)
            continue;
        const weir_status status = known->read ? known->read(tokenizer, step, why) : WEIR_OK;
        if (status != WEIR_OK)
            status_prefix(why, "%s %s", stage->key, type);
        return status;
    }
    return status_fail(why, WEIR_UNSUPPORTED,
                       "the %s %s is not implemented; tokenize elsewhere and pass --ids",
                       stage->key, type);
}

weir_status tokenizer_read_pipeline(text_tokenizer *tokenizer, const json_object *root,
                                    weir_error *why)
{
    memcpy(tokenizer->space_mark, UNICODE_SPACE_MARK, sizeof UNICODE_SPACE_MARK);
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        const json_object *step = json_member(root, stages[i].key);
        if (step)
            STATUS_TRY(read_step(tokenizer, &stages[i], step, why));
    }
    return WEIR_OK;
}
