#include "model/config.h"

typedef struct {
    char text[256];
} key_name;

static key_name name_of(const model_config *config, config_key key)
{
    key_name name = {""};
    if (config_is_gguf(config) && key.gguf)
        snprintf(name.text, sizeof name.text, "%s.%s", config->architecture, key.gguf);
    else if (!config_is_gguf(config) && key.json)
        snprintf(name.text, sizeof name.text, "%s", key.json);
    return name;
}

json_object *config_value(const model_config *config, config_key key)
{
    const key_name name = name_of(config, key);
    return name.text[0] ? json_member(config->object, name.text) : NULL;
}

void config_refuse(model_config *config, config_key key, const char *wanted)
{
    if (config->status != WEIR_OK)
        return;
    json_object *value = config_value(config, key);
    config->status = status_fail(config->why, value ? WEIR_UNSUPPORTED : WEIR_BAD_FILE,
                                 "%s: %s is %s, but Weir needs %s", config->source->metadata_path,
                                 name_of(config, key).text,
                                 value ? json_abridge(value).text : "missing", wanted);
}

size_t config_count(model_config *config, config_key key, size_t fallback, size_t most)
{
    const json_object *value = config_value(config, key);
    if (!value && fallback != CONFIG_REQUIRED)
        return fallback;
    const double count = json_is_number(value) ? json_object_get_double(value) : -1;
    if (count >= (fallback != 0) && count <= (double)most && count == (double)(size_t)count)
        return (size_t)count;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from %d to %zu", fallback != 0, most);
    config_refuse(config, key, wanted);
    return 1;
}

float config_real(model_config *config, config_key key, float fallback)
{
    const json_object *value = config_value(config, key);
    if (!value && fallback >= 0)
        return fallback;
    const double real = json_is_number(value) ? json_object_get_double(value) : -1;
    if (real >= 1e-30 && real <= 1e30)
        return (float)real;
    if (real == 0 && fallback == 0)
        return 0;
    config_refuse(config, key, "a positive number");
    return 1;
}

bool config_flag(model_config *config, config_key key, bool fallback)
{
    const json_object *value = config_value(config, key);
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    if (value)
        config_refuse(config, key, "true or false");
    return fallback;
}

const char *config_text(model_config *config, config_key key, const char *fallback)
{
    json_object *value = config_value(config, key);
    if (json_object_is_type(value, json_type_string))
        return json_object_get_string(value);
    if (value)
        config_refuse(config, key, "a string");
    return fallback;
}
