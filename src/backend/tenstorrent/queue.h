/* The host's end of the ring of commands, and copies to and from the card. The first failure is
 * kept, and everything after it does nothing. */
#pragma once

#include "backend/backend.h"
#include "backend/tenstorrent/card.h"

enum { QUEUE_BATCH = CARD_STRIPE / COMMAND_BYTES };

typedef struct {
    tt_card *card;
    double patience; /* seconds that one command may take */
    uint64_t n_queued, n_submitted, n_done;
    card_status status;      /* as last read */
    uint32_t n_sums_checked; /* its count of the commands that can overflow, at the last report */
    weir_status failure;
    weir_error why;
    card_command batch[QUEUE_BATCH]; /* queued, but not yet submitted */
} tt_queue;

/* Starts the cores of the queue's card. */
weir_status queue_start(tt_queue *queue, weir_error *why);

/* False if they may still be running. */
bool queue_stop(tt_queue *queue);

void queue_add(tt_queue *queue, const card_command *command);

/* Submits all that is queued, and returns the event of its end. */
backend_event queue_submit(tt_queue *queue);
void queue_await(tt_queue *queue, backend_event event);

static inline void queue_drain(tt_queue *queue)
{
    queue_await(queue, queue_submit(queue));
}

/* Returns the failure, or else any overflow since the last report. */
weir_status queue_report(tt_queue *queue, weir_error *why);

/* At once, whatever is queued or running, and at any alignment. */
void queue_write(tt_queue *queue, card_address to, const void *from, size_t bytes);
void queue_read(tt_queue *queue, void *to, card_address from, size_t bytes);
