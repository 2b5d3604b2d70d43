/* Times reads like those that fetch experts. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/page_cache.h"
#include "base/read_queue.h"
#include "base/size.h"
#include "engine/probe.h"

#define READ_SECONDS 0.3
#define WRITE_SECONDS 0.4
#define MOST_EXTENT_BYTES (8 * MIB) /* a drive reads longer ones no faster */
#define STAND_IN_BYTES (256 * MIB)
enum { IN_FLIGHT = 16, MOST_SWEEPS = 4 /* of a small file */ };

typedef struct {
    int descriptor; /* direct */
    uint64_t file_bytes;
    size_t extent_bytes, n_buffers;
    uint64_t *buffers; /* [n_buffers][extent_bytes / 8] */
    uint64_t random;
} disk_probe;

static uint64_t next_random(disk_probe *p)
{
    p->random = p->random * 6364136223846793005 + 1442695040888963407;
    return p->random ^ p->random >> 32;
}

/* A hole reads as fast as memory clears. */
static bool has_holes(const file_handle *file)
{
    struct stat info;
    return fstat(file->descriptor, &info) == 0 && (uint64_t)info.st_blocks * 512 < file->bytes / 2;
}

/* The file loses its name at once, so nothing is left of it however the process ends. */
static int open_nameless_beside(const char *path)
{
    const char *slash = strrchr(path, '/');
    file_path name;
    snprintf(name.text, sizeof name.text, "%.*s.weir-probe-XXXXXX",
             slash ? (int)(slash - path + 1) : 0, path);
    const int descriptor = mkostemp(name.text, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(name.text);
    return descriptor;
}

static bool has_room_to_spare(int descriptor, uint64_t bytes)
{
    struct statvfs disk;
    return fstatvfs(descriptor, &disk) != 0 || disk.f_blocks == 0 ||
           (uint64_t)disk.f_bavail * disk.f_frsize > 2 * bytes;
}

/* Returns the reason for a failure, or NULL. A slow disk gets a shorter file. */
static const char *write_stand_in(disk_probe *p, const char *beside)
{
    const uint64_t wanted = size_min(p->file_bytes, STAND_IN_BYTES);
    p->descriptor = open_nameless_beside(beside);
    if (p->descriptor < 0)
        return "the weights are not on disk, and no file can be made beside them";
    if (!has_room_to_spare(p->descriptor, wanted))
        return "the weights are not on disk, and it is too full for a temporary file";
    if (!page_cache_bypass(p->descriptor))
        return "its file system refuses direct reads";
    const double deadline = clock_seconds() + WRITE_SECONDS;
    p->file_bytes = 0;
    do {
        if (pwrite(p->descriptor, p->buffers, p->extent_bytes, (off_t)p->file_bytes) !=
            (ssize_t)p->extent_bytes)
            return "the weights are not on disk, and writing a temporary file failed";
        p->file_bytes += p->extent_bytes;
    } while (p->file_bytes + p->extent_bytes <= wanted && clock_seconds() < deadline);
    return NULL;
}

static void start_read(disk_probe *p, read_queue *queue, read_request *request)
{
    const uint64_t n_places = (p->file_bytes - p->extent_bytes) / MEM_PAGE + 1;
    request->offset = next_random(p) % n_places * MEM_PAGE;
    queue->push(queue, request);
    queue->flush(queue);
}

static read_request *await_read(read_queue *queue)
{
    read_request *done;
    while (!(done = queue->pop(queue))) {
        queue->await(queue, READ_SECONDS);
        queue->flush(queue);
    }
    return done;
}

/* Returns bytes per second, or 0 if a read failed. */
static double time_reads(disk_probe *p, read_queue *queue)
{
    read_request requests[IN_FLIGHT];
    const double start = clock_seconds();
    for (size_t i = 0; i < p->n_buffers; i++) {
        requests[i] = (read_request){.descriptor = p->descriptor,
                                     .bytes = p->extent_bytes,
                                     .out = (uint8_t *)p->buffers + i * p->extent_bytes};
        start_read(p, queue, &requests[i]);
    }
    uint64_t bytes = 0;
    bool failed = false;
    for (size_t outstanding = p->n_buffers; outstanding > 0;) {
        read_request *done = await_read(queue);
        failed |= done->result < 0 && done->result != -EINTR && done->result != -EAGAIN;
        bytes += done->result > 0 ? (uint64_t)done->result : 0;
        if (!failed && bytes < MOST_SWEEPS * p->file_bytes &&
            clock_seconds() - start < READ_SECONDS)
            start_read(p, queue, done);
        else
            outstanding--;
    }
    return failed ? 0 : (double)bytes / (clock_seconds() - start);
}

static const char *measure(disk_probe *p, const file_handle *file, read_queue *queue,
                           probe_disk_rate *out)
{
    /* This faults the buffers in, and gives a stand-in content that no drive compresses. */
    for (size_t i = 0; i < p->n_buffers * p->extent_bytes / sizeof *p->buffers; i++)
        p->buffers[i] = next_random(p);
    out->used_stand_in = has_holes(file);
    const char *failure = NULL;
    if (out->used_stand_in)
        failure = write_stand_in(p, file->path);
    else if ((p->descriptor = page_cache_reopen_direct(file)) < 0)
        failure = "its file system refuses direct reads";
    if (failure)
        return failure;
    out->bytes_per_second = time_reads(p, queue);
    return out->bytes_per_second > 0 ? NULL : "a direct read failed";
}

probe_disk_rate probe_disk(const file_handle *file, size_t extent_bytes, mem_budget *budget)
{
    read_queue *queue = read_queue_open(budget);
    /* Direct reads cover whole pages, and a file may be shorter than one, or than an expert. */
    extent_bytes = size_min(extent_bytes, file->bytes);
    disk_probe p = {.descriptor = -1,
                    .file_bytes = size_round_up(file->bytes, MEM_PAGE),
                    .extent_bytes =
                        size_round_up(size_min(extent_bytes, MOST_EXTENT_BYTES), MEM_PAGE),
                    .random = (uint64_t)(clock_seconds() * 1e9)};
    p.n_buffers = size_min(IN_FLIGHT, mem_available(budget) / mem_cost(p.extent_bytes));
    p.buffers = p.n_buffers ? mem_alloc_pages(budget, p.n_buffers * p.extent_bytes) : NULL;
    probe_disk_rate rate = {0};
    rate.failure =
        queue && p.buffers ? measure(&p, file, queue, &rate) : "there is no memory for its reads";
    if (p.descriptor >= 0)
        close(p.descriptor);
    mem_free(p.buffers);
    if (queue)
        queue->close(queue);
    return rate;
}
