#include "backend/tenstorrent/heap.h"

#include <string.h>

#include "base/size.h"

tt_heap heap_make(mem_budget *budget, heap_extent whole, size_t most_bytes)
{
    return (tt_heap){budget, whole, .free_bytes = size_min(most_bytes, whole.end - whole.start)};
}

void heap_free(tt_heap *heap)
{
    mem_free(heap->taken);
}

/* The first gap that fits. */
heap_extent heap_take(tt_heap *heap, size_t bytes)
{
    if (bytes > heap->free_bytes)
        return (heap_extent){0};
    bytes = size_round_up(size_max(bytes, 1), HEAP_ALIGNMENT);
    size_t index = 0;
    card_address start = heap->whole.start;
    while (index < heap->n_taken && heap->taken[index].start - start < bytes)
        start = heap->taken[index++].end;
    if (bytes > size_min(heap->free_bytes, heap->whole.end - start))
        return (heap_extent){0};
    heap_extent *taken =
        mem_grow(heap->budget, heap->taken, &heap->capacity, heap->n_taken + 1, sizeof *taken);
    if (!taken)
        return (heap_extent){0};
    memmove(taken + index + 1, taken + index, (heap->n_taken++ - index) * sizeof *taken);
    heap->taken = taken;
    heap->free_bytes -= bytes;
    return taken[index] = (heap_extent){start, start + bytes};
}

void heap_give_back(tt_heap *heap, card_address start)
{
    heap_extent *extent = heap->taken + heap->n_taken - 1;
    while (extent->start != start)
        extent--;
    heap->free_bytes += extent->end - extent->start;
    memmove(extent, extent + 1, (size_t)(heap->taken + --heap->n_taken - extent) * sizeof *extent);
}
