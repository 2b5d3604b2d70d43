/* Where later prompts are likely to leave this one. That matters only where the state at one length
 * is of no use for a shorter one. */
#include "engine/model.h"

enum {
    LAST_SEAMS = 3,
    SEAM_WIDTH = 2, /* tokens after a control token, in which another is part of the same seam */
    TAIL = 256,     /* of a long prompt with no template, where a question would be */
};

typedef struct {
    const weir_sequence *sequence;
    int32_t think_open;
    size_t n_prompt;
    prefix_marks marks;
} marking;

static bool is_control(const marking *m, size_t at)
{
    const int32_t token = m->sequence->tokens[at];
    return token == m->think_open ||
           tokenizer_is_special(m->sequence->model->text->vocabulary, token);
}

/* Where a message ends, or the reasoning opens that a template will drop. */
static bool is_seam(const marking *m, size_t at)
{
    for (size_t before = 1; before <= SEAM_WIDTH; before++)
        if (at < before || is_control(m, at - before))
            return false;
    return is_control(m, at);
}

static void mark(marking *m, size_t length)
{
    if (length <= m->sequence->state->length || length >= m->n_prompt)
        return;
    size_t slot = 0;
    while (slot < m->marks.count && m->marks.at[slot] < length)
        slot++;
    if (slot < m->marks.count && m->marks.at[slot] == length)
        return;
    for (size_t i = m->marks.count++; i > slot; i--)
        m->marks.at[i] = m->marks.at[i - 1];
    m->marks.at[slot] = length;
}

/* The first ends the system prompt and the tools. */
static void mark_seams(marking *m)
{
    size_t first = 0;
    while (first < m->n_prompt && !is_seam(m, first))
        first++;
    mark(m, first);
    for (size_t at = m->n_prompt - 1, n_found = 0; at > first && n_found < LAST_SEAMS; at--)
        if (is_seam(m, at)) {
            mark(m, at);
            n_found++;
        }
}

prefix_marks prefixes_choose_marks(const weir_sequence *sequence, size_t n_prompt, size_t n_shared)
{
    const weir_tokenizer *text = sequence->model->text;
    if (!state_forgets(sequence->model->decoder))
        return (prefix_marks){0};
    marking m = {
        sequence, text ? tokenizer_find_added(text->vocabulary, "<think>") : -1, n_prompt, {0}};
    if (text)
        mark_seams(&m);
    mark(&m, n_shared);     /* where this one left another */
    mark(&m, n_prompt - 1); /* for the same prompt again */
    if (n_prompt > sequence->state->length + 4 * TAIL)
        mark(&m, n_prompt - TAIL);
    return m.marks;
}
