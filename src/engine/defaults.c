#include "engine/defaults.h"

#include "model/families/sampling.h"

/* After a failure, `status` keeps the first cause. */
typedef struct {
    const json_object *object; /* may be NULL */
    const char *path;
    weir_status status;
    weir_error *why;
} settings_file;

static void refuse(settings_file *file, const char *key, const char *wanted)
{
    if (file->status == WEIR_OK)
        file->status =
            status_fail(file->why, WEIR_BAD_FILE, "%s: %s is %s, but Weir needs %s", file->path,
                        key, json_abridge(json_member(file->object, key)).text, wanted);
}

static float read_number(settings_file *file, const char *key, float fallback)
{
    const json_object *value = json_member(file->object, key);
    if (value && !json_is_number(value))
        refuse(file, key, "a number");
    return (float)json_number(file->object, key, fallback);
}

static int32_t read_top_k(settings_file *file, const char *key, int32_t fallback)
{
    const float k = read_number(file, key, (float)fallback);
    return k >= 1 && k < 0x1p31f ? (int32_t)k : 0;
}

static void add_end_token(settings_file *file, const char *key, const json_object *id,
                          generation_defaults *out)
{
    const double token = json_is_number(id) ? json_object_get_double(id) : 0.5;
    if (!(token >= INT32_MIN && token <= INT32_MAX) || token != (int32_t)token) {
        if (!json_object_is_type(id, json_type_int)) /* converters write 2^32 - 1 for none */
            refuse(file, key, "a token's id, or a list of them");
        return;
    }
    for (size_t i = 0; i < out->n_end_tokens; i++)
        if (out->end_tokens[i] == token)
            return;
    if (out->n_end_tokens == DEFAULTS_MAX_END_TOKENS)
        refuse(file, key, "at most 32 end tokens");
    else
        out->end_tokens[out->n_end_tokens++] = (int32_t)token;
}

static void add_end_tokens(settings_file *file, const char *key, generation_defaults *out)
{
    const json_object *ids = json_member(file->object, key);
    const bool is_list = json_object_is_type(ids, json_type_array);
    for (size_t i = 0; i < (is_list ? json_count(ids) : 1); i++) {
        const json_object *id = is_list ? json_object_array_get_idx(ids, i) : ids;
        if (id)
            add_end_token(file, key, id, out);
    }
}

static void read_gguf(settings_file *file, const family_sampling *family, generation_defaults *out)
{
    *out = (generation_defaults){0};
    out->temperature = read_number(file, "general.sampling.temp", family->temperature);
    out->top_k = read_top_k(file, "general.sampling.top_k", family->top_k);
    out->top_p = read_number(file, "general.sampling.top_p", family->top_p);
    out->min_p = read_number(file, "general.sampling.min_p", 0);
    out->repetition_penalty = read_number(file, "general.sampling.penalty_repeat", 1);
    add_end_tokens(file, "tokenizer.ggml.eos_token_id", out);
}

static void read_generation_config(settings_file *file, const family_sampling *family,
                                   generation_defaults *out)
{
    const json_object *flag = json_member(file->object, "do_sample");
    if (flag && !json_object_is_type(flag, json_type_boolean))
        refuse(file, "do_sample", "true or false");
    const bool known = family->names[0] != NULL;
    const bool samples =
        json_flag(file->object, "do_sample", known || json_member(file->object, "temperature"));
    /* Without a family, what the file leaves out is as transformers has it. */
    const family_sampling usual =
        known ? *family
              : (family_sampling){.temperature = 1, .top_p = 1, .top_k = samples ? 50 : 0};
    *out = (generation_defaults){0};
    out->temperature = samples ? read_number(file, "temperature", usual.temperature) : 0;
    out->top_k = read_top_k(file, "top_k", usual.top_k);
    out->top_p = read_number(file, "top_p", usual.top_p);
    out->min_p = read_number(file, "min_p", 0);
    out->repetition_penalty = read_number(file, "repetition_penalty", 1);
    add_end_tokens(file, "eos_token_id", out);
}

weir_status defaults_read(const checkpoint *source, generation_defaults *out, weir_error *why)
{
    static const char name[] = "generation_config.json";
    settings_file metadata = {source->metadata, source->metadata_path, WEIR_OK, why};
    if (source->kind == CHECKPOINT_GGUF) {
        read_gguf(&metadata, sampling_of_family(source), out);
        return metadata.status;
    }
    json_object *object;
    STATUS_TRY(checkpoint_read_json(source, name, &object, why));
    const file_path path = file_join(source->path, name);
    settings_file file = {object, path.text, WEIR_OK, why};
    read_generation_config(&file, sampling_of_family(source), out);
    json_object_put(object);
    STATUS_TRY(file.status);
    add_end_tokens(&metadata, "eos_token_id", out);
    return metadata.status;
}

/* `given` is what the caller set, which is negative if the value is the model's. */
static weir_status check_range(const char *name, float given, float value, float low, float high,
                               weir_error *why)
{
    if (value >= low && value <= high)
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_ARGUMENT, "%s is %g%s; set it to a value from %g to %g", name,
                       value, given < 0 ? " in the model's own settings" : "", low, high);
}

weir_status defaults_apply(const generation_defaults *defaults, weir_generation *settings,
                           weir_error *why)
{
    const weir_generation given = *settings;
    /* Whoever narrows the draw wants one, even from a greedy model. */
    const bool narrowed = settings->top_k >= 0 || settings->top_p >= 0 || settings->min_p >= 0;
    if (settings->temperature < 0)
        settings->temperature = defaults->temperature == 0 && narrowed ? 1 : defaults->temperature;
    if (settings->top_k < 0)
        settings->top_k = defaults->top_k;
    if (settings->top_p < 0)
        settings->top_p = defaults->top_p;
    if (settings->min_p < 0)
        settings->min_p = defaults->min_p;
    if (settings->repetition_penalty < 0)
        settings->repetition_penalty = defaults->repetition_penalty;
    STATUS_TRY(check_range("temperature", given.temperature, settings->temperature, 0, 100, why));
    STATUS_TRY(check_range("top_p", given.top_p, settings->top_p, 0, 1, why));
    STATUS_TRY(check_range("min_p", given.min_p, settings->min_p, 0, 1, why));
    STATUS_TRY(check_range("repetition_penalty", given.repetition_penalty,
                           settings->repetition_penalty, 0.01f, 100, why));
    STATUS_TRY(check_range("presence_penalty", 0, settings->presence_penalty, -100, 100, why));
    return check_range("frequency_penalty", 0, settings->frequency_penalty, -100, 100, why);
}
