/* Many small blocks that are freed together. */
#pragma once

#include <setjmp.h>

#include "base/mem.h"

typedef struct grammar_chunk grammar_chunk;

typedef struct {
    mem_budget *budget;
    jmp_buf *no_memory; /* where an allocation that fails jumps to */
    grammar_chunk *newest;
    size_t bytes; /* of all chunks */
} grammar_arena;

/* Zeroed, and aligned for any type. The caller has bounded `count`. */
void *grammar_alloc(grammar_arena *arena, size_t count, size_t size)
    __attribute__((returns_nonnull));

/* Makes room for one more element in an array of `count` that only this function has allocated. */
void *grammar_extend(grammar_arena *arena, void *array, size_t count, size_t size)
    __attribute__((returns_nonnull));

/* Leaves the arena empty and ready for reuse. */
void grammar_arena_free(grammar_arena *arena);
