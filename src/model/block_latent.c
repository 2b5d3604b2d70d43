/* Latent attention, always in its absorbed form, and the indexer that picks its positions. */
#include "model/tree.h"

#define INDEX_EPSILON 1e-6f /* no config has it */

static backend_latent_rows slice_of(const model_pass *pass, size_t layer, size_t first,
                                    size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    return (backend_latent_rows){
        .rows = block_rows_from(pass, first),
        .angles = pass->angles,
        .n_rows = count,
        .first_page = block_first_page(pass, layer),
        .latent = spec->latent,
        .indexer = spec->indexer,
        .lists = spec->layers[layer].index == INDEX_NONE ? (backend_ref){0} : pass->lists,
        .n_positions = pass->n_positions,
    };
}

/* A matrix that the layer lacks has no rows, and is left out. */
static void add_product(op_matmul *op, const backend_matrix *matrix, backend_ref out)
{
    if (matrix->rows) {
        op->matrices[op->n_matrices] = *matrix;
        op->out[op->n_matrices++] = out;
    }
}

/* For rows [from, from + count) of the slice that starts at `first`. */
static void store_rows(model_pass *pass, size_t layer, size_t first, size_t from, size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    const latent_weights *own = &pass->decoder->layers[layer].latent;
    const backend_ref index_keys = pass_row(pass->index_k, from, spec->indexer.head_dim);
    pass->device->ops->store_latents(
        pass->device,
        &(op_store_latents){
            .at = slice_of(pass, layer, first + from, count),
            .latents = pass_row(pass->v, from, spec->latent.rank + spec->latent.rotary_dim),
            .norm = own->norm,
            .index_keys = own->index_k.rows ? index_keys : (backend_ref){0},
            .index_norm = own->index_norm,
            .index_bias = own->index_bias,
            .epsilon = spec->epsilon,
            .index_epsilon = INDEX_EPSILON});
}

static void project_latents(model_pass *pass, size_t layer, size_t first, size_t count,
                            bool queries)
{
    const layer_weights *weights = &pass->decoder->layers[layer];
    const latent_weights *own = &weights->latent;
    backend *device = pass->device;
    block_norm(pass, weights->attention_norm, first, count);
    op_matmul products = {.in = pass->normed, .n_rows = count, .scale = 1};
    add_product(&products, &own->down, pass->v);
    add_product(&products, &own->index_k, pass->index_k);
    if (queries && own->q_down.rows)
        add_product(&products, &own->q_down, pass->k);
    else if (queries)
        add_product(&products, &weights->q, pass->q);
    if (queries)
        add_product(&products, &own->index_weights, pass->index_weights);
    device->ops->matmul(device, &products);
    const size_t n_own = count - pass->n_leaves;
    store_rows(pass, layer, first, 0, n_own);
    if (pass->n_leaves) {
        tree_fork_pages(pass, layer);
        store_rows(pass, layer, first, n_own, pass->n_leaves);
    }
}

void block_store_latents(model_pass *pass, size_t layer)
{
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count)
        project_latents(pass, layer, first, count, false);
}

/* From the bottleneck to the heads of attention, and to the indexer's. */
static void expand_queries(model_pass *pass, const layer_weights *weights, size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    backend *device = pass->device;
    device->ops->norm(device, &(op_norm){.out = pass->k,
                                         .in = pass->k,
                                         .weight = weights->latent.q_down_norm,
                                         .n_rows = count,
                                         .width = spec->query_rank,
                                         .epsilon = spec->epsilon});
    op_matmul products = {.in = pass->k, .n_rows = count, .scale = 1};
    add_product(&products, &weights->q, pass->q);
    add_product(&products, &weights->latent.index_q, pass->index_q);
    device->ops->matmul(device, &products);
}

/* Takes each head's query into the latents' space. */
static void absorb_keys(model_pass *pass, const latent_weights *own, size_t count)
{
    const backend_latent *shape = &pass->decoder->spec.latent;
    const bool fused = own->kv.rows;
    pass->device->ops->matmul_heads(
        pass->device,
        &(op_matmul_heads){.out = pass->wide,
                           .in = pass->q,
                           .n_rows = count,
                           .n_heads = shape->n_heads,
                           .in_stride = shape->plain_dim + shape->rotary_dim,
                           .matrix = fused ? own->kv : own->keys,
                           .row_stride = fused ? shape->plain_dim + shape->value_dim : shape->rank,
                           .n_own = fused ? shape->plain_dim : shape->rank,
                           .transposed = fused});
}

/* Takes each head's weighted latent out of it again. */
static void expand_values(model_pass *pass, const latent_weights *own, size_t count)
{
    const backend_latent *shape = &pass->decoder->spec.latent;
    const size_t key_rows = own->kv.rows ? shape->plain_dim : 0;
    pass->device->ops->matmul_heads(pass->device,
                                    &(op_matmul_heads){.out = pass->mixed,
                                                       .in = pass->wide,
                                                       .n_rows = count,
                                                       .n_heads = shape->n_heads,
                                                       .in_stride = shape->rank,
                                                       .matrix = key_rows ? own->kv : own->values,
                                                       .first_row = key_rows,
                                                       .row_stride = key_rows + shape->value_dim,
                                                       .n_own = shape->value_dim});
}

void block_latent_attention(model_pass *pass, size_t layer)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_weights *weights = &pass->decoder->layers[layer];
    backend *device = pass->device;
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count) {
        const backend_latent_rows at = slice_of(pass, layer, first, count);
        project_latents(pass, layer, first, count, true);
        if (spec->query_rank)
            expand_queries(pass, weights, count);
        if (spec->layers[layer].index == INDEX_OWN)
            device->ops->select_keys(device,
                                     &(op_select_keys){at, pass->index_q, pass->index_weights});
        absorb_keys(pass, &weights->latent, count);
        device->ops->attend_latents(
            device, &(op_attend_latents){at, pass->wide, pass->q, spec->attention_scale});
        expand_values(pass, &weights->latent, count);
        block_project_output(pass, layer, pass->mixed, first, count);
    }
}
