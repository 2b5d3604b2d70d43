/* Nothing here is timed: threads wait for each other, and a team that is wrong never lets them go,
 * which the alarm turns into a failure. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/team.h"
#include "support/testing.h"

enum { MOST_THREADS = 64, MOST_TASKS = 300, PATIENCE_SECONDS = 120, NAP_MICROSECONDS = 20000 };

static thread_team *open_team(size_t n_threads)
{
    thread_team *team;
    weir_error why;
    alarm(PATIENCE_SECONDS);
    REQUIRE_OK(team_open(&team, NULL, n_threads, &why), why);
    return team;
}

static void await_count(const atomic_size_t *count, size_t wanted)
{
    while (*count < wanted)
        usleep(100);
}

typedef struct {
    int times_done[MOST_TASKS]; /* plain, so that ThreadSanitizer checks the team's ordering */
    atomic_bool busy[MOST_THREADS];
    atomic_bool shared_an_index;
} tally;

static void count_tasks(void *context, size_t first, size_t end, size_t thread)
{
    tally *counts = context;
    if (atomic_exchange(&counts->busy[thread], true))
        counts->shared_an_index = true;
    for (size_t task = first; task < end; task++) {
        if (task == 7)
            sched_yield();
        counts->times_done[task]++;
    }
    counts->busy[thread] = false;
}

TEST(each_task_is_done_once_awake_or_asleep)
{
    const size_t sizes[] = {1, 2, 3, 16, MOST_THREADS};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        thread_team *team = open_team(sizes[i]);
        tally counts = {0};
        for (size_t n = 0; n <= MOST_TASKS; n++) {
            if (n % 100 == 99)
                usleep(NAP_MICROSECONDS);
            team_run(team, n, count_tasks, &counts);
            for (size_t task = 0; task < MOST_TASKS; task++)
                REQUIRE(counts.times_done[task] == (task < n ? (int)(n - task) : 0));
        }
        REQUIRE(!counts.shared_an_index);
        team_close(team);
    }
}

typedef struct {
    size_t n_threads;
    atomic_size_t n_arrived;
    pthread_t threads[MOST_THREADS];
    size_t n_pieces[MOST_THREADS];
} meeting;

/* No thread leaves its first piece until all have one. */
static void meet(void *context, size_t first, size_t end, size_t thread)
{
    (void)first;
    (void)end;
    meeting *all = context;
    if (all->n_pieces[thread]++ > 0)
        return;
    all->threads[thread] = pthread_self();
    all->n_arrived++;
    await_count(&all->n_arrived, all->n_threads);
}

TEST(every_sleeper_wakes_for_a_job)
{
    thread_team *team = open_team(MOST_THREADS);
    for (size_t round = 0; round < 3; round++) {
        usleep(NAP_MICROSECONDS);
        meeting all = {.n_threads = MOST_THREADS};
        team_run(team, MOST_THREADS, meet, &all);
        for (size_t thread = 0; thread < MOST_THREADS; thread++)
            REQUIRE(all.n_pieces[thread] == 1);
    }
    team_close(team);
}

typedef struct {
    atomic_size_t n_done;
    size_t n_stuck;
} stuck_job;

/* The piece with the first task does not end until every other task has. */
static void stick_at_the_start(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    stuck_job *job = context;
    job->n_done += end - first;
    if (first == 0) {
        job->n_stuck = end;
        await_count(&job->n_done, MOST_TASKS);
    }
}

TEST(others_finish_the_share_of_a_slow_thread)
{
    for (size_t n_threads = 2; n_threads <= MOST_THREADS; n_threads *= 2) {
        thread_team *team = open_team(n_threads);
        stuck_job job = {0};
        team_run(team, MOST_TASKS, stick_at_the_start, &job);
        REQUIRE(job.n_done == MOST_TASKS && job.n_stuck <= MOST_TASKS / n_threads / 2);
        team_close(team);
    }
}

static atomic_size_t n_frozen, thawed;

static void freeze(int signal_number)
{
    (void)signal_number;
    n_frozen++;
    await_count(&thawed, 1);
}

static void meet_and_take_signals(void *context, size_t first, size_t end, size_t thread)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &wanted, NULL);
    meet(context, first, end, thread);
}

typedef struct {
    size_t n_pieces, n_tasks, next, n_in_order;
} lone_job;

static void note_piece(void *context, size_t first, size_t end, size_t thread)
{
    lone_job *job = context;
    REQUIRE(thread == 0);
    job->n_pieces++;
    job->n_tasks += end - first;
    if (first == job->next && job->n_in_order + 1 == job->n_pieces) {
        job->next = end;
        job->n_in_order++;
    }
}

/* A signal handler stands for the scheduler: it stops each thread wherever it is between jobs. */
TEST(stopped_threads_hold_nothing_up)
{
    enum { THREADS = 4, SHARE = MOST_TASKS / THREADS };
    thread_team *team = open_team(THREADS);
    meeting all = {.n_threads = THREADS};
    team_run(team, THREADS, meet_and_take_signals, &all);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = freeze}, NULL);
    for (size_t thread = 1; thread < THREADS; thread++)
        pthread_kill(all.threads[thread], SIGUSR1);
    await_count(&n_frozen, THREADS - 1);

    lone_job job = {0};
    team_run(team, MOST_TASKS, note_piece, &job);
    thawed = 1;
    team_close(team);
    REQUIRE(job.n_tasks == MOST_TASKS);
    /* The caller read its own share in order and in few pieces, and went on at another's end. */
    REQUIRE(job.next == SHARE && job.n_in_order <= 10);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_is_done_once_awake_or_asleep),
        cmocka_unit_test(every_sleeper_wakes_for_a_job),
        cmocka_unit_test(others_finish_the_share_of_a_slow_thread),
        cmocka_unit_test(stopped_threads_hold_nothing_up),
    };
    return RUN_TESTS(tests, argc, argv);
}
