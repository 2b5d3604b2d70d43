/* NumPy files of f32 [rows, columns], written or read one row at a time. */
#pragma once

#include "base/file.h"

/* Start from {0}. */
typedef struct {
    FILE *stream;
    const char *path;
    file_path partial; /* where a file that is being written lies until it is whole */
    size_t columns;
} npy_file;

weir_status npy_create(npy_file *file, const char *path, size_t rows, size_t columns,
                       weir_error *why);
weir_status npy_write_row(npy_file *file, const float *row, weir_error *why);
weir_status npy_commit(npy_file *file, weir_error *why);

/* Whether a regular file starts as one, whatever its name. A pipe counts, since a look would
 * use it up, and no model can be one. */
bool npy_recognise(const char *path);

/* Refuses any other type or shape. */
weir_status npy_open(npy_file *file, const char *path, size_t rows, size_t columns,
                     weir_error *why);
weir_status npy_read_row(npy_file *file, float *row, weir_error *why);

/* Removes a file that was not committed. */
void npy_close(npy_file *file);
