/* The card's addresses, under a ceiling. */
#pragma once

#include "backend/tenstorrent/kernels/command.h"
#include "base/mem.h"

enum { HEAP_ALIGNMENT = 256 };

typedef struct {
    card_address start, end;
} heap_extent;

typedef struct {
    mem_budget *budget;
    heap_extent whole;
    size_t free_bytes;
    heap_extent *taken; /* ascending */
    size_t n_taken, capacity;
} tt_heap;

/* The addresses may reach further than the ceiling, so that gaps between buffers cost nothing. */
tt_heap heap_make(mem_budget *budget, heap_extent whole, size_t most_bytes);
void heap_free(tt_heap *heap);

/* Empty if there is no room. */
heap_extent heap_take(tt_heap *heap, size_t bytes);
void heap_give_back(tt_heap *heap, card_address start);
