/* Absorbed latent attention. It rounds as attention.c does, with spans counted along the row's list
 * of positions. Heads share their keys, so it is the queries that are transposed, not the pages. */
#include "backend/cpu/latent_pages.h"
#include "backend/cpu/partial.h"

enum {
    GROUP_HEADS = 64,  /* the most that share one reading of the latents */
    TILE_KEYS = 48,    /* that are widened at a time, to be scored */
    TILE_VALUES = 128, /* that are gathered at a time as they are stored, to be weighed */
    FEW_SPANS = 4,     /* that a lone row is taken to have */
    KEYS_AHEAD = 3,    /* the hardware cannot guess what a list holds */
};

typedef struct {
    float *query;   /* [width], on its way into the next */
    float *queries; /* [width][GROUP_HEADS] */
    void *keys;     /* [TILE_KEYS][width], or [TILE_VALUES][rank] */
    float *dots;    /* [TILE_KEYS][GROUP_HEADS] */
    float *scores;  /* [GROUP_HEADS][SCORE_STRIDE] */
    partial span, total;
} thread_room;

/* Some heads of one row. */
typedef struct {
    const cpu_backend *cpu;
    const backend_latent_rows *at;
    const backend_row *row;
    const int32_t *list;
    size_t n_keys, first_head, n_heads, rank, width;
    float *absorbed;
    const float *q;
} head_group;

typedef struct {
    const cpu_backend *cpu;
    const op_attend_latents *op;
    size_t group_heads, n_groups; /* in a row */
    partial wave;                 /* [1 + WAVE_SPANS][head]: the total, then a wave's spans */
    size_t first_span, n_spans;
} latent_job;

static thread_room carve_room(cpu_carver *carver, const backend_latent *latent)
{
    const size_t width = cpu_latent_width(latent);
    thread_room room;
    room.query = cpu_carve(carver, width * sizeof(float));
    room.queries = cpu_carve(carver, width * GROUP_HEADS * sizeof(float));
    room.keys =
        cpu_carve(carver, size_max(TILE_KEYS * width, TILE_VALUES * latent->rank) * sizeof(float));
    room.dots = cpu_carve(carver, sizeof(float[TILE_KEYS][GROUP_HEADS]));
    room.scores = cpu_carve(carver, sizeof(float[GROUP_HEADS][SCORE_STRIDE]));
    room.span = partial_carve(carver, GROUP_HEADS, latent->rank);
    room.total = partial_carve(carver, GROUP_HEADS, latent->rank);
    return room;
}

static partial carve_wave(cpu_carver *carver, const backend_latent *latent)
{
    return partial_carve(carver, (1 + WAVE_SPANS) * latent->n_heads, latent->rank);
}

cpu_scratch_size cpu_latent_scratch(const backend_limits *limits)
{
    cpu_carver shared = {.measures = true}, thread = shared;
    carve_wave(&shared, &limits->latent);
    carve_room(&thread, &limits->latent);
    return (cpu_scratch_size){shared.used, thread.used};
}

/* `index` counts [row][group]. */
static head_group find_group(const latent_job *job, size_t index)
{
    const backend_latent_rows *at = &job->op->at;
    const backend_latent *latent = &at->latent;
    head_group group = {.cpu = job->cpu,
                        .at = at,
                        .row = cpu_latent_row(at, index / job->n_groups),
                        .first_head = index % job->n_groups * job->group_heads,
                        .rank = latent->rank,
                        .width = cpu_latent_width(latent)};
    group.list = cpu_latent_list(at, group.row);
    group.n_keys = group.list ? at->indexer.top_k : (size_t)group.row->position + 1;
    group.n_heads = size_min(job->group_heads, latent->n_heads - group.first_head);
    const size_t head = index / job->n_groups * latent->n_heads + group.first_head;
    group.absorbed = (float *)cpu_address(job->op->absorbed) + head * latent->rank;
    group.q =
        (const float *)cpu_address(job->op->q) + head * (latent->plain_dim + latent->rotary_dim);
    return group;
}

static thread_room load_queries(const head_group *group, float scale, size_t thread)
{
    const backend_latent *latent = &group->at->latent;
    cpu_carver carver = cpu_thread_scratch(group->cpu, thread);
    const thread_room room = carve_room(&carver, latent);
    if (group->n_heads % NUMERICS_LANES)
        memset(room.queries, 0, group->width * GROUP_HEADS * sizeof(float));
    for (size_t head = 0; head < group->n_heads; head++) {
        const float *q = group->q + head * (latent->plain_dim + latent->rotary_dim);
        memcpy(room.query, group->absorbed + head * group->rank, group->rank * sizeof(float));
        memcpy(room.query + group->rank, q + latent->plain_dim, latent->rotary_dim * sizeof(float));
        cpu_latent_rotate(group->cpu, group->at, group->row, latent->adjacent_pairs,
                          room.query + group->rank);
        for (size_t i = 0; i < group->width; i++)
            room.queries[i * GROUP_HEADS + head] = room.query[i] * scale;
    }
    return room;
}

/* `index` counts along the row's list. */
static const uint8_t *find_key(const head_group *group, size_t index)
{
    const size_t position = group->list ? (size_t)group->list[index] : index;
    const size_t entry = group->at->first_page + position / NUMERICS_PAGE;
    return cpu_page_part(group->cpu, group->row, entry, 0) +
           position % NUMERICS_PAGE * group->width * cpu_page_element_bytes(group->cpu);
}

static void widen_keys(const head_group *group, size_t first, size_t count, float *out)
{
    const cpu_backend *cpu = group->cpu;
    const size_t bytes = group->width * cpu_page_element_bytes(cpu);
    for (size_t i = first; i < first + count; i++, out += group->width) {
        const uint8_t *later = find_key(group, size_min(i + KEYS_AHEAD, group->n_keys - 1));
        for (size_t at = 0; at < bytes; at += MEM_ALIGNMENT)
            __builtin_prefetch(later + at, 0, 2);
        const void *key = find_key(group, i);
        if (cpu->exact)
            memcpy(out, key, bytes);
        else
            cpu->kernels.widen_halves(key, group->width, out);
    }
}

/* Scores the room's keys, into every head's scores from `at` on. */
static void score_keys(const head_group *group, const thread_room *room, size_t at, size_t count)
{
    group->cpu->kernels.accumulate(
        &(cpu_product){.c = room->dots,
                       .a = room->keys,
                       .b = room->queries,
                       .from_zero = true,
                       .m = count,
                       .n = size_round_up(group->n_heads, NUMERICS_LANES),
                       .k = group->width,
                       .c_stride = GROUP_HEADS,
                       .a_stride = group->width,
                       .b_stride = GROUP_HEADS});
    for (size_t head = 0; head < group->n_heads; head++)
        for (size_t i = 0; i < count; i++)
            room->scores[head * SCORE_STRIDE + at + i] = room->dots[i * GROUP_HEADS + head];
}

static void attend_span(const head_group *group, const thread_room *room, size_t span,
                        partial result)
{
    const cpu_kernels *kernels = &group->cpu->kernels;
    const size_t first = span * NUMERICS_SPAN, n = size_min(NUMERICS_SPAN, group->n_keys - first);
    for (size_t at = 0; at < n; at += TILE_KEYS) {
        widen_keys(group, first + at, size_min(TILE_KEYS, n - at), room->keys);
        score_keys(group, room, at, size_min(TILE_KEYS, n - at));
    }
    for (size_t head = 0; head < group->n_heads; head++) {
        float *scores = room->scores + head * SCORE_STRIDE;
        for (size_t i = n; i % NUMERICS_LANES; i++)
            scores[i] = -INFINITY;
        result.softmax[head] = kernels->softmax(scores, size_round_up(n, NUMERICS_LANES));
    }
    const size_t bytes = group->rank * cpu_page_element_bytes(group->cpu);
    for (size_t at = 0; at < n; at += TILE_VALUES) {
        const size_t count = size_min(TILE_VALUES, n - at);
        for (size_t i = 0; i < count; i++)
            memcpy((uint8_t *)room->keys + i * bytes, find_key(group, first + at + i), bytes);
        kernels->accumulate(&(cpu_product){.c = result.out,
                                           .a = room->scores + at,
                                           .b = room->keys,
                                           .b_kind = cpu_page_operand(group->cpu),
                                           .from_zero = at == 0,
                                           .m = group->n_heads,
                                           .n = group->rank,
                                           .k = count,
                                           .c_stride = group->rank,
                                           .a_stride = SCORE_STRIDE,
                                           .b_stride = group->rank});
    }
}

static size_t count_spans(const head_group *group)
{
    return size_divide_up(group->n_keys, NUMERICS_SPAN);
}

/* Tasks are [row][group], the latest rows, which see the most keys, first. */
static void attend_groups(void *context, size_t first, size_t end, size_t thread)
{
    const latent_job *job = context;
    for (size_t task = first; task < end; task++) {
        const head_group group = find_group(job, job->op->at.n_rows * job->n_groups - 1 - task);
        const thread_room room = load_queries(&group, job->op->q_scale, thread);
        partial_clear(room.total, group.n_heads, group.rank);
        for (size_t span = 0; span < count_spans(&group); span++) {
            attend_span(&group, &room, span, room.span);
            partial_merge(job->cpu, room.total, room.span, group.n_heads, group.rank);
        }
        partial_finish(room.total, group.n_heads, group.rank, group.absorbed);
    }
}

static partial wave_slot(const latent_job *job, size_t slot, const head_group *group)
{
    return partial_from(job->wave, slot * group->at->latent.n_heads + group->first_head,
                        group->rank);
}

/* Tasks are [span of the wave][group]. */
static void attend_spans(void *context, size_t first, size_t end, size_t thread)
{
    const latent_job *job = context;
    for (size_t task = first; task < end; task++) {
        const head_group group = find_group(job, task % job->n_groups);
        const thread_room room = load_queries(&group, job->op->q_scale, thread);
        const size_t span = task / job->n_groups;
        attend_span(&group, &room, job->first_span + span, wave_slot(job, 1 + span, &group));
    }
}

/* Tasks are groups. */
static void merge_wave(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const latent_job *job = context;
    for (size_t task = first; task < end; task++) {
        const head_group group = find_group(job, task);
        const partial total = wave_slot(job, 0, &group);
        for (size_t i = 0; i < job->n_spans; i++)
            partial_merge(job->cpu, total, wave_slot(job, 1 + i, &group), group.n_heads,
                          group.rank);
        if (job->first_span + job->n_spans == count_spans(&group))
            partial_finish(total, group.n_heads, group.rank, group.absorbed);
    }
}

void cpu_op_attend_latents(backend *self, const op_attend_latents *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    const backend_latent *latent = &op->at.latent;
    latent_job job = {.cpu = cpu, .op = op, .group_heads = GROUP_HEADS};
    /* Smaller groups read the latents more often, but leave no thread idle. */
    const size_t n_parts = op->at.n_rows > 1 ? op->at.n_rows : FEW_SPANS;
    while (job.group_heads > NUMERICS_LANES &&
           n_parts * size_divide_up(latent->n_heads, job.group_heads) < team_size(cpu->team))
        job.group_heads /= 2;
    job.n_groups = size_divide_up(latent->n_heads, job.group_heads);
    const head_group first = find_group(&job, 0);
    const size_t n_spans = count_spans(&first);
    if (op->at.n_rows > 1 || n_spans == 1) {
        team_run(cpu->team, op->at.n_rows * job.n_groups, attend_groups, &job);
        return;
    }
    /* One row has too few groups to keep many threads busy, so they share its spans too. */
    cpu_carver carver = cpu_shared_scratch(cpu);
    job.wave = carve_wave(&carver, latent);
    partial_clear(job.wave, latent->n_heads, latent->rank);
    for (; job.first_span < n_spans; job.first_span += WAVE_SPANS) {
        job.n_spans = size_min(WAVE_SPANS, n_spans - job.first_span);
        team_run(cpu->team, job.n_spans * job.n_groups, attend_spans, &job);
        team_run(cpu->team, job.n_groups, merge_wave, &job);
    }
}
