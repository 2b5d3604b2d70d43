/* A page holds NUMERICS_PAGE positions of one layer, in f16 or, at the exact precision, f32:
 * for each KV head, keys [head_dim][position] and then values [position][head_dim]. */
#pragma once

#include "backend/cpu/state.h"

typedef enum { PAGE_KEYS, PAGE_VALUES } page_side;

static inline size_t cpu_page_element_bytes(const cpu_backend *cpu)
{
    return cpu->exact ? sizeof(float) : sizeof(uint16_t);
}

/* `entry` indexes the row's page table. */
static inline uint8_t *cpu_page_side(const cpu_backend *cpu, const backend_row *row, size_t entry,
                                     size_t kv_head, size_t head_dim, page_side side)
{
    backend_buffer *const *table = (backend_buffer *const *)row->page_table;
    return (uint8_t *)table[entry] +
           (2 * kv_head + side) * head_dim * NUMERICS_PAGE * cpu_page_element_bytes(cpu);
}
