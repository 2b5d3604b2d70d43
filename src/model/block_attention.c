/* Grouped-query attention. */
#include "model/tree.h"

/* For rows [from, from + count) of the slice that starts at `first`. */
static void store_heads(model_pass *pass, size_t layer, size_t first, size_t from, size_t count,
                        bool queries)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_weights *weights = &pass->decoder->layers[layer];
    const backend_heads heads = spec->layers[layer].heads;
    const size_t q_width = heads.n_heads * heads.head_dim;
    const size_t kv_width = heads.n_kv_heads * heads.head_dim;
    pass->device->ops->store_keys(
        pass->device,
        &(op_store_keys){.q = queries ? pass_row(pass->q, from, q_width) : (backend_ref){0},
                         .k = pass_row(pass->k, from, kv_width),
                         .v = pass_row(pass->v, from, kv_width),
                         .q_norm = weights->q_norm,
                         .k_norm = weights->k_norm,
                         .angles = spec->layers[layer].no_rope ? (backend_ref){0} : pass->angles,
                         .rows = block_rows_from(pass, first + from),
                         .n_rows = count,
                         .first_page = block_first_page(pass, layer),
                         .heads = heads,
                         .rotary_dim = spec->rope.dim,
                         .epsilon = spec->epsilon,
                         .q_scale = spec->attention_scale,
                         .quantised = pass->decoder->quantised_pages});
}

static void project_heads(model_pass *pass, size_t layer, size_t first, size_t count, bool queries)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_weights *weights = &pass->decoder->layers[layer];
    backend *device = pass->device;
    const layer_spec *own = &spec->layers[layer];
    const size_t head_bytes = own->heads.head_dim * sizeof(float);
    block_norm(pass, weights->attention_norm, first, count);
    device->ops->matmul(device,
                        &(op_matmul){.in = pass->normed,
                                     .n_rows = count,
                                     .n_matrices = queries ? 3 : 2,
                                     .matrices = {weights->k, weights->v, weights->q},
                                     .out = {pass->k, pass->v, own->gated ? pass->wide : pass->q},
                                     .scale = 1});
    if (queries && own->gated)
        device->ops->gather(device, &(op_gather){.out = pass->q,
                                                 .in = pass->wide,
                                                 .n_rows = count * own->heads.n_heads,
                                                 .row_bytes = head_bytes,
                                                 .in_stride = 2 * head_bytes});
    const size_t n_own = count - pass->n_leaves;
    store_heads(pass, layer, first, 0, n_own, queries);
    if (pass->n_leaves) {
        tree_fork_pages(pass, layer);
        store_heads(pass, layer, first, n_own, pass->n_leaves, queries);
    }
}

void block_store_keys(model_pass *pass, size_t layer)
{
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count)
        project_heads(pass, layer, first, count, false);
}

/* A row's ancestors come before it, so their keys are stored by the time that its slice attends. */
void block_attention(model_pass *pass, size_t layer)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    const size_t dim = own->heads.head_dim;
    backend *device = pass->device;
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count) {
        project_heads(pass, layer, first, count, true);
        device->ops->attend(device, &(op_attend){.out = pass->mixed,
                                                 .q = pass->q,
                                                 .rows = block_rows_from(pass, first),
                                                 .n_rows = count,
                                                 .first_page = block_first_page(pass, layer),
                                                 .heads = own->heads,
                                                 .n_positions = pass->n_positions,
                                                 .quantised = pass->decoder->quantised_pages});
        if (own->gated)
            device->ops->gate(device, &(op_gate){.values = pass->mixed,
                                                 .gates = pass_row(pass->wide, 1, dim),
                                                 .n_rows = count * own->heads.n_heads,
                                                 .width = dim,
                                                 .gate_stride = 2 * dim});
        block_project_output(pass, layer, pass->mixed, first, count);
    }
    block_add_normed_branch(pass, pass->decoder->layers[layer].attention_output_norm);
}
