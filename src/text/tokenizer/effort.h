/* Bounds the work that a tokenizer's file can demand, in proportion to the text. A pattern may
 * backtrack, an added token may nearly match everywhere, and each step may multiply the text. */
#pragma once

#include "base/status.h"

/* A step is about a nanosecond: one character that a pattern or the trie passes over. */
enum {
    EFFORT_BASE = 1 << 26,
    EFFORT_PER_BYTE = 2048, /* published tokenizers take a few hundred at most */
    EFFORT_TO_CHOOSE = 8,   /* a point that a pattern can backtrack to */
    EFFORT_TO_WRITE = 16,   /* a byte of rewritten text, which thus grows 128 times at most */
};

/* Start zeroed. */
typedef struct {
    uint64_t spent, earned;
} text_effort;

static inline void effort_earn(text_effort *effort, size_t text_bytes)
{
    effort->earned += (uint64_t)EFFORT_PER_BYTE * text_bytes;
}

/* Returns whether the work may go on. */
static inline bool effort_spend(text_effort *effort, uint64_t steps)
{
    effort->spent += steps;
    return effort->spent <= EFFORT_BASE + effort->earned;
}

static inline weir_status effort_spend_writing(text_effort *effort, size_t bytes, weir_error *why)
{
    if (effort_spend(effort, (uint64_t)EFFORT_TO_WRITE * bytes))
        return WEIR_OK;
    return status_fail(why, WEIR_UNSUPPORTED,
                       "the tokenizer's steps lengthen the text more than %d times; use another "
                       "tokenizer, or pass --ids",
                       EFFORT_PER_BYTE / EFFORT_TO_WRITE);
}
