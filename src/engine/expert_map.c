#include "engine/model.h"

weir_map_shape weir_model_map(const weir_model *model, weir_expert_state *states, size_t capacity)
{
    const model_decoder *decoder = model->decoder;
    const store_layers layers = decoder_expert_sources(decoder).layers;
    if (decoder->experts && capacity >= store_count_ids(&layers))
        experts_map(decoder->experts, states);
    return (weir_map_shape){(int32_t)layers.count, (int32_t)layers.stride};
}
