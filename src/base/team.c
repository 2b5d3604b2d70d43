/* A job is dealt out as one contiguous share for each thread, so that each reads its weights in
 * order and, until it runs out, writes no cache line but its own. The owner claims pieces from the
 * front of a share and anyone else from the back. No lock is ever taken: a thread that is not
 * running holds up only the piece that it has begun. */
#include "base/team.h"

#include <sched.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "base/clock.h"
#include "base/float_mode.h"
#include "base/size.h"
#include "base/system.h"

enum {
    /* A piece is this fraction of what is left, so a thread can be this many times slower than the
     * average, or its tasks this many times longer, before the others wait for it. */
    PIECE_DIVISOR = 3,
    /* Looking at a share costs its owner a cache miss, so idle threads pace their search. */
    SPINS_BETWEEN_LOOKS = 8,
    /* Yielding keeps more threads than cores from starving each other. The caller waits longer,
     * since no job can start while it has no core. */
    SPINS_BEFORE_YIELD = 512,
    CALLER_SPINS_BEFORE_YIELD = 4096,
    /* Each woken thread wakes this many more, so that the caller does not pay for them all. */
    WAKE_FAN_OUT = 2,
};
/* Longer than any gap between ops. Through a wait for the disk, spinning slows the reading. */
#define SECONDS_BEFORE_SLEEP 0.0005

typedef struct {
    uint32_t first, end;
} task_range;

/* Two cache lines, since x86 fetches them in pairs. */
typedef struct {
    alignas(MEM_ALIGNMENT) _Atomic task_range unclaimed;
    atomic_size_t n_unfinished;

    alignas(MEM_ALIGNMENT) thread_team *team;
    pthread_t thread;
} team_member;

struct thread_team {
    /* These two are read only after a claim, and change only when every claim is done. */
    team_work work;
    void *context;

    /* Rises when a job has been dealt out and when it ends, so it is odd while one runs. */
    alignas(MEM_ALIGNMENT) atomic_size_t phase;

    alignas(MEM_ALIGNMENT) atomic_size_t n_sleeping;
    atomic_bool closing;
    size_t n_threads, n_started;
    sem_t wake;
    team_member members[]; /* the first is the caller */
};

static void spin(void)
{
#ifdef __x86_64__
    _mm_pause();
#else
    __asm__ volatile("yield");
#endif
}

/* Does pieces of one member's share until none is unclaimed. Returns whether there were any. A
 * late thread may find the next job's share here, and then simply works on that. */
static bool work_on_share(thread_team *team, size_t owner, size_t thread)
{
    team_member *member = &team->members[owner];
    bool worked = false;
    for (task_range left = member->unclaimed; left.first < left.end;) {
        const uint32_t count = (left.end - left.first) / PIECE_DIVISOR + 1;
        task_range piece = left, rest = left;
        if (owner == thread)
            piece.end = rest.first = left.first + count;
        else
            piece.first = rest.end = left.end - count;
        if (!atomic_compare_exchange_weak(&member->unclaimed, &left, rest))
            continue;
        team->work(team->context, piece.first, piece.end, thread);
        member->n_unfinished -= count;
        worked = true;
        left = member->unclaimed;
    }
    return worked;
}

static bool is_running(size_t phase)
{
    return phase % 2 == 1;
}

/* Does the thread's own share, and then what it finds in a lap of the others'. */
static bool work_on_job(thread_team *team, size_t thread)
{
    bool worked = work_on_share(team, thread, thread);
    for (size_t distance = 1; distance < team->n_threads && is_running(team->phase); distance++) {
        if (work_on_share(team, (thread + distance) % team->n_threads, thread))
            worked = true;
        else
            for (size_t i = 0; i < SPINS_BETWEEN_LOOKS; i++)
                spin();
        if (work_on_share(team, thread, thread)) { /* the next job has begun */
            worked = true;
            distance = 0;
        }
    }
    return worked;
}

static void wake_some(thread_team *team)
{
    size_t n_sleeping = team->n_sleeping;
    for (size_t n_woken = 0; n_sleeping > 0 && n_woken < WAKE_FAN_OUT;) {
        if (atomic_compare_exchange_weak(&team->n_sleeping, &n_sleeping, n_sleeping - 1)) {
            sem_post(&team->wake);
            n_sleeping--;
            n_woken++;
        }
    }
}

static void sleep_through(thread_team *team, size_t phase)
{
    team->n_sleeping++;
    if (team->phase != phase) /* the caller may have counted the sleepers just too soon */
        wake_some(team);
    while (sem_wait(&team->wake) != 0)
        continue;
    if (is_running(team->phase))
        wake_some(team);
}

/* Between the ops of a pass, a thread watches only its own share. */
static bool spin_for_share(const team_member *member)
{
    for (size_t spins = 0; spins < SPINS_BEFORE_YIELD; spins++) {
        const task_range left = member->unclaimed;
        if (left.first < left.end)
            return true;
        spin();
    }
    return false;
}

/* Returns the phase of a later job than the one seen, unless the team closes first. */
static size_t await_job(thread_team *team, size_t seen)
{
    double deadline = clock_seconds() + SECONDS_BEFORE_SLEEP;
    while (!team->closing) {
        sched_yield();
        const size_t phase = team->phase;
        if (phase != seen && is_running(phase))
            return phase;
        if (phase == seen && clock_seconds() < deadline)
            continue;
        if (phase == seen)
            sleep_through(team, phase);
        seen = phase;
        deadline = clock_seconds() + SECONDS_BEFORE_SLEEP;
    }
    return seen;
}

static void *member_main(void *argument)
{
    const team_member *member = argument;
    thread_team *team = member->team;
    const size_t thread = (size_t)(member - team->members);
    float_mode_enter();
    for (size_t seen = 0; !team->closing;)
        if (!work_on_job(team, thread) || !spin_for_share(member))
            seen = await_job(team, seen);
    return NULL;
}

/* Release stores let the cache misses overlap, where sequentially consistent ones would queue. */
static void deal(thread_team *team, size_t n_tasks, size_t n_shares)
{
    const size_t each = n_tasks / n_shares, n_larger = n_tasks % n_shares;
    task_range share = {0};
    for (size_t i = 0; i < n_shares; i++) {
        const size_t count = each + (i < n_larger);
        share = (task_range){share.end, share.end + (uint32_t)count};
        atomic_store_explicit(&team->members[i].n_unfinished, count, memory_order_relaxed);
        atomic_store_explicit(&team->members[i].unclaimed, share, memory_order_release);
    }
}

static void await_shares(const thread_team *team, size_t n_shares)
{
    size_t spins = 0;
    for (size_t i = 0; i < n_shares; i++) {
        while (team->members[i].n_unfinished > 0) {
            if (spins++ < CALLER_SPINS_BEFORE_YIELD)
                spin();
            else
                sched_yield();
        }
    }
}

void team_run(thread_team *team, size_t n_tasks, team_work work, void *context)
{
    const float_mode mode = float_mode_enter();
    const size_t n_shares = size_min(n_tasks, team->n_threads);
    if (n_shares <= 1 || n_tasks > UINT32_MAX) {
        work(context, 0, n_tasks, 0);
    } else {
        team->work = work;
        team->context = context;
        deal(team, n_tasks, n_shares);
        team->phase++;
        wake_some(team);
        for (size_t owner = 0; owner < n_shares; owner++)
            work_on_share(team, owner, 0);
        await_shares(team, n_shares);
        team->phase++;
    }
    float_mode_set(mode);
}

weir_status team_open(thread_team **out, mem_budget *budget, size_t n_threads, weir_error *why)
{
    thread_team *team = mem_alloc(budget, 1, sizeof *team + n_threads * sizeof(team_member));
    if (!team)
        return status_no_memory(why, "the threads");
    team->n_threads = n_threads;
    sem_init(&team->wake, 0, 0);
    for (; team->n_started + 1 < n_threads; team->n_started++) {
        team_member *member = &team->members[team->n_started + 1];
        member->team = team;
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
    for (size_t i = 0; i < team->n_started; i++)
        sem_post(&team->wake);
    for (size_t i = 1; i <= team->n_started; i++)
        pthread_join(team->members[i].thread, NULL);
    sem_destroy(&team->wake);
    mem_free(team);
}

size_t team_size(const thread_team *team)
{
    return team->n_threads;
}
