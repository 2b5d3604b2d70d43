/* A model's files, opened in place: metadata, and name -> (format, shape, extent). */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "format/format.h"

typedef enum { CHECKPOINT_SAFETENSORS, CHECKPOINT_GGUF } checkpoint_kind;

enum {
    CHECKPOINT_MAX_DIMENSIONS = 8,
    CHECKPOINT_MAX_FILES = 1000,
    CHECKPOINT_MAX_TENSORS = 1000000,
    CHECKPOINT_MAX_NAME = 256, /* bytes of a tensor's name, with its terminator */
};

typedef struct {
    char *name;
    const format *format; /* NULL if Weir has no row for it; only using the tensor is refused */
    char type_name[24];
    size_t n_dimensions;
    uint64_t shape[CHECKPOINT_MAX_DIMENSIONS]; /* outermost first */
    file_extent extent;
} checkpoint_tensor;

/* A GGUF array, as it lies in the header. Vocabularies are too large to copy into JSON. */
typedef struct {
    char *key;
    uint32_t type;
    size_t count;
    size_t offset; /* in checkpoint.header */
} checkpoint_array;

typedef struct {
    mem_budget *budget;
    const file_faults *faults;
    checkpoint_kind kind;
    char *path;          /* the folder, or the first GGUF part */
    char *metadata_path; /* config.json, or that part: the file to name in messages */
    /* config.json; or a GGUF's scalars, strings and short numeric arrays under their full keys. */
    json_object *metadata;
    json_object *stamps;   /* of a colibri container: tensor name -> format name. May be NULL. */
    size_t json_bytes;     /* that the budget is charged for json-c's allocations */
    uint64_t header_bytes; /* read so far, of all the files */

    file_handle *files; /* [CHECKPOINT_MAX_FILES], so that extents can point into it */
    size_t n_files;
    checkpoint_tensor *tensors; /* sorted by name */
    size_t n_tensors, tensor_capacity;

    uint8_t *header; /* of the first GGUF part */
    checkpoint_array *arrays;
    size_t n_arrays, array_capacity;
} checkpoint;

typedef enum {
    CHECKPOINT_METADATA, /* a folder needs no config and no weights, a GGUF no other part */
    CHECKPOINT_WEIGHTS,
} checkpoint_depth;

/* `path` is a model folder, a file in one, a GGUF file or part, or a folder with one GGUF model. */
weir_status checkpoint_open(checkpoint **out, mem_budget *budget, const char *path,
                            checkpoint_depth depth, const file_faults *faults, weir_error *why);
void checkpoint_close(checkpoint *source);

const checkpoint_tensor *checkpoint_find(const checkpoint *source, const char *name);

/* Parses a JSON file of a model folder, if the budget has room for it. *out is NULL if there is
 * none, or no folder. */
weir_status checkpoint_read_json(const checkpoint *source, const char *name, json_object **out,
                                 weir_error *why);

/* ---- GGUF arrays. Bounds were checked on opening. ---- */

const checkpoint_array *checkpoint_find_array(const checkpoint *source, const char *key);
bool checkpoint_array_holds_text(const checkpoint_array *array);

/* One element of an array that does not hold text. */
double checkpoint_array_number(const checkpoint *source, const checkpoint_array *array,
                               size_t index);

/* Returns the string at *cursor, not terminated, and moves on. Start from array->offset. */
const char *checkpoint_array_next_text(const checkpoint *source, size_t *cursor, size_t *length);

/* Frees the arrays, once the tokenizer has read them. */
void checkpoint_drop_arrays(checkpoint *source);
