/* A routed layer on both sides of a twin: its experts lie in slots, as the file has them. */
#pragma once

#include "support/twin.h"

typedef struct {
    backend_ffn ffn; /* with offsets in a slot */
    size_t n_experts, slot_bytes;
    twin_buffer store; /* [expert][slot_bytes] */
} twin_experts;

/* `shapes` has no references. Each tensor starts `skew` bytes past a multiple of 16. */
twin_experts twin_random_experts(twin *pair, backend_ffn shapes, size_t n_experts, size_t skew);

/* The device's table, in which only the multiples of `every` have a slot. */
twin_buffer twin_slots(twin *pair, const twin_experts *experts, size_t every);

/* [n_rows][n_chosen], distinct within a row. Lower experts are up to about 3 times as popular. */
backend_choice *twin_random_choices(twin *pair, size_t n_rows, size_t n_chosen, size_t n_experts);

typedef struct {
    twin *pair;
    twin_experts experts;
    size_t n_rows, n_chosen;
    size_t every; /* only the multiples of this run */
    backend_choice *choices;
    twin_buffer in, sums;
} twin_routing;

/* Each queues the op with which its side adds the chosen experts to the sums. */
void twin_route_on_cpu(const twin_routing *layer);
void twin_route_on_device(const twin_routing *layer);
