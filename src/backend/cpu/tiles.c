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
    room.panel = cpu_carve(carver, cpu_panel_bytes(longest / NUMERICS_BLOCK));
    room.scales = cpu_carve(carver, longest / NUMERICS_BLOCK * sizeof(float));
    return room;
}

cpu_scratch_size cpu_matmul_scratch(const backend_limits *limits)
{
    cpu_carver shared = {.measures = true}, thread = shared;
    cpu_carve_inputs(&shared, limits);
    cpu_carve_tiles(&thread, limits);
    return (cpu_scratch_size){shared.used, thread.used};
}

cpu_inputs cpu_inputs_for(const cpu_backend *cpu, const backend_matrix *matrix, bool exact,
                          uint8_t *room)
{
    const cpu_input kind =
        exact || cpu->exact ? CPU_INPUT_F32 : cpu->kernels.fast[matrix->format->id].input;
    return (cpu_inputs){kind, room, input_row_bytes(kind, matrix->columns)};
}

/* How a row is laid out. With no lanes, it is as the file has it. */
static cpu_interleaving layout_of(const cpu_backend *cpu, const backend_matrix *matrix, size_t row)
{
    const bool plain = cpu->exact || matrix->pinned || row / CPU_TILE == matrix->rows / CPU_TILE;
    return (cpu_interleaving){matrix->format, format_bytes(matrix->format, matrix->columns),
                              plain ? 0 : cpu->kernels.fast[matrix->format->id].lanes};
}

void cpu_load_rows(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                   const void *bytes)
{
    uint8_t *weights = cpu_address(matrix->weights);
    for (size_t i = 0; i < n_rows; i++) {
        const size_t row = first_row + i;
        const cpu_interleaving layout = layout_of((cpu_backend *)self, matrix, row);
        const uint8_t *source = (const uint8_t *)bytes + i * layout.row_bytes;
        if (layout.lanes)
            cpu_interleave_row(&layout, weights, row, source);
        else
            memcpy(weights + row * layout.row_bytes, source, layout.row_bytes);
    }
}

static size_t rows_in_tile(const cpu_tile_task *task)
{
    return size_min(CPU_TILE, task->matrix->rows - task->tile * CPU_TILE);
}

/* A tile lies within one row of the scale plane. */
static void load_scales(const cpu_tile_task *task, float *out, cpu_tile *tile)
{
    const backend_scales *plane = &task->matrix->scales;
    const size_t n = size_divide_up(task->matrix->columns, plane->block_columns);
    const size_t row = task->tile * CPU_TILE / plane->block_rows;
    format_decode(plane->format,
                  cpu_address(backend_at(plane->values, format_bytes(plane->format, row * n))), n,
                  out);
    tile->scales = out;
    tile->blocks_per_scale = plane->block_columns / NUMERICS_BLOCK;
}

/* Turns the tile into one of f32 weights, in the room. */
static void decode_tile(cpu_tile *tile, const cpu_interleaving *layout, size_t n_rows,
                        const cpu_tile_room *room)
{
    const size_t columns = tile->n_blocks * NUMERICS_BLOCK;
    float *decoded = (float *)room->weights;
    for (size_t row = 0; layout->lanes && row < n_rows; row++)
        cpu_restore_row(layout, tile->weights, row, room->panel + row * layout->row_bytes);
    format_decode(tile->format, layout->lanes ? room->panel : tile->weights, n_rows * columns,
                  decoded);
    for (size_t block = 0; tile->scales && block < n_rows * tile->n_blocks; block++) {
        const float scale = tile->scales[block % tile->n_blocks / tile->blocks_per_scale];
        for (size_t i = 0; i < NUMERICS_BLOCK; i++)
            decoded[block * NUMERICS_BLOCK + i] *= scale;
    }
    tile->format = format_get(FORMAT_F32);
    tile->weights = room->weights;
    tile->row_bytes = columns * sizeof(float);
    tile->interleaved = false;
    tile->scales = NULL;
}

void cpu_multiply_tile(const cpu_backend *cpu, const cpu_tile_task *task, const cpu_tile_room *room,
                       float *out)
{
    const backend_matrix *matrix = task->matrix;
    const format *kind = matrix->format;
    const size_t n_rows = rows_in_tile(task);
    const cpu_interleaving layout = layout_of(cpu, matrix, task->tile * CPU_TILE);
    cpu_tile tile = {
        .format = kind,
        .weights = cpu_tile_weights(matrix, task->tile),
        .row_bytes = layout.row_bytes,
        .n_blocks = matrix->columns / NUMERICS_BLOCK,
        .next = task->next,
        .inputs = task->inputs->rows + task->first_input * task->inputs->row_bytes,
        .input_bytes = task->inputs->row_bytes,
        .n_inputs = task->n_inputs,
        .out = out,
        .panel = room->panel,
        .interleaved = layout.lanes != 0,
    };
    void (*multiply)(const cpu_tile *) = task->inputs->kind == CPU_INPUT_F32
                                             ? cpu->kernels.exact[kind->id]
                                             : cpu->kernels.fast[kind->id].multiply;
    if (kind->has_scale_plane)
        load_scales(task, room->scales, &tile);
    if (!multiply) {
        decode_tile(&tile, &layout, n_rows, room);
        multiply = cpu->kernels.exact[FORMAT_F32];
    } else if (n_rows < CPU_TILE) { /* a kernel reads a whole tile */
        tile.weights = memcpy(room->weights, tile.weights, n_rows * tile.row_bytes);
    }
    multiply(&tile);

    const float *bias = cpu_address_or_null(matrix->bias);
    for (size_t input = 0; bias && input < task->n_inputs; input++)
        for (size_t row = 0; row < n_rows; row++)
            out[input * CPU_TILE + row] += bias[task->tile * CPU_TILE + row];
}

void cpu_emit_tile(const cpu_tile_task *task, const float *restrict results, float *restrict out,
                   float scale, bool accumulate)
{
    const size_t n_rows = rows_in_tile(task), width = task->matrix->rows;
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
