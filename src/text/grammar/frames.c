#include "text/grammar/frames.h"

#include <string.h>

/* Offset 0 is GRAMMAR_NO_STATE. */
enum { FIRST_OFFSET = _Alignof(frame) };

void grammar_matcher_free(grammar_matcher *matcher)
{
    mem_free(matcher->stack);
    mem_free(matcher->marks);
    *matcher = (grammar_matcher){.budget = matcher->budget};
}

static bool grow(grammar_matcher *matcher, size_t bytes)
{
    if (!matcher->marks)
        matcher->marks = mem_alloc(matcher->budget, GRAMMAR_MAX_SHAPES / 64, sizeof(uint64_t));
    unsigned char *stack =
        matcher->marks && bytes <= INT32_MAX
            ? mem_grow(matcher->budget, matcher->stack, &matcher->capacity, bytes, 1)
            : NULL;
    if (stack)
        matcher->stack = stack;
    else
        matcher->failed = true;
    return stack != NULL;
}

frame *frame_reserve(grammar_matcher *matcher, size_t n_items, size_t item_bytes)
{
    const size_t start = matcher->top ? matcher->top : FIRST_OFFSET;
    const size_t end = start + frame_bytes(n_items, item_bytes);
    return end <= matcher->capacity || grow(matcher, end) ? frame_at(matcher, start) : NULL;
}

frame *frame_follow(grammar_matcher *matcher, frame_offset state, const frame **old)
{
    const frame *level = frame_at(matcher, state);
    frame *copy = frame_reserve(matcher, level->n_items, level->item_bytes);
    *old = frame_at(matcher, state);
    if (copy) {
        *copy = **old;
        copy->n_items = 0;
        copy->n_spaces = 0;
    }
    return copy;
}

frame_item *frame_add(frame *level, const frame_item *item)
{
    frame_item *copy = frame_item_at(level, level->n_items++);
    *copy = *item;
    if (level->item_bytes > sizeof *item)
        memcpy(copy->seen, item->seen, level->item_bytes - sizeof *item);
    return copy;
}

frame_offset frame_commit(grammar_matcher *matcher, const frame *level)
{
    if (level->n_items == 0)
        return GRAMMAR_NO_STATE;
    const frame_offset state = (const unsigned char *)level - matcher->stack;
    matcher->top = state + frame_bytes(level->n_items, level->item_bytes);
    return state;
}

void grammar_keep(grammar_matcher *matcher, grammar_state *states, size_t n_states)
{
    for (size_t i = 0; i < n_states; i++)
        for (frame_offset at = states[i]; at; at = frame_at(matcher, at)->parent)
            frame_at(matcher, at)->moved_to = FIRST_OFFSET;

    size_t top = FIRST_OFFSET, bytes;
    for (size_t at = FIRST_OFFSET; at < matcher->top; at += bytes) {
        frame *level = frame_at(matcher, at);
        bytes = frame_bytes(level->n_items, level->item_bytes);
        if (!level->moved_to)
            continue;
        level->moved_to = top;
        top += bytes;
        if (level->parent)
            level->parent = frame_at(matcher, level->parent)->moved_to;
    }
    for (size_t i = 0; i < n_states; i++)
        if (states[i])
            states[i] = states[i] >> 32 << 32 | frame_at(matcher, states[i])->moved_to;

    for (size_t at = FIRST_OFFSET; at < matcher->top; at += bytes) {
        frame *level = frame_at(matcher, at);
        const frame_offset target = level->moved_to;
        bytes = frame_bytes(level->n_items, level->item_bytes);
        level->moved_to = 0;
        if (target)
            memmove(frame_at(matcher, target), level, bytes);
    }
    matcher->top = top;
}
