#include "base/team.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <string.h>

#include "base/clock.h"
#include "base/float_mode.h"
#include "base/system.h"

enum { SPINS_BEFORE_YIELD = 512 };
/* Longer than any gap between ops. Through a wait for the disk, spinning slows the reading. */
#define SECONDS_BEFORE_SLEEP 0.0005

typedef struct {
    thread_team *team;
    size_t index;
    pthread_t thread;
} team_member;

struct thread_team {
    /* The job's fields are read only after a claim, and change only when every claim is done. */
    alignas(MEM_ALIGNMENT) atomic_size_t unclaimed;
    team_work work;
    void *context;
    size_t n_tasks;

    alignas(MEM_ALIGNMENT) atomic_size_t finished;

    alignas(MEM_ALIGNMENT) atomic_size_t sleepers;
    atomic_bool closing;
    size_t n_threads, n_started;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    team_member members[];
};

/* One step of a wait. Yielding keeps more threads than cores from starving each other. */
static void relax(size_t spins)
{
    if (spins >= SPINS_BEFORE_YIELD) {
        sched_yield();
        return;
    }
#ifdef __x86_64__
    _mm_pause();
#else
    __asm__ volatile("yield");
#endif
}

static void work_while_unclaimed(thread_team *team, size_t thread)
{
    size_t left = team->unclaimed;
    while (left > 0) {
        const size_t count = left / (3 * team->n_threads) + 1;
        if (!atomic_compare_exchange_weak(&team->unclaimed, &left, left - count))
            continue;
        const size_t first = team->n_tasks - left;
        team->work(team->context, first, first + count, thread);
        team->finished += count;
        left = team->unclaimed;
    }
}

static void await_job(thread_team *team)
{
    double deadline = 0;
    for (size_t spins = 0; !team->unclaimed && !team->closing; spins++) {
        if (spins == SPINS_BEFORE_YIELD)
            deadline = clock_seconds() + SECONDS_BEFORE_SLEEP;
        if (spins <= SPINS_BEFORE_YIELD || clock_seconds() < deadline) {
            relax(spins);
            continue;
        }
        pthread_mutex_lock(&team->lock);
        team->sleepers++;
        if (!team->unclaimed && !team->closing)
            pthread_cond_wait(&team->wake, &team->lock);
        team->sleepers--;
        pthread_mutex_unlock(&team->lock);
        return;
    }
}

static void *member_main(void *argument)
{
    const team_member *member = argument;
    float_mode_enter();
    while (!member->team->closing) {
        await_job(member->team);
        work_while_unclaimed(member->team, member->index);
    }
    return NULL;
}

static void wake_sleepers(thread_team *team)
{
    if (!team->sleepers)
        return;
    pthread_mutex_lock(&team->lock);
    pthread_cond_broadcast(&team->wake);
    pthread_mutex_unlock(&team->lock);
}

void team_run(thread_team *team, size_t n_tasks, team_work work, void *context)
{
    const float_mode mode = float_mode_enter();
    if (n_tasks <= 1 || team->n_threads == 1) {
        work(context, 0, n_tasks, 0);
    } else {
        team->work = work;
        team->context = context;
        team->n_tasks = n_tasks;
        team->finished = 0;
        team->unclaimed = n_tasks;
        wake_sleepers(team);
        work_while_unclaimed(team, 0);
        for (size_t spins = 0; team->finished != n_tasks; spins++)
            relax(spins);
    }
    float_mode_set(mode);
}

weir_status team_open(thread_team **out, mem_budget *budget, size_t n_threads, weir_error *why)
{
    thread_team *team = mem_alloc(budget, 1, sizeof *team + n_threads * sizeof(team_member));
    if (!team)
        return status_no_memory(why, "the threads");
    team->n_threads = n_threads;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->wake, NULL);
    for (; team->n_started + 1 < n_threads; team->n_started++) {
        team_member *member = &team->members[team->n_started];
        *member = (team_member){.team = team, .index = team->n_started + 1};
        const int error = system_start_thread(&member->thread, member_main, member);
        if (error) {
            team_close(team);
            return status_fail(why, WEIR_NO_MEMORY, "cannot start %zu threads: %s; lower --threads",
                               n_threads, strerror(error));
        }
    }
    *out = team;
    return WEIR_OK;
}

void team_close(thread_team *team)
{
    if (!team)
        return;
    team->closing = true;
    wake_sleepers(team);
    for (size_t i = 0; i < team->n_started; i++)
        pthread_join(team->members[i].thread, NULL);
    pthread_cond_destroy(&team->wake);
    pthread_mutex_destroy(&team->lock);
    mem_free(team);
}

size_t team_size(const thread_team *team)
{
    return team->n_threads;
}
