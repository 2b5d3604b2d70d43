/* What a tokenizer is made of, and the readers that fill it in. Text passes through added tokens,
 * the normalizer, added tokens again, the splitter and BPE. */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/splitter.h"

enum { TOKENIZER_MAX_AFFIX = 16 };

typedef struct {
    int32_t ids[TOKENIZER_MAX_AFFIX];
    size_t n_ids;
} tokenizer_affix;

struct text_tokenizer {
    mem_budget *budget;
    vocabulary_table vocabulary;
    added_set added;
    text_normalizer normalizer;
    text_splitter splitter;
    bpe_model model;
    tokenizer_affix prefix, suffix;       /* for WEIR_ADD_SPECIAL */
    tokenizer_affix opening;              /* for WEIR_START_SEQUENCE */
    char space_mark[SPLITTER_MARK_BYTES]; /* how tokens spell a space; empty if byte-level */
    bool strips_first_space;
};

/* After a failure, tokenizer_close releases whatever these have built. */
weir_status tokenizer_read_folder(text_tokenizer *tokenizer, const checkpoint *source,
                                  weir_error *why);
weir_status tokenizer_read_gguf(text_tokenizer *tokenizer, const checkpoint *source,
                                weir_error *why);
/* `config` is tokenizer_config.json, which names the control tokens. */
weir_status tokenizer_read_tiktoken(text_tokenizer *tokenizer, const char *path,
                                    const json_object *config, weir_error *why);

/* Marks end tokens and sets the opening, from the spellings of the added tokens. */
void tokenizer_apply_known_tokens(text_tokenizer *tokenizer);

/* Reads the normalizer, pre_tokenizer, post_processor and decoder of a tokenizer.json. */
weir_status tokenizer_read_pipeline(text_tokenizer *tokenizer, const json_object *root,
                                    weir_error *why);

/* Sets up what a GGUF's tokenizer.ggml.pre stands for. *adds_bos is the default for that name. */
weir_status tokenizer_apply_preset(text_tokenizer *tokenizer, const char *name, bool *adds_bos,
                                   weir_error *why);
