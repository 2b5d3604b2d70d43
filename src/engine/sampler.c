#include "engine/sampler.h"

#include <float.h>

#include "base/float_mode.h"
#include "base/maths.h"
#include "format/scalar.h"

size_t sampler_bytes(size_t vocabulary)
{
    return mem_cost(vocabulary * sizeof(float)) + mem_cost(vocabulary * sizeof(sampler_candidate)) +
           mem_cost(vocabulary * sizeof(bool));
}

static weir_status find_padding(token_sampler *sampler, mem_budget *budget,
                                const text_tokenizer *tokenizer, weir_error *why)
{
    size_t n_tokens = 0;
    for (size_t id = 0; id < sampler->vocabulary; id++) {
        if (tokenizer_has(tokenizer, (int32_t)id)) {
            sampler->n_drawable = id + 1;
            n_tokens++;
        }
    }
    if (n_tokens == 0 || n_tokens == sampler->n_drawable)
        return WEIR_OK;
    sampler->is_gap = mem_alloc(budget, sampler->n_drawable, sizeof *sampler->is_gap);
    if (!sampler->is_gap)
        return status_no_memory(why, "sampling");
    for (size_t id = 0; id < sampler->n_drawable; id++)
        sampler->is_gap[id] = !tokenizer_has(tokenizer, (int32_t)id);
    return WEIR_OK;
}

weir_status sampler_init(token_sampler *sampler, mem_budget *budget, size_t vocabulary,
                         const text_tokenizer *tokenizer, weir_error *why)
{
    sampler->vocabulary = sampler->n_drawable = vocabulary;
    if (tokenizer)
        STATUS_TRY(find_padding(sampler, budget, tokenizer, why));
    sampler->logits = mem_alloc(budget, vocabulary, sizeof *sampler->logits);
    sampler->candidates = mem_alloc(budget, vocabulary, sizeof *sampler->candidates);
    return sampler->logits && sampler->candidates ? WEIR_OK : status_no_memory(why, "sampling");
}

void sampler_free(token_sampler *sampler)
{
    mem_free(sampler->is_gap);
    mem_free(sampler->logits);
    mem_free(sampler->candidates);
}

int32_t sampler_argmax(const float *logits, size_t n)
{
    uint32_t not_finite = 0;
    for (size_t i = 0; i < n; i++)
        not_finite |= (float_bits(logits[i]) & 0x7f800000) == 0x7f800000;
    size_t best = 0;
    float highest = logits[0];
    for (size_t i = 1; i < n; i++)
        if (__builtin_expect(logits[i] > highest, 0))
            highest = logits[best = i];
    return not_finite ? -1 : (int32_t)best;
}

/* The first loop reads the original logits, so a token that recurs is penalised only once. */
static const float *penalise(token_sampler *sampler, const sampler_request *request,
                             const float *logits)
{
    const weir_generation *settings = request->settings;
    const float repetition = settings->repetition_penalty;
    if (repetition == 1 && settings->presence_penalty == 0 && settings->frequency_penalty == 0)
        return logits;
    float *out = memcpy(sampler->logits, logits, sampler->vocabulary * sizeof *logits);
    for (size_t i = 0; i < request->n_tokens; i++) {
        const float logit = logits[request->tokens[i]];
        out[request->tokens[i]] = (logit > 0 ? logit / repetition : logit * repetition) -
                                  (i >= request->n_prompt ? settings->presence_penalty : 0);
    }
    for (size_t i = request->n_prompt; i < request->n_tokens; i++)
        out[request->tokens[i]] -= settings->frequency_penalty;
    return out;
}

/* The lowest finite logit gives a weight of 0. `logits` may be the sampler's own. */
static const float *close_gaps(token_sampler *sampler, const float *logits)
{
    if (!sampler->is_gap)
        return logits;
    for (size_t i = 0; i < sampler->n_drawable; i++)
        sampler->logits[i] = sampler->is_gap[i] ? -FLT_MAX : logits[i];
    return sampler->logits;
}

static bool likelier(sampler_candidate a, sampler_candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/* The heap has its least likely candidate on top. */
static void sift_down(sampler_candidate *heap, size_t n, size_t at)
{
    const sampler_candidate moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < n; at = child) {
        child += child + 1 < n && likelier(heap[child], heap[child + 1]);
        if (!likelier(moving, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(sampler_candidate *heap, size_t n)
{
    for (size_t i = n / 2; i-- > 0;)
        sift_down(heap, n, i);
}

static void sort_likeliest_first(sampler_candidate *candidates, size_t n)
{
    make_heap(candidates, n);
    while (n > 1) {
        const sampler_candidate least = candidates[0];
        candidates[0] = candidates[--n];
        candidates[n] = least;
        sift_down(candidates, n, 0);
    }
}

/* Leaves the k likeliest tokens as the candidates, in no order. */
static void keep_top_k(token_sampler *sampler, const float *logits, size_t k)
{
    sampler_candidate *heap = sampler->candidates;
    for (size_t i = 0; i < k; i++)
        heap[i] = (sampler_candidate){logits[i], (int32_t)i};
    if (k < sampler->n_drawable)
        make_heap(heap, k);
    for (size_t i = k; i < sampler->n_drawable; i++) {
        if (logits[i] > heap[0].logit) {
            heap[0] = (sampler_candidate){logits[i], (int32_t)i};
            sift_down(heap, k, 0);
        }
    }
}

static size_t keep_at_least(sampler_candidate *candidates, size_t n, double least)
{
    size_t kept = 0;
    for (size_t i = 0; i < n; i++)
        if (candidates[i].logit >= least)
            candidates[kept++] = candidates[i];
    return kept;
}

static double total_weight(const sampler_candidate *candidates, size_t n)
{
    double total = 0;
    for (size_t i = 0; i < n; i++)
        total += candidates[i].logit;
    return total;
}

static size_t keep_top_p(sampler_candidate *candidates, size_t n, double top_p)
{
    /* Tokens this unlikely cannot add up to the share that is cut, so they need no sorting. */
    const double total = total_weight(candidates, n);
    n = keep_at_least(candidates, n, fmin((1 - top_p) * total / (double)n, 1));
    sort_likeliest_first(candidates, n);
    size_t kept = 0;
    for (double sum = 0; kept < n && (kept == 0 || sum < top_p * total); kept++)
        sum += candidates[kept].logit;
    return kept;
}

static uint64_t scramble(uint64_t x) /* SplitMix64's output function */
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static double uniform(uint64_t seed, uint64_t position)
{
    const uint64_t step = 0x9e3779b97f4a7c15;
    return (double)(scramble(scramble(seed + step) + step * (position + 1)) >> 11) * 0x1p-53;
}

static int32_t draw(token_sampler *sampler, const sampler_request *request, const float *logits,
                    float highest)
{
    const weir_generation *settings = request->settings;
    sampler_candidate *candidates = sampler->candidates;
    size_t n = sampler->n_drawable;
    if (settings->top_k > 0 && (size_t)settings->top_k < n)
        n = (size_t)settings->top_k;
    keep_top_k(sampler, logits, n);
    /* From here on a candidate's `logit` is its weight, which is 1 for the likeliest. */
    for (size_t i = 0; i < n; i++)
        candidates[i].logit = maths_exp((candidates[i].logit - highest) / settings->temperature);
    if (settings->top_p < 1)
        n = keep_top_p(candidates, n, settings->top_p);
    n = keep_at_least(candidates, n, fmax(settings->min_p, 1e-30));

    double left = uniform(settings->seed, request->n_tokens) * total_weight(candidates, n);
    size_t chosen = 0;
    while (chosen + 1 < n && (left -= candidates[chosen].logit) >= 0)
        chosen++;
    return candidates[chosen].token;
}

int32_t sampler_pick(token_sampler *sampler, const sampler_request *request, const float *logits)
{
    const float_mode mode = float_mode_enter();
    logits = close_gaps(sampler, penalise(sampler, request, logits));
    int32_t token = sampler_argmax(logits, sampler->n_drawable);
    if (token >= 0 && request->settings->temperature > 0)
        token = draw(sampler, request, logits, logits[token]);
    float_mode_set(mode);
    return token;
}
