#include "text/tokenizer/normalizer.h"

#include <string.h>

#include "base/size.h"
#include "text/tokenizer/normal_form.h"

weir_status normalizer_add(text_normalizer *normalizer, normalizer_kind kind, const char *content,
                           size_t length, weir_error *why)
{
    if (normalizer->n_steps == NORMALIZER_MAX_STEPS || length > NORMALIZER_MAX_CONTENT)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "a normalizer is limited to %d steps that insert %d bytes each",
                           NORMALIZER_MAX_STEPS, NORMALIZER_MAX_CONTENT);
    normalizer_step *step = &normalizer->steps[normalizer->n_steps++];
    *step = (normalizer_step){.kind = kind, .content_length = length};
    memcpy(step->content, content, length);
    return WEIR_OK;
}

weir_status normalizer_add_replace(text_normalizer *normalizer, pattern_source pattern,
                                   const char *content, size_t length, weir_error *why)
{
    STATUS_TRY(normalizer_add(normalizer, NORMALIZE_REPLACE, content, length, why));
    return pattern_compile(&normalizer->steps[normalizer->n_steps - 1].pattern, normalizer->budget,
                           pattern, why);
}

void normalizer_free(text_normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->n_steps; i++)
        pattern_free(&normalizer->steps[i].pattern);
}

void normalizer_scratch_free(normalizer_scratch *scratch)
{
    for (size_t i = 0; i < COUNT_OF(scratch->bytes); i++) {
        strbuf_free(&scratch->bytes[i]);
        strbuf_free(&scratch->literal[i]);
    }
}

/* One step's output, made of edits in ascending order. Literal marks move with their bytes. */
typedef struct {
    marked_text source;
    size_t n_consumed;
    strbuf *bytes, *literal;
    text_effort *effort;
} rewriter;

static void keep_until(rewriter *out, size_t end)
{
    const marked_text kept = marked_text_slice(out->source, out->n_consumed, end);
    strbuf_append(out->bytes, kept.bytes, kept.length);
    if (kept.literal)
        strbuf_append(out->literal, kept.literal, kept.length);
    out->n_consumed = end;
}

static void replace(rewriter *out, text_span old, const char *content, size_t length)
{
    keep_until(out, old.start);
    strbuf_append(out->bytes, content, length);
    if (out->source.literal) {
        const char mark = memchr(out->source.literal + old.start, 1, old.end - old.start) != NULL;
        for (size_t i = 0; i < length; i++)
            strbuf_append(out->literal, &mark, 1);
    }
    out->n_consumed = old.end;
}

/* Leaves out what the two have in common at either end, so that it keeps its own marks. */
static void replace_difference(rewriter *out, text_span old, const char *content, size_t length)
{
    const char *source = out->source.bytes;
    for (; length && old.start < old.end && source[old.start] == *content; length--) {
        old.start++;
        content++;
    }
    for (; length && old.start < old.end && source[old.end - 1] == content[length - 1]; length--)
        old.end--;
    if (length || old.start < old.end)
        replace(out, old, content, length);
}

static weir_status replace_matches(const normalizer_step *step, rewriter *out, weir_error *why)
{
    pattern_search search = {
        .text = out->source.bytes, .length = out->source.length, .effort = out->effort};
    for (;;) {
        STATUS_TRY(pattern_next(&step->pattern, &search, why));
        if (!search.found)
            return WEIR_OK;
        STATUS_TRY(effort_spend_writing(out->effort, step->content_length, why));
        replace(out, search.match, step->content, step->content_length);
    }
}

static weir_status apply_normal_form(normalizer_kind kind, rewriter *out, weir_error *why)
{
    normal_form form = {
        .budget = out->bytes->budget,
        .composes = kind == NORMALIZE_NFC || kind == NORMALIZE_NFKC,
        .compatibility = kind == NORMALIZE_NFKC || kind == NORMALIZE_NFKD,
    };
    const marked_text source = out->source;
    weir_status status = WEIR_OK;
    text_span run = {0};
    while (status == WEIR_OK && normal_form_next_run(source.bytes, source.length, &run)) {
        size_t length;
        const char *normal =
            normal_form_apply(&form, source.bytes + run.start, run.end - run.start, &length);
        if (normal)
            replace_difference(out, run, normal, length);
        else
            status = status_no_memory(why, "normalizing the text");
    }
    normal_form_free(&form);
    return status;
}

static weir_status apply_step(const normalizer_step *step, rewriter *out, weir_error *why)
{
    if (step->kind == NORMALIZE_PREPEND)
        replace(out, (text_span){0}, step->content, step->content_length);
    else if (step->kind == NORMALIZE_REPLACE)
        STATUS_TRY(replace_matches(step, out, why));
    else
        STATUS_TRY(apply_normal_form(step->kind, out, why));
    keep_until(out, out->source.length);
    if (out->bytes->failed || out->literal->failed)
        return status_no_memory(why, "normalizing the text");
    return effort_spend_writing(out->effort, out->bytes->length, why);
}

weir_status normalizer_apply(const text_normalizer *normalizer, marked_text *text,
                             normalizer_scratch *scratch, text_effort *effort, weir_error *why)
{
    for (size_t i = 0; i < normalizer->n_steps && text->length; i++) {
        rewriter out = {*text, 0, &scratch->bytes[i % 2], &scratch->literal[i % 2], effort};
        out.bytes->budget = out.literal->budget = normalizer->budget;
        strbuf_truncate(out.bytes, 0);
        strbuf_truncate(out.literal, 0);
        STATUS_TRY(apply_step(&normalizer->steps[i], &out, why));
        *text = (marked_text){out.bytes->bytes, out.bytes->length,
                              text->literal ? out.literal->bytes : NULL};
    }
    return WEIR_OK;
}
