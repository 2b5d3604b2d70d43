/* Kimi's tiktoken.model: a line for each token, with its bytes in base64 and its rank, which is
 * also its id. The split pattern is in the publisher's Python, and so comes from a preset. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/size.h"
#include "text/tokenizer/parts.h"

#define MAX_FILE (128 * MIB)
enum { N_CONTROL_IDS = 256 }; /* they follow the last rank */

/* Appends the bytes that `text` stands for, in the byte-level alphabet. */
static bool spell_base64(const char *text, size_t length, strbuf *spelling)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if (length == 0 || length % 4 != 0)
        return false;
    length -= text[length - 1] != '=' ? 0 : text[length - 2] != '=' ? 1 : 2;
    uint32_t bits = 0, n_bits = 0;
    for (size_t i = 0; i < length; i++) {
        const char *digit = memchr(digits, text[i], sizeof digits - 1);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        n_bits += 6;
        if (n_bits < 8)
            continue;
        n_bits -= 8;
        uint8_t character[4];
        const int32_t code = unicode_from_byte((uint8_t)(bits >> n_bits));
        strbuf_append(spelling, character, (size_t)utf8proc_encode_char(code, character));
    }
    return true;
}

/* The line is not blank, and ends before a line break or the file's terminator. */
static weir_status read_line(vocabulary_table *vocabulary, const char *line, const char *end,
                             strbuf *spelling, weir_error *why)
{
    const char *space = memchr(line, ' ', end - line);
    char *rank_end = NULL;
    const int64_t rank = space && isdigit((uint8_t)space[1]) ? strtoll(space, &rank_end, 10) : -1;
    strbuf_truncate(spelling, 0);
    if (rank_end != end || !spell_base64(line, space - line, spelling))
        return vocabulary_damaged(why, "%s", "not a token in base64, a space and a rank");
    if (spelling->failed)
        return status_no_memory(why, "the vocabulary");
    return vocabulary_put(vocabulary, rank, spelling->bytes, spelling->length, TOKEN_IN_MODEL, why);
}

static weir_status read_ranks(vocabulary_table *vocabulary, const strbuf *file, weir_error *why)
{
    strbuf spelling = {.budget = vocabulary->budget};
    weir_status status = WEIR_OK;
    for (size_t at = 0, number = 1; at < file->length && status == WEIR_OK; number++) {
        const char *line = file->bytes + at, *end = memchr(line, '\n', file->length - at);
        end = end ? end : file->bytes + file->length;
        at += end - line + 1;
        end -= end > line && end[-1] == '\r';
        if (end > line && (status = read_line(vocabulary, line, end, &spelling, why)))
            status_prefix(why, "line %zu", number);
    }
    strbuf_free(&spelling);
    STATUS_TRY(status);
    for (size_t rank = 0; rank < vocabulary->n_tokens; rank++)
        if (!vocabulary->entries[rank].flags)
            return vocabulary_damaged(why, "no token has the rank %zu", rank);
    return vocabulary_index(vocabulary, why);
}

/* The control ids start where the ranks end, so a file that was cut short would lose them all. */
static weir_status check_named_ids(json_object *named, size_t n_ranks, weir_error *why)
{
    char *end = NULL;
    int64_t lowest = INT64_MAX;
    if (!named || json_object_object_length(named) == 0)
        return status_fail(why, WEIR_BAD_FILE,
                           "tokenizer_config.json names no control tokens in added_tokens_decoder; "
                           "download that file again");
    json_object_iter entry;
    json_object_object_foreachC(named, entry)
    {
        const int64_t id = strtoll(entry.key, &end, 10);
        if (*end || !*json_text(entry.val, "content", ""))
            return status_fail(why, WEIR_BAD_FILE,
                               "tokenizer_config.json: added_tokens_decoder.%.40s needs a number "
                               "for its key, and a content; download that file again",
                               entry.key);
        lowest = id < lowest ? id : lowest;
    }
    if (lowest != (int64_t)n_ranks)
        return vocabulary_damaged(why,
                                  "has %zu tokens, but tokenizer_config.json's control tokens "
                                  "start at %lld",
                                  n_ranks, (long long)lowest);
    return WEIR_OK;
}

static weir_status add_control_tokens(text_tokenizer *tokenizer, const json_object *config,
                                      weir_error *why)
{
    json_object *named = json_member_of_type(config, "added_tokens_decoder", json_type_object);
    const int32_t first = (int32_t)tokenizer->vocabulary.n_tokens;
    STATUS_TRY(check_named_ids(named, (size_t)first, why));
    for (int32_t id = first; id < first + N_CONTROL_IDS; id++) {
        char key[16], reserved[40];
        snprintf(key, sizeof key, "%d", id);
        snprintf(reserved, sizeof reserved, "<|reserved_token_%d|>", id);
        const json_object *entry = json_member(named, key);
        const char *spelling = json_text(entry, "content", reserved);
        const added_token token = {.id = id, .special = json_flag(entry, "special", !entry)};
        STATUS_TRY(vocabulary_put(&tokenizer->vocabulary, id, spelling, strlen(spelling),
                                  TOKEN_VERBATIM, why));
        STATUS_TRY(added_insert(&tokenizer->added, token, &tokenizer->normalizer, why));
    }
    return WEIR_OK;
}

static weir_status read_parts(text_tokenizer *tokenizer, const strbuf *file,
                              const json_object *config, weir_error *why)
{
    bool adds_bos;
    STATUS_TRY(read_ranks(&tokenizer->vocabulary, file, why));
    STATUS_TRY(add_control_tokens(tokenizer, config, why));
    bpe_init(&tokenizer->model, &tokenizer->vocabulary, false);
    STATUS_TRY(tokenizer_apply_preset(tokenizer, "kimi-k2", &adds_bos, why));
    return bpe_derive_merges(&tokenizer->model, NULL, why);
}

weir_status tokenizer_read_tiktoken(text_tokenizer *tokenizer, const char *path,
                                    const json_object *config, weir_error *why)
{
    strbuf file = {.budget = tokenizer->budget};
    weir_status status = file_read_text(path, MAX_FILE, &file, why);
    if (status == WEIR_OK)
        status = file_refuse_pointer(path, file.bytes, file.length, why);
    if (status == WEIR_OK && (status = read_parts(tokenizer, &file, config, why)))
        status_prefix(why, "%s", path);
    strbuf_free(&file);
    return status;
}
