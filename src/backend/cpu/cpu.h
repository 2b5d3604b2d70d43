/* The CPU back end. Its ops finish before they return. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/team.h"

typedef struct {
    thread_team *team; /* borrowed */
    cpu_tier tier;     /* one that is present */
    bool exact;        /* f32 activations and pages, over exactly decoded weights */
} cpu_options;

weir_status cpu_open(backend **out, mem_budget *budget, const cpu_options *options,
                     weir_error *why);
