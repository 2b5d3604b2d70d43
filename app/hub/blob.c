#include "hub/blob.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "hub/api.h"
#include "hub/disk.h"

typedef struct {
    http_client *client;
    const hub_cache *cache;
    const hub_file *file;
    download_meter *meter;
    file_path path; /* of the partial blob */
    int descriptor;
    uint64_t position; /* bytes written and hashed */
    EVP_MD_CTX *digest;
} blob_writer;

/* A partial blob that is longer than the file is no part of it. */
static uint64_t resumable_bytes(int64_t partial_bytes, const hub_file *file)
{
    return partial_bytes > 0 && (uint64_t)partial_bytes <= file->bytes ? (uint64_t)partial_bytes
                                                                       : 0;
}

uint64_t blob_missing_bytes(const hub_cache *cache, const hub_file *file)
{
    const int64_t partial_bytes = disk_file_bytes(cache_partial_blob(cache, file).text);
    return cache_has_blob(cache, file) ? 0 : file->bytes - resumable_bytes(partial_bytes, file);
}

static bool digest_begin(EVP_MD_CTX *digest, const hub_file *file)
{
    const EVP_MD *kind = strlen(file->hash) == SHA256_DIGITS ? EVP_sha256() : EVP_sha1();
    /* Git hashes this header, with its terminator, and then the content. */
    char header[32];
    snprintf(header, sizeof header, "blob %" PRIu64, file->bytes);
    return EVP_DigestInit_ex(digest, kind, NULL) &&
           (file->in_lfs || EVP_DigestUpdate(digest, header, strlen(header) + 1));
}

static bool digest_matches(EVP_MD_CTX *digest, const hub_file *file)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    EVP_DigestFinal_ex(digest, bytes, &length);
    for (size_t i = 0; i < length; i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    return !strcmp(hex, file->hash);
}

static weir_status hash_earlier_bytes(blob_writer *writer, uint64_t bytes, weir_error *why)
{
    const file_handle partial = {.path = writer->path.text, .descriptor = writer->descriptor};
    char piece[64 * KIB];
    for (writer->position = 0; writer->position < bytes;) {
        const size_t length = size_min(sizeof piece, bytes - writer->position);
        STATUS_TRY(file_read(&partial, writer->position, length, piece, why));
        EVP_DigestUpdate(writer->digest, piece, length);
        writer->position += length;
        meter_advance(writer->meter, writer->position, 0);
    }
    return WEIR_OK;
}

/* Writes go to their own offsets, so where locks do nothing, two processes write the same bytes to
 * the same place. */
static weir_status on_bytes(void *context, const void *bytes, size_t length, weir_error *why)
{
    blob_writer *writer = context;
    STATUS_TRY(
        disk_write_at(writer->descriptor, writer->path.text, writer->position, bytes, length, why));
    EVP_DigestUpdate(writer->digest, bytes, length);
    writer->position += length;
    meter_advance(writer->meter, writer->position, length);
    return WEIR_OK;
}

static void on_retry(void *context, const char *notice)
{
    const blob_writer *writer = context;
    meter_note(writer->meter, "%s", notice);
}

/* Keeps the first `kept` bytes of the partial blob, and fetches the rest. */
static weir_status fill(blob_writer *writer, uint64_t kept, bool *verified, weir_error *why)
{
    const hub_file *file = writer->file;
    if (!digest_begin(writer->digest, file))
        return status_fail(why, WEIR_UNSUPPORTED,
                           "libcrypto refuses SHA-1 or SHA-256; check OpenSSL's configuration");
    STATUS_TRY(hash_earlier_bytes(writer, kept, why));
    const http_sink sink = {.write = on_bytes, .on_retry = on_retry, .context = writer};
    if (kept < file->bytes)
        STATUS_TRY(api_get_file(writer->client, writer->cache->repository, &writer->cache->commit,
                                file, kept, file->bytes, &sink, why));
    *verified = digest_matches(writer->digest, file);
    return WEIR_OK;
}

static weir_status fill_and_publish(blob_writer *writer, weir_error *why)
{
    const int64_t found = disk_file_bytes(writer->path.text);
    const uint64_t kept = resumable_bytes(found, writer->file);
    bool verified = false;
    if (kept) {
        meter_note(writer->meter, "resuming after %s", size_format(kept).text);
        STATUS_TRY(fill(writer, kept, &verified, why));
        if (!verified)
            meter_note(writer->meter, "the partial download was damaged; starting again");
    }
    /* Only bad bytes are cut off, since where locks do nothing another process may be writing. */
    if (!verified && found > 0 && ftruncate(writer->descriptor, 0) != 0)
        return disk_write_failure(writer->path.text, why);
    if (!verified)
        STATUS_TRY(fill(writer, 0, &verified, why));
    if (!verified) {
        unlink(writer->path.text);
        return status_fail(why, WEIR_BAD_FILE,
                           "the download does not match its hash, and was discarded; try again");
    }
    /* After a power cut, a blob that has its name must also have its content. */
    if (fsync(writer->descriptor) != 0)
        return disk_write_failure(writer->path.text, why);
    return cache_publish_blob(writer->cache, writer->file, writer->descriptor, why);
}

static weir_status write_blob(blob_writer *writer, weir_error *why)
{
    writer->descriptor = open(writer->path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (writer->descriptor < 0)
        return disk_write_failure(writer->path.text, why);
    writer->digest = EVP_MD_CTX_new();
    const weir_status status =
        writer->digest ? fill_and_publish(writer, why) : status_no_memory(why, "a hash");
    EVP_MD_CTX_free(writer->digest);
    close(writer->descriptor);
    return status;
}

weir_status blob_fetch(http_client *client, const hub_cache *cache, const hub_file *file,
                       download_meter *meter, weir_error *why)
{
    int lock = -1;
    STATUS_TRY(cache_lock(cache, file, false, &lock, why));
    if (lock < 0) {
        meter_note(meter, "waiting for another process that is downloading it");
        STATUS_TRY(cache_lock(cache, file, true, &lock, why));
    }
    blob_writer writer = {
        .client = client,
        .cache = cache,
        .file = file,
        .meter = meter,
        .path = cache_partial_blob(cache, file),
    };
    const weir_status status = cache_has_blob(cache, file) ? WEIR_OK : write_blob(&writer, why);
    close(lock);
    return status;
}
