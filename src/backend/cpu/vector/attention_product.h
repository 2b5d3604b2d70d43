/* The one product that attention needs twice: queries by a page's transposed keys, and
 * probabilities by its values. It takes b a strip of columns at a time. The first tile of rows
 * widens the strip as it goes, into a panel that the other tiles find in the first-level cache. */
#pragma once

#include "backend/cpu/vector/common.h"
#include "base/size.h"

enum { MAX_ROWS = 6, MAX_VECTORS = 4, PANEL_FLOATS = 512 * VEC_LANES };

/* Or the compiler works out every address of a tile beforehand, and spills them. */
#define HOLD_POINTER(pointer) __asm__("" : "+r"(pointer))

typedef struct {
    cpu_product p;
    float *panel;             /* [k][column] */
    size_t j, first_k, end_k; /* where the panel lies in b */
    const uint8_t *ahead;
    size_t pace; /* bytes that `ahead` moves on for each k of each tile */
} product_walk;

CPU_INLINE vec_float load_operand(const cpu_product *p, cpu_operand kind, size_t k, size_t j)
{
    const size_t at = k * p->b_stride + j;
    if (kind == CPU_FLOATS)
        return vec_load((const float *)p->b + at);
    if (kind == CPU_HALVES)
        return vec_load_halves((const uint16_t *)p->b + at);
    const vec_float whole = vec_to_float(vec_bytes_to_int((const int8_t *)p->b + at));
    return kind == CPU_BYTES_IN_COLUMNS
               ? whole * vec_load(p->b_scales + k / NUMERICS_BLOCK * NUMERICS_PAGE + j)
               : whole * p->b_scales[j / NUMERICS_BLOCK * NUMERICS_PAGE + k];
}

/* Into the second-level cache, since the panel and the rows of a need the first. */
CPU_INLINE void prefetch_lines(const uint8_t *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(from + at, 0, 2);
}

/* Rows [i, i + n_rows) by the panel. With few rows, memory sets the pace, and reading ahead must be
 * even. With many, each tile has only a few lines to ask for. */
CPU_INLINE void add_tile(product_walk *walk, bool fills, cpu_operand kind, size_t i, int n_rows,
                         int n_vectors)
{
    const cpu_product p = walk->p; /* stores cannot alias a copy */
    const size_t j = walk->j, first_k = walk->first_k, end_k = walk->end_k, pace = walk->pace;
    const size_t width = (size_t)n_vectors * VEC_LANES;
    const bool evenly = fills || n_rows < MAX_ROWS;
    const uint8_t *ahead = walk->ahead;
    walk->ahead += pace * (end_k - first_k);
    if (!evenly)
        prefetch_lines(ahead, pace * (end_k - first_k));

    vec_float sums[MAX_ROWS][MAX_VECTORS];
    float *c = p.c + i * p.c_stride + j, *row = c, *panel = walk->panel;
    const float *a = p.a + i * p.a_stride;
    const bool from_zero = p.from_zero && first_k == 0;
    CPU_UNROLL
    for (int r = 0; r < n_rows; r++, row += p.c_stride) {
        HOLD_POINTER(row);
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            sums[r][v] = from_zero ? (vec_float){0} : vec_load(row + v * VEC_LANES);
    }
    for (int r = 0; !evenly && r < n_rows; r++, row += p.c_stride) { /* the next tile's start */
        __builtin_prefetch(a + (size_t)(n_rows + r) * p.a_stride + first_k);
        for (size_t at = 0; at < width; at += CACHE_LINE / sizeof(float))
            __builtin_prefetch(row + at);
    }
    for (size_t k = first_k; k < end_k; k++, panel += width, ahead += pace) {
        vec_float b[MAX_VECTORS];
        if (evenly)
            prefetch_lines(ahead, fills ? width * cpu_operand_bytes(kind) : 1);
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            b[v] = fills ? load_operand(&p, kind, k, j / width * width + (size_t)v * VEC_LANES)
                         : vec_load(panel + v * VEC_LANES);
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            if (fills && n_rows > 2)
                vec_store(panel + v * VEC_LANES, b[v]);
        CPU_UNROLL
        for (int r = 0; r < n_rows; r++) {
            const vec_float factor = vec_splat(a[(size_t)r * p.a_stride + k]);
            CPU_UNROLL
            for (int v = 0; v < n_vectors; v++)
                sums[r][v] = vec_fma(factor, b[v], sums[r][v]);
        }
    }
    CPU_UNROLL
    for (int r = 0; r < n_rows; r++, c += p.c_stride) {
        HOLD_POINTER(c);
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            vec_store(c + v * VEC_LANES, sums[r][v]);
    }
}

/* A tile of one or two rows is the last, so it need not fill the panel. */
CPU_INLINE size_t tile_rows(size_t left)
{
    return left <= 4 ? left : left == 5 ? 3 : left == 7 || left == 8 ? 4 : MAX_ROWS;
}

/* Whether the sums and one row of b fit the registers. */
CPU_INLINE bool takes_wide_strips(size_t n_rows)
{
    return (n_rows + 1) * MAX_VECTORS < VEC_REGISTERS;
}

CPU_INLINE void add_rows(product_walk *walk, bool fills, cpu_operand kind, size_t i, int n_rows,
                         size_t n_vectors)
{
    if (n_vectors == MAX_VECTORS && takes_wide_strips((size_t)n_rows))
        add_tile(walk, fills, kind, i, n_rows, MAX_VECTORS);
    else if (n_vectors == 1 && 2 * VEC_LANES > NUMERICS_LANES)
        add_tile(walk, fills, kind, i, n_rows, 1);
    else
        add_tile(walk, fills, kind, i, n_rows, 2);
}

CPU_INLINE void add_next_rows(product_walk *walk, bool fills, cpu_operand kind, size_t i,
                              size_t n_vectors)
{
    const size_t count = tile_rows(walk->p.m - i);
    if (count == MAX_ROWS)
        add_rows(walk, fills, kind, i, MAX_ROWS, n_vectors);
    else if (count == 4)
        add_rows(walk, fills, kind, i, 4, n_vectors);
    else if (count == 3)
        add_rows(walk, fills, kind, i, 3, n_vectors);
    else if (count == 2)
        add_rows(walk, fills, kind, i, 2, n_vectors);
    else
        add_rows(walk, fills, kind, i, 1, n_vectors);
}

static __attribute__((noinline)) void add_first_rows(product_walk *walk, size_t n_vectors)
{
    if (walk->p.b_kind == CPU_FLOATS)
        add_next_rows(walk, true, CPU_FLOATS, 0, n_vectors);
    else if (walk->p.b_kind == CPU_HALVES)
        add_next_rows(walk, true, CPU_HALVES, 0, n_vectors);
    else if (walk->p.b_kind == CPU_BYTES_IN_COLUMNS)
        add_next_rows(walk, true, CPU_BYTES_IN_COLUMNS, 0, n_vectors);
    else
        add_next_rows(walk, true, CPU_BYTES_IN_ROWS, 0, n_vectors);
}

static __attribute__((noinline)) void add_other_rows(product_walk *walk, size_t n_vectors)
{
    for (size_t i = tile_rows(walk->p.m); i < walk->p.m; i += tile_rows(walk->p.m - i))
        add_next_rows(walk, false, CPU_FLOATS, i, n_vectors);
}

static void accumulate(const cpu_product *p)
{
    _Alignas(CACHE_LINE) float panel[PANEL_FLOATS];
    size_t n_vectors = takes_wide_strips(size_min(p->m, MAX_ROWS)) ? MAX_VECTORS : 2;
    const size_t n_steps =
        size_divide_up(p->m, MAX_ROWS) * size_divide_up(p->n, n_vectors * VEC_LANES) * p->k;
    product_walk walk = {.p = *p,
                         .panel = panel,
                         .ahead = p->next ? p->next : p->b,
                         .pace = p->next ? size_divide_up(p->next_bytes, n_steps) : 0};
    for (; walk.j < p->n; walk.j += n_vectors * VEC_LANES) {
        while (walk.j + n_vectors * VEC_LANES > p->n)
            n_vectors /= 2;
        for (walk.first_k = 0; walk.first_k < p->k; walk.first_k = walk.end_k) {
            walk.end_k = size_min(p->k, walk.first_k + PANEL_FLOATS / VEC_LANES / n_vectors);
            add_first_rows(&walk, n_vectors);
            add_other_rows(&walk, n_vectors);
        }
    }
}
