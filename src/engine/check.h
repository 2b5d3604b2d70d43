/* What the self-check's two files share. */
#pragma once

#include "engine/model.h"

/* Adds one position's logits to the arm's counts. True if the likeliest token differs. */
bool check_compare_logits(weir_check_arm *arm, const float *logits, const float *expected,
                          size_t vocabulary);

/* If the options name a device that rounds otherwise than the CPU, sets *applies and reports its
 * one arm. */
weir_status check_rounding(const char *path, const weir_options *options,
                           const weir_check_request *request, size_t vocabulary, bool *applies,
                           weir_error *why);
