#include "backend/cuda/heap.h"

#include "backend/cuda/queue.h"
#include "base/poison.h"

#define SLAB_BYTES (16 * MIB)
enum { SLAB_BUFFERS = 1024 }; /* enough for the smallest pages to fill a unit */

typedef struct {
    uint8_t *start;
    size_t charged, buffer_bytes, capacity;
    size_t n_taken, n_ever_taken; /* the lowest free buffer always goes first */
    uint64_t taken[SLAB_BUFFERS / 64];
} slab;

struct card_heap {
    cuda_card *card;
    mem_budget *budget;
    size_t limit, used, unit;
    slab *slabs;
    size_t n_slabs, capacity;
};

card_heap *heap_open(cuda_card *card, mem_budget *budget)
{
    card_heap *heap = mem_alloc(budget, 1, sizeof *heap);
    if (heap)
        *heap = (card_heap){card, budget, SIZE_MAX / 4,
                            .unit = size_max(card->facts.allocation_unit, DRIVER_ALIGNMENT)};
    return heap;
}

void heap_close(card_heap *heap)
{
    if (!heap)
        return;
    for (size_t i = 0; i < heap->n_slabs; i++)
        driver_free(heap->card->driver, heap->slabs[i].start);
    mem_free(heap->slabs);
    mem_free(heap);
}

size_t heap_set_limit(card_heap *heap, size_t limit)
{
    heap->limit = size_max(limit, heap->used);
    return heap->used;
}

size_t heap_free_bytes(const card_heap *heap)
{
    return heap->limit - heap->used;
}

/* Neither staging nor load_rows would wait for it. */
static void zero_now(card_heap *heap, void *start, size_t bytes)
{
    driver_zero(heap->card->driver, start, bytes);
    queue_await(heap->card, queue_record(heap->card));
}

/* A slab holds about as many buffers as there are of that size already. */
static slab *add_slab(card_heap *heap, size_t buffer_bytes, size_t n_alike)
{
    const size_t wanted = size_min(size_min(n_alike, SLAB_BUFFERS / 2) * buffer_bytes,
                                   size_min(SLAB_BYTES, heap_free_bytes(heap) / 8));
    const size_t bytes =
        size_round_up(size_max(wanted / buffer_bytes, 1) * buffer_bytes, heap->unit);
    if (bytes > heap_free_bytes(heap))
        return NULL;
    slab *slabs =
        mem_grow(heap->budget, heap->slabs, &heap->capacity, heap->n_slabs + 1, sizeof *slabs);
    if (!slabs)
        return NULL;
    heap->slabs = slabs;
    uint8_t *start = driver_allocate(heap->card->driver, bytes);
    if (!start)
        return NULL;
    zero_now(heap, start, bytes);
    ASAN_POISON_MEMORY_REGION(start, bytes); /* only the emulation is built with it */
    heap->used += bytes;
    slabs[heap->n_slabs] = (slab){start, bytes, buffer_bytes,
                                  .capacity = size_min(SLAB_BUFFERS, bytes / buffer_bytes)};
    return &slabs[heap->n_slabs++];
}

static size_t take_lowest(slab *home)
{
    size_t word = 0;
    while (home->taken[word] == UINT64_MAX)
        word++;
    const int bit = __builtin_ctzll(~home->taken[word]);
    home->taken[word] |= UINT64_C(1) << bit;
    home->n_taken++;
    return 64 * word + (size_t)bit;
}

void *heap_allocate(card_heap *heap, size_t bytes)
{
    if (bytes > heap->limit)
        return NULL;
    const size_t buffer_bytes = size_round_up(size_max(bytes, 1), DRIVER_ALIGNMENT);
    slab *home = NULL;
    size_t n_alike = 0;
    for (size_t i = heap->n_slabs; !home && i-- > 0;) {
        slab *other = &heap->slabs[i];
        if (other->buffer_bytes != buffer_bytes)
            continue;
        n_alike += other->capacity;
        if (other->n_taken < other->capacity)
            home = other;
    }
    if (!home && !(home = add_slab(heap, buffer_bytes, n_alike)))
        return NULL;
    const size_t index = take_lowest(home);
    uint8_t *buffer = home->start + index * buffer_bytes;
    const size_t readable = size_round_up(bytes, 16);
    ASAN_UNPOISON_MEMORY_REGION(buffer, readable);
    if (index < home->n_ever_taken)
        zero_now(heap, buffer, readable);
    home->n_ever_taken = size_max(home->n_ever_taken, index + 1);
    return buffer;
}

void heap_release(card_heap *heap, void *buffer)
{
    for (size_t i = heap->n_slabs; buffer && i-- > 0;) {
        slab *home = &heap->slabs[i];
        const size_t offset = (uintptr_t)buffer - (uintptr_t)home->start;
        if (offset >= home->charged)
            continue;
        const size_t index = offset / home->buffer_bytes;
        home->taken[index / 64] &= ~(UINT64_C(1) << index % 64);
        ASAN_POISON_MEMORY_REGION(buffer, home->buffer_bytes);
        if (--home->n_taken == 0) {
            driver_free(heap->card->driver, home->start);
            heap->used -= home->charged;
            *home = heap->slabs[--heap->n_slabs];
        }
        return;
    }
}
