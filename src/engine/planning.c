/* What a model would take, and what its ceiling has room for. */
#include <string.h>

#include "base/read_queue.h"
#include "base/system.h"
#include "engine/device.h"

/* For what the budget does not see: code not yet paged in, the heap's slack, a request's JSON. */
#define UNSEEN_BYTES (4 * MIB)
#define TEXT_BYTES (2 * MIB)
enum { TEXT_BYTES_PER_TOKEN = 64, USUAL_DRAFT_ROWS = 4, AMPLE_CONTEXT = 1 << 17 };

size_t engine_text_bytes(size_t context)
{
    return TEXT_BYTES + context * TEXT_BYTES_PER_TOKEN;
}

bool engine_drafts_by(const weir_options *options, const char *name)
{
    return strcmp(options->draft ? options->draft : "auto", name) == 0;
}

static size_t working_bytes(const void *context, size_t tokens, size_t chunk)
{
    const weir_model *model = context;
    return decoder_working_bytes(model->decoder, SIDE_HOST, tokens, chunk) +
           sampler_bytes(model->decoder->spec.vocabulary) + engine_text_bytes(tokens) +
           (model->decoder->draft_rows ? lookup_bytes(tokens) : 0);
}

/* What the process holds by now is measured, not estimated. The budget gets the rest. */
static weir_status make_plan(weir_model *model, const weir_options *options,
                             const engine_seams *seams, size_t earlier_peak, weir_error *why)
{
    const size_t n_threads = team_size(model->team);
    const size_t resident = system_resident_bytes(), peak = system_peak_resident_bytes();
    const size_t outside = resident + UNSEEN_BYTES + options->reserved_bytes +
                           (n_threads + 1 + READ_QUEUE_THREADS) * SYSTEM_STACK_IN_USE;
    /* A ceiling that the user chose may take nearly all that there is. */
    const size_t available = system_available_bytes();
    const size_t unclaimed = resident + available - size_min(model->ceiling, resident + available);
    model->headroom = size_min(system_headroom(available), size_max(unclaimed, available / 32));
    plan_input input = {
        .ceiling = model->ceiling,
        .taken = outside,
        .peak = peak > earlier_peak ? peak : 0,
        .trained_context = model->decoder->spec.trained_context,
        .working_bytes = working_bytes,
        .model = model,
        .context = (size_t)options->context,
        .chunk = (size_t)options->chunk,
        .cache_limit = options->expert_cache_bytes,
    };
    if (model->exact_positions)
        input.trained_context = size_min(input.trained_context, model->exact_positions);
    STATUS_TRY(device_place(model, &seams->device, &input, why));
    decoder_cost(model->decoder, &input);
    model->costs = input;
    STATUS_TRY(plan_make(&input, &model->decoder->plan, why));
    if (seams->device.n_read_buffers)
        model->decoder->plan.n_read_buffers = seams->device.n_read_buffers;
    model->context_is_planned = options->context == 0;
    model->budget.limit =
        model->budget.used + model->ceiling - outside - model->device_facts.host_bytes;
    return WEIR_OK;
}

static void plan_drafts(model_decoder *decoder, size_t n_rows, bool by_mtp)
{
    decoder->draft_rows = n_rows;
    decoder_use_mtp(decoder, n_rows && by_mtp);
}

static bool is_nearly(size_t found, size_t wanted)
{
    return found >= wanted - wanted / 8;
}

/* Whether drafting leaves the plan much as it was without. */
static bool costs_little(const model_decoder *decoder, const store_plan *plain,
                         size_t n_host_layers, size_t n_host_expert_layers)
{
    const store_plan *plan = &decoder->plan;
    return plan->streams == plain->streams && plan->reads_disk == plain->reads_disk &&
           decoder->n_host_layers == n_host_layers &&
           decoder_count_host_expert_layers(decoder) == n_host_expert_layers &&
           (is_nearly(plan->context, plain->context) || plan->context >= AMPLE_CONTEXT) &&
           is_nearly(plan->cache_bytes, plain->cache_bytes);
}

weir_status engine_plan(weir_model *model, const weir_options *options, const engine_seams *seams,
                        size_t earlier_peak, weir_error *why)
{
    model_decoder *decoder = model->decoder;
    const size_t asked = options->draft_rows ? (size_t)options->draft_rows : USUAL_DRAFT_ROWS;
    const size_t n_rows = asked > 1 && !engine_drafts_by(options, "off") ? asked : 0;
    const bool is_auto = engine_drafts_by(options, "auto"),
               by_mtp = engine_drafts_by(options, "mtp");
    if (by_mtp && decoder->mtp.status != WEIR_OK)
        return status_fail(why, decoder->mtp.status, "%s; use --draft auto or lookup",
                           decoder->mtp.why.message);
    plan_drafts(decoder, is_auto ? 0 : n_rows, by_mtp);
    STATUS_TRY(make_plan(model, options, seams, earlier_peak, why));
    if (!is_auto || !n_rows)
        return WEIR_OK;

    const store_plan plain = decoder->plan;
    const size_t n_host_layers = decoder->n_host_layers;
    const size_t n_host_expert_layers = decoder_count_host_expert_layers(decoder);
    for (int with_head = decoder->mtp.status == WEIR_OK; with_head >= 0; with_head--) {
        plan_drafts(decoder, n_rows, with_head);
        if (make_plan(model, options, seams, earlier_peak, NULL) == WEIR_OK &&
            costs_little(decoder, &plain, n_host_layers, n_host_expert_layers)) {
            decoder->plan.least_ceiling = plain.least_ceiling;
            return WEIR_OK;
        }
    }
    plan_drafts(decoder, 0, false);
    return make_plan(model, options, seams, earlier_peak, why);
}
