/* Sorts choices into lists by expert, leaving out the experts that have no slot. The order within a
 * list is arbitrary, and decides nothing. */
#pragma once

#include "backend/cuda/kernels/product.h"

enum { LISTS_THREADS = 1024 };

ARGUMENTS_BEGIN

typedef struct {
    product_list *lists; /* [n_lists] */
    uint32_t *listed;    /* [n_choices] */
    const card_choice *choices;
    const card_ref *slots;
    uint32_t n_lists, n_choices, n_experts;
    uint32_t unused;
} lists_arguments;

/* One block, with two words of shared memory for each expert. */
const void *kernel_list_choices(void);

ARGUMENTS_END
