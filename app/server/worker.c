#include "server/worker.h"

#include "base/clock.h"
#include "server/wire.h"
#include "web/web.h"

#define SAMPLE_SECONDS 0.2

static void sample(worker *w)
{
    worker_figures figures = {WEIR_MODEL_INFO_INIT, WEIR_BATCH_INFO_INIT};
    weir_model_describe(w->model, &figures.model);
    weir_batch_describe(w->host.batch, &figures.batch);
    json_object *described = web_describe_engine(w->name, w->model, w->host.batch);
    strbuf view = {.failed = !described};
    wire_json(&view, described);
    pthread_mutex_lock(&w->lock);
    w->figures = figures;
    strbuf_free(&w->view);
    w->view = view;
    pthread_mutex_unlock(&w->lock);
    w->sampled_at = clock_seconds();
}

weir_status worker_open(worker *w, weir_model *model, const char *name, int32_t slots,
                        weir_error *why)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_model_describe(model, &info);
    *w = (worker){
        .model = model,
        .name = name,
        .host = {.context = info.context, .vocabulary = info.vocabulary, .slots = slots},
    };
    STATUS_TRY(weir_model_tokenizer(model, &w->host.tokenizer, why));
    STATUS_TRY(weir_batch_open(model, slots, &w->host.batch, why));
    sem_init(&w->wake, 0, 0);
    pthread_mutex_init(&w->lock, NULL);
    sample(w);
    return WEIR_OK;
}

void worker_close(worker *w)
{
    weir_batch_close(w->host.batch);
    strbuf_free(&w->view);
    pthread_mutex_destroy(&w->lock);
    sem_destroy(&w->wake);
}

static void append(task **list, task *more)
{
    while (*list)
        list = &(*list)->next;
    *list = more;
}

bool worker_submit(worker *w, task *t)
{
    pthread_mutex_lock(&w->lock);
    const bool open = !w->stop_requests;
    if (open)
        append(&w->inbox, t);
    pthread_mutex_unlock(&w->lock);
    sem_post(&w->wake);
    return open;
}

void worker_stop(worker *w)
{
    w->stop_requests++;
    sem_post(&w->wake);
}

void worker_attend(void *context)
{
    worker *w = context;
    const double now = clock_seconds();
    if (w->stop_requests && !w->stop_deadline)
        w->stop_deadline = now + WORKER_GRACE_SECONDS;
    const bool expired = w->stop_requests > 1 || (w->stop_deadline && now > w->stop_deadline);
    for (task *t = w->tasks; t; t = t->next) {
        if (expired)
            task_fail(t, API_UNAVAILABLE, "the server stopped before the reply was complete");
        task_cancel_if_unwanted(t);
    }
    if (now - w->sampled_at >= SAMPLE_SECONDS)
        sample(w);
}

static void start_new_tasks(worker *w)
{
    pthread_mutex_lock(&w->lock);
    task *arrived = w->inbox;
    w->inbox = NULL;
    pthread_mutex_unlock(&w->lock);
    append(&w->tasks, arrived);
    for (task *t = arrived; t; t = t->next)
        task_start(t, &w->host);
}

static void close_finished_tasks(worker *w)
{
    for (task **link = &w->tasks; *link;) {
        task *t = *link;
        task_feed(t);
        if (!task_is_over(t)) {
            link = &t->next;
            continue;
        }
        *link = t->next;
        sample(w); /* so that the figures count a reply before its client has the end of it */
        task_close(t);
    }
}

static void wait_for_news(worker *w)
{
    sem_wait(&w->wake);
    while (sem_trywait(&w->wake) == 0) /* those that came while it was busy */
        continue;
}

void worker_run(worker *w)
{
    for (;;) {
        /* Read before the inbox, which takes nothing more once this is set. */
        const bool stopping = w->stop_requests;
        close_finished_tasks(w); /* first, since tokenizing can take a while */
        start_new_tasks(w);
        worker_attend(w);
        close_finished_tasks(w);
        if (w->tasks)
            weir_batch_step(w->host.batch);
        else if (stopping)
            return;
        else
            wait_for_news(w);
    }
}

worker_figures worker_copy_figures(worker *w)
{
    pthread_mutex_lock(&w->lock);
    const worker_figures figures = w->figures;
    pthread_mutex_unlock(&w->lock);
    return figures;
}

void worker_copy_view(worker *w, strbuf *out)
{
    pthread_mutex_lock(&w->lock);
    strbuf_append(out, w->view.bytes, w->view.length);
    out->failed |= w->view.failed;
    pthread_mutex_unlock(&w->lock);
    sem_post(&w->wake); /* an idle worker samples again, for the next caller */
}
