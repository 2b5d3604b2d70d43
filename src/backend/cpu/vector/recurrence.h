/* Gated DeltaNet's convolution and its delta rule. Columns of the state are independent, so a strip
 * of them goes through all the tokens in the first-level cache. One sweep of the strip finishes a
 * token and starts the next: it leaves the state already decayed, and has the next key's product
 * with it. */
#pragma once

#include "backend/cpu/vector/common.h"

enum {
    STRIP_VECTORS = NUMERICS_BLOCK / VEC_LANES < 4 ? NUMERICS_BLOCK / VEC_LANES : 4,
    STRIP = STRIP_VECTORS * VEC_LANES,
    LINE_FLOATS = CACHE_LINE / sizeof(float),
};

typedef struct {
    vec_float state[CPU_RECURRENCE_MAX_KEYS][STRIP_VECTORS];
    vec_float recalled[STRIP_VECTORS]; /* k S, of the token to come */
    size_t first;                      /* column */
} state_strip;

/* A strip is a short piece of each row, which the hardware would not fetch ahead. So each asks for
 * its share of the next head's matrix, in order. */
CPU_INLINE void prefetch_next_head(const cpu_recurrence *run, const float *matrix, size_t first,
                                   size_t key)
{
    const float *share = matrix + (run->value_dim + first) * run->key_dim + key * STRIP;
    for (size_t at = 0; at < STRIP; at += LINE_FLOATS)
        __builtin_prefetch(share + at, 0, 2);
}

CPU_INLINE void start_strip(const cpu_recurrence *run, state_strip *strip)
{
    const float decay = run->decays[0], *row = run->before + strip->first;
    vec_float recalled[STRIP_VECTORS] = {0};
    for (size_t key = 0; key < run->key_dim; key++, row += run->value_dim) {
        prefetch_next_head(run, run->before, strip->first, key);
        CPU_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            const vec_float decayed = vec_load(row + v * VEC_LANES) * decay;
            strip->state[key][v] = decayed;
            recalled[v] = vec_fma(decayed, vec_splat(run->k[key]), recalled[v]);
        }
    }
    memcpy(strip->recalled, recalled, sizeof recalled);
}

CPU_INLINE void finish_token(const cpu_recurrence *run, state_strip *strip, size_t token,
                             bool is_last)
{
    const size_t first = strip->first, stride = run->stride;
    const float *q = run->q + token * stride, *k = run->k + token * stride;
    float *values = run->v + token * stride + first;
    const vec_float decay = vec_splat(is_last ? 1 : run->decays[token + 1]);
    vec_float change[STRIP_VECTORS], out[STRIP_VECTORS] = {0}, recalled[STRIP_VECTORS] = {0};
    CPU_UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++)
        change[v] = run->betas[token] * (vec_load(values + v * VEC_LANES) - strip->recalled[v]);
    for (size_t at = 0; !is_last && at < STRIP; at += LINE_FLOATS)
        __builtin_prefetch(values + stride + at);
    for (size_t line = 0; line < run->key_dim; line += LINE_FLOATS) {
        if (!is_last) { /* tokens lie too far apart for the hardware to follow */
            __builtin_prefetch(q + stride + line);
            __builtin_prefetch(k + 2 * stride + line);
        }
        CPU_UNROLL
        for (size_t i = 0; i < LINE_FLOATS; i++) {
            const size_t key = line + i;
            if (is_last)
                prefetch_next_head(run, run->after, first, key);
            const vec_float own_k = vec_splat(k[key]), own_q = vec_splat(q[key]);
            const vec_float next_k = vec_splat(is_last ? 0 : k[stride + key]);
            CPU_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++) {
                const vec_float state = vec_fma(own_k, change[v], strip->state[key][v]);
                out[v] = vec_fma(state, own_q, out[v]);
                if (is_last) {
                    vec_store(run->after + key * run->value_dim + first + v * VEC_LANES, state);
                } else {
                    const vec_float decayed = state * decay;
                    strip->state[key][v] = decayed;
                    recalled[v] = vec_fma(decayed, next_k, recalled[v]);
                }
            }
        }
    }
    CPU_UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++) {
        vec_store(values + v * VEC_LANES, out[v]);
        strip->recalled[v] = recalled[v];
    }
}

static void recur(const cpu_recurrence *shared)
{
    const cpu_recurrence run = *shared; /* stores cannot alias a copy */
    state_strip strip;
    for (strip.first = 0; strip.first < run.value_dim; strip.first += STRIP) {
        start_strip(&run, &strip);
        for (size_t token = 0; token + 1 < run.n_tokens; token++)
            finish_token(&run, &strip, token, false);
        finish_token(&run, &strip, run.n_tokens - 1, true);
    }
}

static void convolve(float *out, const float *taps, const float *const *inputs, size_t n_taps,
                     size_t n)
{
    for (size_t i = 0; i < n; i += VEC_LANES) {
        vec_float sum = {0};
        for (size_t tap = 0; tap < n_taps; tap++)
            sum += vec_load(taps + tap * n + i) * vec_load(inputs[tap] + i);
        vec_store(out + i, sum);
    }
}
