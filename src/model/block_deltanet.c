/* Gated DeltaNet. */
#include "model/tree.h"

void block_recur(model_pass *pass, size_t layer, recurrence_rows in, size_t first, size_t count)
{
    const model_decoder *decoder = pass->decoder;
    const deltanet_weights *delta = &decoder->layers[layer].delta;
    pass->device->ops->deltanet(
        pass->device, &(op_deltanet){.qkv = in.qkv,
                                     .gates = in.gates,
                                     .steps = in.steps,
                                     .betas = in.betas,
                                     .taps = delta->taps,
                                     .rates = delta->rates,
                                     .step_bias = delta->step_bias,
                                     .norm = delta->norm,
                                     .rows = block_rows_from(pass, first),
                                     .n_rows = count,
                                     .state_offset = state_recurrent_offset(decoder, layer),
                                     .shape = decoder->spec.deltanet,
                                     .epsilon = decoder->spec.epsilon});
}

void block_deltanet(model_pass *pass, size_t layer)
{
    const layer_weights *weights = &pass->decoder->layers[layer];
    const deltanet_weights *delta = &weights->delta;
    const recurrence_rows rows = {pass->wide, pass->k, pass->v, pass->q};
    backend *device = pass->device;
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count) {
        block_norm(pass, weights->attention_norm, first, count);
        device->ops->matmul(
            device, &(op_matmul){.in = pass->normed,
                                 .n_rows = count,
                                 .n_matrices = 4,
                                 .matrices = {delta->qkv, delta->gate, delta->step, delta->beta},
                                 .out = {rows.qkv, rows.gates, rows.steps, rows.betas},
                                 .scale = 1});
        if (pass->is_draft)
            tree_log_and_recur_leaves(pass, layer, rows);
        block_recur(pass, layer, rows, first, count - pass->n_leaves);
        block_project_output(pass, layer, rows.gates, first, count);
    }
    block_add_normed_branch(pass, weights->attention_output_norm);
}
