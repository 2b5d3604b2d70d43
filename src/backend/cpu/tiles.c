#include "backend/cpu/tiles.h"

#include <string.h>

#include "backend/cpu/interleave.h"

/* The padding keeps rows whose size is a power of two out of each other's cache sets. */
static size_t input_row_bytes(cpu_input kind, size_t columns)
{
    const size_t bytes = columns / NUMERICS_BLOCK * cpu_input_block_bytes(kind);
    return size_round_up(bytes, MEM_ALIGNMENT) | MEM_ALIGNMENT;
}

cpu_input_room cpu_carve_inputs(cpu_carver *carver, const backend_limits *limits)
{
    const size_t n = cpu_max_inputs(limits);
    cpu_input_room room;
    for (size_t i = 0; i < COUNT_OF(room.inputs); i++)
        room.inputs[i] = cpu_carve(carver, n * input_row_bytes(CPU_INPUT_F32, limits->columns));
    room.hidden = cpu_carve(carver, n * input_row_bytes(CPU_INPUT_F32, limits->ffn_width));
    return room;
}

cpu_tile_room cpu_carve_tiles(cpu_carver *carver, const backend_limits *limits)
{
    cpu_tile_room room;
    for (size_t i = 0; i < COUNT_OF(room.out); i++)
        room.out[i] = cpu_carve(carver, cpu_max_inputs(limits) * CPU_TILE * sizeof(float));
    const size_t longest = size_max(limits->columns, limits->ffn_width);
    room.weights = cpu_carve(carver, CPU_TILE * longest * sizeof(float));
    room.row = cpu_carve(carver, longest * sizeof(float));
    room.panel = cpu_carve(carver, cpu_panel_bytes(longest / NUMERICS_BLOCK));
    room.scales = cpu_carve(carver, CPU_TILE * (longest / NUMERICS_LANES) * sizeof(float));
    return room;
}

cpu_scratch_size cpu_matmul_scratch(const backend_limits *limits)
{
    cpu_carver shared = {.measures = true}, thread = shared;
    cpu_carve_inputs(&shared, limits);
    cpu_carve_tiles(&thread, limits);
    return (cpu_scratch_size){shared.used, thread.used};
}

/* No kernel takes scales that change within a block, so such weights are decoded to f32 first. */
static bool has_fine_scales(const backend_matrix *matrix)
{
    return matrix->scales.block_columns % NUMERICS_BLOCK != 0;
}

cpu_inputs cpu_inputs_for(const cpu_backend *cpu, const backend_matrix *matrix, bool exact,
                          uint8_t *room)
{
    const cpu_input kind = exact || cpu->exact || has_fine_scales(matrix)
                               ? CPU_INPUT_F32
                               : cpu->kernels.fast[matrix->format->id].input;
    const cpu_input widest = matrix->format->rotate_input ? CPU_INPUT_F32 : kind;
    return (cpu_inputs){kind, matrix->format->rotate_input, matrix->columns, room,
                        input_row_bytes(widest, matrix->columns)};
}

size_t cpu_inputs_in_band(const cpu_inputs *inputs, size_t n, size_t least_bands)
{
    /* Each band unpacks the weights anew. The unit suits every kernel's register tile. */
    enum { BAND_BYTES = 768 * KIB, LEAST_INPUTS = 96, UNIT = 12 };
    const size_t most = size_max(BAND_BYTES / inputs->row_bytes, LEAST_INPUTS);
    const size_t n_bands = size_max(size_divide_up(n, most), least_bands);
    return size_round_up(size_divide_up(size_max(n, 1), n_bands), UNIT);
}

void cpu_prepare_input(const cpu_backend *cpu, const cpu_inputs *inputs, size_t index,
                       const float *values, const cpu_tile_room *room)
{
    if (inputs->rotate) {
        values = memcpy(room->row, values, inputs->columns * sizeof *values);
        inputs->rotate(room->row, inputs->columns);
    }
    cpu_prepare_blocks(cpu, inputs, index, 0, inputs->columns / NUMERICS_BLOCK, values);
}

/* How a row is laid out. With no lanes, it is as the file has it. */
static cpu_interleaving layout_of(const cpu_backend *cpu, const backend_matrix *matrix, size_t row)
{
    const bool plain = cpu->exact || matrix->in_file_order || has_fine_scales(matrix) ||
                       row / CPU_TILE == matrix->rows / CPU_TILE;
    return (cpu_interleaving){matrix->format, format_bytes(matrix->format, matrix->columns),
                              plain ? 0 : cpu->kernels.fast[matrix->format->id].lanes};
}

void cpu_load_rows(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                   const void *bytes)
{
    uint8_t *weights = cpu_address(matrix->weights);
    for (size_t done = 0, count; done < n_rows; done += count) {
        const size_t row = first_row + done;
        const cpu_interleaving layout = layout_of((cpu_backend *)self, matrix, row);
        const uint8_t *source = (const uint8_t *)bytes + done * layout.row_bytes;
        count = size_min(n_rows - done, CPU_TILE - row % CPU_TILE);
        if (layout.lanes)
            cpu_interleave_rows(&layout, weights, row, count, source);
        else
            memcpy(weights + row * layout.row_bytes, source, count * layout.row_bytes);
    }
}

static size_t rows_in_tile(const backend_matrix *matrix, size_t tile)
{
    return size_min(CPU_TILE, matrix->rows - tile * CPU_TILE);
}

/* A tile of a float format lies within one row of the scale plane. */
static void find_scales(const backend_matrix *matrix, size_t index, const cpu_tile_room *room,
                        cpu_tile *tile)
{
    const backend_scales *plane = &matrix->scales;
    const size_t n = size_divide_up(matrix->columns, plane->block_columns);
    const size_t row_bytes = format_bytes(plane->format, n);
    const uint8_t *first =
        cpu_address(backend_at(plane->values, index * CPU_TILE / plane->block_rows * row_bytes));
    tile->blocks_per_scale = plane->block_columns / NUMERICS_BLOCK;
    if (plane->block_rows > 1) {
        format_decode(plane->format, first, n, room->scales);
        tile->scales = room->scales;
        return;
    }
    const size_t n_rows = rows_in_tile(matrix, index);
    tile->row_scales = n_rows < CPU_TILE ? memcpy(room->scales, first, n_rows * row_bytes) : first;
    tile->scale_row_bytes = row_bytes;
}

/* The weights' side of a kernel's arguments. */
static cpu_tile find_tile(const cpu_backend *cpu, const backend_matrix *matrix, size_t index,
                          const cpu_tile_room *room)
{
    const cpu_interleaving layout = layout_of(cpu, matrix, index * CPU_TILE);
    cpu_tile tile = {.format = matrix->format,
                     .weights = cpu_tile_weights(matrix, index),
                     .row_bytes = layout.row_bytes,
                     .n_blocks = matrix->columns / NUMERICS_BLOCK,
                     .panel = room->panel,
                     .interleaved = layout.lanes != 0};
    if (matrix->format->has_scale_plane)
        find_scales(matrix, index, room, &tile);
    return tile;
}

static void decode_finely_scaled(const cpu_tile *tile, size_t group, float *out)
{
    const size_t columns = tile->n_blocks * NUMERICS_BLOCK;
    format_decode(tile->format, tile->weights, CPU_TILE * columns, out);
    for (size_t row = 0; row < CPU_TILE; row++, out += columns) {
        for (size_t first = 0; first < columns; first += group) {
            float scale;
            memcpy(&scale,
                   tile->row_scales + row * tile->scale_row_bytes + first / group * sizeof scale,
                   sizeof scale);
            for (size_t i = first; i < size_min(first + group, columns); i++)
                out[i] *= scale;
        }
    }
}

const float *cpu_decode_tile(const cpu_backend *cpu, const backend_matrix *matrix, size_t index,
                             const cpu_tile_room *room)
{
    const size_t n_rows = rows_in_tile(matrix, index);
    cpu_tile tile = find_tile(cpu, matrix, index, room);
    if (n_rows < CPU_TILE)
        tile.weights = memcpy(room->panel, tile.weights, n_rows * tile.row_bytes);
    if (tile.row_scales && has_fine_scales(matrix))
        decode_finely_scaled(&tile, matrix->scales.block_columns, (float *)room->weights);
    else
        cpu->kernels.decode[matrix->format->id](&tile, (float *)room->weights);
    return (const float *)room->weights;
}

void cpu_multiply_tile(const cpu_backend *cpu, const cpu_tile_task *task, const cpu_tile_room *room,
                       float *out)
{
    const backend_matrix *matrix = task->matrix;
    const size_t n_rows = rows_in_tile(matrix, task->tile);
    cpu_tile tile = find_tile(cpu, matrix, task->tile, room);
    void (*multiply)(const cpu_tile *) = task->inputs->kind == CPU_INPUT_F32
                                             ? cpu->kernels.exact[tile.format->id]
                                             : cpu->kernels.fast[tile.format->id].multiply;
    if (!multiply) {
        multiply = cpu->kernels.exact[FORMAT_F32];
        tile =
            (cpu_tile){.format = format_get(FORMAT_F32),
                       .weights = (const uint8_t *)cpu_decode_tile(cpu, matrix, task->tile, room),
                       .row_bytes = matrix->columns * sizeof(float),
                       .n_blocks = tile.n_blocks,
                       .panel = tile.panel};
    } else if (n_rows < CPU_TILE) { /* a kernel reads a whole tile */
        tile.weights = memcpy(room->weights, tile.weights, n_rows * tile.row_bytes);
    }
    tile.next = task->next;
    tile.inputs = task->inputs->rows + task->first_input * task->inputs->row_bytes;
    tile.input_bytes = task->inputs->row_bytes;
    tile.n_inputs = task->n_inputs;
    tile.out = out;
    multiply(&tile);

    const float *bias = cpu_address_or_null(matrix->bias);
    for (size_t input = 0; bias && input < task->n_inputs; input++)
        for (size_t row = 0; row < n_rows; row++)
            out[input * CPU_TILE + row] += bias[task->tile * CPU_TILE + row];
}

void cpu_emit_tile(const cpu_tile_task *task, const float *restrict results, float *restrict out,
                   float scale, bool accumulate)
{
    const size_t n_rows = rows_in_tile(task->matrix, task->tile), width = task->matrix->rows;
    out += task->first_input * width + task->tile * CPU_TILE;
    for (size_t input = 0; input < task->n_inputs; input++, out += width, results += CPU_TILE) {
        if (accumulate)
            for (size_t row = 0; row < n_rows; row++)
                out[row] += scale * results[row];
        else
            for (size_t row = 0; row < n_rows; row++)
                out[row] = scale * results[row];
    }
}
