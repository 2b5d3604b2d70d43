/* What commands print besides their own results: errors, JSON and progress. */
#pragma once

#include "base/json.h"

/* Prints the error for a failed status, and returns the exit status. */
int output_finish(weir_status status, const weir_error *why);

/* Prints a value on one line of standard output, and releases it. */
void output_json(json_object *value);

/* A number that JSON can hold: six significant digits or more, and null if it is not finite. */
json_object *output_number(double value);

json_object *output_ids(const int32_t *tokens, size_t n_tokens);

/* One line of standard error, redrawn in place. It appears only on a terminal, and only once the
 * work has lasted long enough to notice. Start from {0}. */
typedef struct {
    double started, drawn_at;
    bool visible;
} progress_bar;

void progress_update(progress_bar *bar, const char *label, double fraction, const char *detail);
void progress_clear(progress_bar *bar);
