#include "server/metrics.h"

#include "base/size.h"
#include "base/system.h"

static const double bounds[METRICS_BUCKETS] = {0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 240, 960};

void metrics_observe(metrics_histogram *histogram, double seconds)
{
    size_t bucket = 0;
    while (bucket < METRICS_BUCKETS && seconds > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->microseconds += (unsigned long)(seconds * 1e6);
}

static void write_heading(strbuf *out, const char *name, const char *type, const char *help)
{
    strbuf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_histogram(strbuf *out, const char *name, const char *help,
                            const metrics_histogram *histogram)
{
    write_heading(out, name, "histogram", help);
    unsigned long count = 0;
    for (size_t i = 0; i < METRICS_BUCKETS; i++) {
        count += histogram->counts[i];
        strbuf_printf(out, "%s_bucket{le=\"%g\"} %lu\n", name, bounds[i], count);
    }
    count += histogram->counts[METRICS_BUCKETS];
    strbuf_printf(out, "%s_bucket{le=\"+Inf\"} %lu\n%s_sum %.6f\n%s_count %lu\n", name, count, name,
                  (double)histogram->microseconds * 1e-6, name, count);
}

void metrics_write(const server_metrics *metrics, worker *w, const mem_budget *pool, strbuf *out)
{
    const unsigned in_flight = metrics->in_flight; /* first, so the rest is no older */
    const worker_figures figures = worker_copy_figures(w);
    const weir_batch_info *batch = &figures.batch;
    const weir_model_info *model = &figures.model;
    /* clang-format off */
    const struct {
        const char *name, *type, *help;
        double value;
    } rows[] = {
        {"weir_requests_in_flight", "gauge", "Requests to the model that have not ended.", in_flight},
        {"weir_slots", "gauge", "Most replies that run at once.", w->host.slots},
        {"weir_jobs_running", "gauge", "Replies that hold a slot.", batch->running},
        {"weir_jobs_waiting", "gauge", "Replies that wait for a slot or for memory.", batch->waiting},
        {"weir_unread_prompt_tokens", "gauge", "Tokens of running prompts still to compute.", (double)batch->unread_tokens},
        {"weir_prompt_tokens_total", "counter", "Prompt tokens computed.", (double)batch->read_tokens},
        {"weir_cached_tokens_total", "counter", "Prompt tokens taken from a cache.", (double)batch->cached_tokens},
        {"weir_generated_tokens_total", "counter", "Tokens of replies.", (double)batch->written_tokens},
        {"weir_prefill_seconds_total", "counter", "Time spent on prompts.", batch->read_seconds},
        {"weir_decode_seconds_total", "counter", "Time spent on replies.", batch->write_seconds},
        {"weir_preemptions_total", "counter", "Replies that gave their memory to an older one.", (double)batch->preemptions},
        {"weir_passes_total", "counter", "Forward passes.", (double)model->passes},
        {"weir_expert_lookups_total", "counter", "Experts wanted by a layer of a pass.", (double)model->expert_lookups},
        {"weir_expert_hits_total", "counter", "Lookups that found the expert in memory.", (double)model->expert_hits},
        {"weir_disk_read_bytes_total", "counter", "Bytes of experts read.", (double)model->disk_bytes},
        {"weir_expert_memory_bytes", "gauge", "Memory that routed experts hold.", (double)model->expert_memory_bytes},
        {"weir_request_memory_bytes", "gauge", "Memory that requests and replies hold.", (double)pool->used},
        {"weir_memory_ceiling_bytes", "gauge", "The ceiling on resident memory.", (double)model->memory_bytes},
        {"process_resident_memory_bytes", "gauge", "Resident memory.", (double)system_resident_bytes()},
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        write_heading(out, rows[i].name, rows[i].type, rows[i].help);
        strbuf_printf(out, "%s %.15g\n", rows[i].name, rows[i].value);
    }
    write_heading(out, "weir_responses_total", "counter", "By HTTP status; 499 is a disconnect.");
    for (size_t status = 0; status < METRICS_STATUSES; status++)
        if (metrics->responses[status])
            strbuf_printf(out, "weir_responses_total{status=\"%zu\"} %lu\n", status,
                          (unsigned long)metrics->responses[status]);
    write_histogram(out, "weir_first_token_seconds", "From a request to its first token.",
                    &metrics->first_token);
    write_histogram(out, "weir_request_seconds", "From a request to the end of its reply.",
                    &metrics->duration);
}
