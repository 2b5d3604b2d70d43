/* Lays a pass out in one block of the back end's memory and one of the host's. */
#include "base/size.h"
#include "model/blocks.h"

typedef struct {
    model_pass *pass; /* whose blocks are NULL while only measuring */
    size_t device_bytes, host_bytes;
} layout;

static backend_ref on_device(layout *at, size_t count, size_t size)
{
    const backend_ref ref = {at->pass->device_block, at->device_bytes};
    at->device_bytes += size_round_up(count * size, MEM_ALIGNMENT);
    return ref;
}

static void *on_host(layout *at, size_t count, size_t size)
{
    void *piece = at->pass->host_block ? at->pass->host_block + at->host_bytes : NULL;
    at->host_bytes += size_round_up(count * size, MEM_ALIGNMENT);
    return piece;
}

static layout lay_out(model_pass *pass, const model_spec *spec)
{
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
    for (const layer_spec *layer = spec->layers; layer < spec->layers + spec->n_layers; layer++) {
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

    /* The logits come when the layers are done, so they take the heads' place. */
    layout after_layers = at;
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
    at.device_bytes = size_max(at.device_bytes, after_layers.device_bytes);

    pass->batch = on_host(&at, n, sizeof(model_row));
    pass->host_rows = on_host(&at, 2 * n, sizeof(backend_row));
    pass->host_wanted = on_host(&at, n, sizeof(int32_t));
    pass->host_inputs = on_host(&at, PASS_INPUT_ROWS * (hidden + rotary_dim), sizeof(float));
    pass->embedding_row = on_host(&at, hidden, sizeof(float));
    pass->by_row = on_host(&at, n * n_chosen, sizeof(backend_choice));
    pass->by_expert = on_host(&at, n * n_chosen, sizeof(backend_choice));
    pass->expert_starts = on_host(&at, n_experts + 1, sizeof(size_t));
    pass->batch_experts = on_host(&at, n_experts, sizeof(backend_expert));
    pass->host_logits = on_host(&at, spec->vocabulary, sizeof(float));
    return at;
}

size_t pass_bytes(const model_spec *spec, size_t capacity, size_t slice)
{
    model_pass pass = {.capacity = capacity, .slice_capacity = slice};
    const layout size = lay_out(&pass, spec);
    return mem_cost(sizeof pass) + mem_cost(size.device_bytes) + mem_cost(size.host_bytes);
}

weir_status pass_open(model_pass **out, const model_decoder *decoder, size_t capacity,
                      weir_error *why)
{
    model_pass *pass = mem_alloc(decoder->budget, 1, sizeof *pass);
    if (!pass)
        return status_no_memory(why, "a forward pass");
    *pass = (model_pass){.decoder = decoder,
                         .device = decoder->device,
                         .capacity = capacity,
                         .slice_capacity = pass_slice(decoder),
                         .slice = pass_slice(decoder)};
    const layout size = lay_out(pass, &decoder->spec);
    pass->device_block = pass->device->ops->allocate(pass->device, size.device_bytes);
    pass->host_block = mem_alloc(decoder->budget, size.host_bytes, 1);
    if (!pass->device_block || !pass->host_block) {
        pass_close(pass);
        return status_no_memory(why, "a forward pass");
    }
    lay_out(pass, &decoder->spec);
    *out = pass;
    return WEIR_OK;
}

void pass_close(model_pass *pass)
{
    if (!pass)
        return;
    pass->device->ops->release(pass->device, pass->device_block);
    mem_free(pass->host_block);
    mem_free(pass);
}
