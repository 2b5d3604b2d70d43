#include "cli/tally.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/mem.h"
#include "cli/figures.h"

struct score_tally {
    size_t vocabulary, n_rows, n_scored, n_agreed;
    bool compares;
    XXH3_state_t *hash;
    double loss, squared_loss; /* sums, in nats */
    double divergences[];      /* [row], when comparing */
};

score_tally *tally_new(size_t n_tokens, size_t vocabulary, bool compares)
{
    score_tally *tally = mem_alloc(NULL, 1, sizeof *tally + compares * n_tokens * sizeof(double));
    if (!tally || !(tally->hash = XXH3_createState())) {
        mem_free(tally);
        return NULL;
    }
    XXH3_64bits_reset(tally->hash);
    tally->vocabulary = vocabulary;
    tally->compares = compares;
    return tally;
}

void tally_free(score_tally *tally)
{
    if (tally)
        XXH3_freeState(tally->hash);
    mem_free(tally);
}

typedef struct {
    size_t best;
    double log_total; /* of the exponentials: a log-probability is the logit less this */
} row_summary;

static row_summary summarise(const float *logits, size_t n)
{
    size_t best = 0;
    for (size_t i = 1; i < n; i++)
        best = logits[i] > logits[best] ? i : best;
    double total = 0;
    for (size_t i = 0; i < n; i++)
        total += expf(logits[i] - logits[best]);
    return (row_summary){best, logits[best] + log(total)};
}

weir_status tally_add(score_tally *tally, const float *logits, const float *other, int32_t next,
                      weir_error *why)
{
    const size_t n = tally->vocabulary;
    const row_summary own = summarise(logits, n), theirs = other ? summarise(other, n) : own;
    if (!isfinite(own.log_total) || !isfinite(theirs.log_total))
        return status_fail(why, WEIR_NUMERIC,
                           "the logits after token %zu are not finite; the weights are probably "
                           "damaged, so download them again",
                           tally->n_rows + 1);
    XXH3_64bits_update(tally->hash, logits, n * sizeof *logits);
    if (next >= 0) {
        const double loss = own.log_total - logits[next];
        tally->loss += loss;
        tally->squared_loss += loss * loss;
        tally->n_scored++;
    }
    if (other) { /* the other model is the reference: KL(other || own) */
        double divergence = 0;
        for (size_t i = 0; i < n; i++) {
            const double log_p = other[i] - theirs.log_total;
            if (log_p > -80)
                divergence += exp(log_p) * (log_p - (logits[i] - own.log_total));
        }
        tally->divergences[tally->n_rows] = fmax(divergence, 0);
        tally->n_agreed += own.best == theirs.best;
    }
    tally->n_rows++;
    return WEIR_OK;
}

/* Adds to `json`, or prints if that is NULL. */
static void report_comparison(score_tally *tally, json_object *json)
{
    const size_t n = tally->n_rows;
    figures_sort(tally->divergences, n);
    double mean = 0;
    for (size_t i = 0; i < n; i++)
        mean += tally->divergences[i] / (double)n;
    const double p99 = tally->divergences[(99 * n + 99) / 100 - 1]; /* by nearest rank */
    const double agreement = (double)tally->n_agreed / (double)n;
    if (!json) {
        printf("KL divergence    %.6f mean, %.6f at the 99th percentile\n", mean, p99);
        printf("top-1 agreement  %.2f%%\n", 100 * agreement);
        return;
    }
    json_object_object_add(json, "kl_mean", output_number(mean));
    json_object_object_add(json, "kl_p99", output_number(p99));
    json_object_object_add(json, "top1_agreement", output_number(agreement));
}

void tally_print(score_tally *tally, size_t window, bool json)
{
    const double n = (double)tally->n_scored, mean = tally->loss / n, perplexity = exp(mean);
    const double variance = fmax(tally->squared_loss / n - mean * mean, 0);
    const double error = n > 1 ? perplexity * sqrt(variance / (n - 1)) : 0;
    char hash[17];
    snprintf(hash, sizeof hash, "%016" PRIx64, (uint64_t)XXH3_64bits_digest(tally->hash));
    json_object *out = json ? json_object_new_object() : NULL;
    if (out) {
        json_object_object_add(out, "tokens", json_object_new_uint64(tally->n_rows));
        json_object_object_add(out, "context", json_object_new_uint64(window));
        json_object_object_add(out, "perplexity", output_number(perplexity));
        json_object_object_add(out, "perplexity_error", output_number(error));
        json_object_object_add(out, "logits_hash", json_object_new_string(hash));
    } else {
        printf("tokens           %zu, in windows of %zu\n", tally->n_rows, window);
        printf("perplexity       %.4f +/- %.4f\n", perplexity, error);
        printf("logits hash      %s\n", hash);
    }
    if (tally->compares)
        report_comparison(tally, out);
    if (out)
        output_json(out);
}
