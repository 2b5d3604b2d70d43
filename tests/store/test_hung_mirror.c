/* A mirror stops answering, and much later answers wrongly. */
#include <pthread.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file_write.h"
#include "support/runs.h"
#include "support/shortage.h"

#define STREAMED MODEL("mixtral")
#define WEIGHTS "model.safetensors"
enum { N = 40, PREFIX = 9, GIVE_UP_SECONDS = 120 };

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static _Atomic ino_t hung_file;
static atomic_long n_hung;

/* In place of the C library's, for the whole program. */
ssize_t hanging_pread(int descriptor, void *out, size_t bytes, off_t offset) __asm__("pread");
ssize_t hanging_pread(int descriptor, void *out, size_t bytes, off_t offset)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0 || info.st_ino != hung_file)
        return preadv(descriptor, &(struct iovec){out, bytes}, 1, offset);
    n_hung++;
    pthread_rwlock_rdlock(&gate);
    memset(out, 0x7f, bytes);
    pthread_rwlock_unlock(&gate);
    return (ssize_t)bytes;
}

static ino_t copy_weights(const char *folder, const char *path)
{
    file_handle file;
    weir_error why;
    REQUIRE_OK(file_open(&file, NULL, STREAMED "/" WEIGHTS, NULL, &why), why);
    void *bytes = testing_alloc(file.bytes, 1);
    REQUIRE_OK(file_read(&file, 0, file.bytes, bytes, &why), why);
    struct stat info;
    REQUIRE(file_replace(folder, path, bytes, file.bytes) && stat(path, &info) == 0);
    free(bytes);
    file_close(&file);
    return info.st_ino;
}

static void keep_warning(void *context, const char *message)
{
    status_write(context, "%s", message);
}

static void require_logits(weir_sequence *sequence, const int32_t *tokens, const float *expected)
{
    weir_error why;
    float found[N * VOCABULARY];
    weir_sequence_rewind(sequence, 0);
    REQUIRE_OK(evaluate_split(sequence, tokens, N, PREFIX, found, &why), why);
    assert_same_logits(expected, found, N);
}

TEST(a_mirror_that_hangs_is_dropped_and_its_late_bytes_do_no_harm)
{
    alarm(GIVE_UP_SECONDS);
    char folder[] = "/tmp/weir-mirror-XXXXXX";
    REQUIRE(mkdtemp(folder));
    const file_path copy = file_join(folder, WEIGHTS);
    const ino_t mirrored = copy_weights(folder, copy.text);
    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(STREAMED, tokens, N);
    for (size_t cache_kib = 0; cache_kib <= 120; cache_kib += 120) {
        const shortage_holdings before = shortage_count();
        const file_faults faults = {.refuse_uring = true, .hang_seconds = 0.2};
        weir_error warning = {""};
        weir_options options = WEIR_OPTIONS_INIT;
        options.expert_cache_bytes = cache_kib * KIB;
        options.mirrors = &(const char *){folder};
        options.n_mirrors = 1;
        options.warning = keep_warning;
        options.progress_context = &warning;
        weir_sequence *sequence =
            open_sequence(STREAMED, &options, &(engine_seams){.files = &faults});

        n_hung = 0;
        pthread_rwlock_wrlock(&gate);
        hung_file = mirrored;
        while (!warning.message[0])
            require_logits(sequence, tokens, expected);
        REQUIRE(strstr(warning.message, folder) && strstr(warning.message, "has not ended"));
        REQUIRE(n_hung > 0);
        pthread_rwlock_unlock(&gate);
        require_logits(sequence, tokens, expected);
        close_sequence_and_model(sequence);
        hung_file = 0;
        shortage_require_no_leak(before);
    }
    REQUIRE(unlink(copy.text) == 0 && rmdir(folder) == 0);
    free(expected);
    free(tokens);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mirror_that_hangs_is_dropped_and_its_late_bytes_do_no_harm),
    };
    return RUN_TESTS(tests, argc, argv);
}
