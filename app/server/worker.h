/* The loop of the one thread that uses the model. Other threads hand it tasks, and read copies of
 * its figures. */
#pragma once

#include <semaphore.h>

#include "server/task.h"

enum { WORKER_GRACE_SECONDS = 20 };

typedef struct {
    weir_model_info model;
    weir_batch_info batch;
} worker_figures;

typedef struct {
    weir_model *model;
    const char *name;
    task_host host;
    task *tasks; /* that have started, oldest first */
    double sampled_at, stop_deadline;

    sem_t wake;
    atomic_int stop_requests;

    pthread_mutex_t lock; /* guards the rest */
    task *inbox;
    worker_figures figures;
    strbuf view; /* the body of GET /engine */
} worker;

/* After a failure there is nothing to close. */
weir_status worker_open(worker *w, weir_model *model, const char *name, int32_t slots,
                        weir_error *why);
void worker_close(worker *w);

/* Returns once a stop was asked for and every task is closed. */
void worker_run(worker *w);

/* For the model's progress callback: a step can be long. */
void worker_attend(void *context);

/* The rest is for any thread. */

/* False if the engine is stopping. Otherwise the task is the engine's until its channel closes. */
bool worker_submit(worker *w, task *t);

/* The first call lets the tasks finish, for WORKER_GRACE_SECONDS at most, and a second fails them
 * now. Safe in a signal handler. */
void worker_stop(worker *w);

worker_figures worker_copy_figures(worker *w);
void worker_copy_view(worker *w, strbuf *out);
