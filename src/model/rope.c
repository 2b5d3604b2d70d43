/* Frequencies and angles round to f32 where transformers' do, since models were trained on those.
 */
#include "model/rope.h"

#include "base/maths.h"

#define TWO_PI 6.283185307179586

static double yarn_magnitude(float factor, float weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * maths_log(factor) + 1;
}

static void read_yarn(model_config *config, rope_spec *rope)
{
    rope->beta_fast = config_real(config, KEY("beta_fast", "rope.scaling.yarn_beta_fast"), 32);
    rope->beta_slow = config_real(config, KEY("beta_slow", "rope.scaling.yarn_beta_slow"), 1);
    rope->truncate = config_flag(config, KEY("truncate", NULL), true);
    const float weight = config_real(config, KEY("mscale", NULL), 0);
    const float all =
        config_real(config, KEY("mscale_all_dim", "rope.scaling.yarn_log_multiplier"), 0);
    rope->score_magnitude = (float)yarn_magnitude(rope->factor, all);
    double magnitude = yarn_magnitude(rope->factor, 1);
    if (all != 0 && (weight != 0 || config_is_gguf(config)))
        magnitude = yarn_magnitude(rope->factor, weight != 0 ? weight : 1) /
                    yarn_magnitude(rope->factor, all);
    /* GGUF's yarn_attn_factor may come from this key or from attn_factor, which transformers does
     * not read. Published files have the latter, so it is ignored, as llama.cpp ignores it. */
    rope->magnitude = config_real(config, KEY("attention_factor", NULL), (float)magnitude);
}

static void read_scaling(model_config *config, rope_spec *rope, size_t trained_context)
{
    const config_key type_key = KEY(
        config_value(config, KEY("rope_type", NULL)) ? "rope_type" : "type", "rope.scaling.type");
    const bool is_old = config_value(config, KEY(NULL, "rope.scale_linear")) &&
                        !config_value(config, KEY(NULL, "rope.scaling.factor"));
    const config_key factor_key =
        KEY("factor", is_old ? "rope.scale_linear" : "rope.scaling.factor");
    const bool only_factor = config_is_gguf(config) && config_real(config, factor_key, 0) != 0;
    const char *type = config_text(config, type_key, only_factor ? "linear" : "default");
    if (config_is_gguf(config) && !only_factor && !strcmp(type, "linear"))
        return; /* a factor of 0, or none, stands for 1 */
    if (!strcmp(type, "default") || !strcmp(type, "none"))
        return;
    rope->scaling = !strcmp(type, "linear")   ? ROPE_LINEAR
                    : !strcmp(type, "llama3") ? ROPE_LLAMA3
                    : !strcmp(type, "yarn")   ? ROPE_YARN
                                              : ROPE_PLAIN;
    if (rope->scaling == ROPE_PLAIN)
        config_refuse(config, type_key, "the RoPE scaling default, linear, llama3 or yarn");
    rope->original_context = config_count(
        config, KEY("original_max_position_embeddings", "rope.scaling.original_context_length"),
        trained_context, SPEC_MAX_TOKENS);
    rope->factor = config_real(config, factor_key, -1);
    if (rope->factor < 1)
        config_refuse(config, factor_key, "at least 1");
    if (rope->scaling == ROPE_YARN)
        read_yarn(config, rope);
    if (rope->scaling == ROPE_LLAMA3) {
        rope->low_frequency_factor = config_real(config, KEY("low_freq_factor", NULL), 1);
        rope->high_frequency_factor = config_real(config, KEY("high_freq_factor", NULL), 4);
        if (rope->high_frequency_factor <= rope->low_frequency_factor)
            config_refuse(config, KEY("high_freq_factor", NULL), "more than low_freq_factor");
    }
}

static void read_base(model_config *config, rope_spec *rope)
{
    const config_key theta = KEY("rope_theta", "rope.freq_base");
    rope->theta = config_real(config, theta, rope->theta);
    if (rope->theta <= 1)
        config_refuse(config, theta, "more than 1");
    rope->share = config_real(config, KEY("partial_rotary_factor", NULL), rope->share);
}

rope_spec rope_read(model_config *config, float default_theta, float default_share,
                    size_t trained_context)
{
    rope_spec rope = {.theta = default_theta,
                      .share = default_share,
                      .factor = 1,
                      .magnitude = 1,
                      .score_magnitude = 1};
    read_base(config, &rope);
    if (config_is_gguf(config)) {
        read_scaling(config, &rope, trained_context);
        rope.magnitude *= config_real(config, KEY(NULL, "rope.scaling.attn_factor"), 1);
        return rope;
    }
    /* Users add the older rope_scaling by hand to extend a context, and then it wins. */
    const json_object *metadata = config->object;
    const config_key sections[] = {KEY("rope_parameters", NULL), KEY("rope_scaling", NULL)};
    for (size_t i = 0; i < 2; i++) {
        const json_object *section = config_value(config, sections[i]);
        if (!json_object_is_type(section, json_type_object)) {
            if (section)
                config_refuse(config, sections[i], "an object");
            continue;
        }
        config->object = section;
        rope = (rope_spec){.theta = rope.theta,
                           .share = rope.share,
                           .factor = 1,
                           .magnitude = 1,
                           .score_magnitude = 1};
        read_base(config, &rope);
        read_scaling(config, &rope, trained_context);
        config->object = metadata;
    }
    return rope;
}

static float scale_llama3(const rope_spec *rope, float frequency)
{
    const float turns = (float)rope->original_context / ((float)TWO_PI / frequency);
    const float smooth = (turns - rope->low_frequency_factor) /
                         (rope->high_frequency_factor - rope->low_frequency_factor);
    if (smooth < 0 || smooth > 1)
        return smooth < 0 ? frequency / rope->factor : frequency;
    return (1 - smooth) * frequency / rope->factor + smooth * frequency;
}

/* The pair that makes this many turns over the original context. */
static double pair_with_turns(const rope_spec *rope, double turns)
{
    return (double)rope->dim * maths_log((double)rope->original_context / (turns * TWO_PI)) /
           (2 * maths_log(rope->theta));
}

static float scale_yarn(const rope_spec *rope, size_t pair, float period)
{
    double low = pair_with_turns(rope, rope->beta_fast);
    double high = pair_with_turns(rope, rope->beta_slow);
    low = fmax(rope->truncate ? floor(low) : low, 0);
    high = fmin(rope->truncate ? ceil(high) : high, (double)rope->dim - 1);
    const float ramp = ((float)pair - (float)low) / (float)(high == low ? 0.001 : high - low);
    const float kept = 1 - fminf(fmaxf(ramp, 0), 1);
    return 1 / (rope->factor * period) * (1 - kept) + 1 / period * kept;
}

void rope_frequencies(const rope_spec *rope, const float *divisors, float *frequencies)
{
    for (size_t pair = 0; pair < rope->dim / 2; pair++) {
        const float period = (float)maths_power(rope->theta, (float)(2 * pair) / (float)rope->dim);
        float frequency = 1 / period;
        if (rope->scaling == ROPE_LINEAR)
            frequency /= rope->factor;
        else if (rope->scaling == ROPE_LLAMA3)
            frequency = scale_llama3(rope, frequency);
        else if (rope->scaling == ROPE_YARN)
            frequency = scale_yarn(rope, pair, period);
        frequencies[pair] = divisors ? frequency / divisors[pair] : frequency;
    }
}

void rope_angles(const rope_spec *rope, const float *frequencies, size_t position, float *angles)
{
    for (size_t pair = 0; pair < rope->dim / 2; pair++) {
        double sine, cosine;
        maths_sincos((float)position * frequencies[pair], &sine, &cosine);
        angles[pair] = (float)cosine * rope->magnitude;
        angles[rope->dim / 2 + pair] = (float)sine * rope->magnitude;
    }
}
