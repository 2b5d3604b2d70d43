/* Finds the tensors that a description needs, and checks each once, so that no op has to. */
#include <inttypes.h>
#include <string.h>

#include "base/size.h"
#include "model/decoder.h"
#include "model/rope.h"

/* After a failure nothing more is bound, and `status` keeps the first cause. */
typedef struct {
    model_decoder *decoder;
    bool *used; /* [tensor of the checkpoint] */
    size_t layer, expert;
    weir_status status;
    weir_error *why;
} binder;

typedef struct {
    char text[CHECKPOINT_MAX_NAME];
} short_text;

typedef struct {
    const checkpoint_tensor *tensor;
    const tensor_name *entry;
} match;

static short_text expand_name(const binder *b, const char *pattern, bool bias)
{
    short_text name;
    size_t at = 0;
    const char *prefix = b->decoder->spec.trunk_prefix;
    if (prefix && strncmp(pattern, "model.", strlen("model.")) == 0) {
        at = (size_t)sprintf(name.text, "%s", prefix);
        pattern += strlen("model.");
    }
    for (; *pattern; pattern++) {
        if (*pattern == '#' || *pattern == '@')
            at += (size_t)sprintf(name.text + at, "%zu", *pattern == '#' ? b->layer : b->expert);
        else
            name.text[at++] = *pattern;
    }
    name.text[at] = '\0';
    if (bias && file_has_suffix(name.text, "weight"))
        memcpy(name.text + at - strlen("weight"), "bias", sizeof "bias");
    return name;
}

/* With no tensor, `entry` is the role's first name. */
static match look_up(const binder *b, tensor_role role, bool bias)
{
    const model_spec *spec = &b->decoder->spec;
    match first = {0};
    for (size_t table = 0; table < COUNT_OF(spec->names); table++) {
        for (const tensor_name *entry = spec->names[table]; entry && entry->name; entry++) {
            if (entry->role != role)
                continue;
            const checkpoint_tensor *tensor =
                checkpoint_find(b->decoder->source, expand_name(b, entry->name, bias).text);
            if (tensor)
                return (match){tensor, entry};
            first.entry = first.entry ? first.entry : entry;
        }
    }
    return first;
}

static short_text shape_text(const uint64_t *shape, size_t n)
{
    short_text out = {"["};
    size_t at = 1;
    for (size_t i = 0; i < n; i++)
        at += (size_t)sprintf(out.text + at, "%s%" PRIu64, i ? ", " : "", shape[i]);
    memcpy(out.text + at, "]", 2);
    return out;
}

static bool is_plain_float(const format *kind)
{
    return kind && kind->widen && !kind->has_scale_plane;
}

static weir_status check_tensor(const binder *b, const checkpoint_tensor *tensor,
                                const uint64_t *shape, size_t n_dimensions)
{
    const char *path = tensor->extent.file->path;
    if (!tensor->format || (n_dimensions == 1 && !is_plain_float(tensor->format)))
        return status_fail(b->why, WEIR_UNSUPPORTED,
                           "%s: tensor %s is stored as %s, which Weir does not read; use another "
                           "quantisation, such as Q4_K_M or Q8_0",
                           path, tensor->name, tensor->type_name);
    if (tensor->n_dimensions != n_dimensions ||
        memcmp(tensor->shape, shape, n_dimensions * sizeof *shape) != 0)
        return status_fail(b->why, WEIR_BAD_FILE,
                           "%s: tensor %s has shape %s, but the model's settings imply %s; the "
                           "weights and the settings must come from one model",
                           path, tensor->name, shape_text(tensor->shape, tensor->n_dimensions).text,
                           shape_text(shape, n_dimensions).text);
    if (n_dimensions > 1 &&
        (shape[n_dimensions - 1] % NUMERICS_BLOCK || shape[n_dimensions - 1] > SPEC_MAX_WIDTH))
        return status_fail(b->why, WEIR_UNSUPPORTED,
                           "%s: tensor %s has rows of %" PRIu64 " weights, but Weir needs a "
                           "multiple of %d, up to %d",
                           path, tensor->name, shape[n_dimensions - 1], NUMERICS_BLOCK,
                           SPEC_MAX_WIDTH);
    return WEIR_OK;
}

/* The scales of X.weight are X.weight_scale_inv, and multiply despite that name. */
static weir_status find_scales(const binder *b, const checkpoint_tensor *weights,
                               store_matrix *matrix)
{
    const checkpoint *source = b->decoder->source;
    const model_spec *spec = &b->decoder->spec;
    char name[CHECKPOINT_MAX_NAME + sizeof "_scale_inv"];
    snprintf(name, sizeof name, "%s_scale_inv", weights->name);
    const checkpoint_tensor *scales = checkpoint_find(source, name);
    const uint64_t shape[] = {size_divide_up(matrix->rows, spec->scale_block_rows),
                              size_divide_up(matrix->columns, spec->scale_block_columns)};
    if (!scales || !is_plain_float(scales->format) || scales->n_dimensions != 2 ||
        memcmp(scales->shape, shape, sizeof shape) != 0)
        return status_fail(b->why, WEIR_BAD_FILE,
                           "%s: tensor %s is %s, and so needs its scales: %s, floats of shape %s",
                           weights->extent.file->path, weights->name, weights->type_name, name,
                           shape_text(shape, 2).text);
    b->used[scales - source->tensors] = true;
    matrix->scales =
        (backend_scales){scales->format, spec->scale_block_rows, spec->scale_block_columns, {0}};
    matrix->scale_extent = scales->extent;
    return WEIR_OK;
}

/* A role's weights as a matrix. With no columns it is a vector, and comes back as one column. */
static resident_item locate(binder *b, tensor_role role, bool bias, size_t rows, size_t columns)
{
    if (b->status != WEIR_OK)
        return (resident_item){0};
    const checkpoint *source = b->decoder->source;
    const layer_spec *layer = &b->decoder->spec.layers[b->layer];
    const match found = look_up(b, role, bias);
    if (!found.tensor) {
        b->status = status_fail(
            b->why, WEIR_BAD_FILE, "%s: tensor %s is missing; download the whole model again",
            source->path, found.entry ? expand_name(b, found.entry->name, bias).text : "?");
        return (resident_item){0};
    }
    const tensor_view view = found.entry->view;
    const size_t halves = view == VIEW_FIRST_HALF || view == VIEW_SECOND_HALF ? 2 : 1;
    const bool stacked = role >= TENSOR_EXPERT_GATE && !strchr(found.entry->name, '@');
    const uint64_t shape[] = {layer->n_experts, halves * rows, columns};
    const size_t n_dimensions = 1 + stacked + (columns > 0);
    checkpoint_tensor seen = *found.tensor;
    if (view == VIEW_FLAT && seen.format && columns % seen.format->block_weights == 0 &&
        seen.extent.bytes == format_bytes(seen.format, rows * size_max(columns, 1))) {
        seen.n_dimensions = n_dimensions;
        memcpy(seen.shape, shape + 1, 2 * sizeof *shape);
    }
    b->status = check_tensor(b, &seen, shape + !stacked, n_dimensions);
    if (b->status != WEIR_OK)
        return (resident_item){0};
    b->used[found.tensor - source->tensors] = true;

    store_matrix matrix = {found.tensor->format, rows, size_max(columns, 1),
                           .extent = found.tensor->extent};
    matrix.extent.bytes = rows * format_bytes(matrix.format, matrix.columns);
    matrix.extent.offset +=
        ((stacked ? b->expert * halves : 0) + (view == VIEW_SECOND_HALF)) * matrix.extent.bytes;
    if (matrix.format->has_scale_plane &&
        (stacked || view != VIEW_WHOLE || role == TENSOR_EMBEDDING))
        b->status =
            status_fail(b->why, WEIR_UNSUPPORTED,
                        "%s: tensor %s is %s, which Weir reads neither in an embedding nor "
                        "in fused experts; use the model's BF16 release or a GGUF file",
                        found.tensor->extent.file->path, found.tensor->name, matrix.format->name);
    else if (matrix.format->has_scale_plane)
        b->status = find_scales(b, found.tensor, &matrix);
    return (resident_item){.source = matrix,
                           .interleaved_head = view == VIEW_INTERLEAVED ? layer->heads.head_dim : 0,
                           .to_f32 = columns == 0,
                           .values = view == VIEW_PLUS_ONE       ? VALUES_PLUS_ONE
                                     : view == VIEW_NEGATIVE_EXP ? VALUES_NEGATIVE_EXP
                                                                 : VALUES_AS_STORED};
}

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
    keep_resident(b, locate(b, role, false, size, 0), out);
}

static void bind_matrix(binder *b, tensor_role role, size_t rows, size_t columns, bool bias,
                        backend_matrix *out)
{
    const resident_item item = locate(b, role, false, rows, columns);
    *out = store_place_matrix(&item.source, (backend_ref){0});
    keep_resident(b, item, &out->weights);
    if (item.source.scales.format)
        keep_resident(b, (resident_item){.source = store_scale_plane(&item.source)},
                      &out->scales.values);
    if (bias)
        keep_resident(b, locate(b, role, true, rows, 0), &out->bias);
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

static void bind_experts(binder *b, const layer_spec *layer, store_layer *out)
{
    const size_t hidden = b->decoder->spec.hidden, width = layer->ffn_width;
    out->experts = mem_alloc(b->decoder->budget, layer->n_experts, sizeof *out->experts);
    out->n_experts = layer->n_experts;
    if (!out->experts && b->status == WEIR_OK)
        b->status = status_no_memory(b->why, "the list of experts");
    for (b->expert = 0; b->expert < layer->n_experts && b->status == WEIR_OK; b->expert++) {
        store_matrix *matrices = out->experts[b->expert].matrices;
        matrices[EXPERT_GATE] = locate(b, TENSOR_EXPERT_GATE, false, width, hidden).source;
        matrices[EXPERT_UP] = locate(b, TENSOR_EXPERT_UP, false, width, hidden).source;
        matrices[EXPERT_DOWN] = locate(b, TENSOR_EXPERT_DOWN, false, hidden, width).source;
        for (size_t m = 0; m < EXPERT_MATRICES && b->status == WEIR_OK; m++)
            if (matrices[m].format != out->experts[0].matrices[m].format ||
                matrices[m].scales.format != out->experts[0].matrices[m].scales.format)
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
        if (layer->router == ROUTER_BIASED_SIGMOID)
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
        const store_matrix found = locate(b, TENSOR_ROPE_DIVISORS, false, dim / 2, 0).source;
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
    const checkpoint_tensor *embedding = look_up(b, TENSOR_EMBEDDING, false).tensor;
    if (!spec->vocabulary)
        spec->vocabulary =
            embedding ? size_max(1, size_min(embedding->shape[0], SPEC_MAX_TOKENS)) : 1;
    decoder->embedding = locate(b, TENSOR_EMBEDDING, false, spec->vocabulary, spec->hidden).source;
    bind_vector(b, TENSOR_FINAL_NORM, spec->hidden, &decoder->final_norm);
    const bool tied = spec->tied_head && !look_up(b, TENSOR_HEAD, false).tensor;
    bind_matrix(b, tied ? TENSOR_EMBEDDING : TENSOR_HEAD, spec->vocabulary, spec->hidden, false,
                &decoder->head);
}

static bool is_skipped(const model_spec *spec, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(spec->skipped); i++)
        if (spec->skipped[i][0] && strncmp(name, spec->skipped[i], strlen(spec->skipped[i])) == 0)
            return true;
    return file_has_suffix(name, "rotary_emb.inv_freq");
}

/* A tensor that nothing asked for is a part of the model that would be left out. */
static weir_status refuse_unused(const binder *b)
{
    const checkpoint *source = b->decoder->source;
    for (size_t i = 0; i < source->n_tensors; i++) {
        const checkpoint_tensor *tensor = &source->tensors[i];
        if (!b->used[i] && !is_skipped(&b->decoder->spec, tensor->name))
            return status_fail(b->why, WEIR_UNSUPPORTED,
                               "%s: tensor %s has no place in a %s model with these settings, and "
                               "Weir will not run without it",
                               tensor->extent.file->path, tensor->name, b->decoder->spec.family);
    }
    return WEIR_OK;
}

weir_status decoder_bind(model_decoder *decoder, weir_error *why)
{
    const model_spec *spec = &decoder->spec;
    binder b = {.decoder = decoder, .why = why};
    decoder->layers = mem_alloc(decoder->budget, spec->n_layers, sizeof *decoder->layers);
    decoder->routed = mem_alloc(decoder->budget, spec->n_layers, sizeof *decoder->routed);
    b.used = mem_alloc(decoder->budget, decoder->source->n_tensors, sizeof *b.used);
    if (!decoder->layers || !decoder->routed || !b.used) {
        mem_free(b.used);
        return status_no_memory(why, "the list of weights");
    }
    bind_ends(&b);
    bind_rope(&b);
    for (; b.layer < spec->n_layers && b.status == WEIR_OK; b.layer++) {
        const layer_spec *layer = &spec->layers[b.layer];
        layer_weights *weights = &decoder->layers[b.layer];
        bind_vector(&b, TENSOR_ATTENTION_NORM, spec->hidden, &weights->attention_norm);
        if (layer->recurrent)
            bind_deltanet(&b, weights);
        else
            bind_attention(&b, layer, weights);
        bind_ffn(&b, layer, weights);
    }
    if (b.status == WEIR_OK)
        b.status = refuse_unused(&b);
    mem_free(b.used);
    return b.status;
}
