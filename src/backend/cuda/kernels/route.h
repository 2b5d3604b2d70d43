/* Chooses each row's experts, and weighs them. */
#pragma once

#include "backend/cuda/kernels/arguments.h"

enum { ROUTE_THREADS = 512 /* the most */ };

ARGUMENTS_BEGIN

typedef struct {
    card_choice *out;
    const float *scores, *bias;
    int32_t n_experts, n_chosen;
    int32_t n_groups, n_chosen_groups;
    float scale;
    uint8_t by_softmax; /* else the weights are sigmoids */
    uint8_t squashes;   /* the bias is added to a score's sigmoid */
    uint16_t renormalise;
} route_arguments;

/* A block takes a row, with two words of shared memory for each expert. */
const void *kernel_route(void);

ARGUMENTS_END
