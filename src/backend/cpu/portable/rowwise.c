/* The kernels that work along one row. Each tier compiles this same source, which is written so
 * that the compiler can vectorise it without reordering any float operation. */
#include "backend/cpu/portable/lanes.h"
#include "base/maths.h"
#include "format/scalar.h"

/* Keeps a short loop whole until the vectoriser has seen it. */
#define AS_VECTOR _Pragma("GCC unroll 1")

static void prepare_f32(const float *restrict in, size_t n_blocks, void *out)
{
    cpu_float_block *restrict blocks = out;
    for (size_t b = 0; b < n_blocks; b++, in += NUMERICS_BLOCK) {
        AS_VECTOR
        for (int i = 0; i < NUMERICS_LANES; i++) {
            blocks[b].odd[i] = in[2 * i + 1];
            blocks[b].even[i] = in[2 * i];
        }
    }
}

static void prepare_bf16(const float *restrict in, size_t n_blocks, void *out)
{
    for (size_t b = 0; b < n_blocks; b++, in += NUMERICS_BLOCK) {
        float rounded[NUMERICS_BLOCK];
        for (int i = 0; i < NUMERICS_BLOCK; i++)
            rounded[i] = bf16_to_float(bf16_from_float(in[i]));
        prepare_f32(rounded, 1, (cpu_float_block *)out + b);
    }
}

static void prepare_packed_bf16(const float *restrict in, size_t n_blocks, void *out)
{
    uint16_t *restrict packed = out;
    for (size_t i = 0; i < n_blocks * NUMERICS_BLOCK; i++)
        packed[i] = bf16_from_float(in[i]);
}

/* A block with a value that is not finite gets zeros and a NaN scale. */
static void prepare_int8(const float *restrict in, size_t n_blocks, void *out)
{
    cpu_int8_block *restrict block = out;
    for (size_t b = 0; b < n_blocks; b++, block++, in += NUMERICS_BLOCK) {
        int32_t largest = 0; /* magnitudes order as their bits do */
        for (int i = 0; i < NUMERICS_BLOCK; i++) {
            const int32_t magnitude = (int32_t)(float_bits(in[i]) & 0x7fffffff);
            largest = magnitude > largest ? magnitude : largest;
        }
        const float peak = float_from_bits((uint32_t)largest);
        const float scale = peak < INFINITY ? peak / 127 : NAN;
        if (!(scale > 0)) {
            *block = (cpu_int8_block){.scale = scale, .total = scale};
            continue;
        }
        const float inverse = 127 / peak;
        int32_t values[NUMERICS_BLOCK];
        for (int i = 0; i < NUMERICS_BLOCK; i++) /* adding 1.5 * 2^23 rounds to nearest even */
            values[i] = (int32_t)(float_bits(in[i] * inverse + 0x1.8p23f) - float_bits(0x1.8p23f));
        for (int i = 0; i < NUMERICS_BLOCK; i++)
            block->values[i] = (int8_t)values[i];
        int32_t total = 0;
        for (int half = 0; half < 2; half++) {
            const int32_t *v = values + 16 * half;
            int32_t sums[4];
            AS_VECTOR
            for (int i = 0; i < 4; i++)
                sums[i] = v[i] + v[i + 4] + v[i + 8] + v[i + 12];
            block->bias[half][0] = (int16_t)(-32 * (sums[0] + sums[1]));
            block->bias[half][1] = (int16_t)(-32 * (sums[2] + sums[3]));
            total += sums[0] + sums[1] + sums[2] + sums[3];
        }
        block->scale = scale;
        block->total = scale * (float)total;
    }
}

static void narrow_halves(const float *restrict in, size_t n, uint16_t *restrict out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = half_from_float(in[i]);
}

static void norm(const float *in, const float *weight, size_t n, float epsilon, float *out)
{
    float lanes[NUMERICS_LANES] = {0};
    for (size_t at = 0; at < n; at += NUMERICS_LANES) {
        AS_VECTOR
        for (int i = 0; i < NUMERICS_LANES; i++)
            lanes[i] = fmaf(in[at + i], in[at + i], lanes[i]);
    }
    const float scale = 1 / sqrtf(lanes_sum(lanes) / (float)n + epsilon);
    for (size_t i = 0; i < n; i++)
        out[i] = in[i] * scale * weight[i];
}

static void rotate(float *head, const float *restrict angles, size_t n, float scale)
{
    float *restrict low = head, *restrict high = head + n / 2;
    for (size_t i = 0; i < n / 2; i++) {
        const float a = low[i], b = high[i], cosine = angles[i], sine = angles[n / 2 + i];
        low[i] = (a * cosine - b * sine) * scale;
        high[i] = (b * cosine + a * sine) * scale;
    }
}

static void swiglu(float *restrict gate, const float *restrict up, size_t n)
{
    for (size_t i = 0; i < n; i++)
        gate[i] = gate[i] / (1 + maths_exp(-gate[i])) * up[i];
}

static void gate_by_sigmoid(float *restrict values, const float *restrict gates, size_t n)
{
    for (size_t i = 0; i < n; i++)
        values[i] /= 1 + maths_exp(-gates[i]);
}

static void convolve(float *restrict out, const float *restrict taps, const float *const *inputs,
                     size_t n_taps, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        float sum = 0;
        for (size_t tap = 0; tap < n_taps; tap++)
            sum += taps[tap * n + i] * inputs[tap][i];
        out[i] = sum;
    }
}

/* Columns are independent, so it works on a strip that stays in the first-level cache. */
static void recur_strip(const cpu_recurrence *run, size_t token, size_t first)
{
    enum { STRIP = NUMERICS_BLOCK };
    const float *q = run->q + token * run->stride, *k = run->k + token * run->stride;
    float *v = run->v + token * run->stride + first;
    const float decay = run->decays[token];
    float change[STRIP] = {0}, out[STRIP] = {0};
    for (size_t key = 0; key < run->key_dim; key++) {
        const float *row = run->after + key * run->value_dim + first;
        for (int i = 0; i < STRIP; i++)
            change[i] = fmaf(row[i] * decay, k[key], change[i]);
    }
    for (int i = 0; i < STRIP; i++)
        change[i] = run->betas[token] * (v[i] - change[i]);
    for (size_t key = 0; key < run->key_dim; key++) {
        float *row = run->after + key * run->value_dim + first;
        const float own_k = k[key], own_q = q[key];
        for (int i = 0; i < STRIP; i++) {
            row[i] = fmaf(own_k, change[i], row[i] * decay);
            out[i] = fmaf(row[i], own_q, out[i]);
        }
    }
    memcpy(v, out, sizeof out);
}

static void recur(const cpu_recurrence *run)
{
    if (run->after != run->before)
        memcpy(run->after, run->before, run->key_dim * run->value_dim * sizeof(float));
    for (size_t first = 0; first < run->value_dim; first += NUMERICS_BLOCK)
        for (size_t token = 0; token < run->n_tokens; token++)
            recur_strip(run, token, first);
}

static void weigh_positive(float *restrict out, const float *restrict dots,
                           const float *restrict weights, size_t n)
{
    for (int j = 0; j < NUMERICS_PAGE; j++)
        out[j] = 0;
    for (size_t i = 0; i < n; i++, dots += NUMERICS_PAGE)
        for (int j = 0; j < NUMERICS_PAGE; j++)
            out[j] = fmaf(weights[i], dots[j] > 0 ? dots[j] : 0, out[j]);
}

static cpu_softmax softmax(float *restrict scores, size_t n)
{
    float lanes[NUMERICS_LANES], max = -INFINITY;
    for (int i = 0; i < NUMERICS_LANES; i++)
        lanes[i] = -INFINITY;
    for (size_t at = 0; at < n; at += NUMERICS_LANES) {
        AS_VECTOR
        for (int i = 0; i < NUMERICS_LANES; i++)
            lanes[i] = scores[at + i] > lanes[i] ? scores[at + i] : lanes[i];
    }
    for (int i = 0; i < NUMERICS_LANES; i++) {
        max = lanes[i] > max ? lanes[i] : max;
        lanes[i] = 0;
    }
    for (size_t i = 0; i < n; i++)
        scores[i] = maths_exp(scores[i] - max);
    for (size_t at = 0; at < n; at += NUMERICS_LANES) {
        AS_VECTOR
        for (int i = 0; i < NUMERICS_LANES; i++)
            lanes[i] += scores[at + i];
    }
    return (cpu_softmax){max, lanes_sum(lanes)};
}

static void merge(cpu_softmax *total, float *restrict out, cpu_softmax span,
                  const float *restrict span_out, size_t n)
{
    const float max = span.max > total->max ? span.max : total->max;
    const float kept = maths_exp(total->max - max), added = maths_exp(span.max - max);
    *total = (cpu_softmax){max, fmaf(span.sum, added, total->sum * kept)};
    for (size_t i = 0; i < n; i++)
        out[i] = fmaf(span_out[i], added, out[i] * kept);
}

/* Rounds to nearest even. */
static inline int64_t to_fixed(float value)
{
    const float unit = (float)((int64_t)1 << NUMERICS_FRACTION_BITS);
#if defined __AVX512DQ__ || defined __aarch64__
    /* gcc would not vectorise rintf. From 2^23 on, a float is whole already. */
    const float scaled = value * unit, shift = copysignf(0x1p23f, scaled);
    return (int64_t)(fabsf(scaled) < 0x1p23f ? scaled + shift - shift : scaled);
#else /* with no vector conversion to int64, the whole and fractional parts go apart */
    const int32_t whole = (int32_t)value;
    const double shifted = (double)(value - (float)whole) * unit + 0x1.8p52;
    uint64_t fraction;
    memcpy(&fraction, &shifted, sizeof fraction);
    fraction -= 0x4338000000000000; /* the bits of 1.5 * 2^52 */
    return (int64_t)(((uint64_t)whole << NUMERICS_FRACTION_BITS) + fraction);
#endif
}

static bool add_fixed(int64_t *restrict sums, const float *restrict values, float weight)
{
    const float limit = (float)(1 << NUMERICS_INTEGER_BITS);
    float weighted[CPU_TILE];
    uint32_t misfits = 0;
    for (int i = 0; i < CPU_TILE; i++) {
        weighted[i] = values[i] * weight;
        misfits |= (float_bits(weighted[i]) & 0x7fffffff) >= float_bits(limit);
    }
    if (misfits)
        return false;
    for (int i = 0; i < CPU_TILE; i++)
        sums[i] += to_fixed(weighted[i]);
    return true;
}

/* Turns a float's bits into an integer of the same order, and back. */
static int32_t flip_negative(int32_t bits)
{
    return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1);
}

static float peak_logit(const float *logits, size_t n)
{
    int32_t highest = INT32_MIN, largest = 0;
    for (size_t i = 0; i < n; i++) {
        const int32_t bits = (int32_t)float_bits(logits[i]);
        const int32_t rank = flip_negative(bits), magnitude = bits & 0x7fffffff;
        highest = rank > highest ? rank : highest;
        largest = magnitude > largest ? magnitude : largest;
    }
    const bool finite = (uint32_t)largest < float_bits(INFINITY);
    return finite ? float_from_bits((uint32_t)flip_negative(highest)) : NAN;
}

static double weigh_logits(const cpu_weighing *shared, const float *restrict logits, size_t n,
                           float *restrict weights)
{
    const cpu_weighing how = *shared;
    for (size_t i = 0; i < n; i++) {
        const float weight = maths_exp((logits[i] - how.highest) / how.temperature);
        weights[i] = weight >= how.least ? weight : 0;
    }
    enum { CHAINS = 8 };
    double sums[CHAINS] = {0};
    size_t at = 0;
    for (; at + CHAINS <= n; at += CHAINS) {
        AS_VECTOR
        for (int i = 0; i < CHAINS; i++)
            sums[i] += weights[at + i];
    }
    double total =
        ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    for (; at < n; at++)
        total += weights[at];
    return total;
}

cpu_installer CPU_INSTALL(rowwise);
void CPU_INSTALL(rowwise)(cpu_kernels *kernels)
{
    kernels->prepare[CPU_INPUT_F32] = prepare_f32;
    kernels->prepare[CPU_INPUT_BF16] = prepare_bf16;
    kernels->prepare[CPU_INPUT_PACKED_BF16] = prepare_packed_bf16;
    kernels->prepare[CPU_INPUT_INT8] = prepare_int8;
    kernels->narrow_halves = narrow_halves;
    kernels->norm = norm;
    kernels->rotate = rotate;
    kernels->swiglu = swiglu;
    kernels->gate = gate_by_sigmoid;
    kernels->convolve = convolve;
    kernels->recur = recur;
    kernels->weigh_positive = weigh_positive;
    kernels->softmax = softmax;
    kernels->merge = merge;
    kernels->add_fixed = add_fixed;
    kernels->sampling = (cpu_sampling){peak_logit, weigh_logits};
}
