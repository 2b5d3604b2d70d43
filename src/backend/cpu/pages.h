/* A page holds NUMERICS_PAGE positions of one layer, in f16 or, at the exact precision, f32:
 * for each KV head, keys [head_dim][position] and then values [position][head_dim]. A latent
 * layer has [position][latent, rotary key], and then any indexer's keys [head_dim][position].
 * quantised_page.h has the other form of the first. */
#pragma once

#include "backend/cpu/state.h"
#include "backend/quantised_page.h"

typedef enum { PAGE_KEYS, PAGE_VALUES } page_side;

static inline cpu_operand cpu_page_operand(const cpu_backend *cpu)
{
    return cpu->exact ? CPU_FLOATS : CPU_HALVES;
}

static inline size_t cpu_page_element_bytes(const cpu_backend *cpu)
{
    return cpu_operand_bytes(cpu_page_operand(cpu));
}

/* The part of a page after `skipped` values of every position. `entry` indexes the row's table. */
static inline uint8_t *cpu_page_part(const cpu_backend *cpu, const backend_row *row, size_t entry,
                                     size_t skipped)
{
    backend_buffer *const *table = (backend_buffer *const *)row->page_table;
    return (uint8_t *)table[entry] + skipped * NUMERICS_PAGE * cpu_page_element_bytes(cpu);
}

static inline size_t cpu_page_side_bytes(const cpu_backend *cpu, size_t head_dim, bool quantised)
{
    return quantised ? quantised_side_bytes((uint32_t)head_dim)
                     : head_dim * NUMERICS_PAGE * cpu_page_element_bytes(cpu);
}

static inline uint8_t *cpu_page_side(const cpu_backend *cpu, const backend_row *row, size_t entry,
                                     size_t kv_head, size_t side_bytes, page_side side)
{
    return cpu_page_part(cpu, row, entry, 0) + (2 * kv_head + side) * side_bytes;
}

/* Put one position's n values into a part that is [position][n], or [n][position]. */
void cpu_page_store(const cpu_backend *cpu, const float *values, size_t n, uint8_t *rows,
                    size_t slot);
void cpu_page_store_transposed(const cpu_backend *cpu, const float *values, size_t n,
                               uint8_t *columns, size_t slot);
