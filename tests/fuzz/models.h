/* What the targets that read a model's files share. */
#pragma once

#include "fuzz/harness.h"
#include "model/decoder.h"

/* Opens the files under a small budget, and checks the result. NULL if they are refused. */
checkpoint *fuzz_open_checkpoint(const char *path, checkpoint_depth depth);
void fuzz_close_checkpoint(checkpoint *source);

/* Binds the model. If no earlier input described the same one, this plans it too, and if it is
 * small, runs it. The bits of `variant` choose the options. Only binding's refusal goes to `why`.
 */
bool fuzz_use_model(const checkpoint *source, unsigned variant, weir_error *why);

/* Options for one thread, without the milliseconds that hwloc takes to study the machine. */
weir_options fuzz_model_options(void);

/* Replaces a file in the scratch folder by one that has zeros after `start`, and takes no disk. */
void fuzz_write_sparse(const char *name, const void *start, size_t length, uint64_t n_zeros);

/* Removes the scratch folder's files. */
void fuzz_empty_folder(void);
