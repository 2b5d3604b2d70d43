/* Gated FFNs, dense or routed. Both run as waves: some FFNs, each with its own inputs, in three
 * steps. Inputs are prepared; gate and up give the hidden values a block at a time, already in the
 * form that down wants; and down runs with each thread owning some outputs of every FFN. */
#include "backend/cpu/tiles.h"

enum { WAVE_FFNS = 64 };

typedef struct {
    const backend_ffn *ffn;
    const backend_choice *choices; /* its rows and their weights; NULL for all rows, unweighted */
    size_t first, count;           /* its place among the wave's inputs */
} wave_part;

/* The FFNs of a wave have the same shapes and formats. */
typedef struct {
    cpu_backend *cpu;
    const float *in;
    wave_part parts[WAVE_FFNS];
    size_t n_parts, n_inputs;
    cpu_inputs gate, up, hidden;
    cpu_inputs every_row; /* if it has rows, all of the op's are prepared there, to be copied */
    const op_ffn *dense;  /* one of these two says where the outputs go */
    const op_experts *routed;
} ffn_wave;

static void prepare_every_row(void *context, size_t first, size_t end, size_t thread)
{
    const ffn_wave *wave = context;
    const cpu_inputs *inputs = &wave->every_row;
    const cpu_tile_room room = cpu_thread_tile_room(wave->cpu, thread);
    for (size_t row = first; row < end; row++)
        cpu_prepare_input(wave->cpu, inputs, row, wave->in + row * inputs->columns, &room);
}

static void prepare_inputs(void *context, size_t first, size_t end, size_t thread)
{
    const ffn_wave *wave = context;
    const cpu_tile_room room = cpu_thread_tile_room(wave->cpu, thread);
    const wave_part *part = wave->parts;
    for (size_t i = first; i < end; i++) {
        while (i >= part->first + part->count)
            part++;
        const size_t row = part->choices ? (size_t)part->choices[i - part->first].index : i;
        if (wave->every_row.rows) {
            memcpy(wave->gate.rows + i * wave->gate.row_bytes,
                   wave->every_row.rows + row * wave->gate.row_bytes, wave->gate.row_bytes);
            continue;
        }
        const float *in = wave->in + row * wave->gate.columns;
        cpu_prepare_input(wave->cpu, &wave->gate, i, in, &room);
        if (wave->up.rows != wave->gate.rows)
            cpu_prepare_input(wave->cpu, &wave->up, i, in, &room);
    }
}

/* A rotation needs the whole row, so hidden values that take one wait there as plain floats. */
static float *unrotated_row(const ffn_wave *wave, size_t index)
{
    return (float *)(wave->hidden.rows + index * wave->hidden.row_bytes);
}

static void rotate_hidden(void *context, size_t first, size_t end, size_t thread)
{
    const ffn_wave *wave = context;
    const cpu_tile_room room = cpu_thread_tile_room(wave->cpu, thread);
    for (size_t i = first; i < end; i++)
        cpu_prepare_input(wave->cpu, &wave->hidden, i, unrotated_row(wave, i), &room);
}

static cpu_tile_task part_task(const wave_part *part, const backend_matrix *matrix, size_t tile,
                               const cpu_inputs *inputs, const uint8_t *next)
{
    return (cpu_tile_task){matrix, tile, next, inputs, part->first, part->count};
}

/* A lone row serves every part where it lies. */
static bool shares_one_row(const ffn_wave *wave)
{
    return wave->every_row.rows && wave->routed->n_rows == 1;
}

static cpu_tile_task opening_task(const ffn_wave *wave, const wave_part *part,
                                  const backend_matrix *matrix, size_t tile,
                                  const cpu_inputs *inputs, const uint8_t *next)
{
    return shares_one_row(wave) && part->count == 1
               ? (cpu_tile_task){matrix, tile, next, &wave->every_row, 0, 1}
               : part_task(part, matrix, tile, inputs, next);
}

/* Tasks are [part][tile of the hidden width]. */
static void compute_hidden(void *context, size_t first, size_t end, size_t thread)
{
    const ffn_wave *wave = context;
    const cpu_backend *cpu = wave->cpu;
    const cpu_tile_room room = cpu_thread_tile_room(cpu, thread);
    const size_t n_tiles = cpu_count_tiles(&wave->parts[0].ffn->gate);
    for (size_t index = first; index < end; index++) {
        const wave_part *part = &wave->parts[index / n_tiles];
        const size_t tile = index % n_tiles;
        const size_t next = size_min(index + 1, wave->n_parts * n_tiles - 1);
        const cpu_tile_task gate = opening_task(wave, part, &part->ffn->gate, tile, &wave->gate,
                                                cpu_tile_weights(&part->ffn->up, tile));
        const cpu_tile_task up =
            opening_task(wave, part, &part->ffn->up, tile, &wave->up,
                         cpu_tile_weights(&wave->parts[next / n_tiles].ffn->gate, next % n_tiles));
        cpu_multiply_tile(cpu, &gate, &room, room.out[0]);
        cpu_multiply_tile(cpu, &up, &room, room.out[1]);
        cpu->kernels.swiglu(room.out[0], room.out[1], part->count * CPU_TILE);
        for (size_t i = 0; i < part->count; i++) {
            const float *values = room.out[0] + i * CPU_TILE;
            if (wave->hidden.rotate)
                memcpy(unrotated_row(wave, part->first + i) + tile * CPU_TILE, values,
                       CPU_TILE * sizeof *values);
            else
                cpu_prepare_blocks(cpu, &wave->hidden, part->first + i, tile, 1, values);
        }
    }
}

/* The sums are [tile][row][CPU_TILE], so that the part which a thread owns is contiguous. */
static int64_t *tile_sums(backend_ref sums, size_t n_rows, size_t tile, size_t row)
{
    return (int64_t *)cpu_address(sums) + (tile * n_rows + row) * CPU_TILE;
}

/* A prompt's sums outgrow the caches, so each row's in the next tile are fetched meanwhile. */
static void add_weighted(const ffn_wave *wave, const wave_part *part, size_t tile, bool has_next,
                         const float *results)
{
    const op_experts *op = wave->routed;
    bool fits = true;
    for (size_t i = 0; i < part->count; i++) {
        const backend_choice choice = part->choices[i];
        int64_t *sums = tile_sums(op->sums, op->n_rows, tile, (size_t)choice.index);
        for (size_t at = 0; has_next && at < CPU_TILE; at += MEM_ALIGNMENT / sizeof *sums)
            __builtin_prefetch(sums + op->n_rows * CPU_TILE + at, 0, 2);
        fits &= wave->cpu->kernels.add_fixed(sums, results + i * CPU_TILE, choice.weight);
    }
    if (!fits)
        wave->cpu->overflowed = true;
}

/* Tasks are tiles of the output. Going through one FFN's at a time reads its weights in order. */
static void compute_outputs(void *context, size_t first, size_t end, size_t thread)
{
    const ffn_wave *wave = context;
    const cpu_tile_room room = cpu_thread_tile_room(wave->cpu, thread);
    const size_t last_tile = cpu_count_tiles(&wave->parts[0].ffn->down) - 1;
    for (size_t p = 0; p < wave->n_parts; p++) {
        const wave_part *part = &wave->parts[p];
        for (size_t tile = first; tile < end; tile++) {
            const bool turns = tile + 1 == end && p + 1 < wave->n_parts;
            const uint8_t *next =
                turns ? cpu_tile_weights(&part[1].ffn->down, first)
                      : cpu_tile_weights(&part->ffn->down, size_min(tile + 1, last_tile));
            const cpu_tile_task down = part_task(part, &part->ffn->down, tile, &wave->hidden, next);
            cpu_multiply_tile(wave->cpu, &down, &room, room.out[0]);
            if (wave->dense)
                cpu_emit_tile(&down, room.out[0], cpu_address(wave->dense->out), wave->dense->scale,
                              wave->dense->accumulate);
            else
                add_weighted(wave, part, tile, tile + 1 < end, room.out[0]);
        }
    }
}

/* Returns room that the wave does not use, or NULL. */
static uint8_t *lay_out_wave(ffn_wave *wave, const backend_ffn *ffn)
{
    const cpu_backend *cpu = wave->cpu;
    cpu_carver carver = cpu_shared_scratch(cpu);
    const cpu_input_room room = cpu_carve_inputs(&carver, &cpu->limits);
    wave->gate = cpu_inputs_for(cpu, &ffn->gate, false, room.inputs[0]);
    wave->up = cpu_inputs_for(cpu, &ffn->up, false, room.inputs[1]);
    wave->hidden = cpu_inputs_for(cpu, &ffn->down, false, room.hidden);
    if (!cpu_inputs_alike(&wave->up, &wave->gate))
        return NULL;
    wave->up = wave->gate;
    return room.inputs[1];
}

/* Runs the wave, and leaves it empty. */
static void run_wave(ffn_wave *wave)
{
    thread_team *team = wave->cpu->team;
    const backend_ffn *ffn = wave->parts[0].ffn;
    if (!shares_one_row(wave) || wave->n_inputs > wave->n_parts)
        team_run(team, wave->n_inputs, prepare_inputs, wave);
    team_run(team, wave->n_parts * cpu_count_tiles(&ffn->gate), compute_hidden, wave);
    if (wave->hidden.rotate)
        team_run(team, wave->n_inputs, rotate_hidden, wave);
    team_run(team, cpu_count_tiles(&ffn->down), compute_outputs, wave);
    wave->n_parts = wave->n_inputs = 0;
}

void cpu_op_ffn(backend *self, const op_ffn *op)
{
    ffn_wave wave = {.cpu = (cpu_backend *)self, .in = cpu_address(op->in), .dense = op};
    lay_out_wave(&wave, &op->ffn);
    const size_t band = size_max(cpu_inputs_in_band(&wave.gate, op->n_rows, 1),
                                 size_divide_up(op->n_rows, WAVE_FFNS));
    for (size_t first = 0; first < op->n_rows; first += band)
        wave.parts[wave.n_parts++] =
            (wave_part){&op->ffn, NULL, first, size_min(band, op->n_rows - first)};
    wave.n_inputs = op->n_rows;
    if (wave.n_parts)
        run_wave(&wave);
}

/* Pays where the average row goes to several of the op's experts. */
static void prepare_rows_once(ffn_wave *wave, uint8_t *room)
{
    const op_experts *op = wave->routed;
    size_t n_choices = 0;
    for (size_t i = 0; i < op->n_experts; i++)
        n_choices += op->experts[i].count;
    if (!room || n_choices < 2 * op->n_rows || op->n_rows > cpu_max_inputs(&wave->cpu->limits))
        return;
    wave->every_row = wave->gate;
    wave->every_row.rows = room;
    team_run(wave->cpu->team, op->n_rows, prepare_every_row, wave);
}

void cpu_op_experts(backend *self, const op_experts *op)
{
    if (op->n_experts == 0)
        return;
    ffn_wave wave = {.cpu = (cpu_backend *)self, .in = cpu_address(op->in), .routed = op};
    prepare_rows_once(&wave, lay_out_wave(&wave, &op->experts->ffn));
    const size_t capacity = cpu_max_inputs(&wave.cpu->limits);
    const backend_choice *choices = cpu_address(op->choices);
    for (const backend_expert *expert = op->experts; expert < op->experts + op->n_experts;
         expert++) {
        const size_t band = size_min(cpu_inputs_in_band(&wave.gate, expert->count, 1), capacity);
        for (size_t done = 0; done < expert->count; done += band) {
            const size_t count = size_min(expert->count - done, band);
            if (wave.n_inputs + count > capacity || wave.n_parts == WAVE_FFNS)
                run_wave(&wave);
            wave.parts[wave.n_parts++] =
                (wave_part){&expert->ffn, choices + expert->first + done, wave.n_inputs, count};
            wave.n_inputs += count;
        }
    }
    if (wave.n_parts)
        run_wave(&wave);
}

static void add_sums_of_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const op_add_sums *op = context;
    const float unit = 1 / (float)((int64_t)1 << NUMERICS_FRACTION_BITS);
    for (size_t tile = 0; tile < op->width / CPU_TILE; tile++) {
        for (size_t row = first; row < end; row++) {
            int64_t *sums = tile_sums(op->sums, op->n_rows, tile, row);
            float *out = (float *)cpu_address(op->out) + row * op->width + tile * CPU_TILE;
            for (size_t i = 0; i < CPU_TILE; i++) {
                const float value = op->scale * ((float)sums[i] * unit);
                out[i] = op->accumulate ? out[i] + value : value;
                sums[i] = 0;
            }
        }
    }
}

void cpu_op_add_sums(backend *self, const op_add_sums *op)
{
    team_run(((cpu_backend *)self)->team, op->n_rows, add_sums_of_rows, (void *)op);
}
