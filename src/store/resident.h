/* Loads the weights that stay in memory into one buffer, on all threads, through the page cache. */
#pragma once

#include "base/team.h"
#include "store/matrix.h"

typedef enum { VALUES_AS_STORED, VALUES_PLUS_ONE, VALUES_NEGATIVE_EXP } resident_values;

typedef struct {
    store_matrix source; /* a vector is one column */
    /* If not 0, the file interleaves the two halves of each head of this many rows. */
    size_t interleaved_head;
    bool to_f32;              /* a vector, which ops take as f32 */
    resident_values values;   /* of such a vector */
    backend_matrix *matrix;   /* its description, unless it is a vector or a scale plane */
    bool keeps_bits;          /* a matrix that is never packed, and is widened only to F32 */
    const format *packed_as;  /* or NULL to keep the file's format */
    const format *widened_as; /* BF16 or F32, with its scales and rotation folded in; or NULL */
    bool is_folded;           /* the scale plane of such a matrix, which is not kept */
    backend_ref *out;         /* receives its place */
} resident_item;

typedef struct {
    thread_team *team;
    mem_budget *budget;
    weir_progress progress; /* may be NULL */
    void *progress_context;
    uint64_t done, total; /* bytes of the files, for the progress */
} resident_loader;

/* Describes the item as it will be held, with no place yet. */
backend_matrix resident_describe(const resident_item *item);

/* What the item takes of the buffer. */
size_t resident_bytes(const resident_item *item);

/* What loading one of its rows takes. */
size_t resident_row_bytes(const resident_item *item);

/* What loading takes from the budget meanwhile, when no row takes more than `row_bytes`. */
size_t resident_staging_bytes(size_t n_threads, size_t row_bytes);

/* *buffer is the caller's to release, after a failure too. */
weir_status resident_load(resident_loader *loader, backend *device, const resident_item *items,
                          size_t n_items, backend_buffer **buffer, weir_error *why);

/* The same for items that have their places already. */
weir_status resident_fill(resident_loader *loader, backend *device, const resident_item *items,
                          size_t n_items, weir_error *why);

/* Reads a layer's experts as the file has them, each part to its place. An expert whose first part
 * has none is left out. */
typedef backend_ref expert_places[EXPERT_PARTS];
weir_status resident_fill_experts(resident_loader *loader, backend *device,
                                  const store_layer *layer, expert_places *places, weir_error *why);
