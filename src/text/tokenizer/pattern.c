#include "text/tokenizer/pattern.h"

#include "base/size.h"
#include "text/tokenizer/oniguruma.h"
#include "text/tokenizer/unicode.h"

#define MAX_SOURCE (16 * KIB)
enum { MAX_QUOTED = 60 };

/* The interpreter's frames for backtracking. Repeating a group takes a third of this per byte. */
enum { BASE_HEAP_KIB = 65536, HEAP_KIB_PER_BYTE = 1 };

static void *allocate(size_t bytes, void *budget)
{
    return mem_alloc(budget, bytes, 1);
}

static void release(void *block, void *budget)
{
    (void)budget;
    mem_free(block);
}

static weir_status compile(text_pattern *pattern, pcre2_general_context *memory,
                           pattern_source source, weir_error *why)
{
    pcre2_compile_context *settings = pcre2_compile_context_create(memory);
    if (!settings)
        return status_no_memory(why, "a split pattern");
    pcre2_set_newline(settings, PCRE2_NEWLINE_LF);
    const uint32_t options = PCRE2_UTF | (source.is_regex ? PCRE2_MULTILINE : PCRE2_LITERAL);
    int error;
    size_t error_offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)source.text, source.length, options, &error,
                                  &error_offset, settings);
    pcre2_compile_context_free(settings);
    if (!pattern->code && error != PCRE2_ERROR_HEAP_FAILED) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(error, message, sizeof message);
        return status_fail(why, WEIR_UNSUPPORTED, "%s", (const char *)message);
    }
    pattern->match = pcre2_match_data_create(1, memory);
    pattern->limits = pcre2_match_context_create(memory);
    if (!pattern->code || !pattern->match || !pattern->limits)
        return status_no_memory(why, "a split pattern");
    /* This limit starts afresh at each position, so note_progress does the counting instead. */
    pcre2_set_match_limit(pattern->limits, INT32_MAX);
    /* Where this fails, as it does without executable memory, PCRE2 interprets the pattern. */
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    return WEIR_OK;
}

weir_status pattern_compile(text_pattern *pattern, mem_budget *budget, pattern_source source,
                            weir_error *why)
{
    if (source.length > MAX_SOURCE)
        return status_fail(why, WEIR_UNSUPPORTED, "a pattern is limited to %s",
                           size_format(MAX_SOURCE).text);
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, budget);
    if (!memory)
        return status_no_memory(why, "a split pattern");
    strbuf regex = {.budget = budget};
    weir_status status = source.is_regex
                             ? oniguruma_translate(source.text, source.length, &regex, why)
                             : compile(pattern, memory, source, why);
    if (status == WEIR_OK && source.is_regex)
        status = compile(pattern, memory, (pattern_source){regex.bytes, regex.length, true}, why);
    if (status != WEIR_OK && status != WEIR_NO_MEMORY)
        status_prefix(why, "the pattern \"%.*s%s\"",
                      (int)unicode_valid_prefix(source.text, size_min(source.length, MAX_QUOTED)),
                      source.text, source.length > MAX_QUOTED ? "..." : "");
    strbuf_free(&regex);
    pcre2_general_context_free(memory);
    return status;
}

void pattern_free(text_pattern *pattern)
{
    pcre2_match_context_free(pattern->limits);
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
}

/* Called at the checkpoints that oniguruma_translate puts in a pattern. */
static int note_progress(pcre2_callout_block *place, void *context)
{
    pattern_search *search = context;
    const size_t from = search->position, to = place->current_position;
    search->position = to;
    const size_t distance = size_max(from, to) - size_min(from, to);
    return effort_spend(search->effort, EFFORT_TO_CHOOSE + distance) ? 0 : PCRE2_ERROR_CALLOUT;
}

static weir_status find_from(const text_pattern *pattern, pattern_search *search, size_t start,
                             weir_error *why)
{
    const PCRE2_SPTR text = (PCRE2_SPTR)search->text;
    pcre2_set_callout(pattern->limits, note_progress, search);
    pcre2_set_heap_limit(pattern->limits,
                         size_min(BASE_HEAP_KIB + HEAP_KIB_PER_BYTE * search->length, INT32_MAX));
    int result = pcre2_match(pattern->code, text, search->length, start, PCRE2_NO_UTF_CHECK,
                             pattern->match, pattern->limits);
    /* A repeated group outgrows the JIT's stack on a long word. The interpreter uses the budget. */
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(pattern->code, text, search->length, start,
                             PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, pattern->match, pattern->limits);
    search->found = result >= 0;
    if (search->found) {
        const size_t *offsets = pcre2_get_ovector_pointer(pattern->match);
        search->match = (text_span){offsets[0], offsets[1]};
    }
    if (search->found || result == PCRE2_ERROR_NOMATCH)
        return WEIR_OK;
    if (result == PCRE2_ERROR_NOMEMORY)
        return status_no_memory(why, "splitting the text");
    return status_fail(why, WEIR_UNSUPPORTED,
                       "the tokenizer's pattern backtracks too much on this text; break up its "
                       "longest word");
}

weir_status pattern_next(const text_pattern *pattern, pattern_search *search, weir_error *why)
{
    const bool follows_match = search->found;
    const size_t start = search->match.end;
    /* Only an empty match could lie at the end. */
    if (follows_match && start == search->length) {
        search->found = false;
        return WEIR_OK;
    }
    STATUS_TRY(find_from(pattern, search, start, why));
    if (follows_match && search->found && search->match.end == start)
        return find_from(pattern, search, start + unicode_width(search->text[start]), why);
    return WEIR_OK;
}
