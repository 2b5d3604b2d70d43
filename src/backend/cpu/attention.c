/* Attention over pages. For each query and each span of NUMERICS_SPAN absolute positions: scores,
 * their maximum, exponentials, and the values weighted by those. Spans then merge in ascending
 * order. A hidden key takes part in nothing, so the bits depend on no blocking here. */
#include <math.h>
#include <string.h>

#include "backend/cpu/pages.h"
#include "backend/cpu/partial.h"

enum {
    BLOCK_QUERIES = 96, /* that share one reading of a KV head */
    FEW_ROWS = 8,       /* up to which threads share the spans of a run of rows */
};

typedef struct {
    float *queries, *scores;
    float *scales; /* of one side of a quantised page */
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
    room.scales = cpu_carve(carver, quantised_blocks((uint32_t)dim) * sizeof(float[NUMERICS_PAGE]));
    room.span = partial_carve(carver, n, dim);
    room.total = partial_carve(carver, n, dim);
    return room;
}

/* Of a wave, each for one row's heads in one span. */
static size_t count_slots(const backend_limits *limits)
{
    return (1 + WAVE_SPANS) * (limits->rows > 1 ? 2 : 1);
}

/* [the total, then a wave's spans][KV head][query] */
static partial carve_wave(cpu_carver *carver, const backend_limits *limits)
{
    return partial_carve(carver, count_slots(limits) * limits->heads, limits->head_dim);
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

static size_t side_bytes(const query_block *block)
{
    return cpu_page_side_bytes(block->cpu, block->dim, block->op->quantised);
}

static const uint8_t *page_side_at(const query_block *block, size_t page, page_side side)
{
    return cpu_page_side(block->cpu, block->rows, block->op->first_page + page, block->kv_head,
                         side_bytes(block), side);
}

/* Each span reads its pages' keys, and then their values. NULL after the last span. */
static const uint8_t *read_after(const query_block *block, size_t page, page_side side)
{
    const key_range seen = seen_by_any(block);
    const size_t next = (page + 1) * NUMERICS_PAGE;
    if (next < seen.end && next % NUMERICS_SPAN)
        return page_side_at(block, page + 1, side);
    if (side == PAGE_VALUES)
        return next < seen.end ? page_side_at(block, page + 1, PAGE_KEYS) : NULL;
    const size_t span_start = (next - 1) / NUMERICS_SPAN * NUMERICS_SPAN;
    return page_side_at(block, size_max(seen.start, span_start) / NUMERICS_PAGE, PAGE_VALUES);
}

/* A product whose b is one side of a page. */
static cpu_product page_product(const query_block *block, const thread_room *room, size_t page,
                                page_side side)
{
    const uint8_t *stored = page_side_at(block, page, side);
    cpu_product product = {.b = stored,
                           .b_kind = cpu_page_operand(block->cpu),
                           .b_scales = room->scales,
                           .m = block->n_rows * block->group,
                           .next = read_after(block, page, side),
                           .next_bytes = side_bytes(block)};
    if (block->op->quantised) {
        product.b_kind = side == PAGE_KEYS ? CPU_BYTES_IN_COLUMNS : CPU_BYTES_IN_ROWS;
        block->cpu->kernels.widen_halves(
            (const uint16_t *)(stored + block->dim * NUMERICS_PAGE),
            quantised_scale_bytes((uint32_t)block->dim) / sizeof(uint16_t), room->scales);
    }
    return product;
}

static void score_page(const query_block *block, const thread_room *room, size_t page)
{
    const key_range keys = intersect(seen_by_any(block), aligned_range(page, NUMERICS_PAGE));
    cpu_product product = page_product(block, room, page, PAGE_KEYS);
    product.c = room->scores + page * NUMERICS_PAGE % NUMERICS_SPAN;
    product.c_stride = SCORE_STRIDE;
    product.from_zero = true;
    product.a = room->queries;
    product.a_stride = product.k = block->dim;
    product.b_stride = NUMERICS_PAGE;
    product.n = size_round_up(keys.end - page * NUMERICS_PAGE, NUMERICS_LANES);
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
    const size_t slot = keys.start % NUMERICS_PAGE;
    product.b = (const uint8_t *)product.b + slot * block->dim * cpu_operand_bytes(product.b_kind);
    product.b_scales += slot;
    if (n_rows < block->n_rows)
        product.next = NULL;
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
    const bool ragged = common.end - common.start < NUMERICS_PAGE;
    for (size_t row = 0; ragged && row < block->n_rows; row++) {
        const key_range own = intersect(seen_by_row(block, row), whole);
        weigh_values(block, room, product, intersect(own, (key_range){0, common.start}), row, 1,
                     result);
    }
    weigh_values(block, room, product, common, 0, block->n_rows, result);
    for (size_t row = 0; ragged && row < block->n_rows; row++) {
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

/* The rows of `all` from `first` that make one block, up to `end`. */
static query_block block_from(const query_block *all, size_t first, size_t end)
{
    const backend_row *rows = all->rows;
    size_t row = first + 1;
    while (row < end && rows[row].page_table == rows[first].page_table &&
           rows[row].position == rows[row - 1].position + 1)
        row++;
    query_block block = *all;
    block.first_row = first;
    block.rows = rows + first;
    block.n_rows = row - first;
    return block;
}

typedef struct {
    query_block all; /* every row of the op */
    size_t block_rows, n_blocks;
} rows_job;

/* Tasks are [KV head][block of rows], the latest rows, which see the most keys, first. */
static void attend_rows(void *context, size_t first, size_t end, size_t thread)
{
    const rows_job *job = context;
    for (size_t task = first; task < end; task++) {
        size_t row = (job->n_blocks - 1 - task % job->n_blocks) * job->block_rows;
        const size_t last = size_min(row + job->block_rows, job->all.n_rows);
        while (row < last) {
            query_block block = block_from(&job->all, row, last);
            block.kv_head = task / job->n_blocks;
            attend_block(&block, thread);
            row += block.n_rows;
        }
    }
}

/* Some spans of one block of rows, for every KV head. */
typedef struct {
    query_block block;
    partial slots;
    key_range spans;
} wave_job;

/* Slot 0 is the total; the wave's spans follow. */
static partial wave_slot(const wave_job *job, size_t slot, size_t kv_head)
{
    const query_block *block = &job->block;
    const size_t head = slot * block->op->heads.n_kv_heads + kv_head;
    return partial_from(job->slots, head * block->n_rows * block->group, block->dim);
}

/* Tasks are [KV head][span of the wave], so that a span reads ahead for the next. */
static void attend_spans(void *context, size_t first, size_t end, size_t thread)
{
    const wave_job *job = context;
    const size_t n_spans = job->spans.end - job->spans.start;
    for (size_t task = first; task < end; task++) {
        query_block block = job->block;
        block.kv_head = task / n_spans;
        const thread_room room = load_queries(&block, thread);
        attend_span(&block, &room, job->spans.start + task % n_spans,
                    wave_slot(job, 1 + task % n_spans, block.kv_head));
    }
}

/* Tasks are KV heads. */
static void merge_wave(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const wave_job *job = context;
    query_block block = job->block;
    const key_range all = span_indices(&block);
    for (block.kv_head = first; block.kv_head < end; block.kv_head++) {
        const partial total = wave_slot(job, 0, block.kv_head);
        if (job->spans.start == all.start)
            partial_clear(total, block.n_rows * block.group, block.dim);
        for (size_t i = 0; i < job->spans.end - job->spans.start; i++)
            merge_span(&block, total, wave_slot(job, 1 + i, block.kv_head));
        if (job->spans.end == all.end)
            write_outputs(&block, total);
    }
}

static void attend_in_waves(const query_block *block)
{
    const cpu_backend *cpu = block->cpu;
    const size_t n_kv_heads = block->op->heads.n_kv_heads;
    const size_t most = count_slots(&cpu->limits) / block->n_rows - 1;
    const key_range all = span_indices(block);
    cpu_carver carver = cpu_shared_scratch(cpu);
    wave_job job = {.block = *block, .slots = carve_wave(&carver, &cpu->limits)};
    for (size_t start = all.start; start < all.end; start += most) {
        job.spans = (key_range){start, size_min(start + most, all.end)};
        team_run(cpu->team, (job.spans.end - start) * n_kv_heads, attend_spans, &job);
        team_run(cpu->team, n_kv_heads, merge_wave, &job);
    }
}

void cpu_op_attend(backend *self, const op_attend *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    const size_t n_kv_heads = op->heads.n_kv_heads, group = op->heads.n_heads / n_kv_heads;
    const query_block all = {cpu, op,    cpu_address(op->rows), 0, op->n_rows,
                             0,   group, op->heads.head_dim};
    const size_t block_rows = size_max(1, BLOCK_QUERIES / group);
    if (op->n_rows > FEW_ROWS || op->n_positions <= NUMERICS_SPAN) {
        rows_job job = {all, block_rows, size_divide_up(op->n_rows, block_rows)};
        team_run(cpu->team, n_kv_heads * job.n_blocks, attend_rows, &job);
        return;
    }
    /* A few rows have too few heads to keep many threads busy, so they share the spans too. */
    for (size_t row = 0; row < op->n_rows;) {
        const query_block block = block_from(&all, row, size_min(row + block_rows, op->n_rows));
        attend_in_waves(&block);
        row += block.n_rows;
    }
}
