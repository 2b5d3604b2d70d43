#include "engine/sampler.h"

#include <float.h>

#include "base/float_mode.h"
#include "base/maths.h"
#include "base/size.h"
#include "format/scalar.h"

enum { BLOCK = 128 };
/* A lighter token is never drawn. */
#define LEAST_WEIGHT 1e-30f

size_t sampler_bytes(size_t vocabulary)
{
    const size_t n_blocks = size_divide_up(vocabulary, BLOCK);
    return mem_cost(vocabulary * sizeof(float)) + mem_cost(vocabulary * sizeof(sampler_candidate)) +
           mem_cost(vocabulary * sizeof(bool)) + 2 * mem_cost(n_blocks * sizeof(float)) +
           mem_cost(n_blocks * sizeof(double)) + penalties_bytes(vocabulary);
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
                         const text_tokenizer *tokenizer, const cpu_options *cpu, weir_error *why)
{
    cpu_kernels kernels;
    cpu_kernels_init(&kernels, cpu->tier);
    sampler->team = cpu->team;
    sampler->kernels = kernels.sampling;
    sampler->vocabulary = sampler->n_drawable = vocabulary;
    if (tokenizer)
        STATUS_TRY(find_padding(sampler, budget, tokenizer, why));
    sampler->logits = mem_alloc(budget, vocabulary, sizeof *sampler->logits);
    sampler->candidates = mem_alloc(budget, vocabulary, sizeof *sampler->candidates);
    sampler->n_blocks = size_divide_up(sampler->n_drawable, BLOCK);
    sampler->peaks = mem_alloc(budget, sampler->n_blocks, sizeof *sampler->peaks);
    sampler->peak_weights = mem_alloc(budget, sampler->n_blocks, sizeof *sampler->peak_weights);
    sampler->block_weights = mem_alloc(budget, sampler->n_blocks, sizeof *sampler->block_weights);
    if (!sampler->logits || !sampler->candidates || !sampler->peaks || !sampler->peak_weights ||
        !sampler->block_weights || !penalties_init(&sampler->tally, budget, vocabulary))
        return status_no_memory(why, "sampling");
    return WEIR_OK;
}

void sampler_free(token_sampler *sampler)
{
    penalties_free(&sampler->tally);
    mem_free(sampler->is_gap);
    mem_free(sampler->logits);
    mem_free(sampler->candidates);
    mem_free(sampler->peaks);
    mem_free(sampler->peak_weights);
    mem_free(sampler->block_weights);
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

/* The lowest finite logit gives a weight of 0. `logits` may be the sampler's own. */
static const float *close_gaps(token_sampler *sampler, const float *logits)
{
    if (!sampler->is_gap)
        return logits;
    for (size_t i = 0; i < sampler->n_drawable; i++)
        sampler->logits[i] = sampler->is_gap[i] ? -FLT_MAX : logits[i];
    return sampler->logits;
}

static const float *mask(token_sampler *sampler, const bool *allowed, const float *logits)
{
    if (!allowed)
        return logits;
    for (size_t i = 0; i < sampler->n_drawable; i++)
        sampler->logits[i] = allowed[i] ? logits[i] : -FLT_MAX;
    return sampler->logits;
}

static size_t block_size(const token_sampler *sampler, size_t block)
{
    return size_min(BLOCK, sampler->n_drawable - block * BLOCK);
}

typedef struct {
    token_sampler *sampler;
    const float *logits;
} survey_job;

static void find_peaks(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const survey_job *job = context;
    token_sampler *sampler = job->sampler;
    for (size_t block = first; block < end; block++)
        sampler->peaks[block] =
            sampler->kernels.peak(job->logits + block * BLOCK, block_size(sampler, block));
}

/* Finds each block's peak, and returns what sampler_argmax would. */
static int32_t survey(token_sampler *sampler, const float *logits)
{
    team_run(sampler->team, sampler->n_blocks, find_peaks, &(survey_job){sampler, logits});
    const int32_t best = sampler_argmax(sampler->peaks, sampler->n_blocks);
    if (best < 0)
        return -1;
    return best * BLOCK +
           sampler_argmax(logits + (size_t)best * BLOCK, block_size(sampler, (size_t)best));
}

static bool likelier(sampler_candidate a, sampler_candidate b)
{
    return (a.logit > b.logit) | ((a.logit == b.logit) & (a.token < b.token));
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

/* Leaves the k likeliest tokens as the candidates, in no order. */
static void keep_top_k(token_sampler *sampler, const float *logits, size_t k)
{
    sampler_candidate *heap = sampler->candidates;
    for (size_t i = 0; i < k; i++)
        heap[i] = (sampler_candidate){logits[i], (int32_t)i};
    for (size_t i = k / 2; i-- > 0;)
        sift_down(heap, k, i);
    for (size_t block = k / BLOCK; block < sampler->n_blocks; block++) {
        if (sampler->peaks[block] <= heap[0].logit)
            continue;
        const size_t end = block * BLOCK + block_size(sampler, block);
        for (size_t i = size_max(k, block * BLOCK); i < end; i++) {
            if (logits[i] > heap[0].logit) {
                heap[0] = (sampler_candidate){logits[i], (int32_t)i};
                sift_down(heap, k, 0);
            }
        }
    }
}

/* From here on a candidate's `logit` is its weight, which is 1 for the likeliest. */

static size_t keep_at_least(sampler_candidate *candidates, size_t n, float least)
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

static void swap(sampler_candidate *a, sampler_candidate *b)
{
    const sampler_candidate held = *a;
    *a = *b;
    *b = held;
}

/* If the candidates were sorted, likeliest first, one would take their running sum past `weight`,
 * or be the last. This quickselect puts that one in its place, after all likelier ones, and returns
 * it. */
static size_t select_by_weight(sampler_candidate *candidates, size_t n, double weight)
{
    double before = 0;
    size_t first = 0;
    for (size_t end = n; end - first > 1;) {
        swap(&candidates[first + scramble(first + end) % (end - first)], &candidates[end - 1]);
        const sampler_candidate pivot = candidates[end - 1];
        size_t place = first;
        for (size_t i = first; i < end; i++) {
            swap(&candidates[i], &candidates[place]);
            place += likelier(candidates[place], pivot);
        }
        const double ahead = before + total_weight(candidates + first, place - first);
        if (ahead > weight) {
            end = place;
        } else if (ahead + pivot.logit > weight || place + 1 == end) {
            return place;
        } else {
            before = ahead + pivot.logit;
            first = place + 1;
        }
    }
    return first;
}

typedef struct {
    token_sampler *sampler;
    const float *logits;
    cpu_weighing weighing; /* its `least` is min-p */
    double top_p;
    double point; /* in [0, 1): where the draw falls among the tokens that are kept */
} token_draw;

/* Draws among the fewest candidates whose weights reach `wanted`, taken likeliest first. */
static int32_t draw_from_nucleus(const token_draw *draw, size_t n, double wanted)
{
    sampler_candidate *candidates = draw->sampler->candidates;
    n = select_by_weight(candidates, n, nextafter(wanted, 0)) + 1;
    n = keep_at_least(candidates, n, draw->weighing.least);
    const double point = draw->point * total_weight(candidates, n);
    return candidates[select_by_weight(candidates, n, point)].token;
}

/* Draws the candidate at which the running sum passes `left`, or the last. */
static int32_t draw_in_order(const sampler_candidate *candidates, size_t n, double left)
{
    size_t chosen = 0;
    while (chosen + 1 < n && (left -= candidates[chosen].logit) >= 0)
        chosen++;
    return candidates[chosen].token;
}

static int32_t draw_from_top_k(const token_draw *draw, size_t k)
{
    const cpu_weighing *how = &draw->weighing;
    sampler_candidate *candidates = draw->sampler->candidates;
    keep_top_k(draw->sampler, draw->logits, k);
    for (size_t i = 0; i < k; i++)
        candidates[i].logit = maths_exp((candidates[i].logit - how->highest) / how->temperature);
    if (draw->top_p < 1)
        return draw_from_nucleus(draw, k, draw->top_p * total_weight(candidates, k));
    const size_t n = keep_at_least(candidates, k, how->least);
    return draw_in_order(candidates, n, draw->point * total_weight(candidates, n));
}

static double weigh_block(const token_draw *draw, size_t block, float least, float *weights)
{
    const cpu_weighing how = {draw->weighing.highest, draw->weighing.temperature, least};
    return draw->sampler->kernels.weigh(&how, draw->logits + block * BLOCK,
                                        block_size(draw->sampler, block), weights);
}

typedef struct {
    const token_draw *draw;
    float least;
} weighing_job;

static void weigh_some_blocks(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const float margin = 1.001f; /* since exp is monotonic only to its last place */
    const weighing_job *job = context;
    token_sampler *sampler = job->draw->sampler;
    for (size_t block = first; block < end; block++) {
        float weights[BLOCK];
        const bool has_any = sampler->peak_weights[block] * margin >= job->least;
        sampler->block_weights[block] =
            has_any ? weigh_block(job->draw, block, job->least, weights) : 0;
    }
}

/* Sums the weights of at least `least`, in each block and then, in order, in all. */
static double weigh_blocks(const token_draw *draw, float least)
{
    token_sampler *sampler = draw->sampler;
    team_run(sampler->team, sampler->n_blocks, weigh_some_blocks, &(weighing_job){draw, least});
    double total = 0;
    for (size_t block = 0; block < sampler->n_blocks; block++)
        total += sampler->block_weights[block];
    return total;
}

/* Lists a block's tokens that weigh at least `least`, and counts them. */
static size_t list_block(const token_draw *draw, size_t block, float least, sampler_candidate *out)
{
    float weights[BLOCK];
    weigh_block(draw, block, least, weights);
    const size_t size = block_size(draw->sampler, block);
    size_t n = 0;
    for (size_t i = 0; i < size; i++) {
        out[n] = (sampler_candidate){weights[i], (int32_t)(block * BLOCK + i)};
        n += float_bits(weights[i]) != 0;
    }
    return n;
}

/* Lowers a threshold until the tokens above it hold the nucleus, so that only they are listed. */
static int32_t draw_from_top_p(const token_draw *draw)
{
    const float step = 1.0f / 16;
    token_sampler *sampler = draw->sampler;
    const double wanted = draw->top_p * weigh_blocks(draw, LEAST_WEIGHT);
    float least = 1;
    do
        least = fmaxf(least * step, draw->weighing.least);
    while (weigh_blocks(draw, least) < wanted && least > draw->weighing.least);
    size_t n = 0;
    for (size_t block = 0; block < sampler->n_blocks; block++)
        if (sampler->block_weights[block] > 0)
            n += list_block(draw, block, least, sampler->candidates + n);
    return draw_from_nucleus(draw, n, wanted);
}

/* Draws a block, and then one of its tokens. */
static int32_t draw_from_all(const token_draw *draw)
{
    token_sampler *sampler = draw->sampler;
    const double *weights = sampler->block_weights;
    double left = draw->point * weigh_blocks(draw, draw->weighing.least);
    size_t block = 0, last = sampler->n_blocks - 1;
    while (weights[last] == 0)
        last--;
    for (; block < last && left >= weights[block]; block++)
        left -= weights[block];
    const size_t n = list_block(draw, block, draw->weighing.least, sampler->candidates);
    return draw_in_order(sampler->candidates, n, left);
}

static int32_t draw_token(token_sampler *sampler, const sampler_request *request,
                          const float *logits, float highest)
{
    const weir_generation *settings = request->settings;
    const token_draw draw = {
        .sampler = sampler,
        .logits = logits,
        .weighing = {highest, settings->temperature, fmaxf(settings->min_p, LEAST_WEIGHT)},
        .top_p = settings->top_p,
        .point = uniform(settings->seed, request->n_tokens),
    };
    if (settings->top_k > 0 && (size_t)settings->top_k < sampler->n_drawable)
        return draw_from_top_k(&draw, (size_t)settings->top_k);
    sampler->kernels.weigh(&(cpu_weighing){highest, settings->temperature, 0}, sampler->peaks,
                           sampler->n_blocks, sampler->peak_weights);
    return settings->top_p < 1 ? draw_from_top_p(&draw) : draw_from_all(&draw);
}

int32_t sampler_pick(token_sampler *sampler, const sampler_request *request, const float *logits)
{
    const float_mode mode = float_mode_enter();
    logits =
        close_gaps(sampler, penalties_apply(&sampler->tally, request, logits, sampler->logits));
    logits = mask(sampler, request->allowed, logits);
    int32_t token = survey(sampler, logits);
    if (token >= 0 && request->settings->temperature > 0)
        token = draw_token(sampler, request, logits, logits[token]);
    float_mode_set(mode);
    return token;
}
