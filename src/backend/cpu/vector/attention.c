/* The one product that attention needs twice: queries by a page's transposed keys, and
 * probabilities by its values. */
#include "backend/cpu/vector/common.h"

enum { MAX_ROWS = 6, MAX_VECTORS = 4 };

/* Rows [i, i + n_rows) by n_vectors vectors from column j. */
CPU_INLINE void add_tile(const cpu_product *p, bool half, size_t i, size_t j, int n_rows,
                         int n_vectors)
{
    vec_float sums[MAX_ROWS][MAX_VECTORS];
    float *c = p->c + i * p->c_stride + j;
    const float *a = p->a + i * p->a_stride;
    CPU_UNROLL
    for (int r = 0; r < n_rows; r++) {
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            sums[r][v] = vec_load(c + (size_t)r * p->c_stride + v * VEC_LANES);
    }
    for (size_t k = 0, at = j; k < p->k; k++, at += p->b_stride) {
        vec_float b[MAX_VECTORS];
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            b[v] = half ? vec_load_halves((const uint16_t *)p->b + at + v * VEC_LANES)
                        : vec_load((const float *)p->b + at + v * VEC_LANES);
        CPU_UNROLL
        for (int r = 0; r < n_rows; r++) {
            const vec_float factor = vec_splat(a[(size_t)r * p->a_stride + k]);
            CPU_UNROLL
            for (int v = 0; v < n_vectors; v++)
                sums[r][v] = vec_fma(factor, b[v], sums[r][v]);
        }
    }
    CPU_UNROLL
    for (int r = 0; r < n_rows; r++) {
        CPU_UNROLL
        for (int v = 0; v < n_vectors; v++)
            vec_store(c + (size_t)r * p->c_stride + v * VEC_LANES, sums[r][v]);
    }
}

CPU_INLINE void add_rows(const cpu_product *p, bool half, size_t i, int n_rows)
{
    size_t j = 0;
    if ((n_rows + 1) * MAX_VECTORS < VEC_REGISTERS) /* the sums and one row of b fit */
        for (; j + MAX_VECTORS * VEC_LANES <= p->n; j += MAX_VECTORS * VEC_LANES)
            add_tile(p, half, i, j, n_rows, MAX_VECTORS);
    for (; j + 2 * VEC_LANES <= p->n; j += 2 * VEC_LANES)
        add_tile(p, half, i, j, n_rows, 2);
    if (2 * VEC_LANES > NUMERICS_LANES && j < p->n)
        add_tile(p, half, i, j, n_rows, 1);
}

CPU_INLINE void add_product(const cpu_product *p, bool half)
{
    for (size_t i = 0, count; i < p->m; i += count) {
        const size_t left = p->m - i;
        count = left <= 4 ? left : left == 5 ? 3 : left == 7 || left == 8 ? 4 : MAX_ROWS;
        if (count == MAX_ROWS)
            add_rows(p, half, i, MAX_ROWS);
        else if (count == 4)
            add_rows(p, half, i, 4);
        else if (count == 3)
            add_rows(p, half, i, 3);
        else if (count == 2)
            add_rows(p, half, i, 2);
        else
            add_rows(p, half, i, 1);
    }
}

static void accumulate(const cpu_product *product)
{
    const cpu_product copy = *product; /* stores to c cannot alias it */
    if (copy.b_is_half)
        add_product(&copy, true);
    else
        add_product(&copy, false);
}

static void widen_halves(const uint16_t *in, size_t n, float *out)
{
    for (size_t i = 0; i < n; i += VEC_LANES)
        vec_store(out + i, vec_load_halves(in + i));
}

cpu_installer CPU_INSTALL(attention);
void CPU_INSTALL(attention)(cpu_kernels *kernels)
{
    kernels->accumulate = accumulate;
    kernels->widen_halves = widen_halves;
}
