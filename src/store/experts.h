/* Where the decoder gets its routed experts: all resident, or streamed through the cache.
 *
 * A round serves one layer of one pass. It hands out the experts that are in memory first, while
 * the rest are being read, and then each of those as it lands. No expert is read twice in a round.
 */
#pragma once

#include "store/plan.h"
#include "store/resident.h"

typedef struct expert_store expert_store;

typedef struct {
    const store_layer *layers; /* outlive the store */
    size_t n_layers;
    const file_handle *files;
    size_t n_files;
} expert_sources;

/* The experts' own bytes. */
size_t experts_routed_bytes(const expert_sources *sources);

/* Fills in what either way of holding them would take. */
void experts_cost(const expert_sources *sources, plan_input *input);

weir_status experts_open(expert_store **out, const expert_sources *sources, const store_plan *plan,
                         resident_loader *loader, weir_error *why);
void experts_close(expert_store *store);

/* Expert e's rows are choices[starts[e]] to choices[starts[e + 1] - 1], of the pass's n_rows. */
void experts_begin(expert_store *store, size_t layer, const size_t *starts,
                   const backend_choice *choices, size_t n_rows);

/* Takes back the last list, whose ops must have finished, and gives the next. The round is over
 * when the list is empty, or at a failure. */
weir_status experts_next(expert_store *store, const backend_expert **list, size_t *count,
                         weir_error *why);

/* Ends a round early. */
void experts_abandon(expert_store *store);

typedef struct {
    uint64_t lookups, hits, disk_bytes;
} expert_counts;

expert_counts experts_counts(const expert_store *store);
