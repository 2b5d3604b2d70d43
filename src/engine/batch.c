/* Which jobs hold a slot and memory. A job that loses its state computes it again, to the same
 * bits, so nothing here can change a reply. */
#include "engine/batch.h"

#include "base/clock.h"

enum { MOST_SLOTS = 256, PARKED_SECONDS = 30 };

weir_status weir_batch_open(weir_model *model, int32_t n_slots, weir_batch **out, weir_error *error)
{
    if (n_slots < 1 || n_slots > MOST_SLOTS)
        return status_fail(error, WEIR_BAD_ARGUMENT,
                           "%d requests at once are out of range; use 1 to %d", n_slots,
                           MOST_SLOTS);
    weir_batch *batch = mem_alloc(&model->budget, 1, sizeof *batch);
    if (!batch)
        return status_no_memory(error, "a batch");
    *batch = (weir_batch){.model = model,
                          .n_slots = (size_t)n_slots,
                          .totals = WEIR_BATCH_INFO_INIT,
                          .members = mem_alloc(&model->budget, (size_t)n_slots, sizeof(weir_job *)),
                          .spans = mem_alloc(&model->budget, (size_t)n_slots, sizeof(pass_span))};
    if (!batch->members || !batch->spans) {
        weir_batch_close(batch);
        return status_no_memory(error, "a batch");
    }
    *out = batch;
    return WEIR_OK;
}

static void free_job(weir_job *job)
{
    job_close_pass(job);
    weir_sequence_close(job->writer.sequence);
    weir_sequence_close(job->stateless);
    mem_free(job);
}

static bool drop_parked(weir_batch *batch)
{
    if (!batch->parked)
        return false;
    free_job(batch->parked);
    batch->parked = NULL;
    return true;
}

weir_status weir_batch_add(weir_batch *batch, const int32_t *prompt, size_t n_prompt,
                           const weir_generation *generation, weir_job_end on_end, weir_job **out,
                           weir_error *error)
{
    if (!on_end || batch->is_busy)
        return status_fail(error, WEIR_BAD_ARGUMENT,
                           "a job needs an on_end, and cannot be added from a callback");
    weir_job *job;
    while (!(job = mem_alloc(&batch->model->budget, 1, sizeof *job)) &&
           (prefixes_give_way(batch->model) || drop_parked(batch)))
        continue;
    if (!job)
        return status_no_memory(error, "a request");
    job->batch = batch;
    weir_status status;
    do
        status = generator_open(&job->writer, batch->model, prompt, n_prompt, generation, error);
    while (status == WEIR_NO_MEMORY && drop_parked(batch));
    if (status != WEIR_OK) {
        free_job(job);
        return status;
    }
    job->on_end = on_end;
    job->tokens = prompt;
    weir_job **last = &batch->jobs;
    size_t n_ahead = 0;
    for (; *last; n_ahead++)
        last = &(*last)->next;
    *last = job;
    if (n_ahead >= batch->n_slots)
        generator_drop_reader(&job->writer);
    if (out)
        *out = job;
    return WEIR_OK;
}

/* ---- Ending ---- */

void job_end(weir_job *job, weir_status status, weir_error *why)
{
    const weir_job_end on_end = job->on_end;
    generator *writer = &job->writer;
    if (!on_end)
        return;
    job->on_end = NULL;
    status = generator_close(writer, status, why);
    job->has_failed = status != WEIR_OK;
    if (job->tokens)
        writer->reply.tokens = job->tokens + writer->n_prompt;
    on_end(writer->settings.context, status, &writer->reply, why);
}

/* Of two paused chunks, the one with more work in it is kept. */
static void retire(weir_batch *batch, weir_job *job)
{
    if (job->writer.sequence) {
        batch->is_crowded = false;
        if (!job->has_failed)
            prefixes_retire(job->writer.sequence);
    }
    if (!job->chunk.is_under_way ||
        (batch->parked && batch->parked->chunk.n_counted > job->chunk.n_counted)) {
        free_job(job);
        return;
    }
    drop_parked(batch);
    batch->parked = job;
    batch->parked_seconds = 0;
}

static void sweep(weir_batch *batch)
{
    for (weir_job **link = &batch->jobs, *job; (job = *link);) {
        if (job->on_end) {
            link = &job->next;
        } else {
            *link = job->next;
            retire(batch, job);
        }
    }
}

void weir_job_cancel(weir_job *job)
{
    weir_batch *batch = job->batch;
    const bool was_busy = batch->is_busy;
    batch->is_busy = true;
    job_end(job, WEIR_CANCELLED, &(weir_error){0});
    if (!was_busy)
        sweep(batch);
    batch->is_busy = was_busy;
}

void weir_batch_close(weir_batch *batch)
{
    if (!batch)
        return;
    while (batch->jobs)
        weir_job_cancel(batch->jobs);
    drop_parked(batch);
    mem_free(batch->members);
    mem_free(batch->spans);
    mem_free(batch);
}

/* ---- Memory ---- */

static void preempt(weir_job *job)
{
    weir_sequence *sequence = job->writer.sequence;
    job_close_pass(job);
    prefixes_save(sequence, true);
    state_close(sequence->state);
    sequence->state = NULL;
    job->batch->is_crowded = true;
    job->batch->totals.preemptions++;
    job->stateless = sequence;
    job->tokens = sequence->tokens;
    job->writer.sequence = NULL;
    job->is_writing = job->lacks_own_pass = false;
}

void batch_relieve(weir_job *job, weir_error *why)
{
    weir_batch *batch = job->batch;
    weir_job *youngest = NULL, *last_waiting = NULL;
    size_t n_running = 0;
    for (weir_job *other = batch->jobs; other; other = other->next) {
        if (!other->on_end)
            return; /* its memory is about to be freed */
        youngest = job_is_running(other) ? other : youngest;
        last_waiting = other->on_end && other->tokens ? other : last_waiting;
        n_running += job_is_running(other);
    }
    if (drop_parked(batch) || prefixes_give_way(batch->model))
        return;
    if (n_running > 1) {
        preempt(youngest);
    } else if (job->chunk.pass) {
        job_close_pass(job);
        job->lacks_own_pass = true;
    } else {
        job_end(last_waiting ? last_waiting : job, WEIR_NO_MEMORY, why);
    }
}

/* ---- Slots ---- */

/* Whether a running job is reading, for the most part, what this one would. */
static bool gains_by_waiting(const weir_job *job)
{
    for (const weir_job *other = job->batch->jobs; other; other = other->next) {
        const generator *theirs = &other->writer;
        if (!job_is_running(other) || theirs->has_begun)
            continue;
        const size_t n_common =
            prefixes_count_common(job->tokens, theirs->sequence->tokens,
                                  size_min(generator_logits_from(&job->writer), theirs->n_tokens));
        if (n_common >=
            theirs->sequence->state->length + size_max(NUMERICS_PAGE, job_count_unread(other) / 2))
            return true;
    }
    return false;
}

static bool resumes_parked(const weir_job *job)
{
    const weir_job *parked = job->batch->parked;
    if (!parked)
        return false;
    const pass_span *span = &parked->chunk.span;
    return job->writer.n_tokens >= span->end &&
           generator_logits_from(&job->writer) >=
               size_max(span->start, size_min(span->logits_from, span->end)) &&
           prefixes_count_common(job->tokens, span->sequence->tokens, span->end) == span->end;
}

/* False if there is no memory for it while others run. */
static bool seat(weir_job *job, size_t n_running)
{
    weir_batch *batch = job->batch;
    generator *writer = &job->writer;
    const bool is_first = writer->since == 0;
    weir_sequence *sequence = NULL;
    weir_error why;
    weir_status status;
    do {
        status = generator_need_reader(writer, job->tokens, &why);
        if (status == WEIR_OK && !resumes_parked(job))
            status = weir_sequence_open(batch->model, &sequence, &why);
    } while (status == WEIR_NO_MEMORY && drop_parked(batch));
    if (status == WEIR_NO_MEMORY && n_running)
        return false;
    if (status != WEIR_OK) {
        job_end(job, status, &why);
        return true;
    }
    if (sequence) {
        generator_adopt(writer, sequence, job->tokens);
    } else {
        job_take_chunk(job, batch->parked);
        drop_parked(batch);
    }
    batch->totals.cached_tokens += is_first ? writer->reply.cached_tokens : 0;
    weir_sequence_close(job->stateless);
    job->stateless = NULL;
    job->tokens = NULL;
    return true;
}

static void seat_waiting(weir_batch *batch)
{
    size_t n_running = 0;
    for (const weir_job *job = batch->jobs; job; job = job->next)
        n_running += job_is_running(job);
    batch->is_crowded &= n_running > 0;
    for (weir_job *job = batch->jobs; job && n_running < batch->n_slots && !batch->is_crowded;
         job = job->next) {
        if (!job->on_end || !job->tokens || gains_by_waiting(job))
            continue;
        batch->is_crowded = !seat(job, n_running);
        n_running += job_is_running(job);
    }
}

bool weir_batch_step(weir_batch *batch)
{
    batch->is_busy = true;
    seat_waiting(batch);
    const double start = clock_seconds();
    batch_run_pass(batch);
    /* Its memory would otherwise hold experts. */
    if ((batch->parked_seconds += clock_seconds() - start) > PARKED_SECONDS)
        drop_parked(batch);
    engine_pass_on_warnings(batch->model);
    sweep(batch);
    batch->is_busy = false;
    return batch->jobs;
}

void weir_batch_describe(const weir_batch *batch, weir_batch_info *info)
{
    weir_batch_info all = batch->totals;
    for (const weir_job *job = batch->jobs; job; job = job->next) {
        all.running += job_is_running(job);
        all.waiting += job->on_end && !job_is_running(job);
        if (job_is_running(job) && !job->is_writing)
            all.unread_tokens +=
                job_count_unread(job) - (job->chunk.is_under_way ? job->chunk.n_counted : 0);
    }
    engine_copy_sized(info, &all);
}
