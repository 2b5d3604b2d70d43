/* Rotary position encoding: its settings, its frequencies, and the angles at a position. */
#pragma once

#include "model/config.h"
#include "model/spec.h"

rope_spec rope_read(model_config *config, float default_theta, float default_share,
                    size_t trained_context);

/* frequencies[dim / 2]. `divisors` has as many, or is NULL. */
void rope_frequencies(const rope_spec *rope, const float *divisors, float *frequencies);

/* angles[cos, sin][dim / 2] */
void rope_angles(const rope_spec *rope, const float *frequencies, size_t position, float *angles);
