/* Attention over pages. For each query and each span of NUMERICS_SPAN absolute positions: scores,
 * their maximum, exponentials, and the values weighted by those. Spans then merge in ascending
 * order. A hidden key takes part in nothing, so the bits depend on no blocking here. */
#include <math.h>
#include <string.h>

#include "backend/cpu/pages.h"
#include "backend/cpu/partial.h"

enum {
    BLOCK_QUERIES = 96, /* that share one reading of a KV head */
    WIDEN_FROM = 16,    /* queries for which converting a page to f32 once pays */
};

typedef struct {
    float *queries, *scores, *widened;
    partial span, total;
} thread_room;

/* Rows of one sequence at consecutive positions, and one KV head. Queries are [row][group]. */
typedef struct {
    const cpu_backend *cpu;
    const op_attend *op;
    const backend_row *rows;
    size_t first_row, n_rows, kv_head;
    size_t group, dim;
} query_block;

typedef struct {
    size_t start, end;
} key_range;

static thread_room carve_room(cpu_carver *carver, const backend_limits *limits)
{
    const size_t n = size_max(BLOCK_QUERIES, limits->group), dim = limits->head_dim;
    thread_room room;
    room.queries = cpu_carve(carver, n * dim * sizeof(float));
    room.scores = cpu_carve(carver, n * SCORE_STRIDE * sizeof(float));
    room.widened = cpu_carve(carver, NUMERICS_PAGE * dim * sizeof(float));
    room.span = partial_carve(carver, n, dim);
    room.total = partial_carve(carver, n, dim);
    return room;
}

/* [1 + WAVE_SPANS][head]: the total, then a wave's spans. */
static partial carve_wave(cpu_carver *carver, const backend_limits *limits)
{
    return partial_carve(carver, (1 + WAVE_SPANS) * limits->heads, limits->head_dim);
}

cpu_scratch_size cpu_attention_scratch(const backend_limits *limits)
{
    cpu_carver shared = {.measures = true}, thread = shared;
    carve_wave(&shared, limits);
    carve_room(&thread, limits);
    return (cpu_scratch_size){shared.used, thread.used};
}

static key_range intersect(key_range a, key_range b)
{
    const size_t start = size_max(a.start, b.start);
    return (key_range){start, size_max(start, size_min(a.end, b.end))};
}

static key_range seen_by_row(const query_block *block, size_t row)
{
    const size_t end = (size_t)block->rows[row].position + 1, window = block->op->heads.window;
    return (key_range){window && end > window ? end - window : 0, end};
}

static key_range seen_by_any(const query_block *block)
{
    return (key_range){seen_by_row(block, 0).start, seen_by_row(block, block->n_rows - 1).end};
}

static key_range aligned_range(size_t index, size_t size)
{
    return (key_range){index * size, (index + 1) * size};
}

/* A product whose b is one side of a page. */
static cpu_product page_product(const query_block *block, const thread_room *room, size_t page,
                                page_side side)
{
    const cpu_backend *cpu = block->cpu;
    cpu_product product = {
        .b = cpu_page_side(cpu, block->rows, block->op->first_page + page, block->kv_head,
                           block->dim, side),
        .b_is_half = !cpu->exact,
        .m = block->n_rows * block->group,
    };
    if (product.b_is_half && product.m >= WIDEN_FROM) {
        cpu->kernels.widen_halves(product.b, NUMERICS_PAGE * block->dim, room->widened);
        product.b = room->widened;
        product.b_is_half = false;
    }
    return product;
}

static void score_page(const query_block *block, const thread_room *room, size_t page)
{
    const key_range keys = intersect(seen_by_any(block), aligned_range(page, NUMERICS_PAGE));
    cpu_product product = page_product(block, room, page, PAGE_KEYS);
    product.c = room->scores + page * NUMERICS_PAGE % NUMERICS_SPAN;
    product.c_stride = SCORE_STRIDE;
    product.a = room->queries;
    product.a_stride = product.k = block->dim;
    product.b_stride = NUMERICS_PAGE;
    product.n = size_round_up(keys.end - page * NUMERICS_PAGE, NUMERICS_LANES);
    for (size_t query = 0; query < product.m; query++)
        memset(product.c + query * SCORE_STRIDE, 0, NUMERICS_PAGE * sizeof(float));
    block->cpu->kernels.accumulate(&product);
}

static void soften_scores(const query_block *block, const thread_room *room, key_range span,
                          partial result)
{
    for (size_t query = 0; query < block->n_rows * block->group; query++) {
        const key_range keys = intersect(seen_by_row(block, query / block->group), span);
        result.softmax[query] = (cpu_softmax){0};
        if (keys.start == keys.end)
            continue;
        float *scores = room->scores + query * SCORE_STRIDE;
        const size_t start = keys.start - span.start, end = keys.end - span.start;
        const size_t low = start - start % NUMERICS_LANES;
        const size_t high = size_round_up(end, NUMERICS_LANES);
        for (size_t i = low; i < start; i++)
            scores[i] = -INFINITY;
        for (size_t i = end; i < high; i++)
            scores[i] = -INFINITY;
        result.softmax[query] = block->cpu->kernels.softmax(scores + low, high - low);
    }
}

/* Adds the values of `keys`, all in the page of `product`, for n_rows rows. */
static void weigh_values(const query_block *block, const thread_room *room, cpu_product product,
                         key_range keys, size_t first_row, size_t n_rows, partial result)
{
    if (keys.start >= keys.end)
        return;
    const size_t first = first_row * block->group;
    const size_t element_bytes = product.b_is_half ? sizeof(uint16_t) : sizeof(float);
    product.b =
        (const uint8_t *)product.b + keys.start % NUMERICS_PAGE * block->dim * element_bytes;
    product.a = room->scores + first * SCORE_STRIDE + keys.start % NUMERICS_SPAN;
    product.a_stride = SCORE_STRIDE;
    product.c = result.out + first * block->dim;
    product.c_stride = product.b_stride = product.n = block->dim;
    product.m = n_rows * block->group;
    product.k = keys.end - keys.start;
    block->cpu->kernels.accumulate(&product);
}

/* The keys that every row sees make one product. Each row takes its own before and after those. */
static void weigh_page(const query_block *block, const thread_room *room, size_t page,
                       partial result)
{
    const cpu_product product = page_product(block, room, page, PAGE_VALUES);
    const key_range whole = aligned_range(page, NUMERICS_PAGE);
    const key_range common =
        intersect(intersect(seen_by_row(block, 0), whole), seen_by_row(block, block->n_rows - 1));
    for (size_t row = 0; row < block->n_rows; row++) {
        const key_range own = intersect(seen_by_row(block, row), whole);
        weigh_values(block, room, product, intersect(own, (key_range){0, common.start}), row, 1,
                     result);
    }
    weigh_values(block, room, product, common, 0, block->n_rows, result);
    for (size_t row = 0; row < block->n_rows; row++) {
        const key_range own = intersect(seen_by_row(block, row), whole);
        weigh_values(block, room, product, intersect(own, (key_range){common.end, SIZE_MAX}), row,
                     1, result);
    }
}

static void attend_span(const query_block *block, const thread_room *room, size_t index,
                        partial result)
{
    const key_range span = aligned_range(index, NUMERICS_SPAN);
    const key_range keys = intersect(seen_by_any(block), span);
    const size_t first = keys.start / NUMERICS_PAGE, end = size_divide_up(keys.end, NUMERICS_PAGE);
    for (size_t page = first; page < end; page++)
        score_page(block, room, page);
    soften_scores(block, room, span, result);
    memset(result.out, 0, block->n_rows * block->group * block->dim * sizeof(float));
    for (size_t page = first; page < end; page++)
        weigh_page(block, room, page, result);
}

static void merge_span(const query_block *block, partial total, partial span)
{
    partial_merge(block->cpu, total, span, block->n_rows * block->group, block->dim);
}

/* The block's heads of one row, in the op's queries or its output. */
static float *row_heads(const query_block *block, backend_ref all, size_t row)
{
    const size_t head =
        (block->first_row + row) * block->op->heads.n_heads + block->kv_head * block->group;
    return (float *)cpu_address(all) + head * block->dim;
}

static thread_room load_queries(const query_block *block, size_t thread)
{
    cpu_carver carver = cpu_thread_scratch(block->cpu, thread);
    const thread_room room = carve_room(&carver, &block->cpu->limits);
    const size_t width = block->group * block->dim;
    for (size_t row = 0; row < block->n_rows; row++)
        memcpy(room.queries + row * width, row_heads(block, block->op->q, row),
               width * sizeof(float));
    return room;
}

static void write_outputs(const query_block *block, partial total)
{
    for (size_t row = 0; row < block->n_rows; row++)
        partial_finish(partial_from(total, row * block->group, block->dim), block->group,
                       block->dim, row_heads(block, block->op->out, row));
}

static key_range span_indices(const query_block *block)
{
    const key_range keys = seen_by_any(block);
    return (key_range){keys.start / NUMERICS_SPAN, size_divide_up(keys.end, NUMERICS_SPAN)};
}

static void attend_block(const query_block *block, size_t thread)
{
    const thread_room room = load_queries(block, thread);
    const key_range spans = span_indices(block);
    partial_clear(room.total, block->n_rows * block->group, block->dim);
    for (size_t index = spans.start; index < spans.end; index++) {
        attend_span(block, &room, index, room.span);
        merge_span(block, room.total, room.span);
    }
    write_outputs(block, room.total);
}

typedef struct {
    query_block all; /* every row of the op */
    size_t block_rows, n_blocks;
    partial wave;
    key_range wave_spans;
} attention_job;

/* Tasks are [KV head][block of rows], the latest rows, which see the most keys, first. */
static void attend_rows(void *context, size_t first, size_t end, size_t thread)
{
    const attention_job *job = context;
    const backend_row *rows = job->all.rows;
    for (size_t task = first; task < end; task++) {
        query_block block = job->all;
        block.kv_head = task / job->n_blocks;
        size_t row = (job->n_blocks - 1 - task % job->n_blocks) * job->block_rows;
        const size_t last = size_min(row + job->block_rows, job->all.n_rows);
        while (row < last) {
            block.first_row = row;
            block.rows = rows + row;
            do
                row++;
            while (row < last && rows[row].page_table == block.rows->page_table &&
                   rows[row].position == rows[row - 1].position + 1);
            block.n_rows = row - block.first_row;
            attend_block(&block, thread);
        }
    }
}

/* Slot 0 is the total; the wave's spans follow. */
static partial wave_slot(const attention_job *job, size_t slot, size_t kv_head)
{
    const size_t query = slot * job->all.op->heads.n_heads + kv_head * job->all.group;
    return partial_from(job->wave, query, job->all.dim);
}

/* Tasks are [span of the wave][KV head]. */
static void attend_spans(void *context, size_t first, size_t end, size_t thread)
{
    const attention_job *job = context;
    const size_t n_kv_heads = job->all.op->heads.n_kv_heads;
    for (size_t task = first; task < end; task++) {
        query_block block = job->all;
        block.kv_head = task % n_kv_heads;
        const thread_room room = load_queries(&block, thread);
        attend_span(&block, &room, job->wave_spans.start + task / n_kv_heads,
                    wave_slot(job, 1 + task / n_kv_heads, block.kv_head));
    }
}

/* Tasks are KV heads. */
static void merge_wave(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const attention_job *job = context;
    query_block block = job->all;
    for (block.kv_head = first; block.kv_head < end; block.kv_head++) {
        const partial total = wave_slot(job, 0, block.kv_head);
        for (size_t i = 0; i < job->wave_spans.end - job->wave_spans.start; i++)
            merge_span(&block, total, wave_slot(job, 1 + i, block.kv_head));
        if (job->wave_spans.end == span_indices(&block).end)
            write_outputs(&block, total);
    }
}

void cpu_op_attend(backend *self, const op_attend *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    const size_t n_kv_heads = op->heads.n_kv_heads, group = op->heads.n_heads / n_kv_heads;
    attention_job job = {
        .all = {cpu, op, cpu_address(op->rows), 0, op->n_rows, 0, group, op->heads.head_dim},
        .block_rows = size_max(1, BLOCK_QUERIES / group),
    };
    job.n_blocks = size_divide_up(op->n_rows, job.block_rows);
    const key_range spans = span_indices(&job.all);
    if (op->n_rows > 1 || spans.end - spans.start == 1) {
        team_run(cpu->team, n_kv_heads * job.n_blocks, attend_rows, &job);
        return;
    }
    /* One row has too few heads to keep many threads busy, so they share its spans too. */
    cpu_carver carver = cpu_shared_scratch(cpu);
    job.wave = carve_wave(&carver, &cpu->limits);
    partial_clear(job.wave, op->heads.n_heads, op->heads.head_dim);
    for (size_t start = spans.start; start < spans.end; start += WAVE_SPANS) {
        job.wave_spans = (key_range){start, size_min(start + WAVE_SPANS, spans.end)};
        team_run(cpu->team, (job.wave_spans.end - start) * n_kv_heads, attend_spans, &job);
        team_run(cpu->team, n_kv_heads, merge_wave, &job);
    }
}
