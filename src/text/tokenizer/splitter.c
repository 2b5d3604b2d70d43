#include "text/tokenizer/splitter.h"

#include <string.h>

#include "base/size.h"

static weir_status add_step(text_splitter *splitter, splitter_step step, weir_error *why)
{
    if (splitter->n_steps == SPLITTER_MAX_STEPS)
        return status_fail(why, WEIR_UNSUPPORTED, "a pre_tokenizer is limited to %d steps",
                           SPLITTER_MAX_STEPS);
    splitter->steps[splitter->n_steps++] = step;
    return WEIR_OK;
}

weir_status splitter_add_split(text_splitter *splitter, pattern_source pattern,
                               split_behavior behavior, bool invert, weir_error *why)
{
    const splitter_step step = {.kind = STEP_SPLIT, .behavior = behavior, .invert = invert};
    STATUS_TRY(add_step(splitter, step, why));
    return pattern_compile(&splitter->steps[splitter->n_steps - 1].pattern, splitter->budget,
                           pattern, why);
}

weir_status splitter_add_regex(text_splitter *splitter, const char *regex, split_behavior behavior,
                               weir_error *why)
{
    const pattern_source pattern = {regex, strlen(regex), true};
    return splitter_add_split(splitter, pattern, behavior, false, why);
}

weir_status splitter_add_space_marks(text_splitter *splitter, const char *mark,
                                     prepend_scheme prepend, weir_error *why)
{
    splitter_step step = {.kind = STEP_MARK_SPACES, .prepend = prepend};
    memcpy(step.mark, mark, unicode_width(*mark));
    return add_step(splitter, step, why);
}

weir_status splitter_add_byte_spelling(text_splitter *splitter, weir_error *why)
{
    return add_step(splitter, (splitter_step){.kind = STEP_SPELL_BYTES}, why);
}

void splitter_free(text_splitter *splitter)
{
    for (size_t i = 0; i < splitter->n_steps; i++)
        pattern_free(&splitter->steps[i].pattern);
}

void splitter_run_free(splitter_run *run)
{
    for (size_t i = 0; i < COUNT_OF(run->rewritten); i++)
        strbuf_free(&run->rewritten[i]);
}

typedef struct {
    const char *bytes;
    size_t length;
    bool is_first;
} text_piece;

static weir_status run_from(splitter_run *run, size_t step, text_piece piece);

/* A split sees its piece as parts, each a match or the text between two. A part is held until the
 * next one shows whether the two join. */
typedef struct {
    splitter_run *run;
    size_t step;
    text_piece piece;
    text_span held;
    bool ends_in_match;
} part_joiner;

static bool parts_join(split_behavior behavior, bool left_matches, bool right_matches)
{
    switch (behavior) {
    case SPLIT_CONTIGUOUS:
        return left_matches == right_matches;
    case SPLIT_MERGED_WITH_PREVIOUS:
        return !left_matches && right_matches;
    case SPLIT_MERGED_WITH_NEXT:
        return left_matches && !right_matches;
    default:
        return false;
    }
}

static weir_status release_held(part_joiner *joiner)
{
    const text_span held = joiner->held;
    joiner->held.start = held.end;
    if (joiner->ends_in_match &&
        joiner->run->splitter->steps[joiner->step].behavior == SPLIT_REMOVED)
        return WEIR_OK;
    return run_from(joiner->run, joiner->step + 1,
                    (text_piece){joiner->piece.bytes + held.start, held.end - held.start,
                                 joiner->piece.is_first && held.start == 0});
}

static weir_status take_part(part_joiner *joiner, size_t end, bool matched)
{
    const splitter_step *step = &joiner->run->splitter->steps[joiner->step];
    const bool is_match = matched != step->invert;
    if (!parts_join(step->behavior, joiner->ends_in_match, is_match))
        STATUS_TRY(release_held(joiner));
    joiner->held.end = end;
    joiner->ends_in_match = is_match;
    return WEIR_OK;
}

static weir_status split(splitter_run *run, size_t step, text_piece piece)
{
    part_joiner joiner = {.run = run, .step = step, .piece = piece};
    pattern_search search = {.text = piece.bytes, .length = piece.length, .effort = run->effort};
    for (;;) {
        STATUS_TRY(pattern_next(&run->splitter->steps[step].pattern, &search, run->why));
        const size_t gap_end = search.found ? search.match.start : piece.length;
        if (gap_end > joiner.held.end)
            STATUS_TRY(take_part(&joiner, gap_end, false));
        if (!search.found)
            return release_held(&joiner);
        STATUS_TRY(take_part(&joiner, search.match.end, true));
    }
}

static void mark_spaces(const splitter_step *step, text_piece piece, strbuf *out)
{
    const size_t width = strlen(step->mark);
    const bool starts_with_space =
        *piece.bytes == ' ' || (piece.length >= width && !memcmp(piece.bytes, step->mark, width));
    const bool wants_space =
        step->prepend == PREPEND_ALWAYS || (step->prepend == PREPEND_FIRST && piece.is_first);
    if (wants_space && !starts_with_space)
        strbuf_append(out, step->mark, width);
    const char *at = piece.bytes, *end = at + piece.length;
    for (const char *space; (space = memchr(at, ' ', end - at)); at = space + 1) {
        strbuf_append(out, at, space - at);
        strbuf_append(out, step->mark, width);
    }
    strbuf_append(out, at, end - at);
}

static void spell_bytes(text_piece piece, strbuf *out)
{
    char chunk[256];
    for (size_t at = 0; at < piece.length;) {
        size_t length = 0;
        for (; at < piece.length && length + 2 <= sizeof chunk; at++) {
            const int32_t code = unicode_from_byte((uint8_t)piece.bytes[at]);
            if (code >= 0x80)
                chunk[length++] = (char)(0xC0 | code >> 6);
            chunk[length++] = (char)(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
        }
        strbuf_append(out, chunk, length);
    }
}

static weir_status run_from(splitter_run *run, size_t step, text_piece piece)
{
    if (piece.length == 0)
        return WEIR_OK;
    if (step == run->splitter->n_steps)
        return bpe_encode_word(run->model, piece.bytes, piece.length, run->output, run->why);
    const splitter_step *settings = &run->splitter->steps[step];
    if (settings->kind == STEP_SPLIT)
        return split(run, step, piece);

    strbuf *out = &run->rewritten[step];
    out->budget = run->splitter->budget;
    strbuf_truncate(out, 0);
    if (settings->kind == STEP_MARK_SPACES)
        mark_spaces(settings, piece, out);
    else
        spell_bytes(piece, out);
    if (out->failed)
        return status_no_memory(run->why, "splitting the text");
    STATUS_TRY(effort_spend_writing(run->effort, out->length, run->why));
    return run_from(run, step + 1, (text_piece){out->bytes, out->length, piece.is_first});
}

weir_status splitter_encode(splitter_run *run, const char *text, size_t length, bool is_first)
{
    return run_from(run, 0, (text_piece){text, length, is_first});
}
