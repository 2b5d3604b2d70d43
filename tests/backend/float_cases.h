/* What the tests of a device's float products share. */
#pragma once

#include "support/twin.h"

typedef enum { FAST, EXACT, NATIVE } precision;

static inline twin *open_for(precision mode, size_t rows, size_t columns)
{
    return twin_open(&(twin_options){.limits = {.rows = rows, .columns = columns, .ffn_width = 256},
                                     .exact = mode == EXACT,
                                     .native = mode == NATIVE});
}

static inline void multiply(twin *pair, int first_side, const twin_matrix *w, twin_buffer in,
                            size_t n_rows, twin_buffer out)
{
    TWIN_RUN_FROM(first_side, pair, matmul, .in = in.on[side], .n_rows = n_rows, .n_matrices = 1,
                  .matrices = {w->on[side]}, .out = {out.on[side]}, .scale = 1);
}

static inline backend_matrix fp8_shape(size_t rows, size_t columns, size_t variant)
{
    const backend_scales planes[] = {{format_get(FORMAT_F32), 128, 128, {0}},
                                     {format_get(FORMAT_BF16), 32, 32, {0}},
                                     {format_get(FORMAT_F16), 64, 96, {0}},
                                     {format_get(FORMAT_F32), 32, 256, {0}}};
    backend_matrix shape = twin_shape(FORMAT_FP8, rows, columns);
    shape.scales = planes[variant];
    return shape;
}

enum { FP8_VARIANTS = 4 };
