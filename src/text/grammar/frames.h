/* A matcher's states. JSON's syntax is the same under every alternative of a schema, so there is
 * one frame for each value that is open, and in it one item for each shape that still fits. That
 * keeps nested choices from multiplying. A state has the offset of its innermost frame, and a frame
 * never changes once a state has been returned for it: a step writes a copy. */
#pragma once

#include "text/grammar/matcher.h"
#include "text/grammar/shapes.h"

/* The low half of a state. Its high half is runs.c's, for a run of ordinary characters. */
typedef uint32_t frame_offset;

typedef enum {
    FRAME_ROOT,
    FRAME_WORD,
    FRAME_NUMBER,
    FRAME_STRING,
    FRAME_KEY,
    FRAME_ARRAY,
    FRAME_OBJECT,
} frame_kind;

/* What the root, an array or an object has just read. */
typedef enum { AFTER_OPENING, AFTER_COMMA, AFTER_KEY, AFTER_COLON, AFTER_VALUE } frame_phase;

typedef struct {
    const grammar_shape *shape; /* for a key, its object's */
    union {
        struct {
            const grammar_rule *next; /* of the value to come, or NULL if none can */
            uint32_t n_missing;       /* required properties */
        };
        struct {
            grammar_cursor cursor;
            uint32_t owner; /* the index of the parent's item that it is for */
        };
    };
    uint64_t seen[]; /* a bit for each declared property, or each choice of a set */
} frame_item;

/* Its items follow it. */
typedef struct {
    frame_offset parent; /* always a lower offset */
    uint32_t moved_to;   /* 0 outside grammar_keep */
    uint32_t n_items;
    uint32_t count; /* of values that were read, or of a word's letters */
    uint32_t room;  /* for characters in a string or a key that its items would only count */
    uint32_t item_bytes;
    uint16_t n_spaces;
    uint8_t kind, phase;
    uint8_t depth; /* of the arrays and objects that are open, this one included */
    union {
        grammar_numeral numeral;
        grammar_character character;
    };
} frame;

static inline frame *frame_at(const grammar_matcher *matcher, frame_offset state)
{
    return (frame *)(matcher->stack + state);
}

static inline frame_item *frame_item_at(const frame *level, size_t index)
{
    return (frame_item *)((char *)(level + 1) + index * level->item_bytes);
}

static inline size_t frame_bytes(size_t n_items, size_t item_bytes)
{
    return (sizeof(frame) + n_items * item_bytes + _Alignof(frame) - 1) & -_Alignof(frame);
}

/* Room above the top, or NULL. The stack may move, and pointers into it go stale. */
frame *frame_reserve(grammar_matcher *matcher, size_t n_items, size_t item_bytes);

/* The same, holding the state's frame without its items. *old is where that frame now lies. */
frame *frame_follow(grammar_matcher *matcher, frame_offset state, const frame **old);

/* Returns the new copy. */
frame_item *frame_add(frame *level, const frame_item *item);

/* Makes a state of the reserved frame, unless it has no items. */
frame_offset frame_commit(grammar_matcher *matcher, const frame *level);

/* grammar_step, for a state that is only an offset. */
frame_offset frame_step(grammar_matcher *matcher, frame_offset state, uint8_t byte);
