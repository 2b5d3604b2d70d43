#include "base/mem.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/poison.h"
#include "base/size.h"

/* Larger blocks are mapped, since the heap keeps freed memory resident, outside the budget. */
#define MAP_THRESHOLD (16 * KIB)
#define HUGE_PAGE (2 * MIB)

#ifdef __SANITIZE_ADDRESS__
#define HEAP_ONLY true /* the sanitizer guards and tracks only the heap */
#else
#define HEAP_ONLY false
#endif

/* Sits just before each block. */
typedef struct {
    mem_budget *budget;
    void *start;
    size_t charged;
    bool mapped;
    bool in_run; /* and so may share a huge page with its neighbours */
} block_header;

size_t mem_available(const mem_budget *budget)
{
    const size_t used = budget->used;
    return budget->limit > used ? budget->limit - used : 0;
}

/* The unit of a mapping. Some AArch64 kernels have 16 or 64 KiB. */
static size_t system_page(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

size_t mem_cost(size_t bytes)
{
    return size_round_up(MEM_PAGE + bytes, system_page());
}

static bool charge(mem_budget *budget, size_t bytes, bool reclaims)
{
    if (!budget)
        return true;
    if (budget->fail_countdown > 0 && --budget->fail_countdown == 0)
        return false;
    while (atomic_fetch_add(&budget->used, bytes) + bytes > budget->limit) {
        budget->used -= bytes;
        if (!reclaims || bytes > budget->limit || !budget->reclaim ||
            !budget->reclaim(budget->reclaim_context))
            return false;
    }
    return true;
}

static void *map_zeroed(const mem_budget *budget, size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
#ifdef WEIR_LINUX
    if (bytes >= HUGE_PAGE)
        madvise(start, bytes, MADV_HUGEPAGE);
#endif
    if (bytes >= HUGE_PAGE && budget && budget->place)
        budget->place(budget->place_context, start, bytes);
    return start;
}

static void *heap_zeroed(size_t bytes, size_t alignment)
{
    void *start;
    return posix_memalign(&start, alignment, bytes) ? NULL : memset(start, 0, bytes);
}

static void *allocate(mem_budget *budget, size_t bytes, size_t alignment)
{
    if (bytes > SIZE_MAX / 4)
        return NULL;
    const bool paged = alignment == MEM_PAGE || bytes >= MAP_THRESHOLD;
    block_header header = {
        .budget = budget,
        .charged = size_round_up(alignment + bytes, paged ? system_page() : MEM_ALIGNMENT),
        .mapped = paged && !HEAP_ONLY,
    };
    if (!charge(budget, header.charged, true))
        return NULL;
    header.start = header.mapped ? map_zeroed(budget, header.charged)
                                 : heap_zeroed(alignment + bytes, alignment);
    if (!header.start) {
        if (budget)
            budget->used -= header.charged;
        return NULL;
    }
    block_header *block = (block_header *)((char *)header.start + alignment);
    block[-1] = header;
    return block;
}

void *mem_alloc(mem_budget *budget, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        return NULL;
    return allocate(budget, bytes, MEM_ALIGNMENT);
}

void *mem_alloc_pages(mem_budget *budget, size_t bytes)
{
    return allocate(budget, bytes, MEM_PAGE);
}

bool mem_alloc_spare_run(mem_budget *budget, size_t bytes, size_t count, void **blocks)
{
    const size_t each = mem_cost(bytes);
    if (!charge(budget, count * each, false))
        return false;
    char *run = HEAP_ONLY ? NULL : map_zeroed(budget, count * each);
#ifdef WEIR_LINUX
    /* A direct read that is in flight at a fork may land in the child's copy of the pages. */
    if (run)
        madvise(run, count * each, MADV_DONTFORK);
#endif
    for (size_t i = 0; i < count; i++) {
        char *start = HEAP_ONLY ? heap_zeroed(each, MEM_PAGE) : run ? run + i * each : NULL;
        if (!start) {
            budget->used -= (count - i) * each;
            while (i-- > 0)
                mem_free(blocks[i]);
            return false;
        }
        block_header *block = (block_header *)(start + MEM_PAGE);
        block[-1] = (block_header){budget, start, each, !HEAP_ONLY, !HEAP_ONLY};
        blocks[i] = block;
    }
    return true;
}

void *mem_grow(mem_budget *budget, void *array, size_t *capacity, size_t needed, size_t size)
{
    if (array && needed <= *capacity)
        return array;
    const size_t grown = size_max(size_max(needed, 8), 2 * *capacity);
    void *larger = mem_alloc(budget, grown, size);
    if (!larger)
        return NULL;
    if (array)
        memcpy(larger, array, *capacity * size);
    mem_free(array);
    *capacity = grown;
    return larger;
}

char *mem_copy_text(mem_budget *budget, const char *text, size_t length)
{
    char *copy = mem_alloc(budget, length + 1, 1);
    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

void mem_free(void *block)
{
    if (!block)
        return;
    const block_header header = ((block_header *)block)[-1];
#if defined(WEIR_LINUX) && defined(MADV_COLD)
    /* This splits a shared huge page. Unmapping part of one would leave all of it allocated. */
    if (header.in_run) {
        const size_t page = system_page();
        madvise(header.start, page, MADV_COLD);
        madvise((char *)header.start + header.charged - page, page, MADV_COLD);
    }
#endif
    if (header.mapped)
        munmap(header.start, header.charged);
    else
        free(header.start);
    if (header.budget)
        header.budget->used -= header.charged;
}
