/* The program of every core's controller. It starts once, and serves commands until told to stop.
 */
#include "backend/tenstorrent/kernels/attention.h"
#include "backend/tenstorrent/kernels/deltanet.h"
#include "backend/tenstorrent/kernels/experts.h"
#include "backend/tenstorrent/kernels/route.h"

static_assert(sizeof(card_command) == COMMAND_BYTES);

static void run_command(const card_command &command)
{
    switch (command.kind) {
    case COMMAND_ZERO:
        return run_zero(command.zero);
    case COMMAND_GATHER:
        return run_gather(command.gather);
    case COMMAND_NORM:
        return run_norm(command.norm);
    case COMMAND_MATMUL:
        return run_matmul(command.matmul);
    case COMMAND_GATE:
        return run_gate(command.gate);
    case COMMAND_STORE_KEYS:
        return run_store_keys(command.store_keys);
    case COMMAND_ATTEND:
        return run_attend(command.attend);
    case COMMAND_CONVOLVE:
        return run_convolve(command.deltanet);
    case COMMAND_RECUR:
        return run_recur(command.deltanet);
    case COMMAND_ROUTE:
        return run_route(command.route);
    case COMMAND_EXPERTS_UP:
        return run_experts_up(command.experts);
    case COMMAND_EXPERTS_DOWN:
        return run_experts_down(command.experts);
    case COMMAND_JOIN_SUMS:
        return run_join_sums(command.join_sums);
    case COMMAND_ADD_SUMS:
        return run_add_sums(command.add_sums);
    default:
        begin_request(ROUTINE_STOP, 0);
        return run_request();
    }
}

/* Serves the nth command, counting from 1. False if it was the last. */
bool serve_command(uint32_t n)
{
    n_taken_tiles = 0;
    card_command &command = *take<card_command>(1);
    card_status &status = *take<card_status>(1);
    const bool leads = core_index() == 0;
    while (leads && element<uint32_t>(AT_SUBMITTED, 0) == n - 1)
        continue;
    start_together(n);
    load(&command, nth(AT_RING, (n - 1) % COMMAND_RING, COMMAND_BYTES), COMMAND_BYTES);
    run_command(command);
    finish_together(n);
    if (leads) {
        load(&status, AT_STATUS, sizeof status);
        status.done = n;
        status.n_run[command.kind]++;
        store(AT_STATUS, &status, sizeof status);
    }
    return command.kind != COMMAND_STOP;
}
