#include "store/matrix.h"

#include "base/page_cache.h"

void store_expect_row(const store_matrix *matrix, size_t row)
{
    const size_t row_bytes = format_bytes(matrix->format, matrix->columns);
    page_cache_expect(
        (file_extent){matrix->extent.file, matrix->extent.offset + row * row_bytes, row_bytes});
}

static weir_status read_row(const store_matrix *matrix, size_t row, uint8_t *bytes, weir_error *why)
{
    const size_t row_bytes = format_bytes(matrix->format, matrix->columns);
    STATUS_TRY(file_read(matrix->extent.file, matrix->extent.offset + row * row_bytes, row_bytes,
                         bytes, why));
    return file_check_unchanged(matrix->extent.file, why);
}

weir_status store_read_scales(const store_matrix *matrix, size_t row, uint8_t *bytes,
                              weir_error *why)
{
    const store_matrix plane = store_scale_plane(matrix);
    return plane.format ? read_row(&plane, row / matrix->scales.block_rows, bytes, why) : WEIR_OK;
}

void store_apply_scales(const store_matrix *matrix, const uint8_t *bytes, float *row)
{
    const store_matrix plane = store_scale_plane(matrix);
    for (size_t block = 0, i = 0; block < plane.columns; block++) {
        float scale;
        format_decode(plane.format, bytes + format_bytes(plane.format, block), 1, &scale);
        for (; i < size_min((block + 1) * matrix->scales.block_columns, matrix->columns); i++)
            row[i] *= scale;
    }
}

weir_status store_read_row(const store_matrix *matrix, size_t row, uint8_t *bytes, float *out,
                           weir_error *why)
{
    STATUS_TRY(read_row(matrix, row, bytes, why));
    format_decode(matrix->format, bytes, matrix->columns, out);
    STATUS_TRY(store_read_scales(matrix, row, bytes, why));
    store_apply_scales(matrix, bytes, out);
    return WEIR_OK;
}
