/* Scores every cached position for a row, and lists the best. */
#include "backend/cpu/latent_pages.h"
#include "format/scalar.h"

typedef struct {
    float *dots;   /* [head][NUMERICS_PAGE] */
    float *scores; /* [position] */
} thread_room;

typedef struct {
    const cpu_backend *cpu;
    const op_select_keys *op;
} index_job;

static thread_room carve_room(cpu_carver *carver, const backend_limits *limits)
{
    const backend_indexer *indexer = &limits->indexer;
    const size_t n_scores = indexer->top_k ? size_round_up(limits->context, NUMERICS_PAGE) : 0;
    thread_room room;
    room.dots = cpu_carve(carver, indexer->n_heads * NUMERICS_PAGE * sizeof(float));
    room.scores = cpu_carve(carver, n_scores * sizeof(float));
    return room;
}

cpu_scratch_size cpu_indexer_scratch(const backend_limits *limits)
{
    cpu_carver thread = {.measures = true};
    carve_room(&thread, limits);
    return (cpu_scratch_size){0, thread.used};
}

static thread_room room_of(const index_job *job, size_t thread)
{
    cpu_carver carver = cpu_thread_scratch(job->cpu, thread);
    return carve_room(&carver, &job->cpu->limits);
}

static float *queries_of(const index_job *job, size_t index)
{
    const backend_indexer *indexer = &job->op->at.indexer;
    return (float *)cpu_address(job->op->queries) + index * indexer->n_heads * indexer->head_dim;
}

/* Tasks are rows. */
static void rotate_queries(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const index_job *job = context;
    const backend_latent_rows *at = &job->op->at;
    for (size_t i = first; i < end; i++)
        for (size_t head = 0; head < at->indexer.n_heads; head++)
            cpu_latent_rotate(job->cpu, at, cpu_latent_row(at, i), at->indexer.adjacent_pairs,
                              queries_of(job, i) + head * at->indexer.head_dim);
}

static size_t count_pages(const backend_row *row)
{
    return (size_t)row->position / NUMERICS_PAGE + 1;
}

static const void *keys_of(const index_job *job, const backend_row *row, size_t page)
{
    const backend_latent_rows *at = &job->op->at;
    return cpu_page_part(job->cpu, row, at->first_page + page, cpu_latent_width(&at->latent));
}

static void score_page(const index_job *job, size_t index, size_t page, const thread_room *room)
{
    const cpu_backend *cpu = job->cpu;
    const backend_latent_rows *at = &job->op->at;
    const size_t n_heads = at->indexer.n_heads, dim = at->indexer.head_dim;
    const backend_row *row = cpu_latent_row(at, index);
    const void *next = page + 1 < count_pages(row) ? keys_of(job, row, page + 1) : NULL;
    cpu->kernels.accumulate(&(cpu_product){.c = room->dots,
                                           .a = queries_of(job, index),
                                           .b = keys_of(job, row, page),
                                           .b_kind = cpu_page_operand(cpu),
                                           .from_zero = true,
                                           .m = n_heads,
                                           .n = NUMERICS_PAGE,
                                           .k = dim,
                                           .c_stride = NUMERICS_PAGE,
                                           .a_stride = dim,
                                           .b_stride = NUMERICS_PAGE,
                                           .next = next,
                                           .next_bytes = cpu_page_bytes(&cpu->base, dim)});
    cpu->kernels.weigh_positive(room->scores + page * NUMERICS_PAGE, room->dots,
                                (const float *)cpu_address(job->op->weights) + index * n_heads,
                                n_heads);
}

/* Orders as the scores do, with -0 equal to 0, and a NaN of any sign or payload lowest. */
static uint32_t rank_of(float score)
{
    const uint32_t bits = float_bits(score), magnitude = bits & 0x7fffffff;
    return magnitude > 0x7f800000 ? 0
           : bits >> 31           ? 0x80000000 - magnitude
                                  : 0x80000000 + magnitude;
}

static void rank_scores(const float *restrict scores, size_t n, uint32_t *restrict ranks)
{
    for (size_t i = 0; i < n; i++)
        ranks[i] = rank_of(scores[i]);
}

/* Finds the rank of the last score to be listed a digit at a time, and then lists in one sweep.
 * Whether a score is listed cannot be predicted, so no loop branches on that. */
static void list_highest(const float *scores, size_t n, size_t top_k, int32_t *list)
{
    enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, STRETCH = 256 };
    uint32_t threshold = 0, known = 0, ranks[STRETCH];
    size_t n_at_threshold = top_k; /* places left for ranks that equal it in the known bits */
    for (int top = 32; top > 0; top -= DIGIT_BITS) {
        const int shift = top > DIGIT_BITS ? top - DIGIT_BITS : 0;
        uint32_t counts[DIGITS] = {0}, digit = DIGITS - 1;
        for (size_t first = 0; first < n; first += STRETCH) {
            const size_t count = size_min(STRETCH, n - first);
            rank_scores(scores + first, count, ranks);
            for (size_t i = 0; i < count; i++)
                counts[ranks[i] >> shift & (DIGITS - 1)] += (ranks[i] & known) == threshold;
        }
        for (; counts[digit] < n_at_threshold; digit--)
            n_at_threshold -= counts[digit];
        threshold |= digit << shift;
        known |= (uint32_t)(DIGITS - 1) << shift;
    }
    for (size_t first = 0, listed = 0; first < n; first += STRETCH) {
        const size_t count = size_min(STRETCH, n - first);
        rank_scores(scores + first, count, ranks);
        for (size_t i = 0; i < count && listed < top_k; i++) {
            const bool takes_tie = ranks[i] == threshold && n_at_threshold > 0;
            list[listed] = (int32_t)(first + i);
            listed += (ranks[i] > threshold) | takes_tie;
            n_at_threshold -= takes_tie;
        }
    }
}

/* Tasks are rows. */
static void select_for_rows(void *context, size_t first, size_t end, size_t thread)
{
    const index_job *job = context;
    const backend_latent_rows *at = &job->op->at;
    const thread_room room = room_of(job, thread);
    for (size_t i = first; i < end; i++) {
        const backend_row *row = cpu_latent_row(at, i);
        int32_t *list = cpu_latent_list(at, row);
        if (!list)
            continue;
        for (size_t page = 0; at->n_rows > 1 && page < count_pages(row); page++)
            score_page(job, i, page, &room);
        list_highest(at->n_rows > 1 ? room.scores : room_of(job, 0).scores,
                     (size_t)row->position + 1, at->indexer.top_k, list);
    }
}

/* Tasks are the pages of an op's only row. Their scores meet in the first thread's room. */
static void score_pages(void *context, size_t first, size_t end, size_t thread)
{
    const index_job *job = context;
    thread_room room = room_of(job, thread);
    room.scores = room_of(job, 0).scores;
    for (size_t page = first; page < end; page++)
        score_page(job, 0, page, &room);
}

void cpu_op_select_keys(backend *self, const op_select_keys *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    index_job job = {cpu, op};
    const backend_row *first = cpu_latent_row(&op->at, 0);
    team_run(cpu->team, op->at.n_rows, rotate_queries, &job);
    if (op->at.n_rows == 1 && cpu_latent_list(&op->at, first))
        team_run(cpu->team, count_pages(first), score_pages, &job);
    team_run(cpu->team, op->at.n_rows, select_for_rows, &job);
}
