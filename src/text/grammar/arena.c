#include "text/grammar/arena.h"

#include <string.h>

#include "base/size.h"

struct grammar_chunk {
    grammar_chunk *older;
    size_t used, capacity;
    _Alignas(max_align_t) unsigned char bytes[];
};

void *grammar_alloc(grammar_arena *arena, size_t count, size_t size)
{
    const size_t bytes = size_round_up(count * size, _Alignof(max_align_t));
    grammar_chunk *chunk = arena->newest;
    if (!chunk || chunk->capacity - chunk->used < bytes) {
        const size_t capacity = size_max(bytes, 4 * KIB + arena->bytes / 4);
        chunk = mem_alloc(arena->budget, 1, sizeof *chunk + capacity);
        if (!chunk)
            longjmp(*arena->no_memory, 1);
        chunk->older = arena->newest;
        chunk->capacity = capacity;
        arena->newest = chunk;
        arena->bytes += capacity;
    }
    chunk->used += bytes;
    return chunk->bytes + chunk->used - bytes;
}

void *grammar_extend(grammar_arena *arena, void *array, size_t count, size_t size)
{
    if (count & (count - 1)) /* capacities are powers of two */
        return array;
    void *larger = grammar_alloc(arena, count ? 2 * count : 1, size);
    return count ? memcpy(larger, array, count * size) : larger;
}

void grammar_arena_free(grammar_arena *arena)
{
    while (arena->newest) {
        grammar_chunk *older = arena->newest->older;
        mem_free(arena->newest);
        arena->newest = older;
    }
    arena->bytes = 0;
}
