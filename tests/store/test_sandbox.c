/* What the kernel refuses a process in a container changes no bit. A limit cannot be lifted again,
 * so each case runs in a child. */
#include "support/runs.h"

#ifdef WEIR_LINUX

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/poison.h"
#include "base/read_queue.h"

#define STREAMED MODEL("mixtral")
enum { N = 8, PREFIX = 5, HANG_SECONDS = 60 };
enum { PASSED, FAILED, CANNOT_RUN };

typedef struct {
    unsigned call, error;
    bool once_open;
} refusal;

static void run_in_child(int (*body)(const void *), const void *argument, const char *needs)
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(HANG_SECONDS);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        _exit(body(argument));
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
    if (WEXITSTATUS(status) == CANNOT_RUN)
        SKIP(needs);
    assert_int_equal(WEXITSTATUS(status), PASSED);
}

/* On every thread. */
static bool refuse(const refusal *r)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, r->call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | r->error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {COUNT_OF(steps), steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0;
}

static int stream_under(const void *argument)
{
    const refusal *r = argument;
    weir_error why;
    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(STREAMED, tokens, N), found[N * VOCABULARY];
    weir_options options = WEIR_OPTIONS_INIT;
    options.expert_cache_bytes = 0;
    REQUIRE(r->once_open || (refuse(r) && !read_queue_open_uring(NULL)));
    weir_sequence *sequence = open_sequence(STREAMED, &options, NULL);
    REQUIRE(!r->once_open || refuse(r));
    REQUIRE_OK(evaluate_split(sequence, tokens, N, PREFIX, found, &why), why);
    assert_same_logits(expected, found, N);
    close_sequence_and_model(sequence);
    free(expected);
    free(tokens);
    return PASSED;
}

static int try_filter(const void *argument)
{
    return refuse(argument) ? PASSED : CANNOT_RUN;
}

TEST(experts_stream_where_io_uring_is_refused)
{
    const refusal refusals[] = {
        {SYS_io_uring_setup, EPERM, false},  /* as Docker has it */
        {SYS_io_uring_setup, ENOSYS, false}, /* a kernel without it */
        {SYS_io_uring_setup, ENOMEM, false}, /* too little locked memory, before Linux 5.12 */
        {SYS_io_uring_enter, EPERM, false},  {SYS_io_uring_enter, EPERM, true},
    };
    run_in_child(try_filter, refusals, "this kernel takes no seccomp filter");
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        run_in_child(stream_under, &refusals[i], "");
}

/* The kernel gives a read of tmpfs to a worker thread. */
static int read_with_no_thread_to_spare(const void *argument)
{
    (void)argument;
    enum { NOBODY = 65534 }; /* root is exempt */
    char text[5] = "";
    read_request request = {memfd_create("text", 0), .bytes = 4, .out = text};
    read_queue *queue = read_queue_open_uring(NULL);
    if (!queue || write(request.descriptor, "weir", 4) != 4 ||
        (getuid() == 0 && setuid(NOBODY) != 0) ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) != 0)
        return CANNOT_RUN;
    queue->push(queue, &request);
    for (queue->flush(queue); !queue->pop(queue); queue->flush(queue))
        queue->await(queue, 1);
    queue->close(queue);
    return request.result == 4 && strcmp(text, "weir") == 0 ? PASSED : FAILED;
}

TEST(a_read_ends_when_the_kernel_can_start_no_worker)
{
    run_in_child(read_with_no_thread_to_spare, NULL, "needs io_uring and a limit on threads");
}

static int require_unmapped(const void *block)
{
    const size_t offset = (uintptr_t)block % (size_t)sysconf(_SC_PAGESIZE);
    return msync((char *)block - offset, 1, MS_ASYNC) != 0 && errno == ENOMEM ? PASSED : FAILED;
}

TEST(a_fork_leaves_the_expert_slots_to_the_parent)
{
#ifdef __SANITIZE_ADDRESS__
    SKIP("the sanitizer's slots are on the heap");
#endif
    mem_budget budget = {.limit = MIB};
    void *slot;
    REQUIRE(mem_alloc_spare_run(&budget, MEM_PAGE, 1, &slot));
    run_in_child(require_unmapped, slot, "");
    mem_free(slot);
}

#else

#define LINUX_TEST(name)                                                                           \
    TEST(name)                                                                                     \
    {                                                                                              \
        SKIP("this build uses only POSIX");                                                        \
    }
LINUX_TEST(experts_stream_where_io_uring_is_refused)
LINUX_TEST(a_read_ends_when_the_kernel_can_start_no_worker)
LINUX_TEST(a_fork_leaves_the_expert_slots_to_the_parent)

#endif

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(experts_stream_where_io_uring_is_refused),
        cmocka_unit_test(a_read_ends_when_the_kernel_can_start_no_worker),
        cmocka_unit_test(a_fork_leaves_the_expert_slots_to_the_parent),
    };
    return RUN_TESTS(tests, argc, argv);
}
