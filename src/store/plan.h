/* Divides the memory ceiling, from headers alone. */
#pragma once

#include "base/status.h"

typedef struct {
    size_t ceiling;
    size_t taken; /* by the process already, with the reserve for what the budget does not see */
    size_t peak;  /* the most that it has needed so far, reading headers and the vocabulary */

    size_t resident_bytes;    /* of the weights that always stay */
    size_t all_experts_bytes; /* to keep every routed expert too; 0 for a dense model */
    size_t stream_bytes;      /* to stream them instead, buffers aside */
    size_t read_buffer_bytes; /* each */
    size_t trained_context;
    /* Sequence state and scratch. Grows with both. */
    size_t (*working_bytes)(const void *model, size_t context, size_t chunk);
    const void *model;

    size_t context, chunk; /* the user's, or 0 */
    uint64_t cache_limit;
    /* With a device, the chunk that it allows. The host then keeps experts only in slots, whose
     * bytes the device can take. */
    size_t device_chunk;
    size_t device_expert_bytes; /* that it holds with an empty context */
} plan_input;

typedef struct {
    size_t context, chunk;
    /* At least the chunk. A prompt may go in a pass of up to this many rows, for which expert slots
     * give way only while it lasts. */
    size_t long_chunk;
    size_t least_ceiling; /* that would do, with room for the process to vary from run to run */
    bool streams;
    bool reads_disk; /* as it does if it streams, unless the slots and a device hold every expert */
    size_t n_read_buffers;
    /* With an empty context. Slots give way as it fills, so this overlaps the sequence state. */
    size_t cache_bytes;
} store_plan;

/* Refuses a ceiling that is too small, and says which would do. */
weir_status plan_make(const plan_input *input, store_plan *out, weir_error *why);
