/* The one decoder. It is bound to a checkpoint from headers alone, planned for, and then loaded. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "model/spec.h"
#include "store/experts.h"

/* The most rows that attention and a dense FFN (on the host and on a device), the head and a guess
 * at routing take at a time. */
enum {
    DECODER_SLICE = 512,
    DECODER_DEVICE_SLICE = 2048,
    DECODER_LOGIT_ROWS = 24,
    DECODER_GUESS_ROWS = 128
};

/* The host runs the first layers. A device, if there is one, runs the rest and the head. */
typedef enum { SIDE_HOST, SIDE_DEVICE, SIDE_COUNT } model_side;

typedef struct {
    backend_matrix qkv, gate, step, beta;
    backend_ref taps, rates, step_bias, norm;
} deltanet_weights;

typedef struct {
    backend_matrix q_down, down;
    backend_ref q_down_norm, norm;
    backend_matrix kv; /* of every head, or if it has no rows, the next two */
    backend_matrix keys, values;
    backend_matrix index_q, index_k, index_weights;
    backend_ref index_norm, index_bias;
} latent_weights;

typedef struct {
    backend_ref attention_norm, q_norm, k_norm, ffn_norm;
    backend_ref attention_output_norm, ffn_output_norm, router_bias;
    backend_matrix q, k, v;
    latent_weights latent;  /* in place of k and v, in a latent layer */
    deltanet_weights delta; /* in place of all three, in a recurrent layer */
    backend_matrix output, shared_gate;
    backend_ffn ffn; /* of a dense layer, or a routed one's shared expert */
    backend_matrix router;
    size_t row_work;   /* of all these, as decoder_matrix_work counts it */
    size_t first_item; /* the decoder's items are the ends', and then each layer's */
} layer_weights;

/* The MTP head predicts the token after next from a hidden row and the next token. Its layer's
 * weights are layers[n_layers]. */
typedef struct {
    weir_status status; /* of binding it */
    weir_error why;
    backend_ref embedding_norm, hidden_norm, final_norm;
    backend_matrix join; /* of the two normed inputs, the embedding first */
    size_t end_item;
} mtp_weights;

/* Roughly what a product with one row costs, in int8 multiplications. */
enum { DECODER_FLOAT_WORK = 3 };
static inline size_t decoder_matrix_work(const store_matrix *matrix)
{
    return matrix->rows * matrix->columns *
           (matrix->format && matrix->format->widen ? DECODER_FLOAT_WORK : 1);
}

/* For the self-check: is shown the experts of each row that wants logits, in each routed layer. */
typedef struct {
    void (*see)(void *context, size_t layer, size_t position, const backend_choice *choices,
                size_t count); /* may be NULL */
    void *context;
} routing_observer;

typedef struct {
    mem_budget *budget;
    const checkpoint *source; /* outlives the decoder */
    model_spec spec;

    /* Bound. The references in the weights are filled in by loading. */
    store_matrix embedding; /* stays on disk: a pass reads the rows that it needs */
    layer_weights *layers;
    backend_ref final_norm;
    backend_matrix head;
    mtp_weights mtp;
    store_layer *routed; /* [layer] */
    resident_item *items;
    size_t n_items, item_capacity;
    float frequencies[SPEC_MAX_HEAD_DIM / 2];

    /* Planned. */
    size_t draft_rows;          /* the most that one pass verifies, or 0 */
    bool quantised_pages;       /* of plain attention */
    backend *sides[SIDE_COUNT]; /* outlive the decoder; the device may be NULL */
    bool device_widens;         /* as in plugin_facts */
    size_t n_host_layers;
    size_t n_threads;
    store_plan plan;
    expert_device device_experts;
    /* For tests, if not 0. */
    size_t send_from_rows; /* from which an expert goes to the device */
    double link_rate;      /* in place of the measured one */

    /* Loaded. */
    backend_buffer *ends, *weights[SIDE_COUNT];
    expert_store *experts;
    routing_observer observer;
} model_decoder;

/* Describes the model and finds each of its tensors, checking formats and shapes. */
weir_status decoder_open(model_decoder **out, mem_budget *budget, const checkpoint *source,
                         weir_error *why);
void decoder_close(model_decoder *decoder);

/* Has loading pack the large float matrices of the dense part into a format that can `pack`. */
void decoder_pack_resident(model_decoder *decoder, const format *target);

/* Gives the host the first so many layers. If the device widens, this decides the format of each of
 * its matrices. */
void decoder_place(model_decoder *decoder, size_t n_host_layers);

/* The device's layers whose routed experts all run on the CPU, an MTP head in use included. */
size_t decoder_count_host_expert_layers(const model_decoder *decoder);

/* Each refuses a matrix that the device cannot multiply as it would be held. */
weir_status decoder_check_resident(const model_decoder *decoder, weir_error *why);
weir_status decoder_check_experts(const model_decoder *decoder, size_t layer, weir_error *why);

/* Takes the MTP head into the plan, or leaves it out, as at first. It must have bound. */
void decoder_use_mtp(model_decoder *decoder, bool used);

/* For n_layers, that of the head and the MTP head. */
static inline model_side decoder_side_of(const model_decoder *decoder, size_t layer)
{
    return decoder->sides[SIDE_DEVICE] && layer >= decoder->n_host_layers ? SIDE_DEVICE : SIDE_HOST;
}

/* Whether the device may compute any of the layer's routed experts, even if the host runs it. */
static inline bool decoder_sends_experts(const model_decoder *decoder, size_t layer)
{
    return decoder->device_experts.backend &&
           store_layer_sends(&decoder->routed[layer], layer >= decoder->n_host_layers);
}

static inline bool decoder_uses(const model_decoder *decoder, model_side side)
{
    return side == decoder_side_of(decoder, 0) ||
           side == decoder_side_of(decoder, decoder->spec.n_layers);
}

static inline size_t decoder_slice(model_side side, size_t chunk)
{
    return size_min(chunk, side == SIDE_HOST ? DECODER_SLICE : DECODER_DEVICE_SLICE);
}

/* The most that a buffer takes of that side's memory. */
static inline size_t decoder_buffer_cost(model_side side, size_t bytes)
{
    return side == SIDE_HOST ? mem_cost(bytes) : size_round_up(bytes, 256);
}

/* Zeroed, or NULL. On a device, expert slots give way to it. */
backend_buffer *decoder_allocate(const model_decoder *decoder, model_side side, size_t bytes);

/* Waits for all that is queued on either side. */
weir_status decoder_finish(const model_decoder *decoder, weir_error *why);

size_t decoder_resident_bytes(const model_decoder *decoder);
size_t decoder_resident_bytes_on(const model_decoder *decoder, model_side side);
expert_sources decoder_expert_sources(const model_decoder *decoder);

/* Fills in what the model would take of the host, once its layers have been placed. */
void decoder_cost(const model_decoder *decoder, plan_input *input);

/* Scratch, one pass, its drafts and one full sequence. */
size_t decoder_working_bytes(const model_decoder *decoder, model_side side, size_t context,
                             size_t chunk);

/* Gives each back end its scratch, as loading does for the plan. */
weir_status decoder_reserve(const model_decoder *decoder, size_t context, size_t chunk,
                            weir_error *why);

weir_status decoder_load(model_decoder *decoder, const expert_options *options,
                         resident_loader *loader, weir_error *why);

/* bind.c */
weir_status decoder_bind(model_decoder *decoder, weir_error *why);
