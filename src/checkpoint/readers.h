/* What the two file readers share. On failure the caller closes the half-filled checkpoint. */
#pragma once

#include "checkpoint/checkpoint.h"

weir_status gguf_read(checkpoint *source, const char *path, checkpoint_depth depth,
                      weir_error *why);
weir_status safetensors_read(checkpoint *source, const char *folder, checkpoint_depth depth,
                             weir_error *why);

enum { READER_START_BYTES = 24 };

/* Opens one more file and reads its first bytes. Refuses an empty file and an LFS pointer. */
weir_status reader_add_file(checkpoint *source, const char *path, const file_handle **out,
                            uint8_t start[READER_START_BYTES], weir_error *why);

bool reader_has_file(const checkpoint *source, const char *path);

/* Adds a tensor that has only its name. *out is valid until the next call. */
weir_status reader_add_tensor(checkpoint *source, const file_handle *file, const char *name,
                              size_t length, checkpoint_tensor **out, weir_error *why);

/* The bytes that a tensor's format and shape imply. */
weir_status reader_tensor_bytes(const checkpoint_tensor *tensor, uint64_t *bytes, weir_error *why);

/* Calls `visit` with the name of each file in `folder` that has the suffix, in sorted order. */
typedef weir_status (*reader_visit)(void *context, const char *name, weir_error *why);
weir_status reader_list_folder(const char *folder, const char *suffix, reader_visit visit,
                               void *context, weir_error *why);

/* If `path` ends as "-00002-of-00005SUFFIX" does, gives those numbers. */
bool reader_parse_part(const char *path, const char *suffix, unsigned *part, unsigned *n_parts);

/* The path of another part, counted from 1, of a path that reader_parse_part accepts. */
file_path reader_part_path(const char *path, const char *suffix, unsigned part);

weir_status reader_missing_part(const char *path, weir_error *why);
