/* Times the decoder's own blocks over scratch weights. Every matrix keeps its shape and format, but
 * points into an arena that the layers share by wrapping around, and that outgrows the CPU's
 * caches. No kernel's speed depends on the values. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"
#include "engine/probe.h"
#include "model/blocks.h"
#include "store/tier.h"

#define LEAST_ARENA_BYTES (256 * MIB)
#define DECODE_SECONDS 0.3
#define PREFILL_SECONDS 0.4
#define SAMPLE_SECONDS 0.02     /* aimed at for one step with many rows */
#define LONG_SAMPLE_SECONDS 0.1 /* in which page faults and interruptions count for little */
enum {
    /* Makes small, finite weights and scales in every format, and in any order of the bytes. */
    WEIGHT_BYTE = 0x11,
    DECODE_POSITION = 32,   /* the middle of a short reply */
    LEAST_SAMPLE_ROWS = 32, /* where the many-row kernels near their full speed */
    SLOW_SAMPLE_ROWS = 8,   /* for a step that would take too long with those */
    ROWS_PER_READ = 5,      /* that cost about as much as one does, which waits for memory */
    MOST_ROUNDS = 4,
    DEVICE_REPEATS =
        8, /* of a step in one sample, since waiting for a device takes as long as one */
};

typedef enum {
    STEP_ATTENTION,
    STEP_LATENT,
    STEP_DELTANET,
    STEP_DENSE_FFN,
    STEP_ROUTER,
    STEP_SHARED_EXPERT,
    STEP_RESIDENT_EXPERTS, /* as many as one token chooses, each with all the sample's rows */
    STEP_STREAMED_EXPERTS,
    STEP_HEAD,
    N_STEPS
} probe_step;

typedef struct {
    backend_buffer *buffer;
    size_t bytes, next;
} arena;

typedef struct {
    size_t n_rows[N_STEPS]; /* 0 leaves a step out */
    size_t middle_position;
    size_t stride;                            /* through the layers */
    double seconds[N_STEPS][SPEC_MAX_LAYERS]; /* the best so far, or 0 if not sampled */
} probe_survey;

typedef struct {
    model_decoder *decoder;
    model_side side;
    backend *device;
    model_pass *pass;
    sequence_state *state;
    arena dense, routed;
    backend_matrix head;                     /* as many of its rows as the arena holds */
    backend_expert *experts;                 /* [most chosen] */
    backend_ref slots[NUMERICS_MAX_CHOICES]; /* on a device, where they are */
    backend_buffer *slot_table;
    probe_survey decode, prefill;
} probe;

double probe_experts_touched(const layer_spec *layer, size_t n_rows)
{
    const double passed_over = 1 - (double)layer->n_chosen / (double)layer->n_experts;
    return (double)layer->n_experts * (1 - pow(passed_over, (double)n_rows));
}

/* ---- Scratch weights ---- */

static size_t wanted_arena_bytes(size_t n_threads)
{
    /* The C library reports one last-level cache, and each 8 cores may have their own. */
    long cache = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
    cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
    return size_max(LEAST_ARENA_BYTES,
                    size_max(cache > 0 ? 2 * (size_t)cache : 0, n_threads * 8 * MIB));
}

/* Writes every page, since those that were only read would all be one page of zeros. */
static weir_status open_arena(backend *device, arena *out, size_t bytes, weir_error *why)
{
    uint8_t pattern[64 * KIB];
    memset(pattern, WEIGHT_BYTE, sizeof pattern);
    *out = (arena){device->ops->allocate(device, bytes), bytes, 0};
    if (!out->buffer)
        return backend_no_memory(device, why, "measuring the speed");
    for (size_t at = 0; at < bytes; at += sizeof pattern)
        device->ops->upload(
            device, &(op_copy){{out->buffer, at}, pattern, size_min(sizeof pattern, bytes - at)});
    return backend_finish(device, why);
}

static backend_ref take(arena *from, size_t bytes)
{
    const size_t at = from->next + bytes <= from->bytes ? from->next : 0;
    from->next = at + size_round_up(bytes, MEM_ALIGNMENT);
    return (backend_ref){from->buffer, at};
}

static weir_status place_dense(probe *p, size_t wanted, weir_error *why)
{
    model_decoder *decoder = p->decoder;
    const resident_item *end = decoder->items + decoder->n_items;
    for (const resident_item *item = decoder->items; item < end; item++)
        if (item->out != &decoder->head.weights)
            wanted = size_max(wanted, resident_bytes(item));
    STATUS_TRY(
        open_arena(p->device, &p->dense, size_min(wanted, decoder_resident_bytes(decoder)), why));
    for (const resident_item *item = decoder->items; item < end; item++)
        *item->out = take(&p->dense, resident_bytes(item));
    p->head = decoder->head;
    const size_t most_rows = p->dense.bytes / format_bytes(p->head.format, p->head.columns);
    if (p->head.rows > most_rows)
        p->head.rows = most_rows / NUMERICS_BLOCK * NUMERICS_BLOCK;
    return WEIR_OK;
}

static weir_status open_routed(probe *p, size_t wanted, weir_error *why)
{
    const model_decoder *decoder = p->decoder;
    const expert_sources sources = decoder_expert_sources(decoder);
    size_t most_chosen = 0;
    for (size_t i = 0; i < decoder->spec.n_layers; i++) {
        if (decoder->routed[i].n_experts)
            wanted = size_max(wanted, tier_slot_bytes(decoder->routed[i].experts));
        most_chosen = size_max(most_chosen, decoder->spec.layers[i].n_chosen);
    }
    if (!(p->experts = mem_alloc(decoder->budget, most_chosen, sizeof *p->experts)))
        return status_no_memory(why, "measuring the speed");
    return open_arena(p->device, &p->routed, size_min(wanted, experts_routed_bytes(&sources)), why);
}

static size_t room_for_arenas(const probe *p)
{
    return (p->side == SIDE_HOST ? mem_available(p->decoder->budget)
                                 : p->device->ops->free_bytes(p->device)) /
           8 * 7;
}

/* Each arena holds its largest matrix or expert at least, for which the plan has left room. */
static weir_status open_arenas(probe *p, weir_error *why)
{
    const expert_sources sources = decoder_expert_sources(p->decoder);
    const size_t n_arenas = experts_routed_bytes(&sources) ? 2 : 1;
    const size_t wanted = wanted_arena_bytes(p->decoder->n_threads) / n_arenas;
    if (p->side == SIDE_DEVICE &&
        !(p->slot_table = p->device->ops->allocate(p->device, sizeof p->slots)))
        return backend_no_memory(p->device, why, "measuring the speed");
    STATUS_TRY(place_dense(p, size_min(wanted, room_for_arenas(p) / n_arenas), why));
    return n_arenas == 2 ? open_routed(p, size_min(wanted, room_for_arenas(p)), why) : WEIR_OK;
}

/* ---- One step ---- */

static bool layer_has(const model_spec *spec, size_t layer, probe_step step)
{
    const layer_spec *own = &spec->layers[layer];
    switch (step) {
    case STEP_ATTENTION:
        return own->mixer == MIXER_ATTENTION;
    case STEP_LATENT:
        return own->mixer == MIXER_LATENT;
    case STEP_DELTANET:
        return own->mixer == MIXER_DELTANET;
    case STEP_DENSE_FFN:
        return !own->n_experts;
    case STEP_SHARED_EXPERT:
        return own->n_experts && own->shared_width;
    case STEP_HEAD:
        return layer + 1 == spec->n_layers;
    default:
        return own->n_experts;
    }
}

static bool is_experts(probe_step step)
{
    return step == STEP_RESIDENT_EXPERTS || step == STEP_STREAMED_EXPERTS;
}

/* Rows around a position attend to as many keys, on average, as a whole prompt around it does. */
static void place_rows(const probe *p, size_t n_rows, size_t middle)
{
    model_pass *pass = p->pass;
    const size_t first = middle - size_min(middle, n_rows / 2);
    for (size_t i = 0; i < n_rows; i++)
        pass->host_rows[i] = (backend_row){.page_table = p->state->sides[p->side].table,
                                           .position = (int32_t)(first + i),
                                           .in_batch = (int32_t)i,
                                           .state_before = p->state->sides[p->side].recurrent,
                                           .state_after = p->state->sides[p->side].recurrent};
    pass->n_rows = pass->n_active = n_rows;
    pass->n_positions = first + n_rows;
    pass->active_rows = pass->rows;
    p->device->ops->upload(p->device,
                           &(op_copy){pass->rows, pass->host_rows, n_rows * sizeof(backend_row)});
}

/* Each expert gets new weights, and rows from all over the chunk. */
static void place_experts(probe *p, size_t layer, size_t n_rows, bool streamed)
{
    model_pass *pass = p->pass;
    const store_expert *source = p->decoder->routed[layer].experts;
    const size_t n_chosen = p->decoder->spec.layers[layer].n_chosen;
    const size_t gap = pass->capacity / n_rows;
    for (size_t e = 0; e < n_chosen; e++) {
        backend_ref parts[EXPERT_PARTS] = {0};
        for (size_t part = 0; part < EXPERT_PARTS; part++)
            if (store_expert_part(source, part).extent.bytes)
                parts[part] = take(&p->routed, store_expert_part(source, part).extent.bytes);
        p->experts[e] =
            (backend_expert){store_place_expert(source, parts, streamed), e * n_rows, n_rows};
        for (size_t i = 0; i < n_rows; i++)
            pass->by_expert[e * n_rows + i] =
                (backend_choice){(int32_t)(i * gap + (n_rows > 1 ? e % gap : 0)), 1};
    }
    pass->n_active = n_rows > 1 ? pass->capacity : 1;
    p->device->ops->upload(p->device, &(op_copy){pass->choices, pass->by_expert,
                                                 n_chosen * n_rows * sizeof(backend_choice)});
}

/* On a device, every row chooses the same few experts. */
static void place_slots(probe *p, size_t layer, size_t n_rows)
{
    model_pass *pass = p->pass;
    const size_t n_chosen = p->decoder->spec.layers[layer].n_chosen;
    for (size_t e = 0; e < n_chosen; e++)
        p->slots[e] = take(&p->routed, tier_slot_bytes(p->decoder->routed[layer].experts));
    for (size_t i = 0; i < n_rows * n_chosen; i++)
        pass->by_row[i] = (backend_choice){(int32_t)(i % n_chosen), 1};
    pass->n_active = n_rows;
    p->device->ops->upload(p->device, &(op_copy){{p->slot_table, 0}, p->slots, sizeof p->slots});
    p->device->ops->upload(p->device, &(op_copy){pass->choices, pass->by_row,
                                                 n_chosen * n_rows * sizeof(backend_choice)});
}

static void run_experts(const probe *p, size_t layer)
{
    const model_pass *pass = p->pass;
    const size_t n_chosen = p->decoder->spec.layers[layer].n_chosen;
    if (p->side == SIDE_HOST)
        p->device->ops->experts(p->device, &(op_experts){pass->sums, pass->normed, pass->choices,
                                                         pass->n_active, p->experts, n_chosen});
    else
        p->device->ops->slot_experts(
            p->device, &(op_slot_experts){pass->sums,
                                          pass->normed,
                                          pass->choices,
                                          {p->slot_table, 0},
                                          pass->n_active,
                                          n_chosen,
                                          n_chosen,
                                          tier_slot_layout(p->decoder->routed[layer].experts)});
}

/* All of a routed FFN but its experts. */
static void run_router(model_pass *pass, size_t layer)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    const layer_weights *weights = &pass->decoder->layers[layer];
    backend *device = pass->device;
    block_norm(pass, weights->ffn_norm, 0, pass->n_active);
    device->ops->matmul(device, &(op_matmul){.in = pass->normed,
                                             .n_rows = pass->n_active,
                                             .n_matrices = 1,
                                             .matrices = {weights->router},
                                             .out = {pass->scores},
                                             .scale = 1,
                                             .exact = true});
    device->ops->route(device, &(op_route){.out = pass->choices,
                                           .scores = pass->scores,
                                           .n_rows = pass->n_active,
                                           .n_experts = own->n_experts,
                                           .n_chosen = own->n_chosen,
                                           .router = own->router,
                                           .bias = weights->router_bias});
    device->ops->add_sums(device, &(op_add_sums){.out = pass->residual,
                                                 .sums = pass->sums,
                                                 .n_rows = pass->n_active,
                                                 .width = pass->decoder->spec.hidden,
                                                 .scale = 1,
                                                 .accumulate = true});
}

static void run_step(const probe *p, size_t layer, probe_step step)
{
    model_pass *pass = p->pass;
    switch (step) {
    case STEP_ATTENTION:
        block_attention(pass, layer);
        break;
    case STEP_LATENT:
        block_latent_attention(pass, layer);
        break;
    case STEP_DELTANET:
        block_deltanet(pass, layer);
        break;
    case STEP_DENSE_FFN:
    case STEP_SHARED_EXPERT:
        block_dense_ffn(pass, layer);
        break;
    case STEP_ROUTER:
        run_router(pass, layer);
        break;
    case STEP_HEAD:
        p->device->ops->matmul(p->device, &(op_matmul){.in = pass->normed,
                                                       .n_rows = 1,
                                                       .n_matrices = 1,
                                                       .matrices = {p->head},
                                                       .out = {pass->logits},
                                                       .scale = 1});
        break;
    default:
        run_experts(p, layer);
    }
}

static weir_status sample(probe *p, probe_survey *survey, size_t layer, probe_step step,
                          weir_error *why)
{
    const size_t n_repeats = p->side == SIDE_HOST ? 1 : DEVICE_REPEATS;
    if (is_experts(step) && p->side == SIDE_DEVICE)
        place_slots(p, layer, survey->n_rows[step]);
    else if (is_experts(step))
        place_experts(p, layer, survey->n_rows[step], step == STEP_STREAMED_EXPERTS);
    else
        place_rows(p, survey->n_rows[step], survey->middle_position);
    STATUS_TRY(backend_finish(p->device, why));
    const double start = clock_seconds();
    for (size_t i = 0; i < n_repeats; i++)
        run_step(p, layer, step);
    STATUS_TRY(backend_finish(p->device, why));
    const double seconds = fmax(clock_seconds() - start, 1e-9) / (double)n_repeats;
    double *best = &survey->seconds[step][layer];
    *best = *best > 0 ? fmin(*best, seconds) : seconds;
    return WEIR_OK;
}

/* ---- Surveys ---- */

/* The first round samples layers while it has time, and each step at least once. It also faults in
 * their state. Later rounds repeat the short ones, so that no one interruption counts. */
static weir_status run_survey(probe *p, probe_survey *survey, double seconds, weir_error *why)
{
    const model_spec *spec = &p->decoder->spec;
    const double start = clock_seconds();
    bool seen[N_STEPS] = {0};
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (round > 1 && clock_seconds() - start > 0.8 * seconds)
            break;
        for (size_t i = 0; i < spec->n_layers; i++) {
            const size_t layer = i * survey->stride % spec->n_layers;
            const bool has_time = clock_seconds() - start < seconds / 3;
            for (probe_step step = 0; step < N_STEPS; step++) {
                const bool is_new = round == 0 && survey->n_rows[step] &&
                                    layer_has(spec, layer, step) && (has_time || !seen[step]);
                const double earlier = survey->seconds[step][layer];
                if (is_new || (earlier > 0 && earlier < LONG_SAMPLE_SECONDS))
                    STATUS_TRY(sample(p, survey, layer, step, why));
                seen[step] |= is_new;
            }
        }
    }
    return WEIR_OK;
}

static double mean_seconds(const probe_survey *survey, probe_step step)
{
    double sum = 0, count = 0;
    for (size_t layer = 0; layer < SPEC_MAX_LAYERS; layer++) {
        sum += survey->seconds[step][layer];
        count += survey->seconds[step][layer] > 0;
    }
    return count > 0 ? sum / count : 0;
}

/* Visits every layer, and spreads the first few, since quantisers favour the layers at the ends. */
static size_t spreading_stride(size_t n_layers)
{
    for (size_t stride = n_layers * 3 / 8 + 1;; stride++) {
        size_t divisor = 2;
        while (divisor <= stride && (stride % divisor || n_layers % divisor))
            divisor++;
        if (divisor > stride)
            return stride;
    }
}

/* The rows that a step gets from a chunk: all, or for an expert, its share. */
static double rows_in_chunk(const model_spec *spec, size_t layer, probe_step step, size_t chunk)
{
    const layer_spec *own = &spec->layers[layer];
    return is_experts(step) ? (double)(chunk * own->n_chosen) / probe_experts_touched(own, chunk)
                            : (double)chunk;
}

static double affordable_rows(double one_row_seconds)
{
    const double least_seconds = LEAST_SAMPLE_ROWS * one_row_seconds / ROWS_PER_READ;
    if (least_seconds > 2 * LONG_SAMPLE_SECONDS)
        return SLOW_SAMPLE_ROWS;
    return LEAST_SAMPLE_ROWS * fmax(1, floor(SAMPLE_SECONDS / least_seconds));
}

static void choose_prefill_rows(probe *p, probe_step left_out)
{
    const model_spec *spec = &p->decoder->spec;
    for (size_t layer = 0; layer < spec->n_layers; layer++) {
        for (probe_step step = 0; step < STEP_HEAD; step++) {
            if (step == left_out || p->prefill.n_rows[step] || !layer_has(spec, layer, step))
                continue;
            const double affordable = affordable_rows(mean_seconds(&p->decode, step));
            p->prefill.n_rows[step] = (size_t)fmin(
                affordable, round(rows_in_chunk(spec, layer, step, p->pass->capacity)));
        }
    }
}

/* On the line through a step's times for one row and for the sampled rows. */
static double seconds_for_rows(const probe *p, probe_step step, double n_rows)
{
    const double many = mean_seconds(&p->prefill, step);
    const double one = fmin(mean_seconds(&p->decode, step), many);
    const size_t sampled = p->prefill.n_rows[step];
    return sampled > 1 ? one + (many - one) * (n_rows - 1) / (double)(sampled - 1) : many;
}

/* In the last layer, a prompt's rows only leave their state. */
static double chunk_seconds(const probe *p, bool of_experts)
{
    const model_spec *spec = &p->decoder->spec;
    const size_t chunk = p->pass->capacity;
    double total = 0;
    for (size_t layer = 0; layer < spec->n_layers; layer++) {
        const layer_spec *own = &spec->layers[layer];
        for (probe_step step = 0; step < STEP_HEAD; step++) {
            if (!layer_has(spec, layer, step) || is_experts(step) != of_experts ||
                (layer + 1 == spec->n_layers && step != STEP_DELTANET))
                continue;
            const double copies =
                is_experts(step) ? probe_experts_touched(own, chunk) / (double)own->n_chosen : 1;
            total += copies * seconds_for_rows(p, step, rows_in_chunk(spec, layer, step, chunk));
        }
    }
    return total;
}

static probe_times add_up(const probe *p, size_t prompt_tokens)
{
    const model_spec *spec = &p->decoder->spec;
    const double head =
        mean_seconds(&p->decode, STEP_HEAD) * (double)spec->vocabulary / (double)p->head.rows;
    const double n_chunks = (double)prompt_tokens / (double)p->pass->capacity;
    probe_times times = {.dense = head, .prompt_experts = n_chunks * chunk_seconds(p, true)};
    times.prompt = head + n_chunks * chunk_seconds(p, false) + times.prompt_experts;
    for (probe_step step = 0; step < STEP_HEAD; step++) {
        double *total = step == STEP_RESIDENT_EXPERTS   ? &times.resident_experts
                        : step == STEP_STREAMED_EXPERTS ? &times.streamed_experts
                                                        : &times.dense;
        const double seconds = mean_seconds(&p->decode, step);
        for (size_t layer = 0; layer < spec->n_layers; layer++)
            *total += layer_has(spec, layer, step) ? seconds : 0;
    }
    return times;
}

static weir_status open_probe(probe *p, size_t prompt_tokens, weir_error *why)
{
    model_decoder *decoder = p->decoder;
    decoder->n_host_layers = p->side == SIDE_HOST ? decoder->spec.n_layers : 0;
    decoder->sides[SIDE_DEVICE] = p->side == SIDE_HOST ? NULL : p->device;
    decoder->plan.context = prompt_tokens;
    decoder->plan.chunk = size_min(decoder->plan.chunk, size_min(prompt_tokens, DECODER_SLICE));
    STATUS_TRY(decoder_reserve(decoder, prompt_tokens, decoder->plan.chunk, why));
    STATUS_TRY(pass_open(&p->pass, decoder, decoder->plan.chunk, why));
    STATUS_TRY(state_open(&p->state, decoder, why));
    STATUS_TRY(state_reserve(p->state, prompt_tokens, why));
    return open_arenas(p, why);
}

static weir_status measure(probe *p, size_t prompt_tokens, weir_error *why)
{
    const bool streams = p->decoder->plan.streams;
    for (probe_step step = 0; step < N_STEPS; step++)
        p->decode.n_rows[step] = streams || step != STEP_STREAMED_EXPERTS;
    p->decode.middle_position = size_min(DECODE_POSITION, prompt_tokens / 2);
    p->decode.stride = 1; /* so that weights return only after the whole arena has passed */
    STATUS_TRY(run_survey(p, &p->decode, DECODE_SECONDS, why));

    choose_prefill_rows(p, streams ? STEP_RESIDENT_EXPERTS : STEP_STREAMED_EXPERTS);
    p->prefill.middle_position = prompt_tokens / 2;
    p->prefill.stride = spreading_stride(p->decoder->spec.n_layers);
    return run_survey(p, &p->prefill, PREFILL_SECONDS, why);
}

weir_status probe_compute(model_decoder *decoder, model_side side, size_t prompt_tokens,
                          probe_times *out, weir_error *why)
{
    probe *p = mem_alloc(decoder->budget, 1, sizeof *p);
    if (!p)
        return status_no_memory(why, "measuring the speed");
    p->decoder = decoder;
    p->side = side;
    p->device = decoder->sides[side];
    weir_status status = open_probe(p, prompt_tokens, why);
    if (status == WEIR_OK)
        status = measure(p, prompt_tokens, why);
    if (status == WEIR_OK)
        *out = add_up(p, prompt_tokens);
    backend_finish(p->device, NULL);
    p->device->ops->release(p->device, p->slot_table);
    p->device->ops->release(p->device, p->routed.buffer);
    p->device->ops->release(p->device, p->dense.buffer);
    mem_free(p->experts);
    state_close(p->state);
    pass_close(p->pass);
    mem_free(p);
    return status;
}
