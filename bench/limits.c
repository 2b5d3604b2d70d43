/* Measures the physical limits that an inference engine runs against. Linux on x86-64.
 *
 * Memory and arithmetic figures are the best of several short trials, since a neighbour can only
 * lower them. Disk figures are means. GB is 1e9 bytes; a MAC is one multiply and one add.
 */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: bench_limits [--threads N] [--trials N] [--seconds S] [--sustain S] [--json] [FILE]\n"
    "  --threads N  threads for memory and arithmetic (default: every allowed CPU)\n"
    "  --trials N   of each of those, to take the best of (default 9)\n"
    "  FILE         also time O_DIRECT random reads of 1 and 3 MiB at depths 1, 4 and 16;\n"
    "               use a fully written file of several GB, such as a model\n"
    "  --seconds S  length of each disk test (default 2)\n"
    "  --sustain S  then read for S more seconds and report each, to expose throttling\n"
    "  --json       print one JSON object\n"
    "Keys: memory_gb_s; f32_gmac_s; int8_gmac_s (32-bit sums); int8_narrow_gmac_s (AVX2\n"
    "without widening, the bound for weights of few bits); disk_<size>_qd<depth>_gb_s.\n";

enum {
    MIB = 1 << 20,
    DISK_ALIGN = 4096,
    MAX_THREADS = 1024,
    MIN_MEMORY_BYTES = 1024 * MIB, /* in all */
    CACHE_MULTIPLE = 8, /* a cache can keep part of a buffer that is larger than itself */
    MIN_THREAD_BYTES = 64 * MIB,
    MAX_STREAMS = 8,
    CHAINS = 12,     /* independent accumulators: hide the latency, yet fit 16 registers */
    ROUNDS = 100000, /* per call of an arithmetic kernel */
};
static const double TRIAL_SECONDS = 0.1;

static _Noreturn void die(const char *what, const char *why)
{
    fprintf(stderr, "bench_limits: %s: %s\n", what, why);
    exit(1);
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

/* Returns touched, page-aligned memory, in huge pages where the system gives them. */
static char *map_memory(size_t bytes)
{
    char *p = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (p == MAP_FAILED)
        die("mmap", strerror(errno));
    madvise(p, bytes, MADV_HUGEPAGE);
    return memset(p, 1, bytes);
}

/* ---- Timing a step on several threads ---- */

typedef struct Worker Worker;
typedef double Step(Worker *); /* does a little work and returns how much: bytes or MACs */

struct Worker {
    Step *step;
    char *buffer;
    size_t bytes;   /* of the buffer */
    size_t streams; /* memory only */
    int fd;         /* disk only, like the next */
    off_t file_bytes;
    unsigned short random[3];
    double deadline, done;
    pthread_t thread;
};

static void *work(void *arg)
{
    Worker *w = arg;
    double done = 0;
    do
        done += w->step(w);
    while (now() < w->deadline);
    w->done = done;
    return NULL;
}

/* Runs `count` copies of `model`, each on its own slice of the buffer. Returns 1e9 units/s. */
static double rate(Worker model, int count, double seconds)
{
    static Worker workers[MAX_THREADS];
    double start = now(), done = 0;
    for (int i = 0; i < count; i++) {
        Worker *w = &workers[i];
        *w = model;
        if (w->buffer)
            w->buffer += (size_t)i * w->bytes;
        for (int k = 0; k < 3; k++)
            w->random[k] = (unsigned short)random();
        w->deadline = start + seconds;
        int error = pthread_create(&w->thread, NULL, work, w);
        if (error)
            die("pthread_create", strerror(error));
    }
    for (int i = 0; i < count; i++) {
        pthread_join(workers[i].thread, NULL);
        done += workers[i].done;
    }
    return done / (now() - start) / 1e9;
}

static double best_rate(Worker model, int count, int trials)
{
    double best = 0;
    for (int i = 0; i < trials; i++) {
        double r = rate(model, count, TRIAL_SECONDS);
        best = r > best ? r : best;
    }
    return best;
}

/* ---- Kernels ---- */

#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vnni")))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and attributes */

/* Makes the compiler hold a vector in a register and forget its value. Emits no instruction. */
#define OPAQUE(x) __asm__ volatile("" : "+v"(x))
#define EACH_CHAIN(i) _Pragma("GCC unroll 16") for (int i = 0; i < CHAINS; i++)

/* Defines a Step that repeats `sum = update` on registers; `update` may use sum, a and b. */
#define PEAK_STEP(name, target, Vector, one, macs, update)                                         \
    target static double name(Worker *w)                                                           \
    {                                                                                              \
        (void)w;                                                                                   \
        Vector a = one, b = one, sums[CHAINS];                                                     \
        OPAQUE(b);                                                                                 \
        EACH_CHAIN(i) sums[i] = one;                                                               \
        for (int round = 0; round < ROUNDS; round++) {                                             \
            EACH_CHAIN(i)                                                                          \
            {                                                                                      \
                Vector sum = sums[i];                                                              \
                OPAQUE(a);                                                                         \
                sum = update;                                                                      \
                OPAQUE(sum);                                                                       \
                sums[i] = sum;                                                                     \
            }                                                                                      \
        }                                                                                          \
        return (double)ROUNDS * CHAINS * (macs);                                                   \
    }

PEAK_STEP(f32_avx2, AVX2, __m256, _mm256_set1_ps(1), 8, _mm256_fmadd_ps(a, b, sum))
PEAK_STEP(int8_avx2, AVX2, __m256i, _mm256_set1_epi8(1), 32,
          _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), b)))
PEAK_STEP(int8_narrow_avx2, AVX2, __m256i, _mm256_set1_epi8(1), 32,
          _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b)))
PEAK_STEP(f32_avx512, AVX512, __m512, _mm512_set1_ps(1), 16, _mm512_fmadd_ps(a, b, sum))
PEAK_STEP(int8_avx512, AVX512, __m512i, _mm512_set1_epi8(1), 64, _mm512_dpbusd_epi32(sum, a, b))

/* Defines a Step that reads the whole buffer as several interleaved sequential streams. */
#define READ_STEP(name, target, Vector)                                                            \
    target static double name(Worker *w)                                                           \
    {                                                                                              \
        enum { LINE = 64, BURST = 4 * LINE };                                                      \
        /* An odd number of bursts keeps the streams in different cache sets. */                   \
        size_t span = ((w->bytes / w->streams / BURST - 1) | 1) * BURST;                           \
        const char *end = w->buffer + span * w->streams;                                           \
        for (const char *first = w->buffer; first < w->buffer + span; first += BURST)              \
            for (size_t skip = 0; skip < (size_t)(end - w->buffer); skip += span) {                \
                const volatile Vector *v = (const volatile Vector *)(first + skip);                \
                _Pragma("GCC unroll 8") for (size_t i = 0; i < BURST / sizeof *v; i++)(void) v[i]; \
            }                                                                                      \
        return (double)(end - w->buffer);                                                          \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

READ_STEP(read_avx2, AVX2, __m256i)
READ_STEP(read_avx512, AVX512, __m512i)

static double read_disk(Worker *w)
{
    off_t places = (w->file_bytes - (off_t)w->bytes) / DISK_ALIGN;
    off_t offset = (off_t)(erand48(w->random) * (double)places) * DISK_ALIGN;
    ssize_t got = pread(w->fd, w->buffer, w->bytes, offset);
    if (got < 0)
        die("O_DIRECT read", strerror(errno));
    return (double)got;
}

typedef struct {
    const char *name;
    Step *read, *f32, *int8, *int8_narrow;
} Tier;

static Tier best_tier(void)
{
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni"))
        return (Tier){"avx512", read_avx512, f32_avx512, int8_avx512, NULL};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return (Tier){"avx2", read_avx2, f32_avx2, int8_avx2, int8_narrow_avx2};
    die("this CPU", "AVX2 and FMA are needed");
}

/* ---- Measuring and reporting ---- */

typedef struct {
    int threads, trials, seconds, sustain;
    bool json;
    const char *file;
} Options;

static void report(const Options *o, const char *key, double value)
{
    printf(o->json ? ", \"%s\": %.3f" : "%-22s %.3f\n", key, value);
    fflush(stdout);
}

/* One stream does not always fill a core's memory pipeline, so the best count is reported. */
static void measure_memory(const Options *o, Step *step)
{
    long bytes = CACHE_MULTIPLE * sysconf(_SC_LEVEL3_CACHE_SIZE);
    size_t share = (size_t)(bytes > MIN_MEMORY_BYTES ? bytes : MIN_MEMORY_BYTES) / MIB /
                   (size_t)o->threads * MIB;
    Worker w = {.step = step, .bytes = share > MIN_THREAD_BYTES ? share : MIN_THREAD_BYTES};
    w.buffer = map_memory(w.bytes * (size_t)o->threads);
    double best = 0;
    for (w.streams = 1; w.streams <= MAX_STREAMS; w.streams *= 2) {
        double r = best_rate(w, o->threads, o->trials);
        if (w.streams == 1)
            report(o, "memory_one_stream_gb_s", r);
        best = r > best ? r : best;
    }
    report(o, "memory_gb_s", best);
    report(o, "memory_buffer_gb", (double)w.bytes * o->threads / 1e9);
    munmap(w.buffer, w.bytes * (size_t)o->threads);
}

static Worker open_disk(const char *file)
{
    Worker w = {.step = read_disk, .fd = open(file, O_RDONLY | O_DIRECT)};
    if (w.fd < 0)
        die(file, errno == EINVAL ? "it cannot be read with O_DIRECT" : strerror(errno));
    w.file_bytes = lseek(w.fd, 0, SEEK_END);
    if (w.file_bytes < 64 * MIB)
        die(file, "too small; give a file of at least 64 MiB");
    return w;
}

/* Queue depth N is N threads, each with one blocking read in flight. */
static void measure_disk(const Options *o, Worker w)
{
    enum { MAX_DEPTH = 16, SUSTAIN_DEPTH = 4, MAX_MIB = 3 };
    w.buffer = map_memory(MAX_DEPTH * MAX_MIB * MIB);
    for (int mib = 1; mib <= MAX_MIB; mib += 2) {
        w.bytes = (size_t)mib * MIB;
        for (int depth = 1; depth <= MAX_DEPTH; depth *= 4) {
            char key[48];
            snprintf(key, sizeof key, "disk_%dmib_qd%d_gb_s", mib, depth);
            report(o, key, rate(w, depth, o->seconds));
        }
    }
    if (o->sustain) {
        fputs(o->json ? ", \"disk_sustained_gb_s\": [" : "disk_sustained_gb_s    ", stdout);
        for (int s = 0; s < o->sustain; s++)
            printf("%s%.3f", s ? ", " : "", rate(w, SUSTAIN_DEPTH, 1));
        fputs(o->json ? "]" : "\n", stdout);
    }
    munmap(w.buffer, MAX_DEPTH * MAX_MIB * MIB);
    close(w.fd);
}

static _Noreturn void wrong_usage(void)
{
    fputs(usage, stderr);
    exit(2);
}

static int parse_count(const char *text, long most)
{
    char *end;
    long n = strtol(text, &end, 10);
    if (*end || n < 1 || n > most)
        wrong_usage();
    return (int)n;
}

static Options parse_options(int argc, char **argv)
{
    static const struct option names[] = {
        {"threads", required_argument, NULL, 't'},
        {"seconds", required_argument, NULL, 's'},
        {"sustain", required_argument, NULL, 'S'},
        {"json", no_argument, NULL, 'j'},
        {"trials", required_argument, NULL, 'T'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    cpu_set_t cpus;
    Options o = {.trials = 9, .seconds = 2};
    o.threads = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    for (int c; (c = getopt_long(argc, argv, "h", names, NULL)) != -1;) {
        switch (c) {
        case 't':
            o.threads = parse_count(optarg, MAX_THREADS);
            break;
        case 'T':
            o.trials = parse_count(optarg, 1000);
            break;
        case 's':
            o.seconds = parse_count(optarg, 3600);
            break;
        case 'S':
            o.sustain = parse_count(optarg, 3600);
            break;
        case 'j':
            o.json = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        default:
            wrong_usage();
        }
    }
    o.file = argv[optind];
    if (argc - optind > 1 || (o.sustain && !o.file))
        wrong_usage();
    return o;
}

int main(int argc, char **argv)
{
    Options o = parse_options(argc, argv);
    Tier tier = best_tier();
    Worker disk = o.file ? open_disk(o.file) : (Worker){0}; /* fail before measuring */
    srandom((unsigned)time(NULL)); /* new offsets each run, or a cache below the disk would help */

    printf(o.json ? "{\"tier\": \"%s\", \"threads\": %d" : "tier %s, %d threads\n", tier.name,
           o.threads);
    measure_memory(&o, tier.read);
    report(&o, "f32_gmac_s", best_rate((Worker){.step = tier.f32}, o.threads, o.trials));
    report(&o, "int8_gmac_s", best_rate((Worker){.step = tier.int8}, o.threads, o.trials));
    if (tier.int8_narrow)
        report(&o, "int8_narrow_gmac_s",
               best_rate((Worker){.step = tier.int8_narrow}, o.threads, o.trials));
    if (o.file)
        measure_disk(&o, disk);
    if (o.json)
        puts("}");
    return 0;
}
