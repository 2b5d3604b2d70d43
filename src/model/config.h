/* Reads a model's settings from config.json or from GGUF metadata, under the name that each uses.
 * A value of the wrong type or out of range is an error, never a default. After an error every
 * call returns a harmless value, and `status` keeps the first cause. */
#pragma once

#include "checkpoint/checkpoint.h"

typedef struct {
    const checkpoint *source;
    const json_object *object; /* the metadata, or an object within it */
    const char *architecture;  /* the prefix of GGUF keys */
    weir_status status;
    weir_error *why;
} model_config;

/* Either is NULL where that file type has no such setting. */
typedef struct {
    const char *json, *gguf;
} config_key;
#define KEY(json, gguf) ((config_key){json, gguf})

#define CONFIG_REQUIRED SIZE_MAX

static inline bool config_is_gguf(const model_config *config)
{
    return config->source->kind == CHECKPOINT_GGUF;
}

/* NULL if the setting is absent or null. */
json_object *config_value(const model_config *config, config_key key);

/* A count up to `most`. It may be 0 only if the fallback is. */
size_t config_count(model_config *config, config_key key, size_t fallback, size_t most);

/* A positive number, rounded to f32 as GGUF stores it. A fallback below 0 makes it required. */
float config_real(model_config *config, config_key key, float fallback);

bool config_flag(model_config *config, config_key key, bool fallback);
const char *config_text(model_config *config, config_key key, const char *fallback);

/* Refuses the setting's value, saying what Weir would take. */
void config_refuse(model_config *config, config_key key, const char *wanted);
