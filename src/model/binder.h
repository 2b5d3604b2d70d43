/* Finds tensors by their role, and checks each once, so that no op has to. */
#pragma once

#include "model/decoder.h"

/* After a failure nothing more is bound, and `status` keeps the first cause. */
typedef struct {
    model_decoder *decoder;
    bool *used; /* [tensor of the checkpoint] */
    size_t layer, expert;
    weir_status status;
    weir_error *why;
} binder;

/* NULL if the checkpoint has no tensor for the role. */
const checkpoint_tensor *binder_find(const binder *b, tensor_role role);

/* A role's weights as a matrix. With no columns it is a vector, and comes back as one column. */
resident_item binder_locate(binder *b, tensor_role role, bool bias, size_t rows, size_t columns);

/* A tensor that nothing asked for, and that the family does not skip, is a part of the model that
 * would be left out. */
weir_status binder_refuse_unused(const binder *b);
