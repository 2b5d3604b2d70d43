/* The tensors that each block needs. */
#include "model/binder.h"
#include "model/rope.h"

static void keep_resident(binder *b, resident_item item, backend_ref *out)
{
    model_decoder *decoder = b->decoder;
    if (b->status != WEIR_OK)
        return;
    resident_item *items = mem_grow(decoder->budget, decoder->items, &decoder->item_capacity,
                                    decoder->n_items + 1, sizeof *items);
    if (!items) {
        b->status = status_no_memory(b->why, "the list of weights");
        return;
    }
    item.out = out;
    decoder->items = items;
    items[decoder->n_items++] = item;
}

static void bind_vector(binder *b, tensor_role role, size_t size, backend_ref *out)
{
    keep_resident(b, binder_locate(b, role, false, size, 0), out);
}

/* Small matrices whose outputs are choices or gates keep every bit. */
static bool may_be_packed(tensor_role role)
{
    return role != TENSOR_ROUTER && role != TENSOR_SHARED_GATE && role != TENSOR_DELTA_STEP &&
           role != TENSOR_DELTA_BETA && role != TENSOR_INDEX_WEIGHTS;
}

static void bind_matrix(binder *b, tensor_role role, size_t rows, size_t columns, bool bias,
                        backend_matrix *out)
{
    resident_item item = binder_locate(b, role, false, rows, columns);
    item.matrix = out;
    item.keeps_bits = !may_be_packed(role);
    *out = store_place_matrix(&item.source, (backend_ref){0});
    if (role != TENSOR_HEAD && role != TENSOR_EMBEDDING)
        b->decoder->layers[b->layer].row_work += decoder_matrix_work(&item.source);
    keep_resident(b, item, &out->weights);
    if (item.source.scales.format)
        keep_resident(b, (resident_item){.source = store_scale_plane(&item.source)},
                      &out->scales.values);
    if (bias)
        keep_resident(b, binder_locate(b, role, true, rows, 0), &out->bias);
}

static void bind_attention(binder *b, const layer_spec *layer, layer_weights *weights)
{
    const size_t hidden = b->decoder->spec.hidden, dim = layer->heads.head_dim;
    const size_t q_width = layer->heads.n_heads * dim, kv_width = layer->heads.n_kv_heads * dim;
    bind_matrix(b, TENSOR_Q, q_width * (1 + layer->gated), hidden, layer->qkv_bias, &weights->q);
    bind_matrix(b, TENSOR_K, kv_width, hidden, layer->qkv_bias, &weights->k);
    bind_matrix(b, TENSOR_V, kv_width, hidden, layer->qkv_bias, &weights->v);
    bind_matrix(b, TENSOR_ATTENTION_OUTPUT, hidden, q_width, layer->output_bias, &weights->output);
    if (layer->head_norms) {
        bind_vector(b, TENSOR_Q_NORM, dim, &weights->q_norm);
        bind_vector(b, TENSOR_K_NORM, dim, &weights->k_norm);
    }
}

static void bind_indexer(binder *b, latent_weights *out)
{
    const model_spec *spec = &b->decoder->spec;
    const size_t n_heads = spec->indexer.n_heads, dim = spec->indexer.head_dim;
    bind_matrix(b, TENSOR_INDEX_Q, n_heads * dim, spec->query_rank, false, &out->index_q);
    bind_matrix(b, TENSOR_INDEX_K, dim, spec->hidden, false, &out->index_k);
    bind_matrix(b, TENSOR_INDEX_WEIGHTS, n_heads, spec->hidden, false, &out->index_weights);
    bind_vector(b, TENSOR_INDEX_NORM, dim, &out->index_norm);
    keep_resident(b, binder_locate(b, TENSOR_INDEX_NORM, true, dim, 0), &out->index_bias);
}

static void bind_latent(binder *b, const layer_spec *layer, layer_weights *weights)
{
    const model_spec *spec = &b->decoder->spec;
    const backend_latent *shape = &spec->latent;
    const size_t hidden = spec->hidden, n_heads = shape->n_heads, rank = shape->rank;
    latent_weights *own = &weights->latent;
    if (spec->query_rank) {
        bind_matrix(b, TENSOR_Q_DOWN, spec->query_rank, hidden, false, &own->q_down);
        bind_vector(b, TENSOR_Q_DOWN_NORM, spec->query_rank, &own->q_down_norm);
    }
    bind_matrix(b, TENSOR_Q, n_heads * (shape->plain_dim + shape->rotary_dim),
                spec->query_rank ? spec->query_rank : hidden, false, &weights->q);
    bind_matrix(b, TENSOR_LATENT, rank + shape->rotary_dim, hidden, false, &own->down);
    bind_vector(b, TENSOR_LATENT_NORM, rank, &own->norm);
    if (binder_find(b, TENSOR_LATENT_K) && !binder_find(b, TENSOR_LATENT_KV)) {
        bind_matrix(b, TENSOR_LATENT_K, n_heads * rank, shape->plain_dim, false, &own->keys);
        bind_matrix(b, TENSOR_LATENT_V, n_heads * shape->value_dim, rank, false, &own->values);
    } else {
        bind_matrix(b, TENSOR_LATENT_KV, n_heads * (shape->plain_dim + shape->value_dim), rank,
                    false, &own->kv);
    }
    bind_matrix(b, TENSOR_ATTENTION_OUTPUT, hidden, n_heads * shape->value_dim, false,
                &weights->output);
    if (layer->index == INDEX_OWN)
        bind_indexer(b, own);
}

static void bind_deltanet(binder *b, layer_weights *weights)
{
    const backend_deltanet *shape = &b->decoder->spec.deltanet;
    const size_t hidden = b->decoder->spec.hidden, channels = deltanet_channels(shape);
    const size_t n_heads = shape->n_value_heads, width = n_heads * shape->value_dim;
    deltanet_weights *delta = &weights->delta;
    bind_matrix(b, TENSOR_DELTA_QKV, channels, hidden, false, &delta->qkv);
    bind_matrix(b, TENSOR_DELTA_GATE, width, hidden, false, &delta->gate);
    bind_matrix(b, TENSOR_DELTA_STEP, n_heads, hidden, false, &delta->step);
    bind_matrix(b, TENSOR_DELTA_BETA, n_heads, hidden, false, &delta->beta);
    bind_vector(b, TENSOR_DELTA_TAPS, channels * shape->n_taps, &delta->taps);
    bind_vector(b, TENSOR_DELTA_RATE, n_heads, &delta->rates);
    bind_vector(b, TENSOR_DELTA_STEP_BIAS, n_heads, &delta->step_bias);
    bind_vector(b, TENSOR_DELTA_NORM, shape->value_dim, &delta->norm);
    bind_matrix(b, TENSOR_DELTA_OUTPUT, hidden, width, false, &weights->output);
}

static bool stored_alike(const store_matrix *a, const store_matrix *b)
{
    return a->format == b->format && a->scales.format == b->scales.format &&
           a->scales.block_columns == b->scales.block_columns;
}

static void bind_experts(binder *b, const layer_spec *layer, store_layer *out)
{
    const size_t hidden = b->decoder->spec.hidden, width = layer->ffn_width;
    out->experts = mem_alloc(b->decoder->budget, layer->n_experts, sizeof *out->experts);
    out->n_experts = layer->n_experts;
    if (!out->experts && b->status == WEIR_OK)
        b->status = status_no_memory(b->why, "the list of experts");
    for (b->expert = 0; b->expert < layer->n_experts && b->status == WEIR_OK; b->expert++) {
        store_matrix *matrices = out->experts[b->expert].matrices;
        matrices[EXPERT_GATE] = binder_locate(b, TENSOR_EXPERT_GATE, false, width, hidden).source;
        matrices[EXPERT_UP] = binder_locate(b, TENSOR_EXPERT_UP, false, width, hidden).source;
        matrices[EXPERT_DOWN] = binder_locate(b, TENSOR_EXPERT_DOWN, false, hidden, width).source;
        for (size_t m = 0; m < EXPERT_MATRICES && b->status == WEIR_OK; m++)
            if (!stored_alike(&matrices[m], &out->experts[0].matrices[m]))
                b->status = status_fail(b->why, WEIR_UNSUPPORTED,
                                        "%s: experts 0 and %zu of layer %zu differ in format; "
                                        "Weir needs a layer's experts to be alike",
                                        b->decoder->source->path, b->expert, b->layer);
    }
}

static void bind_ffn(binder *b, const layer_spec *layer, layer_weights *weights)
{
    const size_t hidden = b->decoder->spec.hidden;
    const size_t width = layer->n_experts ? layer->shared_width : layer->ffn_width;
    bind_vector(b, TENSOR_FFN_NORM, hidden, &weights->ffn_norm);
    if (layer->output_norms) {
        bind_vector(b, TENSOR_ATTENTION_OUTPUT_NORM, hidden, &weights->attention_output_norm);
        bind_vector(b, TENSOR_FFN_OUTPUT_NORM, hidden, &weights->ffn_output_norm);
    }
    if (layer->n_experts) {
        bind_matrix(b, TENSOR_ROUTER, layer->n_experts, hidden, false, &weights->router);
        if (layer->router.kind != ROUTER_SOFTMAX)
            bind_vector(b, TENSOR_ROUTER_BIAS, layer->n_experts, &weights->router_bias);
        bind_experts(b, layer, &b->decoder->routed[b->layer]);
    }
    if (layer->gated_shared)
        bind_matrix(b, TENSOR_SHARED_GATE, 1, hidden, false, &weights->shared_gate);
    if (width == 0)
        return;
    bind_matrix(b, TENSOR_GATE, width, hidden, layer->ffn_bias, &weights->ffn.gate);
    bind_matrix(b, TENSOR_UP, width, hidden, layer->ffn_bias, &weights->ffn.up);
    bind_matrix(b, TENSOR_DOWN, hidden, width, layer->ffn_bias, &weights->ffn.down);
}

static void bind_rope(binder *b)
{
    model_decoder *decoder = b->decoder;
    const rope_spec *rope = &decoder->spec.rope;
    const size_t dim = rope->dim;
    float divisors[SPEC_MAX_HEAD_DIM / 2];
    if (rope->has_divisors) {
        const store_matrix found = binder_locate(b, TENSOR_ROPE_DIVISORS, false, dim / 2, 0).source;
        uint8_t bytes[sizeof divisors];
        if (b->status == WEIR_OK)
            b->status = file_read(found.extent.file, found.extent.offset, found.extent.bytes, bytes,
                                  b->why);
        if (b->status != WEIR_OK)
            return;
        format_decode(found.format, bytes, dim / 2, divisors);
        for (size_t i = 0; i < dim / 2; i++)
            if (!(divisors[i] >= 0.01f))
                b->status = status_fail(b->why, WEIR_BAD_FILE,
                                        "%s: a RoPE factor is %g; download the file again",
                                        found.extent.file->path, divisors[i]);
    }
    rope_frequencies(rope, rope->has_divisors ? divisors : NULL, decoder->frequencies);
}

static void bind_ends(binder *b)
{
    model_decoder *decoder = b->decoder;
    model_spec *spec = &decoder->spec;
    const checkpoint_tensor *embedding = binder_find(b, TENSOR_EMBEDDING);
    const uint64_t n_rows = embedding && embedding->n_dimensions > 1
                                ? embedding->shape[embedding->n_dimensions - 2]
                                : 1;
    if (!spec->vocabulary)
        spec->vocabulary = size_max(1, size_min(n_rows, SPEC_MAX_TOKENS));
    decoder->embedding =
        binder_locate(b, TENSOR_EMBEDDING, false, spec->vocabulary, spec->hidden).source;
    bind_vector(b, TENSOR_FINAL_NORM, spec->hidden, &decoder->final_norm);
    const bool tied = spec->tied_head && !binder_find(b, TENSOR_HEAD);
    bind_matrix(b, tied ? TENSOR_EMBEDDING : TENSOR_HEAD, spec->vocabulary, spec->hidden, false,
                &decoder->head);
}

static void bind_layer(binder *b)
{
    model_decoder *decoder = b->decoder;
    const layer_spec *layer = &decoder->spec.layers[b->layer];
    layer_weights *weights = &decoder->layers[b->layer];
    weights->first_item = decoder->n_items;
    bind_vector(b, TENSOR_ATTENTION_NORM, decoder->spec.hidden, &weights->attention_norm);
    if (layer->mixer == MIXER_DELTANET)
        bind_deltanet(b, weights);
    else if (layer->mixer == MIXER_LATENT)
        bind_latent(b, layer, weights);
    else
        bind_attention(b, layer, weights);
    bind_ffn(b, layer, weights);
}

/* Its layer is like the trunk's last, but neither recurs nor borrows another's indexer. */
static void bind_mtp(binder *b)
{
    model_decoder *decoder = b->decoder;
    const size_t hidden = decoder->spec.hidden;
    layer_spec *layer = &decoder->spec.layers[b->layer];
    *layer = layer[-1];
    layer->mixer = layer->mixer == MIXER_DELTANET ? MIXER_ATTENTION : layer->mixer;
    layer->index = layer->index == INDEX_SHARED ? INDEX_OWN : layer->index;
    if (!binder_find(b, TENSOR_MTP_JOIN))
        b->status = status_fail(b->why, WEIR_UNSUPPORTED, "%s: these files hold no MTP head",
                                decoder->source->path);
    bind_layer(b);
    bind_vector(b, TENSOR_MTP_EMBEDDING_NORM, hidden, &decoder->mtp.embedding_norm);
    bind_vector(b, TENSOR_MTP_HIDDEN_NORM, hidden, &decoder->mtp.hidden_norm);
    bind_matrix(b, TENSOR_MTP_JOIN, hidden, 2 * hidden, false, &decoder->mtp.join);
    bind_vector(b, TENSOR_MTP_FINAL_NORM, hidden, &decoder->mtp.final_norm);
}

/* The model runs without its head, so only a lack of memory fails the binding. */
static weir_status try_mtp(binder b, weir_error *why)
{
    mtp_weights *mtp = &b.decoder->mtp;
    b.why = &mtp->why;
    bind_mtp(&b);
    mtp->status = b.status;
    mtp->end_item = b.decoder->n_items;
    decoder_use_mtp(b.decoder, false);
    return b.status == WEIR_NO_MEMORY ? status_fail(why, b.status, "%s", mtp->why.message)
                                      : WEIR_OK;
}

weir_status decoder_bind(model_decoder *decoder, weir_error *why)
{
    const model_spec *spec = &decoder->spec;
    binder b = {.decoder = decoder, .why = why};
    decoder->layers = mem_alloc(decoder->budget, spec->n_layers + 1, sizeof *decoder->layers);
    decoder->routed = mem_alloc(decoder->budget, spec->n_layers + 1, sizeof *decoder->routed);
    b.used = mem_alloc(decoder->budget, decoder->source->n_tensors, sizeof *b.used);
    if (!decoder->layers || !decoder->routed || !b.used) {
        mem_free(b.used);
        return status_no_memory(why, "the list of weights");
    }
    bind_ends(&b);
    bind_rope(&b);
    for (; b.layer < spec->n_layers && b.status == WEIR_OK; b.layer++)
        bind_layer(&b);
    if (b.status == WEIR_OK)
        b.status = binder_refuse_unused(&b);
    if (b.status == WEIR_OK)
        b.status = try_mtp(b, why);
    mem_free(b.used);
    return b.status;
}
