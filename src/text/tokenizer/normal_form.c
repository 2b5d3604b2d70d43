#include "text/tokenizer/normal_form.h"

#include <string.h>
#include <utf8proc.h>

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/unicode_age.h"

enum { MAX_DECOMPOSITION = 18, N_COMBINING_CLASSES = 256 };

/* Whether a character stays as it is, and keeps its neighbours apart. */
static bool is_inert(int32_t code)
{
    /* utf8proc 2.8 takes the vowel U+11A7 for an empty final consonant, and swallows it. */
    return code == 0x11A7 || unicode_postdates_normalizer(code);
}

bool normal_form_next_run(const char *text, size_t length, text_span *run)
{
    size_t start = run->end;
    while (start < length &&
           ((uint8_t)text[start] < 0x80 || is_inert(unicode_decode(text + start))))
        start += unicode_width(text[start]);
    size_t end = start;
    while (end < length && (uint8_t)text[end] >= 0x80 && !is_inert(unicode_decode(text + end)))
        end += unicode_width(text[end]);
    /* An ASCII character can take the marks that follow it. */
    const bool follows_ascii = start > 0 && (uint8_t)text[start - 1] < 0x80;
    *run = (text_span){start - follows_ascii, end};
    return start < end;
}

static bool reserve(normal_form *form, size_t n_codes)
{
    int32_t *codes = mem_grow(form->budget, form->codes, &form->capacity, n_codes, sizeof *codes);
    form->codes = codes ? codes : form->codes;
    return codes != NULL;
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by combining class. `spare` has room for n_marks. */
static void sort_marks(int32_t *marks, size_t n_marks, int32_t *spare)
{
    size_t place[N_COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < n_marks; i++)
        place[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < N_COMBINING_CLASSES; i++)
        place[i] += place[i - 1];
    for (size_t i = 0; i < n_marks; i++)
        spare[place[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, n_marks * sizeof *marks);
}

static void order_marks(int32_t *codes, size_t n_codes, int32_t *spare)
{
    for (size_t start = 0, end; start < n_codes; start = end + 1) {
        bool is_sorted = true;
        int previous = 0, current;
        for (end = start; end < n_codes && (current = combining_class(codes[end])); end++) {
            is_sorted &= previous <= current;
            previous = current;
        }
        if (!is_sorted)
            sort_marks(codes + start, end - start, spare);
    }
}

const char *normal_form_apply(normal_form *form, const char *run, size_t length,
                              size_t *normal_length)
{
    const utf8proc_option_t options = UTF8PROC_STABLE |
                                      (form->composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                      (form->compatibility ? UTF8PROC_COMPAT : 0);
    size_t n_codes = 0;
    for (size_t at = 0; at < length; at += unicode_width(run[at])) {
        if (!reserve(form, n_codes + MAX_DECOMPOSITION))
            return NULL;
        n_codes += utf8proc_decompose_char(unicode_decode(run + at), form->codes + n_codes,
                                           MAX_DECOMPOSITION, options, NULL);
    }
    if (!reserve(form, 2 * n_codes))
        return NULL;
    order_marks(form->codes, n_codes, form->codes + n_codes);
    *normal_length = utf8proc_reencode(form->codes, n_codes, options); /* composes, in place */
    return (const char *)form->codes;
}

void normal_form_free(normal_form *form)
{
    mem_free(form->codes);
}
