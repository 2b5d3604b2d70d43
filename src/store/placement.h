/* Divides a device's memory. It takes the head and as many of the last layers as fit with a useful
 * context; expert slots get the rest, and give way as the context fills. */
#pragma once

#include "base/status.h"

typedef struct {
    size_t ceiling;
    size_t overhead; /* that the device takes for itself */
    size_t room;     /* that this leaves, if any */
    size_t n_layers, trained_context;
    size_t context, chunk; /* the user's, or 0 */
    size_t least_host_layers;
    /* All that the device would hold, expert slots aside. */
    size_t (*bytes)(void *model, size_t n_host_layers, size_t context, size_t chunk);
    void *model;
} placement_input;

typedef struct {
    size_t n_host_layers;
    size_t context, chunk; /* the most that the device allows */
    size_t usual_context;  /* the user's, or else one that most conversations stay within */
} store_placement;

/* Refuses a device that cannot hold even the head, and says which ceiling would do. */
weir_status placement_make(const placement_input *input, store_placement *out, weir_error *why);
