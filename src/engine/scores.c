/* Log-probabilities, whose bits depend only on the logits. */
#include "base/float_mode.h"
#include "base/maths.h"
#include "base/size.h"
#include "engine/sampler.h"

enum { STRETCH = 128 };

static double log_total(const token_sampler *sampler, const float *logits, float highest)
{
    double total = 0;
    for (size_t first = 0; first < sampler->vocabulary; first += STRETCH) {
        float weights[STRETCH];
        total += sampler->kernels.weigh(&(cpu_weighing){highest, 1, 0}, logits + first,
                                        size_min(STRETCH, sampler->vocabulary - first), weights);
    }
    return highest + maths_log(total);
}

/* Ties go to the lower id. */
static void find_likeliest(const float *logits, size_t n_logits, weir_token_value *out, size_t n)
{
    for (size_t token = 0; n && token < n_logits; token++) {
        if (token >= n && logits[token] <= out[n - 1].value)
            continue;
        size_t slot = size_min(token, n - 1);
        for (; slot > 0 && out[slot - 1].value < logits[token]; slot--)
            out[slot] = out[slot - 1];
        out[slot] = (weir_token_value){(int32_t)token, logits[token]};
    }
}

bool sampler_score(const token_sampler *sampler, const float *logits, weir_token_value *chosen,
                   weir_token_value *likeliest, size_t n_likeliest)
{
    const int32_t best = sampler_argmax(logits, sampler->vocabulary);
    if (best < 0)
        return false;
    const float_mode mode = float_mode_enter();
    const double total = log_total(sampler, logits, logits[best]);
    chosen->value = (float)(logits[chosen->token] - total);
    find_likeliest(logits, sampler->vocabulary, likeliest, n_likeliest);
    for (size_t i = 0; i < n_likeliest; i++)
        likeliest[i].value = (float)(likeliest[i].value - total);
    float_mode_set(mode);
    return true;
}
