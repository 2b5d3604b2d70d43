/* Small copies go through a kernel, which a graph replays faster than it does a transfer. */
#pragma once

#include "backend/cuda/kernels/arguments.h"

enum { COPY_THREADS = 256 };

ARGUMENTS_BEGIN

typedef struct {
    uint32_t *to;
    const uint32_t *from;
    size_t n_words;
} copy_arguments;

/* A thread copies one word. */
const void *kernel_copy(void);

ARGUMENTS_END
