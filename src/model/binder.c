#include "model/binder.h"

#include <inttypes.h>
#include <string.h>

#include "checkpoint/container.h"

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
    const model_spec *spec = &b->decoder->spec;
    const bool of_mtp = b->layer == spec->n_layers;
    const char *prefix = of_mtp ? spec->mtp_prefix : spec->trunk_prefix;
    const char *replaced = of_mtp ? "model.layers.#." : "model.";
    if (prefix && strncmp(pattern, replaced, strlen(replaced)) == 0) {
        at = (size_t)sprintf(name.text, "%s", prefix);
        pattern += strlen(replaced);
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

const checkpoint_tensor *binder_find(const binder *b, tensor_role role)
{
    return look_up(b, role, false).tensor;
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

/* To ggml, a dimension that is not listed is 1, and its tools leave such outer ones out. */
static bool has_shape(const binder *b, const checkpoint_tensor *tensor, const uint64_t *shape,
                      size_t n_dimensions)
{
    if (b->decoder->source->kind != CHECKPOINT_GGUF && tensor->n_dimensions != n_dimensions)
        return false;
    for (size_t i = 1; i <= size_max(n_dimensions, tensor->n_dimensions); i++)
        if ((i <= tensor->n_dimensions ? tensor->shape[tensor->n_dimensions - i] : 1) !=
            (i <= n_dimensions ? shape[n_dimensions - i] : 1))
            return false;
    return true;
}

static weir_status check_tensor(const binder *b, const checkpoint_tensor *tensor,
                                const uint64_t *shape, size_t n_dimensions)
{
    const char *path = tensor->extent.file->path;
    if (!tensor->format || (n_dimensions == 1 && !format_is_plain_float(tensor->format)))
        return status_fail(b->why, WEIR_UNSUPPORTED,
                           "%s: tensor %s is stored as %s, which Weir does not read; use another "
                           "quantisation, such as Q4_K_M or Q8_0",
                           path, tensor->name, tensor->type_name);
    if (!has_shape(b, tensor, shape, n_dimensions))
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
    if (!scales || !format_is_plain_float(scales->format) || scales->n_dimensions != 2 ||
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

/* A colibri tensor is flat bytes, whose format follows from the shape that it should have. */
static weir_status open_contained(const binder *b, const checkpoint_tensor *tensor,
                                  store_matrix *matrix)
{
    container_matrix found;
    STATUS_TRY(container_identify(b->decoder->source, tensor, matrix->rows, matrix->columns, &found,
                                  b->why));
    b->used[found.scales - b->decoder->source->tensors] = true;
    matrix->format = found.format;
    if (found.format->has_scale_plane) {
        matrix->scales =
            (backend_scales){found.scales->format, found.block_rows, found.block_columns, {0}};
        matrix->scale_extent = found.scales->extent;
    }
    return WEIR_OK;
}

/* Narrows a tensor to the part that the view and the expert name. */
static weir_status open_shaped(const binder *b, match found, bool is_vector, store_matrix *matrix)
{
    const model_spec *spec = &b->decoder->spec;
    const tensor_view view = found.entry->view;
    const size_t halves = view == VIEW_FIRST_HALF || view == VIEW_SECOND_HALF ? 2 : 1;
    const bool stacked = found.entry->role >= TENSOR_EXPERT_GATE && !strchr(found.entry->name, '@');
    const size_t n_heads = view == VIEW_BY_HEAD ? spec->latent.n_heads : 1;
    const uint64_t shape[] = {stacked ? spec->layers[b->layer].n_experts : n_heads,
                              halves * matrix->rows / n_heads, matrix->columns};
    const bool has_outer = stacked || view == VIEW_BY_HEAD;
    const size_t n_dimensions = has_outer + 2 - is_vector;
    checkpoint_tensor seen = *found.tensor;
    if (view == VIEW_FLAT && seen.format && matrix->columns % seen.format->block_weights == 0 &&
        seen.extent.bytes == format_bytes(seen.format, matrix->rows * matrix->columns)) {
        seen.n_dimensions = n_dimensions;
        memcpy(seen.shape, shape + 1, 2 * sizeof *shape);
    }
    STATUS_TRY(check_tensor(b, &seen, shape + !has_outer, n_dimensions));
    matrix->extent.bytes = matrix->rows * format_bytes(matrix->format, matrix->columns);
    matrix->extent.offset +=
        ((stacked ? b->expert * halves : 0) + (view == VIEW_SECOND_HALF)) * matrix->extent.bytes;
    if (!matrix->format->has_scale_plane)
        return WEIR_OK;
    if (stacked || view != VIEW_WHOLE)
        return status_fail(
            b->why, WEIR_UNSUPPORTED,
            "%s: tensor %s is %s, which Weir does not read in fused experts; use the "
            "model's BF16 release or a GGUF file",
            seen.extent.file->path, seen.name, matrix->format->name);
    return find_scales(b, found.tensor, matrix);
}

/* An embedding's rows are read one at a time, and latent attention adds rows up. */
static weir_status check_use(const binder *b, match found, const store_matrix *matrix)
{
    const tensor_role role = found.entry->role;
    const bool rotated = matrix->format->rotate_input != NULL;
    if ((role == TENSOR_EMBEDDING && (rotated || matrix->scales.block_rows > 1)) ||
        (role == TENSOR_LATENT_KV && rotated))
        return status_fail(b->why, WEIR_UNSUPPORTED,
                           "%s: tensor %s is %s, which Weir does not read in that place; use the "
                           "model's BF16 release or a GGUF file",
                           matrix->extent.file->path, found.tensor->name, matrix->format->name);
    return WEIR_OK;
}

resident_item binder_locate(binder *b, tensor_role role, bool bias, size_t rows, size_t columns)
{
    if (b->status != WEIR_OK)
        return (resident_item){0};
    const checkpoint *source = b->decoder->source;
    const match found = look_up(b, role, bias);
    if (!found.tensor) {
        const bool of_indexer = role >= TENSOR_INDEX_Q && role <= TENSOR_INDEX_WEIGHTS;
        b->status = status_fail(b->why, WEIR_BAD_FILE, "%s: tensor %s is missing; %s", source->path,
                                found.entry ? expand_name(b, found.entry->name, bias).text : "?",
                                container_remedy(source, of_indexer).text);
        return (resident_item){0};
    }
    const tensor_view view = found.entry->view;
    store_matrix matrix = {found.tensor->format, rows, size_max(columns, 1),
                           .extent = found.tensor->extent,
                           .in_file_order = role == TENSOR_LATENT_KV};
    b->status = columns && view == VIEW_WHOLE && container_holds(found.tensor)
                    ? open_contained(b, found.tensor, &matrix)
                    : open_shaped(b, found, columns == 0, &matrix);
    if (b->status == WEIR_OK)
        b->status = check_use(b, found, &matrix);
    if (b->status != WEIR_OK)
        return (resident_item){0};
    b->used[found.tensor - source->tensors] = true;
    const size_t head_dim = b->decoder->spec.layers[b->layer].heads.head_dim;
    return (resident_item){.source = matrix,
                           .interleaved_head = view == VIEW_INTERLEAVED ? head_dim : 0,
                           .to_f32 = columns == 0,
                           .values = view == VIEW_PLUS_ONE       ? VALUES_PLUS_ONE
                                     : view == VIEW_NEGATIVE_EXP ? VALUES_NEGATIVE_EXP
                                                                 : VALUES_AS_STORED};
}

static bool skip(model_spec *spec, const checkpoint_tensor *tensor)
{
    for (size_t i = 0; i < COUNT_OF(spec->skipped) && spec->skipped[i].what; i++) {
        const char *marker = spec->skipped[i].marker, *found = strstr(tensor->name, marker);
        if (found == tensor->name || (found && marker[0] == '.')) {
            spec->skipped[i].n_tensors++;
            spec->skipped[i].bytes += tensor->extent.bytes;
            return true;
        }
    }
    return file_has_suffix(tensor->name, "rotary_emb.inv_freq");
}

weir_status binder_refuse_unused(const binder *b)
{
    const checkpoint *source = b->decoder->source;
    for (size_t i = 0; i < source->n_tensors; i++) {
        const checkpoint_tensor *tensor = &source->tensors[i];
        if (!b->used[i] && !skip(&b->decoder->spec, tensor))
            return status_fail(b->why, WEIR_UNSUPPORTED,
                               "%s: tensor %s has no place in a %s model with these settings, and "
                               "Weir will not run without it",
                               tensor->extent.file->path, tensor->name, b->decoder->spec.family);
    }
    return WEIR_OK;
}
