/* Gated DeltaNet. */
#include "model/blocks.h"

void block_deltanet(model_pass *pass, size_t layer)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_weights *weights = &pass->decoder->layers[layer];
    const deltanet_weights *delta = &weights->delta;
    backend *device = pass->device;
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count) {
        block_norm(pass, weights->attention_norm, first, count);
        device->ops->matmul(
            device, &(op_matmul){.in = pass->normed,
                                 .n_rows = count,
                                 .n_matrices = 4,
                                 .matrices = {delta->qkv, delta->gate, delta->step, delta->beta},
                                 .out = {pass->wide, pass->q, pass->k, pass->v},
                                 .scale = 1});
        device->ops->deltanet(
            device, &(op_deltanet){.qkv = pass->wide,
                                   .gates = pass->q,
                                   .steps = pass->k,
                                   .betas = pass->v,
                                   .taps = delta->taps,
                                   .rates = delta->rates,
                                   .step_bias = delta->step_bias,
                                   .norm = delta->norm,
                                   .rows = block_rows_from(pass, first),
                                   .n_rows = count,
                                   .state_offset = state_recurrent_offset(pass->decoder, layer),
                                   .shape = spec->deltanet,
                                   .epsilon = spec->epsilon});
        block_project_output(pass, layer, pass->q, first, count);
    }
    block_add_normed_branch(pass, weights->attention_output_norm);
}
