/* colibri's containers: safetensors files in which a quantised matrix NAME is flat U8, beside flat
 * F32 scales NAME.qs. Neither the shape nor the format is stored, but a header may stamp the
 * latter.
 */
#pragma once

#include "checkpoint/checkpoint.h"

/* Keeps the stamps in a header's __metadata__, which may be NULL. */
weir_status container_add_stamps(checkpoint *source, const json_object *metadata, const char *path,
                                 weir_error *why);

/* Whether a folder has a container's files, whatever index lies beside them. */
bool container_is_in(const char *folder);

typedef struct {
    char text[160];
} container_advice;

/* What to do about a tensor that the files lack, in a container or any other checkpoint. */
container_advice container_remedy(const checkpoint *source, bool of_indexer);

bool container_holds(const checkpoint_tensor *tensor);

typedef struct {
    const format *format;
    const checkpoint_tensor *scales; /* only a tag, if the format has no scale plane */
    size_t block_rows, block_columns;
} container_matrix;

/* Tells the format from the bytes of a row and the number of scales. */
weir_status container_identify(const checkpoint *source, const checkpoint_tensor *tensor,
                               size_t rows, size_t columns, container_matrix *out, weir_error *why);
