/* The kernels that treat each row on its own. In all of them blockIdx.x is the row. */
#pragma once

#include <stdbool.h>

#include "backend/cuda/kernels/arguments.h"

enum {
    ROWS_THREADS = 256, /* the most, but for the norm */
    NORM_THREADS = 1024,
    NORM_HELD = 8, /* values that a thread of the norm holds at once */
};

ARGUMENTS_BEGIN

typedef struct {
    uint8_t *out;
    const uint8_t *in;
    const int32_t *indices; /* or NULL */
    size_t row_bytes, in_stride;
} gather_arguments;

/* Threads stride over a row in pieces of 16 aligned bytes, or else of single bytes. */
const void *kernel_gather(bool aligned);

typedef struct {
    float *out, *total;
    const float *in, *weight;
    int32_t width;
    float epsilon;
} norm_arguments;

/* A block takes a row, with NORM_HELD floats of shared memory for each thread. */
const void *kernel_norm(void);

typedef struct {
    float *values, *total;
    const float *gates;
    uint32_t width, gate_stride;
} gate_arguments;

/* A thread takes one value, and blockIdx.y goes along the row. */
const void *kernel_gate(void);

typedef struct {
    float *out;
    uint64_t *sums, *host_sums; /* signed, but they add as unsigned ones do */
    uint32_t n_rows, width;
    float scale;
    uint32_t accumulate;
} add_sums_arguments;

/* Likewise. */
const void *kernel_add_sums(void);

ARGUMENTS_END
