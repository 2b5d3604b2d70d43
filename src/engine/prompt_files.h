/* Sequence state on disk. A prefix of tokens is stored as:
 *
 *   - a `pages` entry for each of its pages, with every layer that attends to all positions;
 *   - a `window` entry for each page that a sliding window still sees, with those layers;
 *   - a `state` entry with the recurrent layers.
 *
 * An entry is named by the tokens up to its end, so prefixes share their whole pages. */
#pragma once

#include "model/state.h"

typedef struct prompt_files prompt_files;

/* Touches no file. `device` names one that rounds otherwise than the CPU, or is NULL. */
weir_status prompt_files_open(prompt_files **out, const model_decoder *decoder,
                              const weir_options *options, const char *device, weir_error *why);
void prompt_files_close(prompt_files *files);

/* The longest prefix of `n_tokens` that has all its entries, or 0. *n_shared is the longest that
 * has any. */
size_t prompt_files_find(const prompt_files *files, const int32_t *tokens, size_t n_tokens,
                         size_t *n_shared);

/* Fills a snapshot that has its pages. False if an entry is gone, or damaged, and now removed. */
bool prompt_files_load(const prompt_files *files, sequence_state *snapshot, const int32_t *tokens);

/* Writes the entries that are not there yet, as far as there is room. */
weir_status prompt_files_save(const prompt_files *files, const sequence_state *state,
                              const int32_t *tokens, weir_error *why);
