#include "engine/device.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/estimate.h"
#include "engine/trial.h"
#include "store/placement.h"
#include "store/sender.h"

/* A GPU's driver takes a few hundred MiB of the host's memory, and never gives it back. */
#define LEAST_AUTO_CEILING GIB
/* Bytes of experts that the CPU computes in a second. It is assumed, not measured, because where
 * experts run may decide the logits, and those must not vary from run to run. */
#define HOST_EXPERT_RATE 2e10
enum { MOST_NAME = 32, MOST_SENDER_SLOTS = 16 };

typedef struct {
    char kind[MOST_NAME + 1];
    int ordinal;
} device_name;

static bool is_auto(const weir_options *options)
{
    return !options->device || strcmp(options->device, "auto") == 0;
}

bool device_is_named(const weir_options *options)
{
    return !is_auto(options) && strcmp(options->device, "cpu") != 0;
}

static bool has_precision(const weir_options *options, const char *name)
{
    return options->precision && strcmp(options->precision, name) == 0;
}

/* KIND or KIND:N. The kind becomes part of a file's name. */
static bool parse_name(const char *text, device_name *out)
{
    const size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789");
    const char *number = text + length + (text[length] == ':');
    const size_t n_digits = strspn(number, "0123456789");
    if (length == 0 || length > MOST_NAME || number[n_digits] || n_digits > 4 ||
        (text[length] && !n_digits))
        return false;
    *out = (device_name){.ordinal = (int)strtol(number, NULL, 10)};
    memcpy(out->kind, text, length);
    return true;
}

static weir_status no_such_device(const char *name, weir_error *why)
{
    return status_fail(
        why, WEIR_UNSUPPORTED,
        "this build has no device '%s'; use --device auto, cpu, cuda[:N] or tenstorrent[:N]", name);
}

/* How to get a plug-in that is missing, or NULL if Weir has none of that kind. */
static const char *way_to_build(const char *kind)
{
    return strcmp(kind, "cuda") == 0          ? "build Weir with nvcc, or "
           : strcmp(kind, "tenstorrent") == 0 ? "build Weir with the Metalium SDK, or "
                                              : NULL;
}

static void warn(const weir_model *model, const weir_error *reason)
{
    weir_error warning = *reason;
    status_prefix(&warning, "the GPU is not used");
    if (model->warning)
        model->warning(model->progress_context, warning.message);
}

weir_status device_open(weir_model *model, const weir_options *options, weir_error *why)
{
    const char *text = is_auto(options) ? "cuda" : options->device;
    const bool is_tight = model->ceiling < LEAST_AUTO_CEILING && !options->device_memory_bytes;
    if (strcmp(text, "cpu") == 0 || (is_auto(options) && is_tight))
        return WEIR_OK;
    device_name name;
    if (!parse_name(text, &name))
        return no_such_device(text, why);
    if (strcmp(name.kind, "npu") == 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "device '%s' cannot be used: Weir has no back end for AMD's XDNA or any "
                           "other NPU; use --device auto or cpu",
                           text);
    const plugin_options wanted = {&model->budget, name.ordinal,
                                   size_min(options->device_memory_bytes, SIZE_MAX / 4),
                                   has_precision(options, "f32"), has_precision(options, "native")};
    weir_error reason;
    const weir_status status = plugin_open(&model->sides[SIDE_DEVICE], &model->device_facts,
                                           options->plugin_folder, name.kind, &wanted, &reason);
    const bool lacks_plugin = status == WEIR_BAD_ARGUMENT;
    const bool is_absent = lacks_plugin || status == WEIR_UNSUPPORTED;
    if (status != WEIR_OK && is_auto(options) && (!is_absent || options->device_memory_bytes))
        warn(model, &reason);
    if (status == WEIR_OK || is_auto(options))
        return WEIR_OK;
    if (lacks_plugin && !way_to_build(name.kind))
        return no_such_device(text, why);
    if (status == WEIR_NO_MEMORY)
        return status_fail(why, status, "%s", reason.message);
    return status_fail(why, WEIR_UNSUPPORTED, "device '%s' cannot be used: %s; %suse --device cpu",
                       text, reason.message, lacks_plugin ? way_to_build(name.kind) : "");
}

void device_close(weir_model *model)
{
    backend *device = model->sides[SIDE_DEVICE];
    if (device)
        device->ops->close(device);
    model->sides[SIDE_DEVICE] = NULL;
    model->device_facts = (plugin_facts){0};
}

bool device_decline(weir_model *model, const weir_options *options, const weir_error *reason)
{
    if (!model->sides[SIDE_DEVICE] || !is_auto(options))
        return false;
    warn(model, reason);
    device_close(model);
    return true;
}

weir_status device_try(const weir_model *model, const weir_options *options, weir_error *why)
{
    if (!model->sides[SIDE_DEVICE] || !is_auto(options))
        return WEIR_OK;
    return trial_run(model->decoder, model->team, model->device_facts.is_native, why);
}

static size_t room_of(const weir_model *model)
{
    return model->device_room - size_min(model->device_room, model->device_facts.slack_bytes);
}

/* If the device held every expert of its layers. */
static size_t all_slots_bytes(const model_decoder *decoder)
{
    size_t bytes = 0;
    for (size_t i = decoder->n_host_layers; i < spec_layers_in_use(&decoder->spec); i++)
        if (store_layer_has_slots(&decoder->routed[i]))
            bytes += decoder->routed[i].n_experts * tier_slot_bytes(decoder->routed[i].experts);
    return bytes;
}

/* They may take a thirty-second of the device. */
static size_t count_sender_slots(const weir_model *model, const store_layers *layers)
{
    const size_t each = sender_bytes(layers, model->decoder->n_host_layers, 1);
    return size_max(1, size_min(MOST_SENDER_SLOTS, room_of(model) / 32 / each));
}

/* Expert slots and resident weights aside. */
static size_t working_bytes(const weir_model *model, size_t context, size_t chunk)
{
    const model_decoder *decoder = model->decoder;
    const store_layers layers = decoder_expert_sources(decoder).layers;
    size_t bytes = decoder_working_bytes(decoder, SIDE_DEVICE, context, chunk);
    if (all_slots_bytes(decoder))
        bytes += tier_table_bytes(&layers) +
                 sender_bytes(&layers, decoder->n_host_layers, count_sender_slots(model, &layers));
    return bytes;
}

static size_t try_placement(void *context, size_t n_host_layers, size_t tokens, size_t chunk)
{
    weir_model *model = context;
    decoder_place(model->decoder, n_host_layers);
    return decoder_resident_bytes_on(model->decoder, SIDE_DEVICE) +
           working_bytes(model, tokens, chunk);
}

/* With `tokens` in the context. */
static size_t room_for_slots(weir_model *model, const store_placement *at, size_t tokens)
{
    const model_decoder *decoder = model->decoder;
    const size_t chunk = size_min(at->chunk, at->context);
    const size_t when_full = try_placement(model, at->n_host_layers, at->context, chunk);
    const size_t taken = when_full - state_bytes(decoder, SIDE_DEVICE, at->context, chunk) +
                         state_bytes(decoder, SIDE_DEVICE, tokens, chunk);
    return room_of(model) - size_min(room_of(model), taken);
}

static size_t chosen_bytes(const model_decoder *decoder, size_t layer)
{
    return decoder->spec.layers[layer].n_chosen *
           store_expert_bytes(decoder->routed[layer].experts);
}

/* A device with its own rounding takes all of a layer's experts or none. It gets those of as many
 * of the last layers as saves the most time: each further one thins the slots, and every miss
 * crosses the link. */
static void divide_experts(weir_model *model, const store_placement *at)
{
    const plugin_facts *facts = &model->device_facts;
    model_decoder *decoder = model->decoder;
    const double room = (double)room_for_slots(model, at, 1);
    size_t first = spec_layers_in_use(&decoder->spec);
    double all = 0, per_token = 0, most_saved = 0;
    for (size_t i = first; i-- > at->n_host_layers;) {
        const store_layer *layer = &decoder->routed[i];
        if (!store_layer_has_slots(layer))
            continue;
        all += (double)(layer->n_experts * tier_slot_bytes(layer->experts));
        per_token += (double)chosen_bytes(decoder, i);
        const double miss_rate = 1 - pow(fmin(1, room / all), HIT_RATE_EXPONENT);
        const double saved = per_token * (1 / HOST_EXPERT_RATE - 1 / facts->memory_rate -
                                          miss_rate / fmax(facts->link_rate, 1));
        if (saved > most_saved) {
            most_saved = saved;
            first = i;
        }
    }
    for (size_t i = at->n_host_layers; i < first; i++)
        if (decoder->routed[i].n_experts)
            decoder->routed[i].side = EXPERTS_ON_HOST;
}

static void plan_slots(weir_model *model, const device_seams *seams, const store_placement *at)
{
    model_decoder *decoder = model->decoder;
    const size_t bytes = room_for_slots(model, at, 1);
    const size_t all = all_slots_bytes(decoder);
    if (!all)
        return;
    const store_layers layers = decoder_expert_sources(decoder).layers;
    decoder->device_experts = (expert_device){
        .backend = decoder->sides[SIDE_DEVICE],
        .first_layer = at->n_host_layers,
        .bytes = bytes,
        .most_held_bytes = size_min(bytes, (size_t)((double)all * (1 - seams->absent_share))),
        .lasting_bytes = room_for_slots(model, at, at->usual_context),
        .n_sender_slots =
            seams->n_sender_slots ? seams->n_sender_slots : count_sender_slots(model, &layers),
        .restless = seams->restless};
    decoder->send_from_rows = seams->send_from_rows;
    decoder->link_rate = seams->link_rate;
}

/* Before the slots are known, only their formats keep experts off the device. */
static void admit_experts(weir_model *model)
{
    model_decoder *decoder = model->decoder;
    for (size_t i = 0; i < spec_layers_in_use(&decoder->spec); i++) {
        store_layer *layer = &decoder->routed[i];
        if (!model->sides[SIDE_DEVICE] || !layer->n_experts)
            layer->side = EXPERTS_ON_EITHER_SIDE;
        else if (decoder_check_experts(decoder, i, NULL) != WEIR_OK)
            layer->side = EXPERTS_ON_HOST;
        else
            layer->side =
                model->device_facts.own_rounding ? EXPERTS_ON_DEVICE : EXPERTS_ON_EITHER_SIDE;
    }
}

/* The layers up to the last that has a block which the device lacks. */
static size_t count_lacked_layers(const weir_model *model)
{
    const model_spec *spec = &model->decoder->spec;
    size_t count = model->device_facts.lacks_latents ? spec_layers_in_use(spec) : 0;
    while (count && spec->layers[count - 1].mixer != MIXER_LATENT)
        count--;
    return count;
}

/* What was asked for, and cannot be left to the CPU. */
static weir_status refuse_lacked(const weir_model *model, weir_error *why)
{
    const model_decoder *decoder = model->decoder;
    const plugin_facts *facts = &model->device_facts;
    if (facts->lacks_quantised_pages && decoder->quantised_pages)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s cannot keep keys and values in q8_0; leave --kv-format out, or use "
                           "--device cpu",
                           facts->name);
    if (count_lacked_layers(model) > decoder->spec.n_layers)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s lacks the latent attention of this model's MTP head; use --draft "
                           "auto or lookup, or --device cpu",
                           facts->name);
    return WEIR_OK;
}

/* A matrix that was packed on request is not widened again. */
static weir_status check_resident(const weir_model *model, weir_error *why)
{
    const model_decoder *decoder = model->decoder;
    weir_error reason;
    const weir_status status = decoder_check_resident(decoder, &reason);
    if (status == WEIR_OK)
        return WEIR_OK;
    bool packs = false;
    for (size_t i = 0; i < decoder->n_items; i++)
        packs |= decoder->items[i].packed_as != NULL;
    return status_fail(why, status, "%s; %suse --device cpu", reason.message,
                       packs ? "leave --resident-format out, or " : "");
}

weir_status device_place(weir_model *model, const device_seams *seams, plan_input *host,
                         weir_error *why)
{
    model_decoder *decoder = model->decoder;
    backend *device = model->sides[SIDE_DEVICE];
    memcpy(decoder->sides, model->sides, sizeof decoder->sides);
    decoder->device_widens = model->device_facts.widens_resident;
    decoder_place(decoder, decoder->spec.n_layers);
    decoder->device_experts = (expert_device){0};
    admit_experts(model);
    if (!device)
        return WEIR_OK;
    STATUS_TRY(refuse_lacked(model, why));
    model->device_room = device->ops->free_bytes(device);
    const placement_input input = {
        .room = room_of(model),
        .ceiling = model->device_facts.memory_bytes,
        .overhead = model->device_facts.own_bytes + model->device_facts.slack_bytes,
        .n_layers = decoder->spec.n_layers,
        .trained_context = host->trained_context,
        .context = host->context,
        .chunk = host->chunk,
        .least_host_layers = size_max(seams->n_host_layers, count_lacked_layers(model)),
        .bytes = try_placement,
        .model = model,
    };
    store_placement at;
    STATUS_TRY(placement_make(&input, &at, why));
    if (model->device_facts.own_rounding)
        divide_experts(model, &at);
    plan_slots(model, seams, &at);
    STATUS_TRY(check_resident(model, why));
    model->device_context = at.context;
    host->taken += model->device_facts.host_bytes;
    host->trained_context = size_min(host->trained_context, at.context);
    host->device_chunk = at.chunk;
    host->device_expert_bytes = decoder->device_experts.most_held_bytes;
    return WEIR_OK;
}

bool device_rounds_by_side(const weir_model *model)
{
    const model_decoder *decoder = model->decoder;
    if (!model->device_facts.is_native)
        return false;
    const bool holds_all = decoder->device_experts.lasting_bytes >= all_slots_bytes(decoder);
    const size_t end = holds_all ? decoder->n_host_layers : spec_layers_in_use(&decoder->spec);
    for (size_t i = 0; i < end; i++)
        for (size_t m = 0; decoder_sends_experts(decoder, i) && m < EXPERT_MATRICES; m++)
            if (decoder->routed[i].experts->matrices[m].format->activation == ACTIVATION_BF16)
                return true;
    return false;
}

void device_describe(const weir_model *model, weir_forecast *out)
{
    const model_decoder *decoder = model->decoder;
    out->device_rounds_otherwise = model->device_facts.own_rounding;
    out->device_lacked_layers = (int32_t)count_lacked_layers(model);
    for (size_t i = decoder->n_host_layers; i < decoder->spec.n_layers; i++) {
        const experts_side side = decoder->routed[i].side;
        out->cpu_expert_layers += side == EXPERTS_ON_HOST;
        out->device_lacked_expert_layers +=
            side == EXPERTS_ON_HOST && decoder_check_experts(decoder, i, NULL) != WEIR_OK;
        if (store_layer_has_slots(&decoder->routed[i]))
            out->most_sent_bytes_per_token += chosen_bytes(decoder, i);
    }
    for (const resident_item *item = decoder->items; item < decoder->items + decoder->n_items;
         item++) {
        out->widened_matrices += item->widened_as != NULL;
        out->widened_bytes += item->widened_as ? resident_bytes(item) : 0;
    }
}

weir_division device_divide(const weir_model *model, size_t tokens)
{
    const model_decoder *decoder = model->decoder;
    const store_plan *plan = &decoder->plan;
    const size_t ceiling = model->device_facts.memory_bytes;
    weir_division out = {
        .process_bytes = ceiling - room_of(model),
        .scratch_bytes = working_bytes(model, plan->context, plan->chunk) -
                         state_bytes(decoder, SIDE_DEVICE, plan->context, plan->chunk),
        .state_bytes = state_bytes(decoder, SIDE_DEVICE, tokens, plan->chunk),
    };
    const size_t others = decoder_resident_bytes_on(decoder, SIDE_DEVICE) + out.process_bytes +
                          out.scratch_bytes + out.state_bytes;
    out.expert_bytes =
        size_min(model->costs.device_expert_bytes, ceiling - size_min(others, ceiling));
    return out;
}
