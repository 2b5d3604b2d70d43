/* What a model is and where its parts will live, from its headers and its plan. */
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "base/system.h"
#include "engine/device.h"
#include "engine/estimate.h"
#include "store/copies.h"

typedef struct {
    const format *kind;
    uint64_t bytes;
} format_total;

static void count_matrix(format_total *totals, const store_matrix *matrix, size_t copies)
{
    if (!matrix->format)
        return;
    totals[matrix->format->id].kind = matrix->format;
    totals[matrix->format->id].bytes +=
        copies * (matrix->extent.bytes + matrix->scale_extent.bytes);
}

static int larger_first(const void *a, const void *b)
{
    const format_total *x = a, *y = b;
    return (x->bytes < y->bytes) - (x->bytes > y->bytes);
}

/* Goes by what was bound, since a container's own headers call every matrix plain bytes. */
static void list_formats(const model_decoder *decoder, weir_forecast *out)
{
    format_total totals[FORMAT_COUNT] = {0};
    const file_extent *embedding = &decoder->embedding.extent;
    bool tied = false;
    for (size_t i = 0; i < decoder->n_items; i++) {
        const store_matrix *matrix = &decoder->items[i].source;
        tied |=
            matrix->extent.file == embedding->file && matrix->extent.offset == embedding->offset;
        const bool is_plane = i > 0 && decoder->items[i - 1].source.scales.format;
        count_matrix(totals, matrix,
                     !is_plane); /* which follows its matrix, and counts as its format */
    }
    count_matrix(totals, &decoder->embedding, !tied);
    for (size_t i = 0; i < spec_layers_in_use(&decoder->spec); i++) {
        const store_layer *layer = &decoder->routed[i];
        for (size_t m = 0; layer->n_experts && m < EXPERT_MATRICES; m++)
            count_matrix(totals, &layer->experts->matrices[m], layer->n_experts);
    }
    qsort(totals, FORMAT_COUNT, sizeof *totals, larger_first);
    for (size_t i = 0; i < size_min(FORMAT_COUNT, COUNT_OF(out->formats) - 1); i++) {
        out->formats[i].name = totals[i].bytes ? totals[i].kind->name : NULL;
        out->formats[i].bytes = totals[i].bytes;
    }
}

static void list_skipped(const model_spec *spec, weir_forecast *out)
{
    _Static_assert(COUNT_OF(spec->skipped) < COUNT_OF(out->skipped), "the list needs its end");
    for (size_t i = 0, n = 0; i < COUNT_OF(spec->skipped); i++) {
        const skipped_part *part = &spec->skipped[i];
        if (!part->n_tensors || (spec->uses_mtp && strcmp(part->what, SPEC_MTP_HEAD) == 0))
            continue;
        out->skipped[n].what = part->what;
        out->skipped[n].tensors = part->n_tensors;
        out->skipped[n++].bytes = part->bytes;
    }
}

static void describe_contents(const model_decoder *decoder, weir_forecast *out)
{
    const model_spec *spec = &decoder->spec;
    out->layers = (int32_t)spec->n_layers;
    out->unindexed_positions = (int32_t)spec->unindexed_positions;
    for (size_t i = 0; i < spec->n_layers; i++) {
        const layer_spec *layer = &spec->layers[i];
        if (!layer->n_experts)
            continue;
        out->routed_layers++;
        out->experts = (int32_t)layer->n_experts;
        out->chosen_experts = (int32_t)layer->n_chosen;
        out->routed_bytes_per_token +=
            layer->n_chosen * store_expert_bytes(decoder->routed[i].experts);
    }
    list_formats(decoder, out);
    list_skipped(spec, out);
}

/* With `tokens` in the context. Experts have their planned bytes, or what the rest leaves. */
static weir_division divide(const weir_model *model, const weir_model_info *info, size_t tokens)
{
    const plan_input *costs = &model->costs;
    const store_plan *plan = &model->decoder->plan;
    const size_t state = state_bytes(model->decoder, SIDE_HOST, tokens, plan->chunk);
    const size_t read_buffers = plan->n_read_buffers * costs->read_buffer_bytes;
    weir_division out = {
        .process_bytes = costs->taken + costs->stream_bytes,
        .scratch_bytes = costs->working_bytes(model, tokens, plan->chunk) - state + read_buffers,
        .state_bytes = state,
    };
    const size_t others = info->resident_bytes - info->device_resident_bytes + out.process_bytes +
                          out.scratch_bytes + state;
    /* RAM has slots, from the start, for what the device gives up to a usual context. */
    const size_t on_device = info->device[0]
                                 ? size_min(device_divide(model, tokens).expert_bytes,
                                            model->decoder->device_experts.lasting_bytes)
                                 : 0;
    const size_t wanted = size_min(info->expert_cache_bytes,
                                   info->routed_bytes - size_min(on_device, info->routed_bytes));
    out.expert_bytes = size_min(wanted, costs->ceiling - size_min(others, costs->ceiling));
    return out;
}

/* The least ceiling does not depend on the one that was asked for. */
static size_t least_ceiling(const weir_model *model)
{
    plan_input ample = model->costs;
    ample.ceiling = SIZE_MAX / 4;
    store_plan plan;
    return plan_make(&ample, &plan, NULL) == WEIR_OK ? plan.least_ceiling : 0;
}

/* A plan may be meant for a larger machine, so this is no failure. */
static void warn_of_ceiling(const weir_model *model)
{
    const size_t most = system_resident_bytes() + system_available_bytes();
    if (model->ceiling <= most)
        return;
    weir_error warning;
    status_write(
        &warning,
        "--memory is %s, but only %s is available here, so this machine may not keep to the plan",
        size_format(model->ceiling).text, size_format(most).text);
    model->warning(model->progress_context, warning.message);
}

/* As loading would. */
static weir_status warn_of_mirrors(weir_model *model, const weir_options *options, weir_error *why)
{
    weir_options settings = WEIR_OPTIONS_INIT;
    engine_copy_sized(&settings, options);
    const expert_sources sources = decoder_expert_sources(model->decoder);
    if (!settings.n_mirrors || !experts_routed_bytes(&sources))
        return WEIR_OK;
    store_notices notices = {0};
    const copies_options files = {&model->budget,  &sources.layers,  sources.files,
                                  sources.n_files, settings.mirrors, settings.n_mirrors,
                                  &notices};
    store_copies *copies;
    STATUS_TRY(copies_open(&copies, &files, why));
    copies_close(copies);
    for (const char *message; (message = notices_take(&notices));)
        model->warning(model->progress_context, message);
    return WEIR_OK;
}

weir_status weir_model_forecast(const char *path, const weir_options *options,
                                weir_model_info *info, weir_forecast *forecast, weir_error *error)
{
    weir_forecast asked = WEIR_FORECAST_INIT;
    engine_copy_sized(&asked, forecast);
    if (!(asked.given_hit_rate <= 1))
        return status_fail(error, WEIR_BAD_ARGUMENT,
                           "a hit rate of %g is out of range; use one from 0 to 1",
                           asked.given_hit_rate);
    weir_model *model;
    weir_status status = engine_prepare(path, options, &(engine_seams){0}, &model, error);
    if (model && model->costs.ceiling) {
        weir_model_info planned = WEIR_MODEL_INFO_INIT;
        weir_forecast all = {
            .size = sizeof all, .measure = asked.measure, .given_hit_rate = asked.given_hit_rate};
        weir_model_describe(model, &planned);
        describe_contents(model->decoder, &all);
        if (status == WEIR_OK) {
            all.empty = divide(model, &planned, 1);
            all.full = divide(model, &planned, (size_t)planned.context);
            if (model->sides[SIDE_DEVICE]) {
                device_describe(model, &all);
                all.device_empty = device_divide(model, 1);
                all.device_full = device_divide(model, (size_t)planned.context);
            }
            if (model->warning) {
                warn_of_ceiling(model);
                status = warn_of_mirrors(model, options, error);
            }
            if (status == WEIR_OK && all.measure)
                status = estimate_speeds(model, &all, error);
        } else {
            planned.minimum_memory_bytes = least_ceiling(model);
        }
        engine_copy_sized(info, &planned);
        engine_copy_sized(forecast, &all);
    }
    weir_model_close(model);
    return status;
}
