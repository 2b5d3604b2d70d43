/* The GGUF models of a repository, and what :QUANT calls them. Only their file names tell. */
#pragma once

#include "hub/listing.h"

typedef struct {
    char text[NAME_MAX_FILE];
} quant_text;

/* Whether a file is a GGUF model or its first part, and not a projector or an importance matrix. */
bool quant_is_model(const char *name);

/* What selects this model: its quant, such as "UD-Q4_K_XL", or its path less ".gguf" if the name
 * shows no quant or another model has the same one. */
quant_text quant_name(const hub_listing *listing, const hub_file *model);

/* A NULL `quant` takes Q4_K_M, or the only model. A failure lists the choices. */
weir_status quant_choose(const hub_listing *listing, const char *quant, const hub_file **out,
                         weir_error *why);

/* Splits "STEM-00001-of-00003.EXTENSION". Returns the number of parts, or 0 for another name. */
unsigned quant_count_parts(const char *name, unsigned *part, size_t *stem_length);
