/* Buffers that exist on both sides of a decoder, for one comparison at a time. After a failure,
 * which is kept, the references are empty and nothing is queued. */
#pragma once

#include "model/decoder.h"

enum { TRIAL_MOST_BUFFERS = 64 };

typedef struct {
    backend_ref on[SIDE_COUNT];
} trial_buffer;

typedef struct {
    backend_matrix on[SIDE_COUNT];
} trial_matrix;

typedef struct {
    backend *sides[SIDE_COUNT];
    resident_loader loader;
    weir_status status;
    weir_error *why;
    uint64_t random;
    bool may_round; /* so the next comparison wants close values, not the same bits */
    size_t n_held;
    struct {
        trial_buffer buffer;
        size_t compared_bytes;
    } held[TRIAL_MOST_BUFFERS];
} trial_pair;

/* Queues an op on both sides. Its fields are written in terms of `side`. */
#define TRIAL_RUN(pair, op, ...)                                                                   \
    for (model_side side = 0; side < SIDE_COUNT && (pair)->status == WEIR_OK; side++)              \
    (pair)->sides[side]->ops->op((pair)->sides[side], &(op_##op){__VA_ARGS__})

/* These two are compared afterwards. The floats are random, from -1 to 1. */
trial_buffer trial_zeros(trial_pair *pair, size_t bytes);
trial_buffer trial_floats(trial_pair *pair, size_t count);

/* Random floats that an op may destroy. */
trial_buffer trial_scratch(trial_pair *pair, size_t count);

/* Zeroed, and not compared, since each side has its own layout or addresses. */
trial_buffer trial_private(trial_pair *pair, size_t bytes);
void trial_write(trial_pair *pair, trial_buffer buffer, model_side side, const void *host,
                 size_t bytes);

/* A smaller matrix, out of a stored one's first bytes. */
trial_matrix trial_cut(trial_pair *pair, resident_item item, size_t rows, size_t columns);

/* Waits, compares, and frees every buffer. */
void trial_compare(trial_pair *pair, const char *what);
