#include "hub/header.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "hub/api.h"
#include "hub/disk.h"

#define FIRST_GUESS (16 * KIB)
#define MAX_HEADER (256 * MIB) /* the library's own limit */
#define MAX_DIVISOR_BYTES (4 * KIB)

enum { GGUF_U32 = 4, GGUF_STRING = 8, GGUF_ARRAY = 9, GGUF_MAX_NESTING = 4, GGUF_MAX_RANK = 4 };
static const uint8_t gguf_scalar_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* Reads a header as it fetches it. Once it has stopped, every value is zero. */
typedef struct {
    http_client *client;
    const hub_cache *cache;
    const hub_file *file;
    file_path path;
    int descriptor;
    uint64_t written; /* where the sink's next byte goes */
    strbuf start;     /* the file's first bytes */
    uint64_t at, guess;
    bool stopped; /* by a failure, or by a header that makes no sense */
    weir_status status;
    weir_error *why;
} header_reader;

static weir_status store(void *context, const void *bytes, size_t length, weir_error *why)
{
    header_reader *reader = context;
    if (reader->written == reader->start.length)
        strbuf_append(&reader->start, bytes, length);
    if (reader->start.failed)
        return status_no_memory(why, "a header");
    STATUS_TRY(
        disk_write_at(reader->descriptor, reader->path.text, reader->written, bytes, length, why));
    reader->written += length;
    return WEIR_OK;
}

static void fetch(header_reader *reader, uint64_t offset, uint64_t end)
{
    reader->written = offset;
    reader->status = api_get_file(reader->client, reader->cache->repository, &reader->cache->commit,
                                  reader->file, offset, end,
                                  &(http_sink){.write = store, .context = reader}, reader->why);
    reader->stopped = reader->status != WEIR_OK;
}

/* Steps over `count` bytes and returns them, or NULL. Each request at least doubles what is here.
 */
static const char *take(header_reader *reader, uint64_t count)
{
    const uint64_t limit = size_min(reader->file->bytes, MAX_HEADER), have = reader->start.length;
    reader->stopped |= count > limit - reader->at;
    if (!reader->stopped && reader->at + count > have)
        fetch(reader, have,
              size_min(limit, size_max(reader->at + count, size_max(reader->guess, 2 * have))));
    if (reader->stopped)
        return NULL;
    reader->at += count;
    return reader->start.bytes + reader->at - count;
}

static uint64_t take_number(header_reader *reader, size_t width)
{
    uint64_t value = 0;
    const char *bytes = take(reader, width);
    if (bytes)
        memcpy(&value, bytes, width);
    return value;
}

/* Steps over a GGUF string, and says whether it was `name`. */
static bool take_name(header_reader *reader, const char *name)
{
    const uint64_t length = take_number(reader, 8);
    const char *text = take(reader, length);
    return text && length == strlen(name) && memcmp(text, name, length) == 0;
}

static void skip_values(header_reader *reader, uint64_t type, uint64_t count, int depth)
{
    reader->stopped |=
        type >= COUNT_OF(gguf_scalar_bytes) || count > MAX_HEADER || depth > GGUF_MAX_NESTING;
    if (!reader->stopped && gguf_scalar_bytes[type]) {
        take(reader, count * gguf_scalar_bytes[type]);
        return;
    }
    for (uint64_t i = 0; i < count && !reader->stopped; i++) {
        if (type == GGUF_STRING) {
            take(reader, take_number(reader, 8));
        } else {
            const uint64_t element_type = take_number(reader, 4);
            skip_values(reader, element_type, take_number(reader, 8), depth + 1);
        }
    }
}

/* A GGUF header states no length, so it is walked to its end. One small tensor comes with it:
 * Llama 3's RoPE factors are settings, which the library checks before it plans. */
static void fetch_gguf(header_reader *reader)
{
    const char *magic = take(reader, 8); /* and the version */
    reader->stopped |= magic && memcmp(magic, "GGUF", 4) != 0;
    const uint64_t n_tensors = take_number(reader, 8), n_keys = take_number(reader, 8);
    uint64_t alignment = 32, divisors = UINT64_MAX;
    for (uint64_t i = 0; i < n_keys && !reader->stopped; i++) {
        const bool is_alignment = take_name(reader, "general.alignment");
        const uint64_t type = take_number(reader, 4);
        if (is_alignment && type == GGUF_U32)
            alignment = size_max(1, take_number(reader, 4));
        else
            skip_values(reader, type, 1, 0);
    }
    for (uint64_t i = 0; i < n_tensors && !reader->stopped; i++) {
        const bool is_divisors = take_name(reader, "rope_freqs.weight");
        const uint64_t rank = take_number(reader, 4);
        reader->stopped |= rank > GGUF_MAX_RANK;
        take(reader, 8 * rank + 4); /* the shape and the type */
        const uint64_t offset = take_number(reader, 8);
        divisors = is_divisors ? offset : divisors;
    }
    const uint64_t data = size_round_up(reader->at, alignment), size = reader->file->bytes;
    if (!reader->stopped && data < size && divisors < size - data)
        fetch(reader, data + divisors, size_min(data + divisors + MAX_DIVISOR_BYTES, size));
}

bool header_is_weight_file(const hub_file *file)
{
    return file_has_suffix(file->name, ".safetensors") || file_has_suffix(file->name, ".gguf");
}

weir_status header_fetch(http_client *client, const hub_cache *cache, const hub_file *file,
                         uint64_t *guess, weir_error *why)
{
    header_reader reader = {.client = client,
                            .cache = cache,
                            .file = file,
                            .path = cache_snapshot_file(cache, file->name),
                            .guess = size_max(*guess, FIRST_GUESS),
                            .why = why};
    STATUS_TRY(disk_make_parent(reader.path.text, why));
    reader.descriptor = open(reader.path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (reader.descriptor < 0)
        return disk_write_failure(reader.path.text, why);
    if (ftruncate(reader.descriptor, (off_t)file->bytes) != 0) {
        reader.status = disk_write_failure(reader.path.text, why);
    } else if (file_has_suffix(file->name, ".gguf")) {
        fetch_gguf(&reader); /* only the first part has the vocabulary, so it is no guide */
    } else {
        take(&reader, take_number(&reader, 8));
        *guess = reader.at + reader.at / 4;
    }
    close(reader.descriptor);
    strbuf_free(&reader.start);
    return reader.status;
}
