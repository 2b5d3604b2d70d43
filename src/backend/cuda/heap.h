/* The card's memory, under a ceiling. Allocating from the driver is slow and rounds up, so buffers
 * of one size, such as pages, share slabs. */
#pragma once

#include "backend/cuda/card.h"

card_heap *heap_open(cuda_card *card, mem_budget *budget);
void heap_close(card_heap *heap);

/* There is none until then. Returns what it holds already, which may be more. */
size_t heap_set_limit(card_heap *heap, size_t limit);

/* Zeroed by the time that it returns; or NULL. */
void *heap_allocate(card_heap *heap, size_t bytes);
void heap_release(card_heap *heap, void *buffer);
size_t heap_free_bytes(const card_heap *heap);
