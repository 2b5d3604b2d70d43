#include "text/tokenizer.h"

#include <string.h>

#include "base/size.h"
#include "text/tokenizer/parts.h"

weir_status tokenizer_open(text_tokenizer **out, mem_budget *budget, const checkpoint *source,
                           weir_error *why)
{
    text_tokenizer *tokenizer = mem_alloc(budget, 1, sizeof *tokenizer);
    if (!tokenizer)
        return status_no_memory(why, "the tokenizer");
    tokenizer->budget = tokenizer->normalizer.budget = tokenizer->splitter.budget = budget;
    tokenizer->vocabulary.budget = tokenizer->vocabulary.text.budget = budget;
    tokenizer->added.vocabulary = &tokenizer->vocabulary;

    weir_status status = source->kind == CHECKPOINT_GGUF
                             ? tokenizer_read_gguf(tokenizer, source, why)
                             : tokenizer_read_folder(tokenizer, source, why);
    if (status == WEIR_OK)
        status = vocabulary_decode(&tokenizer->vocabulary,
                                   *tokenizer->space_mark ? tokenizer->space_mark : NULL, why);
    if (status != WEIR_OK) {
        tokenizer_close(tokenizer);
        return status;
    }
    tokenizer_apply_known_tokens(tokenizer);
    *out = tokenizer;
    return WEIR_OK;
}

void tokenizer_close(text_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    bpe_free(&tokenizer->model);
    splitter_free(&tokenizer->splitter);
    normalizer_free(&tokenizer->normalizer);
    added_free(&tokenizer->added);
    vocabulary_free(&tokenizer->vocabulary);
    mem_free(tokenizer);
}

typedef struct {
    const text_tokenizer *tokenizer;
    bool parse_special;
    normalizer_scratch normalized;
    splitter_run words;
    bpe_output output;
    text_effort effort;
    weir_error *why;
} encoder;

static weir_status encode_around_added(encoder *run, marked_text text, bool normalized,
                                       bool is_first);

/* Encodes text in which a search for added tokens has found none. */
static weir_status encode_between_added(encoder *run, marked_text text, bool normalized,
                                        bool is_first)
{
    if (normalized)
        return splitter_encode(&run->words, text.bytes, text.length, is_first);
    STATUS_TRY(normalizer_apply(&run->tokenizer->normalizer, &text, &run->normalized, &run->effort,
                                run->why));
    return encode_around_added(run, text, true, is_first);
}

static weir_status encode_around_added(encoder *run, marked_text text, bool normalized,
                                       bool is_first)
{
    added_search search = {.text = text,
                           .normalized = normalized,
                           .parse_special = run->parse_special,
                           .effort = &run->effort};
    for (size_t start = 0;; start = search.match.end) {
        STATUS_TRY(added_next(&run->tokenizer->added, &search, run->why));
        const bool found = search.id != NO_TOKEN;
        const size_t end = found ? search.match.start : text.length;
        if (start < end)
            STATUS_TRY(encode_between_added(run, marked_text_slice(text, start, end), normalized,
                                            is_first && start == 0));
        if (!found)
            return WEIR_OK;
        STATUS_TRY(bpe_output_append(&run->output, &search.id, 1, run->why));
    }
}

/* The ids start with the opening. Drops as much of it as the text then spells again. */
static void drop_repeated_opening(bpe_output *output, size_t n_opening)
{
    int32_t *text = output->ids + n_opening;
    const size_t n_text = output->n_ids - n_opening;
    size_t n_repeated = 0;
    while (n_repeated < size_min(n_opening, n_text) && text[n_repeated] == output->ids[n_repeated])
        n_repeated++;
    memmove(text, text + n_repeated, (n_text - n_repeated) * sizeof *text);
    output->n_ids -= n_repeated;
}

static weir_status encode_with_affixes(encoder *run, marked_text text, unsigned flags)
{
    const text_tokenizer *tokenizer = run->tokenizer;
    const bool adds = flags & WEIR_ADD_SPECIAL;
    const bool opens = flags & WEIR_START_SEQUENCE && tokenizer->opening.n_ids;
    /* Where the files state a prefix as well, it is the opening or its first token. */
    const tokenizer_affix *prefix = opens ? &tokenizer->opening : &tokenizer->prefix;
    const tokenizer_affix *suffix = &tokenizer->suffix;
    STATUS_TRY(
        bpe_output_append(&run->output, prefix->ids, opens || adds ? prefix->n_ids : 0, run->why));
    STATUS_TRY(encode_around_added(run, text, false, true));
    if (opens)
        drop_repeated_opening(&run->output, prefix->n_ids);
    return bpe_output_append(&run->output, suffix->ids, adds ? suffix->n_ids : 0, run->why);
}

/* Spans become one mark a byte, which a normalizer can carry along. */
static char *mark_literal_bytes(mem_budget *budget, const tokenizer_input *input)
{
    char *marks = mem_alloc(budget, input->length, 1);
    for (size_t i = 0; marks && i < input->n_literal; i++) {
        const size_t start = input->literal[i].start;
        const size_t end = size_min(input->literal[i].end, input->length);
        if (start < end)
            memset(marks + start, 1, end - start);
    }
    return marks;
}

weir_status tokenizer_encode(text_tokenizer *tokenizer, const tokenizer_input *input,
                             int32_t **tokens, size_t *n_tokens, weir_error *why)
{
    const size_t n_valid = unicode_valid_prefix(input->text, input->length);
    if (n_valid < input->length)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "the text is not valid UTF-8 at byte %zu (0x%02X); save it as UTF-8",
                           n_valid, (uint8_t)input->text[n_valid]);
    char *literal = input->n_literal ? mark_literal_bytes(tokenizer->budget, input) : NULL;
    if (input->n_literal && !literal)
        return status_no_memory(why, "the text's tokens");

    encoder run = {
        .tokenizer = tokenizer,
        .parse_special = input->flags & WEIR_PARSE_SPECIAL,
        .words = {&tokenizer->splitter, &tokenizer->model, &run.output, &run.effort, why, {{0}}},
        .output = {.budget = tokenizer->budget},
        .why = why,
    };
    effort_earn(&run.effort, input->length);
    const weir_status status =
        encode_with_affixes(&run, (marked_text){input->text, input->length, literal}, input->flags);
    if (status == WEIR_OK) {
        *tokens = run.output.ids;
        *n_tokens = run.output.n_ids;
        run.output.ids = NULL;
    }
    bpe_output_free(&run.output);
    splitter_run_free(&run.words);
    normalizer_scratch_free(&run.normalized);
    mem_free(literal);
    return status;
}

size_t tokenizer_size(const text_tokenizer *tokenizer)
{
    return tokenizer->vocabulary.n_tokens;
}

bool tokenizer_has(const text_tokenizer *tokenizer, int32_t token)
{
    return vocabulary_flags(&tokenizer->vocabulary, token) != 0;
}

const char *tokenizer_bytes(const text_tokenizer *tokenizer, int32_t token, size_t *length)
{
    const vocabulary_table *vocabulary = &tokenizer->vocabulary;
    *length = 0;
    if (token < 0 || (size_t)token >= vocabulary->n_tokens)
        return NULL;
    *length = vocabulary->entries[token].bytes_length;
    return vocabulary->text.bytes + vocabulary->entries[token].bytes;
}

bool tokenizer_is_special(const text_tokenizer *tokenizer, int32_t token)
{
    return vocabulary_flags(&tokenizer->vocabulary, token) & TOKEN_SPECIAL;
}

bool tokenizer_strips_space_after(const text_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t n_tokens)
{
    return tokenizer->strips_first_space && n_tokens &&
           tokenizer_is_special(tokenizer, tokens[n_tokens - 1]);
}

int32_t tokenizer_find_added(const text_tokenizer *tokenizer, const char *spelling)
{
    return added_find(&tokenizer->added, spelling, strlen(spelling));
}

bool tokenizer_is_end(const text_tokenizer *tokenizer, int32_t token)
{
    return vocabulary_flags(&tokenizer->vocabulary, token) & TOKEN_END;
}
