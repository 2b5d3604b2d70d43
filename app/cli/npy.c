#include "cli/npy.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* Version 1.0: these 8 bytes, the header's length in 2, and a Python dictionary padded to it. */
static const char magic[8] = "\x93NUMPY\x01\x00";
enum { HEADER_BYTES = 128 - 10 };

static weir_status failure(const npy_file *file, const char *verb, weir_error *why)
{
    return status_fail(why, WEIR_IO, "%s: cannot %s it: %s", file->path, verb, strerror(errno));
}

weir_status npy_create(npy_file *file, const char *path, size_t rows, size_t columns,
                       weir_error *why)
{
    *file = (npy_file){.path = path, .columns = columns};
    struct stat existing; /* a pipe, a device or a link must be written through, not replaced */
    if (lstat(path, &existing) != 0 || S_ISREG(existing.st_mode))
        snprintf(file->partial.text, sizeof file->partial.text, "%s.partial", path);
    if (!(file->stream = fopen(file->partial.text[0] ? file->partial.text : path, "wbe")))
        return failure(file, "write", why);
    char header[HEADER_BYTES];
    snprintf(header, sizeof header,
             "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", rows, columns);
    fwrite(magic, 1, sizeof magic, file->stream);
    fprintf(file->stream, "%c%c%-*s\n", HEADER_BYTES, 0, HEADER_BYTES - 1, header);
    return WEIR_OK;
}

weir_status npy_write_row(npy_file *file, const float *row, weir_error *why)
{
    if (fwrite(row, sizeof *row, file->columns, file->stream) != file->columns)
        return failure(file, "write", why);
    return WEIR_OK;
}

weir_status npy_commit(npy_file *file, weir_error *why)
{
    if (fflush(file->stream) != 0 ||
        (file->partial.text[0] && rename(file->partial.text, file->path) != 0))
        return failure(file, "write", why);
    file->partial.text[0] = '\0';
    return WEIR_OK;
}

bool npy_recognise(const char *path)
{
    struct stat info;
    if (stat(path, &info) == 0 && S_ISFIFO(info.st_mode))
        return true;
    file_handle file = {0};
    char start[sizeof magic];
    const bool found = file_open(&file, NULL, path, NULL, NULL) == WEIR_OK &&
                       file_read(&file, 0, sizeof start, start, NULL) == WEIR_OK &&
                       memcmp(start, magic, sizeof magic) == 0;
    file_close(&file);
    return found;
}

weir_status npy_open(npy_file *file, const char *path, size_t rows, size_t columns, weir_error *why)
{
    *file = (npy_file){.stream = fopen(path, "rbe"), .path = path, .columns = columns};
    if (!file->stream)
        return failure(file, "open", why);
    uint8_t start[sizeof magic + 2] = {0};
    char header[1024] = "", shape[64];
    const bool is_npy = fread(start, 1, sizeof start, file->stream) == sizeof start &&
                        memcmp(start, magic, sizeof magic) == 0;
    const size_t length = start[sizeof magic] | (size_t)start[sizeof magic + 1] << 8;
    if (!is_npy || length >= sizeof header || fread(header, 1, length, file->stream) != length)
        return status_fail(why, WEIR_BAD_FILE, "%s: not a .npy file; save one with --logits", path);
    snprintf(shape, sizeof shape, "(%zu, %zu)", rows, columns);
    if (strstr(header, "'<f4'") && strstr(header, "'fortran_order': False") &&
        strstr(header, shape))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: holds %.*s}, but these tokens need float32 of shape %s in C order",
                       path, (int)strcspn(header, "}"), header, shape);
}

weir_status npy_read_row(npy_file *file, float *row, weir_error *why)
{
    if (fread(row, sizeof *row, file->columns, file->stream) == file->columns)
        return WEIR_OK;
    if (ferror(file->stream))
        return failure(file, "read", why);
    return status_fail(why, WEIR_BAD_FILE, "%s: the file is truncated; save it again", file->path);
}

void npy_close(npy_file *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->stream && file->partial.text[0])
        remove(file->partial.text);
}
