/* The pre-tokenizer: a chain of steps that cut text into the words that BPE sees. Each step hands
 * its pieces straight to the next, so no list of words is ever built. */
#pragma once

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pattern.h"

#define SPLITTER_GPT2_WORDS                                                                        \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define SPLITTER_DIGIT "\\p{N}"
#define SPLITTER_PUNCTUATION "[\\p{P}$+<=>^`|~]"

/* What becomes of a pattern's matches. */
typedef enum {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_CONTIGUOUS,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
} split_behavior;

/* Which pieces get a space before them, if they start with none. */
typedef enum { PREPEND_NEVER, PREPEND_FIRST, PREPEND_ALWAYS } prepend_scheme;

enum { SPLITTER_MAX_STEPS = 24, SPLITTER_MARK_BYTES = 5 };

typedef struct {
    enum { STEP_SPLIT, STEP_MARK_SPACES, STEP_SPELL_BYTES } kind;
    text_pattern pattern;
    split_behavior behavior;
    bool invert; /* the text between matches counts as the matches */
    char mark[SPLITTER_MARK_BYTES];
    prepend_scheme prepend;
} splitter_step;

typedef struct {
    mem_budget *budget;
    splitter_step steps[SPLITTER_MAX_STEPS];
    size_t n_steps;
} text_splitter;

weir_status splitter_add_split(text_splitter *splitter, pattern_source pattern,
                               split_behavior behavior, bool invert, weir_error *why);
weir_status splitter_add_regex(text_splitter *splitter, const char *regex, split_behavior behavior,
                               weir_error *why);

/* Writes each space as `mark`, one character. */
weir_status splitter_add_space_marks(text_splitter *splitter, const char *mark,
                                     prepend_scheme prepend, weir_error *why);

/* Writes each byte in the byte-level alphabet. */
weir_status splitter_add_byte_spelling(text_splitter *splitter, weir_error *why);
void splitter_free(text_splitter *splitter);

/* The state of one text. Set the first five fields and zero the rest. */
typedef struct {
    const text_splitter *splitter;
    const bpe_model *model;
    bpe_output *output;
    text_effort *effort;
    weir_error *why;
    strbuf rewritten[SPLITTER_MAX_STEPS]; /* [step] */
} splitter_run;

/* Appends the ids of a piece. `is_first` says that it starts the whole text. */
weir_status splitter_encode(splitter_run *run, const char *text, size_t length, bool is_first);
void splitter_run_free(splitter_run *run);
