/* Where the decoder gets its routed experts: resident, or streamed through the cache. A thread of
 * the store's own does the reading, and gives memory back when the machine runs short.
 *
 * A round serves one layer of one pass. It hands out the experts that are in memory first, while
 * the rest are being read, and then each of those as it lands. No expert is read twice in a round.
 */
#pragma once

#include "store/plan.h"
#include "store/resident.h"

typedef struct expert_store expert_store;

typedef struct {
    store_layers layers; /* what they point to outlives the store */
    const file_handle *files;
    size_t n_files;
} expert_sources;

/* The experts' own bytes. */
size_t experts_routed_bytes(const expert_sources *sources);

/* Fills in what either way of holding them would take. */
void experts_cost(const expert_sources *sources, plan_input *input);

typedef enum { GUESS_IF_IT_PAYS, GUESS_ALWAYS, GUESS_NEVER } guess_policy;

typedef struct {
    backend *backend; /* NULL if no device runs routed experts */
    size_t first_layer;
    size_t bytes, most_held_bytes, lasting_bytes; /* as in tier_options */
    size_t n_sender_slots;                        /* in each set */
    bool restless;                                /* as in tier_options */
} expert_device;

typedef struct {
    backend *host;
    expert_device device;
    const char *const *mirrors;
    size_t n_mirrors;
    const char *history_folder;      /* or NULL */
    size_t headroom;                 /* bytes to leave available to other programs */
    size_t (*available_bytes)(void); /* to any program, now */
    guess_policy guessing;
} expert_options;

/* The store becomes the budget's `reclaim`: idle slots give way to any other allocation. */
weir_status experts_open(expert_store **out, const expert_sources *sources, const store_plan *plan,
                         const expert_options *options, resident_loader *loader, weir_error *why);
/* Ends the reading thread, which saves the history. Only notices and closing may follow. */
void experts_stop(expert_store *store);
void experts_close(expert_store *store);

/* Expert e's rows are choices[starts[e]] to choices[starts[e + 1] - 1], of the pass's n_rows.
 * `starts` must last the round. */
void experts_begin(expert_store *store, size_t layer, const size_t *starts,
                   const backend_choice *choices, size_t n_rows);

/* During a round: whether to guess at a later layer's choices, and those, [n_rows][n_chosen]. */
bool experts_want_guess(expert_store *store, size_t layer);
void experts_guess(expert_store *store, size_t layer, const backend_choice *choices, size_t n_rows,
                   size_t n_chosen);

/* Takes back the last list, whose ops must have finished, and gives the next. The round is over
 * when the list is empty, or at a failure. A NULL list means that none has landed yet: ask again.
 */
weir_status experts_next(expert_store *store, const backend_expert **list, size_t *count,
                         weir_error *why);

/* Ends a round early, if there is one. */
void experts_abandon(expert_store *store);

/* ---- With a device. Rounds leave out the experts that it holds. ---- */

/* Fills in the slots of a layer, and their layout. */
void experts_describe_slots(const expert_store *store, size_t layer, op_slot_experts *op);
size_t experts_count_on_device(const expert_store *store, size_t layer);

/* A layer that is whole on the device has no round, so its hits are counted this way. */
void experts_count_unseen(expert_store *store, size_t n_lookups);

/* Bytes a second to the device. */
double experts_link_rate(const expert_store *store);

/* Queues `op` for the experts of the last list that have `least_rows` or more, or that have earned
 * a slot on the device. Leaves the others in the list, and their number in *count. */
weir_status experts_send(expert_store *store, const op_slot_experts *op, size_t least_rows,
                         size_t *count, weir_error *why);

/* Between passes. Both take a NULL store. The first is false if no slot is left to free. */
bool experts_give_way_on_device(expert_store *store);
void experts_grow_back_on_device(expert_store *store);

/* ---- Accounts ---- */

/* What allocations could take now, if every slot gave way. */
size_t experts_bytes_to_spare(expert_store *store);

/* The next warning, or NULL. */
const char *experts_take_notice(expert_store *store);

typedef struct {
    uint64_t lookups, hits;             /* an expert that a guess fetched is a miss */
    uint64_t device_hits, device_bytes; /* of the hits; and held there now */
    uint64_t disk_bytes;
    uint64_t prefetched_bytes; /* of those, for wrong guesses and for warming */
    uint64_t held_bytes;       /* by slots and resident experts, now */
    double disk_seconds;       /* with a read in flight */
    double waited_seconds;     /* for one, with nothing to compute */
} expert_counts;

expert_counts experts_counts(expert_store *store);

/* Fills in states[id], for every id. */
void experts_map(expert_store *store, weir_expert_state *states);
