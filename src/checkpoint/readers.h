/* What the two file readers share. On failure the caller closes the half-filled checkpoint. */
#pragma once

#include "checkpoint/checkpoint.h"

weir_status gguf_read(checkpoint *source, const char *path, checkpoint_depth depth,
                      weir_error *why);
weir_status safetensors_read(checkpoint *source, const char *folder, checkpoint_depth depth,
                             weir_error *why);

enum { READER_START_BYTES = 24 };

/* Of all of a model's files together, since a thousand links to one file cost no disk. */
#define READER_MAX_HEADERS ((uint64_t)256 << 20)
weir_status reader_headers_too_long(const char *path, weir_error *why);

/* Opens one more file and reads its first bytes. Refuses an empty file and an LFS pointer. */
weir_status reader_add_file(checkpoint *source, const char *path, const file_handle **out,
                            uint8_t start[READER_START_BYTES], weir_error *why);

/* Adds a tensor that has only its name. *out is valid until the next call. */
weir_status reader_add_tensor(checkpoint *source, const file_handle *file, const char *name,
                              size_t length, checkpoint_tensor **out, weir_error *why);

/* The bytes that a tensor's format and shape imply. */
weir_status reader_tensor_bytes(const checkpoint_tensor *tensor, uint64_t *bytes, weir_error *why);

/* Refuses the tensors from `first` on, which are one file's, if any two share bytes. Sorts them by
 * their place in the file. */
weir_status reader_refuse_overlaps(checkpoint *source, size_t first, weir_error *why);

/* Calls `visit` with the name of each file in `folder` that has the suffix, in sorted order. */
typedef weir_status (*reader_visit)(void *context, const char *name, weir_error *why);
weir_status reader_list_folder(const char *folder, const char *suffix, reader_visit visit,
                               void *context, weir_error *why);

/* If `path` ends as "-00002-of-00005SUFFIX" does, gives those numbers. */
bool reader_parse_part(const char *path, const char *suffix, unsigned *part, unsigned *n_parts);

/* The path of another part, counted from 1, of a path that reader_parse_part accepts. */
file_path reader_part_path(const char *path, const char *suffix, unsigned part);

weir_status reader_missing_part(const char *path, weir_error *why);
weir_status reader_refuse_broken_link(const char *path, weir_error *why);

/* ---- reader_json.c ---- */

/* Counts json-c's allocations against the budget. Closing the checkpoint refunds what is left. */
weir_status reader_charge(checkpoint *source, size_t bytes, const char *name, weir_error *why);
void reader_refund(checkpoint *source, size_t bytes);

/* A JSON object, and the charge for it, which the caller makes if it keeps the object. */
typedef struct {
    json_object *object;
    size_t bytes;
} reader_json;

/* Each refuses what the budget has no room for. Without such a file, the object is NULL. */
weir_status reader_parse_json(const checkpoint *source, const char *text, size_t length,
                              const char *name, reader_json *out, weir_error *why);
weir_status reader_read_json(const checkpoint *source, const char *name, reader_json *out,
                             weir_error *why);
