/* Lays a pass out in one block of each side's memory, and one for the host's own use. */
#include "base/size.h"
#include "model/tree.h"

typedef struct {
    model_pass *pass; /* whose blocks are NULL while only measuring */
    size_t bytes;
} layout;

static backend_ref on_device(layout *at, size_t count, size_t size)
{
    const backend_ref ref = {at->pass->blocks[at->pass->side], at->bytes};
    at->bytes += size_round_up(count * size, MEM_ALIGNMENT);
    return ref;
}

static void *on_host(layout *at, size_t count, size_t size)
{
    void *piece = at->pass->host_block ? at->pass->host_block + at->bytes : NULL;
    at->bytes += size_round_up(count * size, MEM_ALIGNMENT);
    return piece;
}

static size_t lay_out_side(model_pass *pass, model_side side, size_t chunk)
{
    const model_spec *spec = &pass->decoder->spec;
    pass->side = side;
    pass->device = pass->decoder->sides[side];
    pass->slice = pass->slice_capacity = decoder_slice(side, chunk);
    /* A recurrent layer keeps its gates in q, and its steps and betas in k and v. */
    size_t kv_width = spec->deltanet.n_value_heads, q_width = kv_width * spec->deltanet.value_dim;
    size_t wide_width = deltanet_channels(&spec->deltanet), n_experts = 0, n_chosen = 0;
    bool has_branch = false;
    /* A latent layer keeps its absorbed queries in wide, its latents in v, and in k the queries'
     * bottleneck. */
    const backend_latent *latent = &spec->latent;
    const backend_indexer *indexer = &spec->indexer;
    if (latent->n_heads) {
        q_width =
            size_max(q_width, latent->n_heads * size_max(latent->plain_dim + latent->rotary_dim,
                                                         latent->value_dim));
        kv_width =
            size_max(kv_width, size_max(spec->query_rank, latent->rank + latent->rotary_dim));
        wide_width = size_max(wide_width, latent->n_heads * latent->rank);
    }
    for (const layer_spec *layer = spec->layers; layer < spec->layers + spec_layers_in_use(spec);
         layer++) {
        q_width = size_max(q_width, layer->heads.n_heads * layer->heads.head_dim);
        kv_width = size_max(kv_width, layer->heads.n_kv_heads * layer->heads.head_dim);
        n_experts = size_max(n_experts, layer->n_experts);
        n_chosen = size_max(n_chosen, layer->n_chosen);
        has_branch |= layer->output_norms || layer->gated_shared;
        wide_width = size_max(wide_width, layer->gated ? 2 * q_width : 0);
    }
    const size_t n = pass->capacity, slice = pass->slice_capacity;
    const size_t hidden = spec->hidden, rotary_dim = spec->rope.dim;
    layout at = {.pass = pass};
    pass->residual = on_device(&at, n * hidden, sizeof(float));
    pass->normed = on_device(&at, n * hidden, sizeof(float));
    pass->branch = on_device(&at, has_branch ? n * hidden : 0, sizeof(float));
    pass->rows = on_device(&at, 2 * n, sizeof(backend_row));
    pass->wanted = on_device(&at, n, sizeof(int32_t));
    pass->angles = on_device(&at, n * rotary_dim, sizeof(float));
    pass->scores = on_device(&at, n * n_experts, sizeof(float));
    pass->choices = on_device(&at, n * n_chosen, sizeof(backend_choice));
    const size_t n_guessed = n_experts ? size_min(slice, DECODER_GUESS_ROWS) : 0;
    pass->guess_normed = on_device(&at, n_guessed * hidden, sizeof(float));
    pass->guess_choices = on_device(&at, n_guessed * n_chosen, sizeof(backend_choice));
    pass->lists = on_device(&at, n * indexer->top_k, sizeof(int32_t));
    pass->sums = on_device(&at, n_experts ? n * hidden : 0, sizeof(int64_t));

    /* What comes before the layers or after them takes the heads' place. */
    layout before_layers = at, after_layers = at;
    const size_t n_joined = spec->uses_mtp ? slice : 0;
    pass->joined = on_device(&before_layers, n_joined * 2 * hidden, sizeof(float));
    pass->pairs = on_device(&before_layers, n_joined * 2, sizeof(int32_t));
    pass->logits = on_device(&after_layers, size_min(slice, DECODER_LOGIT_ROWS) * spec->vocabulary,
                             sizeof(float));
    pass->q = on_device(&at, slice * q_width, sizeof(float));
    pass->k = on_device(&at, slice * kv_width, sizeof(float));
    pass->v = on_device(&at, slice * kv_width, sizeof(float));
    pass->wide = on_device(&at, slice * wide_width, sizeof(float));
    pass->mixed = on_device(&at, slice * q_width, sizeof(float));
    pass->index_q = on_device(&at, slice * indexer->n_heads * indexer->head_dim, sizeof(float));
    pass->index_k = on_device(&at, slice * indexer->head_dim, sizeof(float));
    pass->index_weights = on_device(&at, slice * indexer->n_heads, sizeof(float));
    return size_max(at.bytes, size_max(before_layers.bytes, after_layers.bytes));
}

static size_t lay_out_host(model_pass *pass, size_t chunk)
{
    const model_spec *spec = &pass->decoder->spec;
    const bool has_device = pass->decoder->sides[SIDE_DEVICE];
    size_t n_experts = 0, n_chosen = 0;
    for (const layer_spec *layer = spec->layers; layer < spec->layers + spec->n_layers; layer++) {
        n_experts = size_max(n_experts, layer->n_experts);
        n_chosen = size_max(n_chosen, layer->n_chosen);
    }
    const size_t n = pass->capacity, hidden = spec->hidden, rotary_dim = spec->rope.dim;
    layout at = {.pass = pass};
    pass->batch = on_host(&at, n, sizeof(model_row));
    pass->host_rows = on_host(&at, (1 + has_device) * 2 * n, sizeof(backend_row));
    pass->host_wanted = on_host(&at, n, sizeof(int32_t));
    pass->host_pairs = on_host(&at, spec->uses_mtp ? 2 * n : 0, sizeof(int32_t));
    pass->host_inputs = on_host(&at, PASS_INPUT_ROWS * (hidden + rotary_dim), sizeof(float));
    pass->embedding_row = on_host(&at, hidden, sizeof(float));
    pass->by_row = on_host(&at, n * n_chosen, sizeof(backend_choice));
    pass->guessed =
        on_host(&at, size_min(n, DECODER_GUESS_ROWS) * n_chosen, sizeof(backend_choice));
    pass->by_expert = on_host(&at, n * n_chosen, sizeof(backend_choice));
    pass->expert_starts = on_host(&at, n_experts + 1, sizeof(size_t));
    pass->batch_experts = on_host(&at, n_experts, sizeof(backend_expert));
    pass->host_logits = on_host(&at, spec->vocabulary, sizeof(float));
    /* A pass with more rows has so many for each expert that the device takes all that it may. */
    const size_t n_shared = decoder_count_host_expert_layers(pass->decoder)
                                ? n
                                : size_min(n, decoder_slice(SIDE_HOST, chunk));
    pass->shared_capacity = has_device && n_experts ? n_shared : 0;
    pass->shared_normed = on_host(&at, pass->shared_capacity * hidden, sizeof(float));
    pass->shared_sums = on_host(&at, pass->shared_capacity * hidden, sizeof(int64_t));
    return at.bytes;
}

void pass_enter(model_pass *pass, model_side side)
{
    lay_out_side(pass, side, pass->decoder->plan.chunk);
}

size_t pass_bytes(const model_decoder *decoder, model_side side, size_t capacity, size_t chunk)
{
    model_pass pass = {.decoder = decoder, .capacity = capacity};
    return (decoder_uses(decoder, side)
                ? decoder_buffer_cost(side, lay_out_side(&pass, side, chunk))
                : 0) +
           (side == SIDE_HOST ? mem_cost(sizeof pass) + mem_cost(lay_out_host(&pass, chunk)) : 0);
}

static weir_status make_blocks(model_pass *pass, weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    const size_t chunk = decoder->plan.chunk, host_bytes = lay_out_host(pass, chunk);
    const bool pins = decoder->sides[SIDE_DEVICE];
    pass->host_block = mem_alloc_pages(decoder->budget, host_bytes);
    if (!pass->host_block)
        return status_no_memory(why, "a forward pass");
    lay_out_host(pass, chunk);
    for (model_side side = 0; side < SIDE_COUNT && decoder->sides[side]; side++) {
        backend *owner = decoder->sides[side];
        if (pins &&
            !(pass->host_block_pins[side] = owner->ops->pin(owner, pass->host_block, host_bytes)))
            return backend_finish(owner, why) == WEIR_IO
                       ? WEIR_IO
                       : status_fail(why, WEIR_NO_MEMORY,
                                     "the GPU's driver refused to pin %s of memory; close other "
                                     "programs, or use --device cpu",
                                     size_format(host_bytes).text);
        if (decoder_uses(decoder, side) && !(pass->blocks[side] = decoder_allocate(
                                                 decoder, side, lay_out_side(pass, side, chunk))))
            return backend_no_memory(owner, why, "a forward pass");
    }
    pass_enter(pass, decoder_side_of(decoder, 0));
    return WEIR_OK;
}

weir_status pass_open(model_pass **out, const model_decoder *decoder, size_t capacity,
                      weir_error *why)
{
    model_pass *pass = mem_alloc(decoder->budget, 1, sizeof *pass);
    if (!pass)
        return status_no_memory(why, "a forward pass");
    *pass = (model_pass){.decoder = decoder, .capacity = capacity};
    const weir_status status = make_blocks(pass, why);
    if (status == WEIR_OK)
        *out = pass;
    else
        pass_close(pass);
    return status;
}

weir_status pass_allow_drafts(model_pass *pass, weir_error *why)
{
    return tree_open(&pass->tree, pass->decoder, why);
}

void pass_close(model_pass *pass)
{
    if (!pass)
        return;
    for (model_side side = 0; side < SIDE_COUNT && pass->decoder->sides[side]; side++) {
        backend *owner = pass->decoder->sides[side];
        owner->ops->release(owner, pass->blocks[side]);
        if (pass->host_block_pins[side])
            owner->ops->unpin(owner, pass->host_block_pins[side]);
    }
    tree_close(pass->tree);
    mem_free(pass->host_block);
    mem_free(pass);
}
