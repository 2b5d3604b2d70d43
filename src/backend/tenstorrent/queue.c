#include "backend/tenstorrent/queue.h"

#include <string.h>

#include "base/clock.h"
#include "base/size.h"

enum { WORD = sizeof(uint32_t) };

/* Whole words within a stripe; or else what lies in one word, which is less than a word. */
static size_t next_piece(card_address address, size_t bytes)
{
    if (address % WORD || bytes < WORD)
        return size_min(bytes, WORD - address % WORD);
    return size_min(bytes / WORD * WORD, CARD_STRIPE - address % CARD_STRIPE);
}

static void read_words(tt_queue *queue, void *to, card_address from, size_t bytes)
{
    if (queue->failure == WEIR_OK)
        queue->failure = card_read(queue->card, to, from, bytes, &queue->why);
    if (queue->failure != WEIR_OK)
        memset(to, 0, bytes);
}

void queue_read(tt_queue *queue, void *to, card_address from, size_t bytes)
{
    for (size_t done = 0, piece; done < bytes; done += piece, from += piece) {
        uint8_t word[WORD], *next = (uint8_t *)to + done;
        piece = next_piece(from, bytes - done);
        read_words(queue, piece < WORD ? word : next, from - from % WORD, size_max(piece, WORD));
        if (piece < WORD)
            memcpy(next, word + from % WORD, piece);
    }
}

void queue_write(tt_queue *queue, card_address to, const void *from, size_t bytes)
{
    for (size_t done = 0, piece; done < bytes; done += piece, to += piece) {
        const uint8_t *next = (const uint8_t *)from + done;
        uint8_t word[WORD];
        piece = next_piece(to, bytes - done);
        if (piece < WORD) {
            read_words(queue, word, to - to % WORD, WORD);
            memcpy(word + to % WORD, next, piece);
        }
        if (queue->failure == WEIR_OK)
            queue->failure = card_write(queue->card, to - to % WORD, piece < WORD ? word : next,
                                        size_max(piece, WORD), &queue->why);
    }
}

/* The card counts in 32 bits. */
static void read_status(tt_queue *queue)
{
    queue_read(queue, &queue->status, AT_STATUS, sizeof queue->status);
    const uint32_t n_new = queue->status.done - (uint32_t)queue->n_done;
    if (queue->failure == WEIR_OK && n_new > queue->n_submitted - queue->n_done)
        queue->failure = status_fail(&queue->why, WEIR_IO, "it reports work that it was not given");
    queue->n_done += queue->failure == WEIR_OK ? n_new : 0;
}

void queue_await(tt_queue *queue, backend_event event)
{
    for (double since = clock_seconds(); queue->n_done < event && queue->failure == WEIR_OK;) {
        const uint64_t before = queue->n_done;
        read_status(queue);
        if (queue->n_done > before)
            since = clock_seconds();
        else if (queue->failure == WEIR_OK && clock_seconds() - since > queue->patience)
            queue->failure = status_fail(&queue->why, WEIR_IO, "it has done nothing for %.0f s",
                                         queue->patience);
    }
}

backend_event queue_submit(tt_queue *queue)
{
    const size_t count = queue->n_queued - queue->n_submitted;
    if (count == 0)
        return queue->n_queued;
    queue_await(queue, queue->n_queued - size_min(queue->n_queued, COMMAND_RING));
    const size_t first = queue->n_submitted % COMMAND_RING;
    const size_t n_unwrapped = size_min(count, COMMAND_RING - first);
    queue_write(queue, AT_RING + first * COMMAND_BYTES, queue->batch, n_unwrapped * COMMAND_BYTES);
    queue_write(queue, AT_RING, queue->batch + n_unwrapped, (count - n_unwrapped) * COMMAND_BYTES);
    read_status(queue); /* so every write has arrived before a core can look for it */
    queue->n_submitted = queue->n_queued;
    queue_write(queue, AT_SUBMITTED, &(uint32_t){(uint32_t)queue->n_submitted}, WORD);
    return queue->n_queued;
}

void queue_add(tt_queue *queue, const card_command *command)
{
    queue->batch[queue->n_queued++ - queue->n_submitted] = *command;
    if (queue->n_queued - queue->n_submitted == QUEUE_BATCH)
        queue_submit(queue);
}

weir_status queue_report(tt_queue *queue, weir_error *why)
{
    uint32_t has_overflowed = 0;
    if (queue->status.n_run[COMMAND_EXPERTS_DOWN] != queue->n_sums_checked)
        queue_read(queue, &has_overflowed, AT_OVERFLOWED, WORD);
    queue->n_sums_checked = queue->status.n_run[COMMAND_EXPERTS_DOWN];
    if (has_overflowed)
        queue_write(queue, AT_OVERFLOWED, &(uint32_t){0}, WORD);
    if (queue->failure != WEIR_OK)
        return status_fail(why, WEIR_IO,
                           "the Tenstorrent card is lost: %s; reset it with tt-smi -r, or use "
                           "--device cpu",
                           queue->why.message);
    return has_overflowed ? backend_overflowed(why) : WEIR_OK;
}

weir_status queue_start(tt_queue *queue, weir_error *why)
{
    static const uint8_t zeros[AT_STATUS + sizeof(card_status)];
    queue_write(queue, 0, zeros, sizeof zeros);
    read_status(queue);
    STATUS_TRY(queue_report(queue, why));
    return queue->failure = card_start(queue->card, why);
}

bool queue_stop(tt_queue *queue)
{
    queue_add(queue, &(card_command){.kind = COMMAND_STOP});
    queue_drain(queue);
    return queue->failure == WEIR_OK;
}
