/* Projections: the input is prepared once, and threads share the tiles of every matrix. */
#include "backend/cpu/tiles.h"

typedef struct {
    cpu_backend *cpu;
    const op_matmul *op;
    size_t first_matrix;
    cpu_inputs inputs;
} matmul_job;

static void prepare_rows(void *context, size_t first, size_t end, size_t thread)
{
    const matmul_job *job = context;
    const cpu_tile_room room = cpu_thread_tile_room(job->cpu, thread);
    const float *in = cpu_address(job->op->in);
    for (size_t row = first; row < end; row++)
        cpu_prepare_input(job->cpu, &job->inputs, row, in + row * job->inputs.columns, &room);
}

static void multiply_tiles(void *context, size_t first, size_t end, size_t thread)
{
    const matmul_job *job = context;
    const op_matmul *op = job->op;
    const cpu_tile_room room = cpu_thread_tile_room(job->cpu, thread);
    for (size_t index = first; index < end; index++) {
        size_t m = job->first_matrix, tile = index;
        for (; tile >= cpu_count_tiles(&op->matrices[m]); m++)
            tile -= cpu_count_tiles(&op->matrices[m]);
        const backend_matrix *matrix = &op->matrices[m];
        const size_t next = size_min(tile + 1, cpu_count_tiles(matrix) - 1);
        const cpu_tile_task task = {.matrix = matrix,
                                    .tile = tile,
                                    .next = cpu_tile_weights(matrix, next),
                                    .inputs = &job->inputs,
                                    .n_inputs = op->n_rows};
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
        matmul_job job = {cpu, op, m, cpu_inputs_for(cpu, &op->matrices[m], op->exact, room)};
        size_t n_tiles = 0;
        for (; m < op->n_matrices; m++) {
            const cpu_inputs wanted = cpu_inputs_for(cpu, &op->matrices[m], op->exact, room);
            if (!cpu_inputs_alike(&wanted, &job.inputs))
                break;
            n_tiles += cpu_count_tiles(&op->matrices[m]);
        }
        team_run(cpu->team, op->n_rows, prepare_rows, &job);
        team_run(cpu->team, n_tiles, multiply_tiles, &job);
    }
}
