/* One request as the engine's thread sees it: its prompts as tokens, and a job for each choice. */
#pragma once

#include "server/channel.h"

/* What tasks run on. Only the engine's thread uses it. */
typedef struct {
    weir_tokenizer *tokenizer;
    weir_batch *batch;
    int32_t context, vocabulary, slots;
} task_host;

typedef struct task_prompt task_prompt;
typedef struct task_choice task_choice;

/* Start from a zeroed one, with the first three members set. */
typedef struct task {
    api_request *request;
    size_t body_bytes;
    channel channel;

    struct task *next;
    const task_host *host;
    channel_state state;
    task_prompt *prompts;
    task_choice *choices;
    int32_t n_prompts, n_choices;
    int32_t n_started, n_live; /* choices given to the batch; those of them that have not ended */
    bool cancelled;
} task;

/* Tokenizes the prompts, and starts the first jobs. A failure shows in the state. */
void task_start(task *t, const task_host *host);

/* Starts more jobs, as others end. Not to be called within a step. */
void task_feed(task *t);

/* Only the first failure counts. */
void task_fail(task *t, api_error_kind kind, const char *message);

/* Cancels the jobs if the task has failed or its client has gone. */
void task_cancel_if_unwanted(task *t);

bool task_is_over(const task *t);

/* Hands the task back to its connection, which may free it at once. */
void task_close(task *t);
