/* Memory under a ceiling. Every block is zeroed, and charged for all the pages it can touch. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum { MEM_ALIGNMENT = 64, MEM_PAGE = 4096 };

typedef struct mem_budget {
    size_t limit;
    atomic_size_t used;
    /* Asked to free something when a request does not fit. Returns false if it has nothing. */
    bool (*reclaim)(void *context);
    void *reclaim_context;
    /* If set, says where a large block should lie, before any of its pages is touched. */
    void (*place)(const void *context, void *start, size_t bytes);
    const void *place_context;
    /* For tests: when positive, counts requests down, and the one that reaches zero fails. */
    atomic_long fail_countdown;
} mem_budget;

/* Returns count * size bytes aligned to MEM_ALIGNMENT, or NULL. A NULL budget has no limit. */
void *mem_alloc(mem_budget *budget, size_t count, size_t size);

/* The same, on pages of its own, which return to the system as soon as it is freed. */
void *mem_alloc_pages(mem_budget *budget, size_t bytes);

/* Several of those, or none; nothing is reclaimed to make room. They lie side by side so that huge
 * pages can span them, which makes direct reads into them much faster. Each is freed on its own. */
bool mem_alloc_spare_run(mem_budget *budget, size_t bytes, size_t count, void **blocks);

/* Makes room for `needed` elements in a growing array, which may start as NULL. Returns the
 * array's new address, or NULL, and then the old one and *capacity still hold. */
void *mem_grow(mem_budget *budget, void *array, size_t *capacity, size_t needed, size_t size);

/* Copies `length` bytes and terminates them. */
char *mem_copy_text(mem_budget *budget, const char *text, size_t length);

/* Refunds the budget that paid, which must still exist. NULL is allowed. */
void mem_free(void *block);

/* The most that either allocator charges for `bytes`, for planning. */
size_t mem_cost(size_t bytes);

size_t mem_available(const mem_budget *budget);
