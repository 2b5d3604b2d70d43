#include "text/tokenizer/added.h"

#include <string.h>

#include "base/size.h"
#include "text/tokenizer/unicode.h"

enum { MAX_NODES = 1 << 24 };

static const struct {
    const char *open, *close;
} tag_brackets[] = {{"<", ">"}, {"[", "]"}, {"\xE2\x97\x81", "\xE2\x96\xB7"} /* triangles */};

bool added_looks_like_markup(const char *spelling, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(tag_brackets); i++) {
        const size_t width = strlen(tag_brackets[i].open);
        if (length > 2 * width && memcmp(spelling, tag_brackets[i].open, width) == 0 &&
            memcmp(spelling + length - width, tag_brackets[i].close, width) == 0)
            return true;
    }
    return false;
}

static uint32_t find_sibling(const added_set *set, uint32_t node, char byte)
{
    while (node && set->nodes[node].byte != (uint8_t)byte)
        node = set->nodes[node].next_sibling;
    return node;
}

/* Makes `path` lead to the latest token, in the trie with these roots. */
static weir_status insert_path(added_set *set, uint32_t *roots, marked_text path, weir_error *why)
{
    if (path.length == 0)
        return WEIR_OK;
    if (set->n_nodes + path.length > MAX_NODES)
        return status_fail(why, WEIR_UNSUPPORTED, "added tokens are limited to %s in all",
                           size_format(MAX_NODES).text);
    added_node *nodes = mem_grow(set->vocabulary->budget, set->nodes, &set->node_capacity,
                                 set->n_nodes + path.length + 1, sizeof *nodes);
    if (!nodes)
        return status_no_memory(why, "the added tokens");
    set->nodes = nodes;

    uint32_t *children = &roots[(uint8_t)*path.bytes], node = 0;
    for (size_t i = 0; i < path.length; i++) {
        node = find_sibling(set, *children, path.bytes[i]);
        if (!node) {
            node = ++set->n_nodes;
            nodes[node] = (added_node){.next_sibling = *children, .byte = path.bytes[i]};
            *children = node;
        }
        children = &nodes[node].first_child;
    }
    nodes[node].token = set->n_tokens;
    return WEIR_OK;
}

weir_status added_insert(added_set *set, added_token token, const text_normalizer *normalizer,
                         weir_error *why)
{
    marked_text path = {0};
    path.bytes = vocabulary_spelling(set->vocabulary, token.id, &path.length);
    if (unicode_valid_prefix(path.bytes, path.length) < path.length)
        return vocabulary_damaged(why, "added token %d is not UTF-8", token.id);
    set->vocabulary->entries[token.id].flags |=
        (token.special ? TOKEN_SPECIAL : 0) |
        (added_looks_like_markup(path.bytes, path.length) ? TOKEN_MARKUP : 0);

    added_token *tokens = mem_grow(set->vocabulary->budget, set->tokens, &set->token_capacity,
                                   set->n_tokens + 1, sizeof *tokens);
    if (!tokens)
        return status_no_memory(why, "the added tokens");
    set->tokens = tokens;
    tokens[set->n_tokens++] = token;
    STATUS_TRY(insert_path(set, set->by_spelling, path, why));
    if (!token.normalized)
        return WEIR_OK;

    normalizer_scratch scratch = {0};
    effort_earn(&set->effort, path.length);
    weir_status status = normalizer_apply(normalizer, &path, &scratch, &set->effort, why);
    if (status == WEIR_OK)
        status = insert_path(set, set->by_normal_form, path, why);
    normalizer_scratch_free(&scratch);
    return status;
}

void added_free(added_set *set)
{
    mem_free(set->tokens);
    mem_free(set->nodes);
}

int32_t added_find(const added_set *set, const char *spelling, size_t length)
{
    uint32_t node = length ? set->by_spelling[(uint8_t)*spelling] : 0;
    for (size_t at = 1; node && at < length; at++)
        node = find_sibling(set, set->nodes[node].first_child, spelling[at]);
    return node && set->nodes[node].token ? set->tokens[set->nodes[node].token - 1].id : NO_TOKEN;
}

/* The longest token that starts at `start`, leaving out control tokens in literal text. */
static const added_token *longest_at(const added_set *set, const added_search *search, size_t start,
                                     size_t *end)
{
    const marked_text text = search->text;
    const added_token *longest = NULL;
    bool touches_literal = false;
    const uint32_t *roots = search->normalized ? set->by_normal_form : set->by_spelling;
    uint32_t node = roots[(uint8_t)text.bytes[start]];
    for (size_t at = start; node && at < text.length; search->effort->spent++) {
        const added_node *here = &set->nodes[node];
        if (here->byte != (uint8_t)text.bytes[at]) {
            node = here->next_sibling;
            continue;
        }
        touches_literal |= text.literal && text.literal[at];
        node = here->first_child;
        at++;
        if (!here->token)
            continue;
        const added_token *token = &set->tokens[here->token - 1];
        if (token->normalized != search->normalized ||
            (touches_literal && vocabulary_flags(set->vocabulary, token->id) & TOKEN_CONTROL))
            continue;
        longest = token;
        *end = at;
    }
    return longest;
}

static int32_t character_before(marked_text text, size_t end)
{
    return unicode_decode(text.bytes + unicode_step_back(text.bytes, end));
}

static bool touches_word(marked_text text, text_span span)
{
    return (span.start > 0 && unicode_is_word(character_before(text, span.start))) ||
           (span.end < text.length && unicode_is_word(unicode_decode(text.bytes + span.end)));
}

static text_span swallow_spaces(const added_token *token, marked_text text, text_span span,
                                size_t previous_end)
{
    while (token->lstrip && span.start > previous_end &&
           unicode_is_space(character_before(text, span.start)))
        span.start = unicode_step_back(text.bytes, span.start);
    /* Spaces that the token before swallowed need no second look, which would be quadratic. */
    if (token->rstrip)
        span.end = size_max(span.end, previous_end);
    while (token->rstrip && span.end < text.length &&
           unicode_is_space(unicode_decode(text.bytes + span.end)))
        span.end += unicode_width(text.bytes[span.end]);
    return span;
}

weir_status added_next(const added_set *set, added_search *search, weir_error *why)
{
    search->id = NO_TOKEN;
    while (search->resume < search->text.length) {
        text_span span = {search->resume, search->resume + 1};
        const added_token *token = longest_at(set, search, span.start, &span.end);
        if (!effort_spend(search->effort, 0))
            return status_fail(why, WEIR_UNSUPPORTED,
                               "the tokenizer's added tokens take too long to find in this text; "
                               "break up its longest run");
        search->resume = span.end;
        if (!token || (token->special && !search->parse_special) ||
            (token->single_word && touches_word(search->text, span)))
            continue;
        search->id = token->id;
        search->match = swallow_spaces(token, search->text, span, search->match.end);
        break;
    }
    return WEIR_OK;
}
