/* The compute threads. They spin between jobs, and sleep only after a while without one. */
#pragma once

#include "base/mem.h"
#include "base/status.h"

typedef struct thread_team thread_team;

/* The caller counts as one of the threads. */
weir_status team_open(thread_team **out, mem_budget *budget, size_t n_threads, weir_error *why);
void team_close(thread_team *team);
size_t team_size(const thread_team *team);

/* Does tasks [first, end). `thread` is below team_size, and no two calls share one at a time. */
typedef void (*team_work)(void *context, size_t first, size_t end, size_t thread);

/* Returns when every task is done, each in Weir's float mode. Each thread goes in order through a
 * share of neighbouring tasks, and then takes from the end of the others'. So a slow thread does
 * fewer, and one that is not running holds up nothing that it has not begun. */
void team_run(thread_team *team, size_t n_tasks, team_work work, void *context);
