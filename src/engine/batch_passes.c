/* Shares out the time. Replies and short prompts go through one pass together, so they share each
 * read of the weights. A long prompt has a pass of its own, and runs a layer at a turn. */
#include <math.h>

#include "base/clock.h"
#include "engine/batch.h"

enum {
    SHORT_PROMPT = 128,
    LEAST_ROWS = 512, /* fewer would not repay unpacking the weights */
    UNTIMED_ROWS = 4096,
};

/* Others wait for each layer of a chunk, so it should be short. But each chunk is a sweep of the
 * disk, which is free only while the cores take longer. */
#define LAYER_SECONDS 0.6
#define COMPUTE_OVER_DISK 1.5

static size_t count_running(const weir_batch *batch)
{
    size_t count = 0;
    for (const weir_job *job = batch->jobs; job; job = job->next)
        count += job_is_running(job);
    return count;
}

static pass_span span_of(weir_job *job, size_t n_rows)
{
    generator *writer = &job->writer;
    const size_t start = writer->sequence->state->length;
    return (pass_span){.sequence = writer->sequence,
                       .start = start,
                       .end = start + n_rows,
                       .logits_from = generator_logits_from(writer),
                       .sink = generator_see,
                       .context = writer,
                       .marks = writer->marks};
}

/* In company, pages leave room for the replies' text and grammars, which cannot wait for it. */
static weir_status reserve(const weir_batch *batch, const pass_span *span, weir_error *why)
{
    weir_model *model = batch->model;
    STATUS_TRY(engine_check_exact(model, span->end, why));
    const size_t bytes[SIDE_COUNT] = {
        state_bytes_to_reserve(span->sequence->state, SIDE_HOST, span->end)};
    if ((batch->parked || count_running(batch) > 1) && !prefixes_make_room(model, bytes))
        return status_no_memory(why, "the keys and values of the context");
    return engine_reserve(span->sequence, span->end, why);
}

static void fail(weir_job *job, weir_status status, weir_error *why)
{
    if (status == WEIR_NO_MEMORY)
        batch_relieve(job, why);
    else
        job_end(job, status, why);
}

static void after_commit(weir_job *job)
{
    generator *writer = &job->writer;
    if (!job->on_end || job_count_unread(job) > 0)
        return;
    const size_t before = writer->n_tokens;
    if (!job->is_writing) {
        job_close_pass(job);
        if (!state_forgets(writer->model->decoder)) /* else its marks have done this */
            prefixes_remember(writer->sequence, true);
    }
    job->is_writing = true;
    generator_take(writer);
    job->batch->totals.written_tokens += writer->n_tokens - before;
    if (writer->has_ended)
        job_end(job, WEIR_OK, &(weir_error){0});
}

/* ---- The shared pass ---- */

typedef struct {
    weir_batch *batch;
    size_t n_rows;
} shared_watch;

static bool shared_goes_on(void *context, double layers_done)
{
    const shared_watch *watch = context;
    return engine_report(watch->batch->model, 0, watch->n_rows, watch->n_rows, layers_done);
}

static weir_status run_layers(model_pass *pass, const weir_model *model, weir_error *why)
{
    while (pass_layers_done(pass) < model->decoder->spec.n_layers)
        STATUS_TRY(pass_run_layer(pass, why));
    return WEIR_OK;
}

static void run_together(weir_batch *batch, size_t first, size_t count)
{
    weir_model *model = batch->model;
    weir_job **members = batch->members + first;
    pass_span *spans = batch->spans + first;
    shared_watch watch = {batch, 0};
    for (size_t i = 0; i < count; i++)
        watch.n_rows += spans[i].end - spans[i].start;
    weir_error why;
    const pass_watcher watcher = {model->progress ? shared_goes_on : NULL, &watch};
    weir_status status = spans_begin(model->pass, spans, count, watcher, &why);
    if (status == WEIR_OK && (status = run_layers(model->pass, model, &why)) != WEIR_OK)
        spans_drop(model->pass, spans, count);
    if (status == WEIR_NO_MEMORY) {
        batch_relieve(members[0], &why);
        return;
    }
    /* One job's rows may be at fault, and no job has seen a logit yet. */
    if (status != WEIR_OK && status != WEIR_CANCELLED && count > 1) {
        for (size_t i = 0; i < count; i++)
            if (job_is_running(members[i]))
                run_together(batch, first + i, 1);
        return;
    }
    if (status == WEIR_OK)
        status = spans_finish(model->pass, spans, count, &why);
    for (size_t i = 0; i < count; i++) {
        if (status != WEIR_OK) {
            job_end(members[i], status, &why);
            continue;
        }
        batch->totals.read_tokens += members[i]->is_writing ? 0 : spans[i].end - spans[i].start;
        after_commit(members[i]);
    }
}

/* A draft is of one sequence, and rows that are certain to count are worth more anyway. */
static void write_alone(weir_job *job)
{
    weir_error why;
    const size_t before = job->writer.n_tokens;
    const weir_status status = generator_step(&job->writer, &why);
    job->batch->totals.written_tokens += job->writer.n_tokens - before;
    if (status != WEIR_OK)
        fail(job, status, &why);
    else if (job->writer.has_ended)
        job_end(job, WEIR_OK, &why);
}

static bool shares_pass(const weir_job *job)
{
    return !job->chunk.is_under_way &&
           (job->lacks_own_pass || job_count_unread(job) <= SHORT_PROMPT);
}

/* Replies come first, and of either kind the job that has waited longest. */
static size_t list_members(weir_batch *batch)
{
    size_t count = 0;
    for (weir_job *job = batch->jobs; job; job = job->next) {
        if (!job_is_running(job) || !shares_pass(job))
            continue;
        size_t slot = count++;
        for (; slot > 0; slot--) {
            const weir_job *before = batch->members[slot - 1];
            if (2 * before->last_pass + !before->is_writing <=
                2 * job->last_pass + !job->is_writing)
                break;
            batch->members[slot] = batch->members[slot - 1];
        }
        batch->members[slot] = job;
    }
    return count;
}

static void run_shared(weir_batch *batch, size_t n_listed)
{
    const double start = clock_seconds();
    const size_t chunk = batch->model->decoder->plan.chunk;
    size_t n_writing = 0, count = 0, n_rows = 0;
    for (size_t i = 0; i < n_listed; i++)
        n_writing += batch->members[i]->is_writing;
    if (n_listed == 1 && n_writing == 1) {
        write_alone(batch->members[0]);
        batch->totals.write_seconds += clock_seconds() - start;
        return;
    }
    size_t prompt_room = n_writing ? SHORT_PROMPT : chunk;
    n_writing = 0;
    for (size_t i = 0; i < n_listed && n_rows < chunk; i++) {
        weir_job *job = batch->members[i];
        const size_t own = job->is_writing ? 1
                                           : size_min(job_count_unread(job),
                                                      size_min(prompt_room, chunk - n_rows));
        if (own == 0)
            continue;
        weir_error why;
        batch->spans[count] = span_of(job, own);
        const weir_status status = reserve(batch, &batch->spans[count], &why);
        if (status != WEIR_OK) {
            fail(job, status, &why);
            return;
        }
        job->last_pass = batch->model->passes + 1;
        batch->members[count++] = job;
        prompt_room -= job->is_writing ? 0 : own;
        n_writing += job->is_writing;
        n_rows += own;
    }
    run_together(batch, 0, count);
    const double each = (clock_seconds() - start) / (double)n_rows;
    batch->totals.write_seconds += each * (double)n_writing;
    batch->totals.read_seconds += each * (double)(n_rows - n_writing);
}

/* ---- A long prompt's own pass ---- */

void job_close_pass(weir_job *job)
{
    paused_chunk *chunk = &job->chunk;
    if (chunk->is_under_way)
        spans_drop(chunk->pass, &chunk->span, 1);
    pass_close(chunk->pass);
    *chunk = (paused_chunk){0};
}

static void count_read(weir_job *job, double layers_done)
{
    paused_chunk *chunk = &job->chunk;
    const double share = layers_done / (double)job->batch->model->decoder->spec.n_layers;
    const size_t n_rows = chunk->span.end - chunk->span.start;
    const size_t n_read =
        size_max(chunk->n_counted, size_min(n_rows, (size_t)((double)n_rows * share)));
    job->batch->totals.read_tokens += n_read - chunk->n_counted;
    chunk->n_counted = n_read;
}

static bool chunk_goes_on(void *context, double layers_done)
{
    weir_job *job = context;
    const pass_span *span = &job->chunk.span;
    count_read(job, layers_done);
    return !job->batch->model->progress ||
           engine_report(job->batch->model, span->start, span->end - span->start,
                         job->writer.n_tokens, layers_done);
}

/* The layers that are done count as a share of the chunk's tokens, which a retry is spared. */
void job_take_chunk(weir_job *job, weir_job *from)
{
    job->chunk = from->chunk;
    job->chunk.span.context = &job->writer;
    pass_watch(job->chunk.pass, (pass_watcher){chunk_goes_on, job});
    generator_resume(&job->writer, from->writer.sequence, job->tokens,
                     job->chunk.span.start + job->chunk.n_counted);
    from->chunk = (paused_chunk){0};
    from->writer.sequence = NULL;
}

static bool open_own_pass(weir_job *job, size_t n_rows)
{
    weir_model *model = job->batch->model;
    const model_decoder *decoder = model->decoder;
    size_t bytes[SIDE_COUNT] = {0};
    for (model_side side = 0; side < SIDE_COUNT && model->sides[side]; side++)
        bytes[side] = pass_bytes(decoder, side, n_rows, decoder->plan.chunk);
    job->chunk.capacity = n_rows;
    return prefixes_make_room(model, bytes) &&
           pass_open(&job->chunk.pass, decoder, n_rows, NULL) == WEIR_OK;
}

/* The chunks are made equal, and may be a quarter larger than is best, to spare a small last one.
 */
static size_t limit_rows(const weir_job *job)
{
    const size_t best = job->most_rows           ? job->most_rows
                        : job->batch->first_rows ? job->batch->first_rows
                                                 : UNTIMED_ROWS;
    const size_t n_unread = job_count_unread(job);
    return size_divide_up(n_unread, size_divide_up(n_unread, best + best / 4));
}

/* Attention makes later rows dearer, so only an early chunk says what a new prompt will cost. */
static void learn_pace(weir_job *job)
{
    const paused_chunk *chunk = &job->chunk;
    const size_t n_rows = chunk->span.end - chunk->span.start;
    const double n_layers = (double)job->batch->model->decoder->spec.n_layers;
    const double wanted = fmax(LAYER_SECONDS * n_layers, COMPUTE_OVER_DISK * chunk->disk_seconds);
    const double rows = (double)n_rows * wanted / fmax(chunk->compute_seconds, 1e-6);
    job->most_rows = (size_t)fmin(fmax(rows, LEAST_ROWS), SPEC_MAX_TOKENS);
    if (chunk->span.start < UNTIMED_ROWS && n_rows >= LEAST_ROWS / 2)
        job->batch->first_rows = job->most_rows;
}

static weir_status run_timed_layer(paused_chunk *chunk, const weir_model *model, weir_error *why)
{
    weir_model_info before = WEIR_MODEL_INFO_INIT, after = WEIR_MODEL_INFO_INIT;
    weir_model_describe(model, &before);
    const double start = clock_seconds();
    STATUS_TRY(pass_run_layer(chunk->pass, why));
    const double seconds = clock_seconds() - start;
    weir_model_describe(model, &after);
    chunk->compute_seconds += seconds - (after.disk_wait_seconds - before.disk_wait_seconds);
    chunk->disk_seconds += after.disk_seconds - before.disk_seconds;
    return WEIR_OK;
}

static void begin_chunk(weir_job *job)
{
    paused_chunk *chunk = &job->chunk;
    const size_t planned = job->batch->model->decoder->plan.chunk;
    if (chunk->capacity > planned) /* its room is measured afresh for each chunk */
        job_close_pass(job);
    const size_t n_rows = engine_choose_rows(job->writer.sequence, limit_rows(job));
    if (chunk->capacity < n_rows)
        job_close_pass(job);
    if (!chunk->pass && !open_own_pass(job, n_rows)) {
        job->lacks_own_pass = true;
        return;
    }
    weir_error why;
    chunk->span = span_of(job, n_rows);
    chunk->n_counted = 0;
    chunk->compute_seconds = chunk->disk_seconds = 0;
    weir_status status = reserve(job->batch, &chunk->span, &why);
    if (status == WEIR_OK)
        status =
            spans_begin(chunk->pass, &chunk->span, 1, (pass_watcher){chunk_goes_on, job}, &why);
    chunk->is_under_way = status == WEIR_OK;
    if (status != WEIR_OK)
        fail(job, status, &why);
}

static void read_layer(weir_job *job)
{
    paused_chunk *chunk = &job->chunk;
    const size_t n_layers = job->batch->model->decoder->spec.n_layers;
    if (!chunk->is_under_way)
        begin_chunk(job);
    if (!chunk->is_under_way)
        return;
    weir_error why;
    weir_status status = WEIR_OK;
    if (pass_layers_done(chunk->pass) < n_layers)
        status = run_timed_layer(chunk, job->batch->model, &why);
    if (status != WEIR_OK) {
        spans_drop(chunk->pass, &chunk->span, 1);
        chunk->is_under_way = false;
        fail(job, status, &why);
        return;
    }
    count_read(job, (double)pass_layers_done(chunk->pass));
    if (pass_layers_done(chunk->pass) < n_layers || !job->on_end)
        return;
    chunk->is_under_way = false;
    learn_pace(job);
    if ((status = spans_finish(chunk->pass, &chunk->span, 1, &why)) == WEIR_OK)
        after_commit(job);
    else
        job_end(job, status, &why);
}

/* The oldest and the one with least to read get equal time, so neither is kept waiting. Sets *share
 * to how the chosen one's time counts toward oldest_lead. */
static weir_job *choose_reader(weir_batch *batch, double *share)
{
    weir_job *oldest = NULL, *shortest = NULL;
    for (weir_job *job = batch->jobs; job; job = job->next) {
        if (!job_is_running(job) || shares_pass(job))
            continue;
        oldest = oldest ? oldest : job;
        if (!shortest || job_count_unread(job) < job_count_unread(shortest))
            shortest = job;
    }
    if (oldest == shortest)
        batch->oldest_lead = 0;
    *share = oldest == shortest ? 0 : batch->oldest_lead < 0 ? 1 : -1;
    return batch->oldest_lead < 0 ? oldest : shortest;
}

/* Where both kinds of work wait, each gets half of the time. */
void batch_run_pass(weir_batch *batch)
{
    const double start = clock_seconds();
    const size_t n_listed = list_members(batch);
    double share;
    weir_job *reader = choose_reader(batch, &share);
    if (reader && (n_listed == 0 || batch->owed_seconds <= 0)) {
        read_layer(reader);
        const double seconds = clock_seconds() - start;
        batch->oldest_lead += share * seconds;
        batch->totals.read_seconds += seconds;
        batch->owed_seconds = (n_listed ? batch->owed_seconds : 0) + seconds;
    } else if (n_listed) {
        run_shared(batch, n_listed);
        batch->owed_seconds = reader ? batch->owed_seconds - (clock_seconds() - start) : 0;
    }
}
