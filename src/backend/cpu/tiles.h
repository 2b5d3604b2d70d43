/* The step that every matmul op is made of: one tile of a matrix, by some prepared inputs. */
#pragma once

#include "backend/cpu/state.h"

/* Rows of activations, laid out for one kind of kernel. */
typedef struct {
    cpu_input kind;
    void (*rotate)(float *values, size_t n); /* the format's, or NULL */
    size_t columns;
    uint8_t *rows;
    size_t row_bytes;
} cpu_inputs;

static inline bool cpu_inputs_alike(const cpu_inputs *a, const cpu_inputs *b)
{
    return a->kind == b->kind && a->rotate == b->rotate;
}

/* The most inputs that one job takes. Experts need room for a decoded token's choices. */
static inline size_t cpu_max_inputs(const backend_limits *limits)
{
    return size_max(limits->rows, NUMERICS_MAX_CHOICES);
}

/* Room for inputs of any kind. The two inputs are an FFN's, whose gate and up may want different
 * kinds; `hidden` is what they give its down. */
typedef struct {
    uint8_t *inputs[2], *hidden;
} cpu_input_room;

typedef struct {
    float *out[2];    /* [input][CPU_TILE] */
    uint8_t *weights; /* one tile, padded or decoded */
    uint8_t *panel;
    float *scales; /* of one tile */
    float *row;    /* one input, while it is rotated */
} cpu_tile_room;

cpu_input_room cpu_carve_inputs(cpu_carver *carver, const backend_limits *limits);
cpu_tile_room cpu_carve_tiles(cpu_carver *carver, const backend_limits *limits);

/* Lays out `room` for a matrix's kernel. */
cpu_inputs cpu_inputs_for(const cpu_backend *cpu, const backend_matrix *matrix, bool exact,
                          uint8_t *room);

/* How many of n inputs should meet every tile before the next ones do, so that they stay in the
 * second-level cache. It cuts n evenly, into `least_bands` or more if it is large enough. */
size_t cpu_inputs_in_band(const cpu_inputs *inputs, size_t n, size_t least_bands);

static inline cpu_tile_room cpu_thread_tile_room(const cpu_backend *cpu, size_t thread)
{
    cpu_carver carver = cpu_thread_scratch(cpu, thread);
    return cpu_carve_tiles(&carver, &cpu->limits);
}

/* Fills one row of the inputs. If they are rotated, `values` may be that row itself. */
void cpu_prepare_input(const cpu_backend *cpu, const cpu_inputs *inputs, size_t index,
                       const float *values, const cpu_tile_room *room);

/* Fills part of a row, with no rotation. */
static inline void cpu_prepare_blocks(const cpu_backend *cpu, const cpu_inputs *inputs,
                                      size_t index, size_t first, size_t count, const float *values)
{
    cpu->kernels.prepare[inputs->kind](values, count,
                                       inputs->rows + index * inputs->row_bytes +
                                           first * cpu_input_block_bytes(inputs->kind));
}

static inline size_t cpu_count_tiles(const backend_matrix *matrix)
{
    return size_divide_up(matrix->rows, CPU_TILE);
}

static inline const uint8_t *cpu_tile_weights(const backend_matrix *matrix, size_t tile)
{
    return (const uint8_t *)cpu_address(matrix->weights) +
           tile * CPU_TILE * format_bytes(matrix->format, matrix->columns);
}

typedef struct {
    const backend_matrix *matrix;
    size_t tile;
    const uint8_t *next; /* weights to prefetch */
    const cpu_inputs *inputs;
    size_t first_input, n_inputs;
} cpu_tile_task;

/* A tile's weights as f32 [CPU_TILE][columns], in the room. */
const float *cpu_decode_tile(const cpu_backend *cpu, const backend_matrix *matrix, size_t index,
                             const cpu_tile_room *room);

/* out[input][CPU_TILE] = W input + bias. Rows past the matrix's last are to be ignored. */
void cpu_multiply_tile(const cpu_backend *cpu, const cpu_tile_task *task, const cpu_tile_room *room,
                       float *out);

/* out[input][tile's rows] = scale * results, or += that. A row of `out` has all the matrix's
 * outputs. */
void cpu_emit_tile(const cpu_tile_task *task, const float *results, float *out, float scale,
                   bool accumulate);
