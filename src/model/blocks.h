/* A pass's memory, and the blocks that a layer is made of. */
#pragma once

#include "model/pass.h"

enum { PASS_INPUT_ROWS = 32 }; /* that the host stages at a time */

typedef struct draft_tree draft_tree;

struct model_pass {
    const model_decoder *decoder;
    model_side side; /* that runs the present layer, and whose memory the references below name */
    backend *device; /* that side's */
    size_t capacity, slice_capacity;
    pass_watcher watcher;
    bool cancelled;      /* after which the blocks do no more */
    weir_status failure; /* if a wait cancelled it, with the next */
    weir_error why;
    size_t slice; /* rows that this layer takes at a time */

    size_t n_rows, n_wanted; /* in the batch; of those, wanting logits */
    size_t n_positions;      /* that any row sees, at most */
    size_t n_leaves;         /* the last so many rows */
    size_t n_finishing;      /* rows that go through the whole last layer: all, or the wanted */
    size_t n_scored;         /* logits in a row */
    bool is_draft;
    draft_tree *tree; /* or NULL */
    size_t next_layer, end_layer;
    double
        layer_done; /* of that layer, roughly: a half for its mixer, and a half for its experts */
    /* The rows still being computed: all, until the last layer keeps only the wanted ones. */
    size_t n_active;
    backend_ref active_rows;

    backend_buffer *blocks[SIDE_COUNT];
    backend_ref residual;       /* [capacity][hidden] */
    backend_ref normed;         /* the same, just after it; at the end, the hidden rows */
    backend_ref branch;         /* the same, if any layer norms or gates a branch */
    backend_ref rows;           /* backend_row [2][capacity]: all rows, then the wanted ones */
    backend_ref wanted;         /* int32 [capacity] */
    backend_ref angles;         /* [capacity][rope.dim] */
    backend_ref q, k, v, mixed; /* [slice][heads][head_dim] */
    backend_ref wide;           /* [slice]: Q with its gates, or a recurrent layer's channels */
    backend_ref index_q, index_k, index_weights; /* [slice] */
    backend_ref lists;   /* int32 [capacity][top_k], which outlive their layer */
    backend_ref scores;  /* [capacity][n_experts] */
    backend_ref choices; /* backend_choice [capacity][n_chosen] */
    backend_ref guess_normed, guess_choices; /* as normed and choices, for the next layer */
    backend_ref sums;                        /* int64 [capacity * hidden]; zero between layers */
    backend_ref logits;                      /* [DECODER_LOGIT_ROWS][vocabulary] */
    backend_ref joined;                      /* [slice][2 * hidden]: the MTP head's inputs */
    backend_ref pairs; /* int32 [slice][2]: where those lie, in rows from `residual` */

    uint8_t *host_block;
    backend_buffer *host_block_pins[SIDE_COUNT]; /* only with a device */
    model_row *batch;                            /* [capacity] */
    backend_row *host_rows;                      /* [side][2][capacity] */
    int32_t *host_wanted, *host_pairs;
    float *host_inputs;            /* embeddings, then angles, of PASS_INPUT_ROWS */
    uint8_t *embedding_row;        /* as stored */
    backend_choice *by_row;        /* [row][n_chosen] of experts */
    backend_choice *guessed;       /* as by_row, for the next layer */
    backend_choice *by_expert;     /* the same pairs, as rows */
    size_t *expert_starts;         /* [n_experts + 1], into by_expert */
    backend_expert *batch_experts; /* [n_experts] */
    float *host_logits;            /* [vocabulary] */
    /* For the CPU's share of a device's round, as normed and sums. */
    size_t shared_capacity; /* rows */
    float *shared_normed;
    int64_t *shared_sums;
};

/* Lays the references out in a side's memory. */
void pass_enter(model_pass *pass, model_side side);

/* How a side's ops reach part of the host block. */
static inline backend_ref pass_pinned(const model_pass *pass, model_side side, const void *host)
{
    return (backend_ref){pass->host_block_pins[side],
                         (size_t)((const uint8_t *)host - pass->host_block)};
}

static inline backend_ref pass_row(backend_ref matrix, size_t row, size_t width)
{
    return backend_at(matrix, row * width * sizeof(float));
}

/* pass_inputs.c. Gives each row its first residual, and its RoPE angles. */
weir_status pass_load_inputs(model_pass *pass, weir_error *why);
weir_status pass_load_mtp_inputs(model_pass *pass, weir_error *why);

/* Waits for what is queued. A failure cancels the pass, which then reports it. */
bool block_finish(model_pass *pass);

/* Waits for what is queued, and asks the watcher. */
bool block_goes_on(model_pass *pass);

/* Copies to `side` from the other one, and waits for both. */
weir_status block_hand_over(model_pass *pass, model_side side, backend_ref to, backend_ref from,
                            size_t bytes, weir_error *why);

/* As decoder_matrix_work counts it: the most to queue on a side between two such calls. */
size_t block_step_work(const model_pass *pass, model_side side);

/* Chooses the layer's slice, shorter where its rows are so costly that a whole one would take long.
 */
void block_choose_slice(model_pass *pass, size_t layer);

/* The rows in the slice from `first`. 0 at the end, or if the pass has been cancelled. */
size_t block_slice_from(model_pass *pass, size_t first);

/* Norms residual rows [first, first + count) into the start of `normed`. */
void block_norm(model_pass *pass, backend_ref weight, size_t first, size_t count);

/* Where a branch's result goes: onto the residual, or into `branch` to be normed first. */
typedef struct {
    backend_ref rows;
    bool accumulate;
} branch_target;

branch_target block_target(const model_pass *pass, size_t layer);

/* If there is a weight, norms `branch` and adds it to the residual. */
void block_add_normed_branch(model_pass *pass, backend_ref weight);

/* Sends a mixer's results for active rows [first, first + count) through the output matrix. */
void block_project_output(model_pass *pass, size_t layer, backend_ref in, size_t first,
                          size_t count);

static inline size_t block_first_page(const model_pass *pass, size_t layer)
{
    return layer * state_pages_for(pass->decoder->plan.context);
}

static inline backend_ref block_rows_from(const model_pass *pass, size_t first)
{
    return backend_at(pass->active_rows, first * sizeof(backend_row));
}

/* Each works on the active rows, and adds its result to the residual. */
void block_attention(model_pass *pass, size_t layer);
void block_latent_attention(model_pass *pass, size_t layer);
void block_deltanet(model_pass *pass, size_t layer);
void block_dense_ffn(model_pass *pass, size_t layer);
weir_status block_routed_ffn(model_pass *pass, size_t layer, weir_error *why);

/* What the recurrence takes of each row, as in op_deltanet. */
typedef struct {
    backend_ref qkv, steps, betas, gates;
} recurrence_rows;

void block_recur(model_pass *pass, size_t layer, recurrence_rows in, size_t first, size_t count);

/* Whether the CPU may compute any of the experts in a round that the device runs. */
static inline bool block_shares_experts(const model_pass *pass, size_t layer)
{
    return pass->n_active <= pass->shared_capacity &&
           pass->decoder->routed[layer].side != EXPERTS_ON_DEVICE;
}

/* block_experts.c. Opens the round of the choices in by_row, which it groups into by_expert. */
void block_begin_round(model_pass *pass, size_t layer);
/* Whether the open round, of a host's layer, would be over sooner if the device ran it. */
bool block_device_pays(const model_pass *pass, size_t layer);
/* Computes the round's experts as they come, into `sums` or, for the CPU's share of a device's
 * round, `shared_sums`, and then says so. */
weir_status block_run_round(model_pass *pass, size_t layer, bool *has_shared, weir_error *why);
/* Computes those that a device holds. */
void block_run_held_experts(model_pass *pass, size_t layer);

/* Only store what later rows need of the active ones. */
void block_store_keys(model_pass *pass, size_t layer);
void block_store_latents(model_pass *pass, size_t layer);
