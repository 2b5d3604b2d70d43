#include "model/blocks.h"

void block_norm(model_pass *pass, backend_ref weight, size_t first, size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    pass->device->ops->norm(pass->device,
                            &(op_norm){.out = pass->normed,
                                       .in = pass_row(pass->residual, first, spec->hidden),
                                       .weight = weight,
                                       .n_rows = count,
                                       .width = spec->hidden,
                                       .epsilon = spec->epsilon});
}

branch_target block_target(const model_pass *pass, size_t layer)
{
    const bool normed = pass->decoder->spec.layers[layer].output_norms;
    return (branch_target){normed ? pass->branch : pass->residual, !normed};
}

void block_add_normed_branch(model_pass *pass, backend_ref weight)
{
    const model_spec *spec = &pass->decoder->spec;
    if (weight.buffer)
        pass->device->ops->norm(pass->device, &(op_norm){.out = pass->branch,
                                                         .in = pass->branch,
                                                         .weight = weight,
                                                         .n_rows = pass->n_active,
                                                         .width = spec->hidden,
                                                         .epsilon = spec->epsilon,
                                                         .total = pass->residual});
}

void block_project_output(model_pass *pass, size_t layer, backend_ref in, size_t first,
                          size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    const branch_target target = block_target(pass, layer);
    pass->device->ops->matmul(pass->device,
                              &(op_matmul){.in = in,
                                           .n_rows = count,
                                           .n_matrices = 1,
                                           .matrices = {pass->decoder->layers[layer].output},
                                           .out = {pass_row(target.rows, first, spec->hidden)},
                                           .scale = spec->residual_scale,
                                           .accumulate = target.accumulate});
}
