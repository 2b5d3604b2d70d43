#include "engine/estimate.h"

#include <math.h>

#include "base/size.h"
#include "engine/probe.h"

#define LINK_RATE 2e10        /* bytes a second to a device: most of sixteen lanes of PCIe 4 */
#define HANDOVER_SECONDS 3e-5 /* in a layer whose choices the host must learn from a device */
enum { PROMPT_TOKENS = 512 };

typedef struct {
    const weir_model *model;
    double routed_bytes, routed_bytes_per_token;
    size_t prompt_tokens;
    probe_times times;
    double disk_rate; /* bytes per second; infinite if unknown, which makes speeds upper bounds */
    double exponent, least_hit_rate;
} estimator;

static double cached_share(const estimator *e, const store_plan *plan)
{
    const size_t held = plan->cache_bytes + e->model->costs.device_expert_bytes;
    return plan->reads_disk ? fmin(1, (double)held / e->routed_bytes) : 1;
}

/* The dense part waits for each layer's experts, which are computed while others are being read. */
static weir_outlook outlook_at(const estimator *e, size_t ceiling, double share, double hit_rate,
                               bool streams)
{
    const double reading = (1 - hit_rate) * e->routed_bytes_per_token / e->disk_rate;
    const double experts =
        streams ? fmax(reading, e->times.streamed_experts) : e->times.resident_experts;
    return (weir_outlook){ceiling, share, hit_rate, 1 / (e->times.dense + experts)};
}

/* Each chunk reads the uncached experts that it touches, in all layers but the last. */
static double prefill_seconds(const estimator *e, const store_plan *plan)
{
    const model_decoder *decoder = e->model->decoder;
    const size_t chunk = size_min(plan->long_chunk, e->prompt_tokens);
    double touched_bytes = 0;
    for (size_t i = 0; i + 1 < decoder->spec.n_layers; i++)
        if (decoder->routed[i].n_experts)
            touched_bytes += probe_experts_touched(&decoder->spec.layers[i], chunk) *
                             (double)store_expert_bytes(decoder->routed[i].experts);
    const double sweep = (1 - cached_share(e, plan)) * touched_bytes / e->disk_rate;
    const double reading = (double)size_divide_up(e->prompt_tokens, chunk) * sweep;
    /* They overlap only in part: few experts can be read during attention, and reads take time from
     * the cores. */
    return fmax(e->times.prompt, reading) + fmin(e->times.prompt, reading) / 2;
}

/* With no limit on the cache but the ceiling, which is at least the one that was planned. */
static store_plan plan_under(const weir_model *model, size_t ceiling)
{
    plan_input input = model->costs;
    input.ceiling = ceiling;
    input.cache_limit = WEIR_NO_LIMIT;
    store_plan plan = {.reads_disk = true};
    plan_make(&input, &plan, NULL);
    return plan;
}

/* Two or three significant bits, for a figure that is easy to type. */
static size_t round_ceiling_up(size_t bytes)
{
    size_t unit = MIB;
    while (unit * 8 <= bytes)
        unit *= 2;
    return size_round_up(bytes, unit);
}

static size_t ceiling_for_everything(const weir_model *model)
{
    size_t low = model->ceiling / MIB, high = SIZE_MAX / 4 / MIB;
    while (low + 1 < high) {
        const size_t middle = (low + high) / 2;
        *(plan_under(model, middle * MIB).reads_disk ? &low : &high) = middle;
    }
    /* The process's own size varies from run to run. */
    return size_round_up(high + 2, high > 4096 ? 1024 : high > 256 ? 64 : 1) * MIB;
}

/* Ceilings in even ratios, from the planned one to the one that holds every expert. */
static void list_larger(const estimator *e, weir_forecast *out)
{
    const size_t n_steps = COUNT_OF(out->larger) - 1, planned = e->model->ceiling;
    if (!plan_under(e->model, planned).reads_disk)
        return; /* only the limit on the cache makes it stream */
    const size_t most = ceiling_for_everything(e->model);
    size_t n = 0;
    for (size_t step = 1, previous = planned; step < n_steps; step++) {
        const double ratio = pow((double)most / (double)planned, (double)step / (double)n_steps);
        const size_t ceiling = round_ceiling_up((size_t)((double)planned * ratio));
        const store_plan plan = plan_under(e->model, ceiling);
        if (ceiling <= previous || !plan.reads_disk)
            continue;
        const double share = cached_share(e, &plan);
        out->larger[n++] =
            outlook_at(e, ceiling, share, fmax(e->least_hit_rate, pow(share, e->exponent)), true);
        previous = ceiling;
    }
    out->larger[n] = outlook_at(e, most, 1, 1, false);
}

/* A hit rate from the caller moves the whole curve, so that the larger ceilings agree with it. */
static double assume_hit_rate(estimator *e, double share, double given)
{
    e->exponent = HIT_RATE_EXPONENT;
    if (given < 0)
        return pow(share, e->exponent);
    if (given > 0 && share > 0 && share < 1)
        e->exponent = log(given) / log(share);
    return e->least_hit_rate = given;
}

static void measure_disk(estimator *e, weir_model *model, weir_forecast *out)
{
    const store_layer *layer = model->decoder->routed + model->decoder->spec.n_layers;
    while (!(--layer)->n_experts)
        continue;
    const file_extent *extent = &layer->experts->matrices[EXPERT_UP].extent;
    const probe_disk_rate rate = probe_disk(extent->file, extent->bytes, &model->budget);
    out->disk_bytes_per_second = rate.bytes_per_second;
    out->disk_failure = rate.failure;
    out->disk_stand_in = rate.used_stand_in;
    if (!rate.failure)
        e->disk_rate = rate.bytes_per_second;
}

/* Each side takes its share of the layers. In the device's, the two work on experts at once, and a
 * prompt's experts cross the link, as do those of the host's layers if that is faster. */
static weir_status probe_both_sides(estimator *e, model_decoder *decoder, weir_error *why)
{
    const size_t n_layers = decoder->spec.n_layers - decoder->n_host_layers;
    const double share = (double)n_layers / (double)decoder->spec.n_layers;
    double its_experts = 0;
    for (size_t i = decoder->n_host_layers; i < decoder->spec.n_layers; i++)
        its_experts += (double)store_layer_bytes(&decoder->routed[i]);
    double lent = 0;
    for (size_t i = 0; i < decoder->n_host_layers; i++)
        lent +=
            decoder_sends_experts(decoder, i) ? (double)store_layer_bytes(&decoder->routed[i]) : 0;
    const double absent = fmax(0, its_experts - (double)e->model->costs.device_expert_bytes);
    const double hit_rate = absent > 0 ? pow(1 - absent / its_experts, HIT_RATE_EXPONENT) : 1;
    probe_times device, host = {0};
    STATUS_TRY(probe_compute(decoder, SIDE_DEVICE, e->prompt_tokens, &device, why));
    if (share < 1 || absent > 0)
        STATUS_TRY(probe_compute(decoder, SIDE_HOST, e->prompt_tokens, &host, why));
    e->times.dense = share * device.dense + (1 - share) * host.dense +
                     (absent > 0 ? (double)n_layers * HANDOVER_SECONDS : 0);
    e->times.resident_experts = e->times.streamed_experts =
        (1 - share) * host.streamed_experts +
        share * fmax(hit_rate * device.streamed_experts, (1 - hit_rate) * host.streamed_experts);
    e->times.prompt = share * device.prompt + (1 - share) * host.prompt + absent / LINK_RATE;
    if (lent > 0)
        e->times.prompt -=
            fmax(0, (1 - share) * (host.prompt_experts - device.prompt_experts) - lent / LINK_RATE);
    return WEIR_OK;
}

weir_status estimate_speeds(weir_model *model, weir_forecast *forecast, weir_error *why)
{
    /* The probe runs every block on both sides, which such a device need not be able to. */
    forecast->measure = !model->device_facts.own_rounding;
    if (!forecast->measure)
        return WEIR_OK;
    const store_plan plan = model->decoder->plan; /* which the probe shrinks */
    const expert_sources sources = decoder_expert_sources(model->decoder);
    estimator e = {.model = model,
                   .routed_bytes = (double)experts_routed_bytes(&sources),
                   .routed_bytes_per_token = (double)forecast->routed_bytes_per_token,
                   .prompt_tokens = size_min(PROMPT_TOKENS, plan.context),
                   .disk_rate = INFINITY};
    if (plan.reads_disk)
        measure_disk(&e, model, forecast);
    if (!model->sides[SIDE_DEVICE]) {
        STATUS_TRY(probe_compute(model->decoder, SIDE_HOST, e.prompt_tokens, &e.times, why));
    } else {
        const weir_status status = probe_both_sides(&e, model->decoder, why);
        /* The plan left neither side room for the other's layers. */
        forecast->measure = status != WEIR_NO_MEMORY;
        if (status != WEIR_OK)
            return forecast->measure ? status : WEIR_OK;
    }

    const double share = cached_share(&e, &plan);
    const double hit_rate =
        plan.reads_disk ? assume_hit_rate(&e, share, forecast->given_hit_rate) : 1;
    forecast->planned = outlook_at(&e, model->ceiling, share, hit_rate, plan.streams);
    forecast->prompt_tokens = (int32_t)e.prompt_tokens;
    forecast->prefill_tok_s = (double)e.prompt_tokens / prefill_seconds(&e, &plan);
    if (plan.reads_disk)
        list_larger(&e, forecast);
    return WEIR_OK;
}
