/* Which matrices the vector unit can decode, and how a command describes one. */
#include "backend/tenstorrent/device.h"
#include "base/size.h"

static const format_id decoded[] = {[CODE_F32] = FORMAT_F32,
                                    [CODE_F16] = FORMAT_F16,
                                    [CODE_BF16] = FORMAT_BF16,
                                    [CODE_FP8] = FORMAT_FP8,
                                    [CODE_Q4_K] = FORMAT_Q4_K};

static size_t code_of(const format *kind)
{
    size_t code = 0;
    while (code < COUNT_OF(decoded) && decoded[code] != kind->id)
        code++;
    return code;
}

weir_status tt_check_matrix(const backend *self, const backend_matrix *matrix, weir_error *why)
{
    (void)self;
    const format *kind = matrix->format, *scales = matrix->scales.format;
    if (code_of(kind) == COUNT_OF(decoded))
        return status_fail(why, WEIR_UNSUPPORTED, "the Tenstorrent card has no kernel for %s",
                           kind->name);
    if (matrix->columns > CARD_MAX_COLUMNS)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "the Tenstorrent card takes rows of up to %d weights, not %zu",
                           CARD_MAX_COLUMNS, matrix->columns);
    if (!kind->has_scale_plane)
        return WEIR_OK;
    if (!scales || (code_of(scales) != CODE_F32 && code_of(scales) != CODE_BF16))
        return status_fail(why, WEIR_UNSUPPORTED,
                           "the Tenstorrent card needs F32 or BF16 scales for %s", kind->name);
    if (!matrix->in_file_order)
        return status_fail(why, WEIR_UNSUPPORTED, "the Tenstorrent card takes only experts in %s",
                           kind->name);
    return WEIR_OK;
}

/* An expert's references have only offsets, and these stay. */
card_matrix tt_describe_matrix(const backend_matrix *matrix)
{
    const backend_scales *scales = &matrix->scales;
    return (card_matrix){
        .weights = (uintptr_t)matrix->weights.buffer + matrix->weights.offset,
        .bias = address_of(matrix->bias),
        .scales = (uintptr_t)scales->values.buffer + scales->values.offset,
        .code = code_of(matrix->format),
        .rows = matrix->rows,
        .columns = matrix->columns,
        .row_bytes = format_bytes(matrix->format, matrix->columns),
        .block_rows = scales->block_rows,
        .block_columns = scales->block_columns,
        .scale_bytes = scales->format ? format_bytes(scales->format, 1) : 0,
    };
}
