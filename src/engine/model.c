#include "engine/model.h"

#include <string.h>

#include "base/size.h"
#include "base/system.h"
#include "engine/device.h"
#include "store/copies.h"

enum { MAX_THREADS = 1024 };

/* For the headers and the vocabulary, so that a low ceiling is refused with one that works. */
#define LEAST_OPENING_BYTES (256 * MIB)

void engine_copy_sized(void *to, const void *from)
{
    if (!from)
        return;
    const size_t size = *(size_t *)to;
    memcpy(to, from, size_min(size, *(const size_t *)from));
    *(size_t *)to = size;
}

static bool is_unset_or(const char *value, const char *name)
{
    return !value || strcmp(value, name) == 0;
}

static weir_status choose_tier(const char *cap, cpu_tier *out, weir_error *why)
{
    cpu_tier tier = CPU_TIER_COUNT - 1;
    while (tier > CPU_PORTABLE && !is_unset_or(cap, cpu_tier_name(tier)))
        tier--;
    if (!is_unset_or(cap, cpu_tier_name(tier)))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "there is no CPU tier '%s'; use portable, avx2, avxvnni, avx512 or neon",
                           cap);
    if (cap && !cpu_tier_applies(tier))
        return status_fail(why, WEIR_UNSUPPORTED,
                           "this build has no %s kernels; leave --cpu-tier out", cap);
    while (!cpu_tier_present(tier))
        tier--;
    *out = tier;
    return WEIR_OK;
}

static weir_status check_options(const weir_options *options, weir_error *why)
{
    /* The CPU's own float units give the bits of `fast`. */
    if (!is_unset_or(options->precision, "fast") && !is_unset_or(options->precision, "f32") &&
        !is_unset_or(options->precision, "native"))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "there is no precision '%s'; use fast, f32 or native",
                           options->precision);
    if (!is_unset_or(options->resident_format, "stored") &&
        !is_unset_or(options->resident_format, "q8_0"))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "there is no resident format '%s'; use stored or q8_0",
                           options->resident_format);
    if (options->n_mirrors > COPIES_MAX_MIRRORS)
        return status_fail(why, WEIR_BAD_ARGUMENT, "%zu mirrors are too many; name at most %d",
                           options->n_mirrors, COPIES_MAX_MIRRORS);
    if (options->context < 0 || options->context > SPEC_MAX_TOKENS || options->chunk < 0 ||
        options->threads < 0 || options->threads > MAX_THREADS || options->reserved_bytes >> 60)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "context %d, chunk %d, threads %d or the reserved bytes are out of "
                           "range; use 0 for a default",
                           options->context, options->chunk, options->threads);
    return WEIR_OK;
}

static weir_status choose_pages(weir_model *model, const weir_options *options, weir_error *why)
{
    const char *name = options->kv_format;
    if (name && !strcmp(name, "f16") && options->precision && !strcmp(options->precision, "f32"))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "the f32 precision keeps keys and values in f32; leave out "
                           "--kv-format f16, or the precision");
    if (is_unset_or(name, "f16"))
        return WEIR_OK;
    if (strcmp(name, "q8_0") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT, "there is no KV format '%s'; use f16 or q8_0",
                           name);
    if (model->decoder->spec.latent.rank)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: this model caches latents, which have no q8_0 form; leave "
                           "--kv-format out",
                           model->source->path);
    model->decoder->quantised_pages = true;
    return WEIR_OK;
}

static weir_status open_files(weir_model *model, const char *path, const file_faults *faults,
                              weir_error *why)
{
    STATUS_TRY(
        checkpoint_open(&model->source, &model->budget, path, CHECKPOINT_WEIGHTS, faults, why));
    STATUS_TRY(decoder_open(&model->decoder, &model->budget, model->source, why));
    STATUS_TRY(defaults_read(model->source, &model->defaults, why));
    model->text_status =
        engine_text_open(&model->text, &model->budget, model->source, &model->text_error);
    checkpoint_drop_arrays(model->source);
    if (model->text_status == WEIR_NO_MEMORY)
        return status_fail(why, WEIR_NO_MEMORY, "%s", model->text_error.message);
    return WEIR_OK;
}

static weir_status open_host(weir_model *model, const weir_options *options,
                             const engine_seams *seams, weir_error *why)
{
    model->topology = topology_open();
    topology_spread_memory(model->topology, &model->budget);
    const size_t n_threads =
        options->threads ? (size_t)options->threads
                         : size_min(topology_count_cores(model->topology), system_cpu_quota());
    STATUS_TRY(team_open(&model->team, &model->budget, n_threads, why));
    const cpu_options cpu = {model->team, model->tier,
                             options->precision && !strcmp(options->precision, "f32")};
    STATUS_TRY(cpu_open(&model->sides[SIDE_HOST], &model->budget, &cpu, why));
    if (seams->wrap_backend)
        model->sides[SIDE_HOST] = seams->wrap_backend(model->sides[SIDE_HOST]);
    model->decoder->n_threads = n_threads;
    return WEIR_OK;
}

static weir_status prepare(weir_model *model, const char *path, const weir_options *options,
                           const engine_seams *seams, bool will_load, weir_error *why)
{
    const size_t earlier_peak = system_peak_resident_bytes();
    STATUS_TRY(check_options(options, why));
    STATUS_TRY(drafting_check_options(options, why));
    STATUS_TRY(choose_tier(options->cpu_tier, &model->tier, why));
    model->ceiling = options->memory_bytes ? size_min(options->memory_bytes, SIZE_MAX / 4)
                                           : system_default_ceiling();
    model->budget.limit = size_max(model->ceiling, LEAST_OPENING_BYTES);
    STATUS_TRY(open_files(model, path, seams->files, why));
    model->budget.limit = SIZE_MAX / 2; /* until the plan */
    if (!is_unset_or(options->resident_format, "stored"))
        decoder_pack_resident(model->decoder, format_get(FORMAT_Q8_0));
    STATUS_TRY(choose_pages(model, options, why));
    model->exact_positions =
        options->dense_attention ? 0 : model->decoder->spec.unindexed_positions;
    STATUS_TRY(open_host(model, options, seams, why));
    STATUS_TRY(device_open(model, options, why));
    weir_error reason;
    weir_status status = engine_plan(model, options, seams, earlier_peak, &reason);
    if (status == WEIR_OK && will_load)
        status = device_try(model, options, &reason);
    if (status != WEIR_OK && device_decline(model, options, &reason))
        return engine_plan(model, options, seams, earlier_peak, why);
    return status == WEIR_OK ? WEIR_OK : status_fail(why, status, "%s", reason.message);
}

void engine_pass_on_warnings(weir_model *model)
{
    expert_store *store = model->decoder ? model->decoder->experts : NULL;
    for (const char *message; store && model->warning && (message = experts_take_notice(store));)
        model->warning(model->progress_context, message);
}

weir_status engine_load(weir_model *model, const weir_options *options, const engine_seams *seams,
                        weir_error *why)
{
    weir_options settings = WEIR_OPTIONS_INIT;
    engine_copy_sized(&settings, options);
    const expert_options experts = {
        .host = model->sides[SIDE_HOST],
        .device = model->decoder->device_experts,
        .mirrors = settings.mirrors,
        .n_mirrors = settings.n_mirrors,
        .history_folder = settings.cache_folder,
        .headroom = model->headroom,
        .available_bytes = seams->available_bytes ? seams->available_bytes : system_available_bytes,
        .guessing = seams->guessing,
    };
    resident_loader loader = {.team = model->team,
                              .budget = &model->budget,
                              .progress = model->progress,
                              .progress_context = model->progress_context};
    STATUS_TRY(decoder_load(model->decoder, &experts, &loader, why));
    engine_pass_on_warnings(model);
    STATUS_TRY(pass_open(&model->pass, model->decoder, model->decoder->plan.chunk, why));
    if (model->decoder->draft_rows)
        STATUS_TRY(pass_allow_drafts(model->pass, why));
    STATUS_TRY(drafting_init(model, &settings, seams->drafter, why));
    STATUS_TRY(prefixes_open(model, &settings, why));
    return sampler_init(&model->sampler, &model->budget, model->decoder->spec.vocabulary,
                        model->text ? model->text->vocabulary : NULL,
                        &(cpu_options){.team = model->team, .tier = model->tier}, why);
}

static weir_status create(const char *path, const weir_options *options, const engine_seams *seams,
                          bool will_load, weir_model **out, weir_error *why)
{
    weir_options settings = WEIR_OPTIONS_INIT;
    engine_copy_sized(&settings, options);
    weir_model *model = *out = mem_alloc(NULL, 1, sizeof *model);
    if (!model)
        return status_no_memory(why, path);
    model->budget.fail_countdown = seams->failing_allocation;
    model->progress = settings.progress;
    model->warning = settings.warning;
    model->progress_context = settings.progress_context;
    return prepare(model, path, &settings, seams, will_load, why);
}

weir_status engine_prepare(const char *path, const weir_options *options, const engine_seams *seams,
                           weir_model **out, weir_error *why)
{
    return create(path, options, seams, false, out, why);
}

weir_status engine_open(const char *path, const weir_options *options, const engine_seams *seams,
                        weir_model **out, weir_error *why)
{
    weir_model *model;
    weir_status status = create(path, options, seams, true, &model, why);
    if (status == WEIR_OK)
        status = engine_load(model, options, seams, why);
    if (status == WEIR_OK)
        *out = model;
    else
        weir_model_close(model);
    return status;
}

weir_status weir_model_plan(const char *path, const weir_options *options, weir_model_info *info,
                            weir_error *error)
{
    weir_model *model;
    const weir_status status = engine_prepare(path, options, &(engine_seams){0}, &model, error);
    if (status == WEIR_OK)
        weir_model_describe(model, info);
    weir_model_close(model);
    return status;
}

weir_status weir_model_open(const char *path, const weir_options *options, weir_model **out,
                            weir_error *error)
{
    return engine_open(path, options, &(engine_seams){0}, out, error);
}

void weir_model_close(weir_model *model)
{
    if (!model)
        return;
    if (model->decoder)
        experts_stop(model->decoder->experts);
    engine_pass_on_warnings(model);
    sampler_free(&model->sampler);
    drafting_free(&model->drafting);
    prefixes_close(model);
    pass_close(model->pass);
    decoder_close(model->decoder);
    device_close(model);
    if (model->sides[SIDE_HOST])
        model->sides[SIDE_HOST]->ops->close(model->sides[SIDE_HOST]);
    team_close(model->team);
    weir_tokenizer_close(model->text);
    checkpoint_close(model->source);
    topology_close(model->topology);
    mem_free(model);
}

weir_status weir_model_tokenizer(weir_model *model, weir_tokenizer **out, weir_error *error)
{
    if (!model->text)
        return status_fail(error, model->text_status, "%s", model->text_error.message);
    *out = model->text;
    return WEIR_OK;
}

static weir_model_info describe_headers(const model_decoder *decoder)
{
    const expert_sources sources = decoder_expert_sources(decoder);
    return (weir_model_info){.size = sizeof(weir_model_info),
                             .family = decoder->spec.family,
                             .vocabulary = (int32_t)decoder->spec.vocabulary,
                             .trained_context = (int32_t)decoder->spec.trained_context,
                             .resident_bytes = decoder_resident_bytes(decoder),
                             .routed_bytes = experts_routed_bytes(&sources)};
}

weir_status weir_model_probe(const char *path, weir_model_info *info, weir_error *error)
{
    checkpoint *source;
    model_decoder *decoder = NULL;
    STATUS_TRY(checkpoint_open(&source, NULL, path, CHECKPOINT_WEIGHTS, NULL, error));
    const weir_status status = decoder_open(&decoder, NULL, source, error);
    if (status == WEIR_OK && info) {
        const weir_model_info all = describe_headers(decoder);
        engine_copy_sized(info, &all);
    }
    decoder_close(decoder);
    checkpoint_close(source);
    return status;
}

void weir_model_describe(const weir_model *model, weir_model_info *info)
{
    const model_decoder *decoder = model->decoder;
    weir_model_info all = describe_headers(decoder);
    all.cpu_tier = cpu_tier_name(model->tier);
    all.context = (int32_t)decoder->plan.context;
    all.chunk = (int32_t)decoder->plan.long_chunk;
    all.threads = (int32_t)team_size(model->team);
    all.streams_experts = decoder->plan.reads_disk;
    all.memory_bytes = model->ceiling;
    all.minimum_memory_bytes = decoder->plan.least_ceiling;
    all.expert_cache_bytes = size_min(decoder->plan.cache_bytes, all.routed_bytes);
    all.passes = model->passes;
    all.draft_rows = (int32_t)decoder->draft_rows;
    all.uses_mtp_head = decoder->spec.uses_mtp;
    if (model->sides[SIDE_DEVICE]) {
        memcpy(all.device, model->device_facts.name, sizeof all.device);
        all.device_layers = (int32_t)(decoder->spec.n_layers - decoder->n_host_layers);
        all.device_memory_bytes = model->device_facts.memory_bytes;
        all.device_resident_bytes = decoder_resident_bytes_on(decoder, SIDE_DEVICE);
        all.device_expert_bytes = model->costs.device_expert_bytes;
    }
    if (decoder->experts) {
        const expert_counts counts = experts_counts(decoder->experts);
        all.expert_lookups = counts.lookups;
        all.expert_hits = counts.hits;
        all.disk_bytes = counts.disk_bytes;
        all.prefetched_bytes = counts.prefetched_bytes;
        all.disk_seconds = counts.disk_seconds;
        all.disk_wait_seconds = counts.waited_seconds;
        all.expert_memory_bytes = counts.held_bytes;
        all.device_expert_bytes = counts.device_bytes;
        all.device_expert_hits = counts.device_hits;
    }
    engine_copy_sized(info, &all);
}
