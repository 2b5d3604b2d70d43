/* Jobs, oldest first. batch.c gives them slots and memory, and batch_passes.c gives them time. */
#pragma once

#include "engine/generator.h"

/* A chunk of a long prompt in a pass of its own, which pauses between layers. */
typedef struct {
    model_pass *pass; /* or NULL; it serves the job's next chunks too */
    size_t capacity;
    bool is_under_way;
    pass_span span;
    size_t n_counted;                     /* of its rows, as read */
    double compute_seconds, disk_seconds; /* of its layers so far */
} paused_chunk;

struct weir_job {
    weir_job *next;
    weir_batch *batch;
    generator writer;
    weir_job_end on_end;      /* NULL once it has been called */
    const int32_t *tokens;    /* while it waits: the prompt, or those in `stateless` */
    weir_sequence *stateless; /* once it has been preempted */
    paused_chunk chunk;
    size_t most_rows;    /* in its next chunk; 0 until it has timed one */
    bool lacks_own_pass; /* so its prompt goes through the shared one */
    bool is_writing;     /* its state lacks only the token just chosen */
    bool has_failed;
    uint64_t last_pass; /* the shared one that it was last in */
};

struct weir_batch {
    weir_model *model;
    size_t n_slots;
    weir_job *jobs;
    /* Cancelled within a chunk, and kept for a retry. It is in no list. */
    weir_job *parked;
    double parked_seconds; /* of other work since */
    bool is_busy;          /* in a step or a callback, so the list must stay as it is */
    bool is_crowded;       /* memory ran short, so no job starts until one ends */
    weir_batch_info totals;

    double owed_seconds; /* to the shared pass, by long prompts */
    size_t first_rows;   /* most in a job's first chunk; 0 until one has been timed */
    double oldest_lead;  /* seconds that the oldest long prompt has had beyond the others */
    weir_job **members;  /* [n_slots]: of the shared pass */
    pass_span *spans;    /* [n_slots] */
};

static inline bool job_is_running(const weir_job *job)
{
    return job->on_end && job->writer.sequence;
}

static inline size_t job_count_unread(const weir_job *job)
{
    return job->writer.n_tokens - job->writer.sequence->state->length;
}

/* ---- batch.c ---- */

/* Tells the caller, unless that is done. The job's memory goes after the step. */
void job_end(weir_job *job, weir_status status, weir_error *why);

/* After WEIR_NO_MEMORY in this job's work: frees something, or as the last resort ends it. */
void batch_relieve(weir_job *job, weir_error *why);

/* ---- batch_passes.c ---- */

void batch_run_pass(weir_batch *batch);

/* Drops the job's own pass, and a chunk under way in it. */
void job_close_pass(weir_job *job);

/* Moves a chunk under way, and its sequence, to a job whose tokens go on from it. */
void job_take_chunk(weir_job *job, weir_job *from);
