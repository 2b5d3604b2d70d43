/* Projections: the input is prepared once, and threads share the tiles of every matrix. */
#include "backend/cpu/tiles.h"

typedef struct {
    cpu_backend *cpu;
    const op_matmul *op;
    size_t first_matrix;
    cpu_inputs inputs;
    size_t n_tiles, band;
} matmul_job;

static void prepare_rows(void *context, size_t first, size_t end, size_t thread)
{
    const matmul_job *job = context;
    const cpu_tile_room room = cpu_thread_tile_room(job->cpu, thread);
    const float *in = cpu_address(job->op->in);
    for (size_t row = first; row < end; row++)
        cpu_prepare_input(job->cpu, &job->inputs, row, in + row * job->inputs.columns, &room);
}

/* Tasks are [band of inputs][tile of any matrix]. */
static size_t find_matrix(const matmul_job *job, size_t task, size_t *tile)
{
    size_t m = job->first_matrix;
    for (*tile = task % job->n_tiles; *tile >= cpu_count_tiles(&job->op->matrices[m]); m++)
        *tile -= cpu_count_tiles(&job->op->matrices[m]);
    return m;
}

static void multiply_tiles(void *context, size_t first, size_t end, size_t thread)
{
    const matmul_job *job = context;
    const op_matmul *op = job->op;
    const cpu_tile_room room = cpu_thread_tile_room(job->cpu, thread);
    for (size_t index = first; index < end; index++) {
        size_t tile, next_tile;
        const size_t m = find_matrix(job, index, &tile);
        const size_t next = find_matrix(job, index + 1, &next_tile);
        const size_t first_input = index / job->n_tiles * job->band;
        const cpu_tile_task task = {.matrix = &op->matrices[m],
                                    .tile = tile,
                                    .next = cpu_tile_weights(&op->matrices[next], next_tile),
                                    .inputs = &job->inputs,
                                    .first_input = first_input,
                                    .n_inputs = size_min(job->band, op->n_rows - first_input)};
        cpu_multiply_tile(job->cpu, &task, &room, room.out[0]);
        cpu_emit_tile(&task, room.out[0], cpu_address(op->out[m]), op->scale, op->accumulate);
    }
}

void cpu_op_matmul(backend *self, const op_matmul *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    cpu_carver carver = cpu_shared_scratch(cpu);
    uint8_t *room = cpu_carve_inputs(&carver, &cpu->limits).inputs[0];
    /* Neighbouring matrices that want the same kind of input make one job. */
    for (size_t m = 0; m < op->n_matrices;) {
        matmul_job job = {cpu, op, m, cpu_inputs_for(cpu, &op->matrices[m], op->exact, room), 0, 0};
        for (; m < op->n_matrices; m++) {
            const cpu_inputs wanted = cpu_inputs_for(cpu, &op->matrices[m], op->exact, room);
            if (!cpu_inputs_alike(&wanted, &job.inputs))
                break;
            job.n_tiles += cpu_count_tiles(&op->matrices[m]);
        }
        /* A router has too few tiles to give each thread some. */
        job.band =
            cpu_inputs_in_band(&job.inputs, op->n_rows,
                               size_divide_up(2 * team_size(cpu->team), size_max(job.n_tiles, 1)));
        team_run(cpu->team, op->n_rows, prepare_rows, &job);
        team_run(cpu->team, size_divide_up(op->n_rows, job.band) * job.n_tiles, multiply_tiles,
                 &job);
    }
}
