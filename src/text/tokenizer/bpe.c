#include "text/tokenizer/bpe.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/size.h"

enum { NO_SYMBOL = -1, MAX_QUOTED = 80 };

/* Deriving merges hashes a token once for each way to cut it. */
#define MAX_SQUARED_LENGTHS ((uint64_t)1 << 32)

/* A node of the word's linked list. A merge keeps the left node and unlinks the right one. */
typedef struct bpe_symbol {
    int32_t id, previous, next;
    int32_t merged; /* what it would become with the next one */
    uint32_t rank;  /* of that merge, or 0; a queue entry with another rank is stale */
} bpe_symbol;

void bpe_init(bpe_model *model, vocabulary_table *tokens, bool byte_fallback)
{
    *model = (bpe_model){.tokens = tokens, .unknown = NO_TOKEN};
    for (int32_t code = 0; code < UNICODE_BYTE_ALPHABET_END; code++) {
        uint8_t spelling[4];
        const size_t length = utf8proc_encode_char(code, spelling);
        model->character_token[code] = vocabulary_find(tokens, (const char *)spelling, length);
    }
    for (unsigned byte = 0; byte < COUNT_OF(model->byte_token); byte++) {
        char name[8];
        const size_t length = snprintf(name, sizeof name, "<0x%02X>", byte);
        const int32_t id = byte_fallback ? vocabulary_find(tokens, name, length) : NO_TOKEN;
        model->byte_token[byte] = id;
        if (id != NO_TOKEN)
            tokens->entries[id].flags |= TOKEN_BYTE;
    }
}

void bpe_free(bpe_model *model)
{
    mem_free(model->merges);
}

/* ---- The table of merges ---- */

/* The slot that holds this pair, or the empty one where it belongs. */
static bpe_merge *find_merge(const bpe_model *model, int32_t left, int32_t right)
{
    uint64_t hash = (((uint64_t)left << 32 | (uint32_t)right) ^ vocabulary_seed(model->tokens)) *
                    0x9E3779B97F4A7C15u;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
    size_t slot = (hash >> 32) * model->n_slots >> 32;
    for (;; slot = slot + 1 < model->n_slots ? slot + 1 : 0) {
        bpe_merge *merge = &model->merges[slot];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}

weir_status bpe_reserve_merges(bpe_model *model, size_t n_merges, weir_error *why)
{
    model->n_slots = n_merges + n_merges * 3 / 4 + 1;
    model->merges = mem_alloc(model->tokens->budget, model->n_slots, sizeof *model->merges);
    return model->merges ? WEIR_OK : status_no_memory(why, "the tokenizer's merges");
}

weir_status bpe_add_merge(bpe_model *model, size_t index, const char *pair, size_t left_length,
                          size_t length, weir_error *why)
{
    const char *spellings[] = {pair, pair + left_length, pair};
    const size_t lengths[] = {left_length, length - left_length, length};
    int32_t ids[3];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        ids[i] = vocabulary_find(model->tokens, spellings[i], lengths[i]);
        if (ids[i] == NO_TOKEN)
            return vocabulary_damaged(
                why, "merge %zu needs the token \"%.*s\", which is not in the vocabulary", index,
                (int)unicode_valid_prefix(spellings[i], size_min(lengths[i], MAX_QUOTED)),
                spellings[i]);
    }
    if (!(vocabulary_flags(model->tokens, ids[2]) & TOKEN_CONTROL))
        *find_merge(model, ids[0], ids[1]) = (bpe_merge){ids[0], ids[1], ids[2], index + 1};
    return WEIR_OK;
}

weir_status bpe_add_merge_line(bpe_model *model, size_t index, const char *line, size_t length,
                               strbuf *scratch, weir_error *why)
{
    const char *space = memchr(line, ' ', length);
    if (!space)
        return vocabulary_damaged(why, "merge %zu is not two tokens with a space between", index);
    const size_t left_length = space - line;
    strbuf_truncate(scratch, 0);
    strbuf_append(scratch, line, left_length);
    strbuf_append(scratch, space + 1, length - left_length - 1);
    if (scratch->failed)
        return status_no_memory(why, "the tokenizer's merges");
    return bpe_add_merge(model, index, scratch->bytes, left_length, scratch->length, why);
}

/* Orders floats as unsigned integers, the highest first. Never 0. */
static uint32_t rank_of_score(float score)
{
    uint32_t bits;
    score += 0.0f; /* -0 ties with 0 */
    memcpy(&bits, &score, sizeof bits);
    const uint32_t rank = bits >> 31 ? bits : INT32_MAX - bits;
    return rank ? rank : 1;
}

static bool may_merge(const vocabulary_table *tokens, int32_t id)
{
    const unsigned flags = vocabulary_flags(tokens, id);
    return flags & TOKEN_IN_MODEL && !(flags & (TOKEN_CONTROL | TOKEN_BYTE));
}

/* Counts the ways to cut a token into two others, and records them once there is a table. */
static size_t derive_token_merges(bpe_model *model, int32_t id, uint32_t rank)
{
    size_t length, n_merges = 0;
    const char *spelling = vocabulary_spelling(model->tokens, id, &length);
    for (size_t cut = 1; cut < length; cut++) {
        if (unicode_is_continuation(spelling[cut]))
            continue;
        const int32_t left = vocabulary_find(model->tokens, spelling, cut);
        if (!may_merge(model->tokens, left))
            continue;
        const int32_t right = vocabulary_find(model->tokens, spelling + cut, length - cut);
        if (!may_merge(model->tokens, right))
            continue;
        if (model->merges)
            *find_merge(model, left, right) = (bpe_merge){left, right, id, rank};
        n_merges++;
    }
    return n_merges;
}

static size_t derive_all_merges(bpe_model *model, const float *scores)
{
    size_t n_merges = 0;
    for (int32_t id = 0; (size_t)id < model->tokens->n_tokens; id++)
        if (may_merge(model->tokens, id))
            n_merges += derive_token_merges(model, id,
                                            scores ? rank_of_score(scores[id]) : (uint32_t)id + 1);
    return n_merges;
}

weir_status bpe_derive_merges(bpe_model *model, const float *scores, weir_error *why)
{
    uint64_t squares = 0;
    for (size_t id = 0; id < model->tokens->n_tokens; id++) {
        const uint64_t length = model->tokens->entries[id].spelling_length;
        squares += length * length;
    }
    if (squares > MAX_SQUARED_LENGTHS)
        return vocabulary_damaged(why, "%s", "too many tokens are very long");
    STATUS_TRY(bpe_reserve_merges(model, derive_all_merges(model, scores), why));
    derive_all_merges(model, scores);
    return WEIR_OK;
}

/* ---- Encoding ---- */

static bool reserve_ids(bpe_output *output, size_t n_more)
{
    int32_t *ids = mem_grow(output->budget, output->ids, &output->id_capacity,
                            output->n_ids + n_more, sizeof *ids);
    output->ids = ids ? ids : output->ids;
    return ids != NULL;
}

weir_status bpe_output_append(bpe_output *output, const int32_t *ids, size_t n_ids, weir_error *why)
{
    if (!reserve_ids(output, n_ids))
        return status_no_memory(why, "the text's tokens");
    for (size_t i = 0; i < n_ids; i++)
        output->ids[output->n_ids++] = ids[i];
    return WEIR_OK;
}

void bpe_output_free(bpe_output *output)
{
    mem_free(output->ids);
    mem_free(output->symbols);
    mem_free(output->queue);
}

/* A byte gives at most one symbol. The queue starts with at most one entry for each, and each
 * merge, which removes a symbol, takes one entry and adds at most two. */
static bool reserve_word(bpe_output *output, size_t length)
{
    bpe_symbol *symbols = mem_grow(output->budget, output->symbols, &output->symbol_capacity,
                                   length, sizeof *symbols);
    if (!symbols)
        return false;
    output->symbols = symbols;
    uint64_t *queue =
        mem_grow(output->budget, output->queue, &output->queue_capacity, 2 * length, sizeof *queue);
    if (!queue)
        return false;
    output->queue = queue;
    return reserve_ids(output, length);
}

static void queue_push(bpe_output *output, uint64_t entry)
{
    size_t at = output->n_queued++;
    for (; at > 0 && output->queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        output->queue[at] = output->queue[(at - 1) / 2];
    output->queue[at] = entry;
}

static uint64_t queue_pop(bpe_output *output)
{
    uint64_t *queue = output->queue;
    const size_t n_left = --output->n_queued;
    const uint64_t best = queue[0], moved = queue[n_left];
    size_t at = 0;
    for (size_t child = 1; child < n_left; at = child, child = 2 * at + 1) {
        child += child + 1 < n_left && queue[child + 1] < queue[child];
        if (moved <= queue[child])
            break;
        queue[at] = queue[child];
    }
    queue[at] = moved;
    return best;
}

static void push_symbol(bpe_output *output, int32_t id)
{
    const int32_t at = (int32_t)output->n_symbols++;
    output->symbols[at] = (bpe_symbol){.id = id, .previous = at - 1, .next = at + 1};
}

static bool push_bytes(const bpe_model *model, const char *bytes, size_t width, bpe_output *output)
{
    for (size_t i = 0; i < width; i++)
        if (model->byte_token[(uint8_t)bytes[i]] == NO_TOKEN)
            return false;
    for (size_t i = 0; i < width; i++)
        push_symbol(output, model->byte_token[(uint8_t)bytes[i]]);
    return true;
}

static void push_characters(const bpe_model *model, const char *word, size_t length,
                            bpe_output *output)
{
    /* As in the reference, an unknown token waits for the next known character, so byte tokens
     * may overtake it. */
    bool owes_unknown = false;
    output->n_symbols = 0;
    for (size_t at = 0, width; at < length; at += width) {
        width = unicode_width(word[at]);
        const int32_t code = unicode_decode(word + at);
        const int32_t id = code < UNICODE_BYTE_ALPHABET_END
                               ? model->character_token[code]
                               : vocabulary_find(model->tokens, word + at, width);
        if (id == NO_TOKEN &&
            (push_bytes(model, word + at, width, output) || model->unknown == NO_TOKEN))
            continue;
        if (owes_unknown && (id != NO_TOKEN || !model->fuse_unknown))
            push_symbol(output, model->unknown);
        owes_unknown = id == NO_TOKEN;
        if (id != NO_TOKEN)
            push_symbol(output, id);
    }
    if (owes_unknown)
        push_symbol(output, model->unknown);
}

/* Looks up the pair that starts at this symbol, and queues it if it merges. */
static void offer_pair(const bpe_model *model, int32_t at, bpe_output *output)
{
    bpe_symbol *left = &output->symbols[at];
    left->rank = 0;
    if (left->next == NO_SYMBOL)
        return;
    const bpe_merge *merge = find_merge(model, left->id, output->symbols[left->next].id);
    left->rank = merge->rank;
    left->merged = merge->merged;
    if (merge->rank)
        queue_push(output, (uint64_t)merge->rank << 32 | (uint32_t)at);
}

static void merge_symbols(const bpe_model *model, bpe_output *output)
{
    bpe_symbol *symbols = output->symbols;
    symbols[output->n_symbols - 1].next = NO_SYMBOL;
    for (size_t at = 0; at < output->n_symbols; at++)
        offer_pair(model, (int32_t)at, output);
    while (output->n_queued) {
        const uint64_t entry = queue_pop(output);
        const int32_t at = (int32_t)(entry & UINT32_MAX);
        bpe_symbol *left = &symbols[at];
        if (left->rank != entry >> 32)
            continue;
        bpe_symbol *right = &symbols[left->next];
        right->rank = 0;
        left->id = left->merged;
        left->next = right->next;
        if (left->next != NO_SYMBOL)
            symbols[left->next].previous = at;
        offer_pair(model, at, output);
        if (left->previous != NO_SYMBOL)
            offer_pair(model, left->previous, output);
    }
}

weir_status bpe_encode_word(const bpe_model *model, const char *word, size_t length,
                            bpe_output *output, weir_error *why)
{
    if (model->ignore_merges) {
        const int32_t whole = vocabulary_find(model->tokens, word, length);
        if (whole != NO_TOKEN && !(vocabulary_flags(model->tokens, whole) & TOKEN_CONTROL))
            return bpe_output_append(output, &whole, 1, why);
    }
    if (length >= INT32_MAX)
        return status_fail(why, WEIR_BAD_ARGUMENT, "a word of %s is too long; split the text",
                           size_format(length).text);
    if (!reserve_word(output, length))
        return status_no_memory(why, "the text's tokens");
    push_characters(model, word, length, output);
    if (output->n_symbols == 0)
        return WEIR_OK;
    merge_symbols(model, output);
    for (int32_t at = 0; at != NO_SYMBOL; at = output->symbols[at].next)
        output->ids[output->n_ids++] = output->symbols[at].id;
    return WEIR_OK;
}
