/* The order of the card's work. Launches gather here, and go to the driver in runs. */
#pragma once

#include "backend/cuda/card.h"

card_queue *queue_open(mem_budget *budget);
void queue_close(card_queue *queue);

/* Starts what has gathered. Events count from 1. */
backend_event queue_record(cuda_card *card);
void queue_await(cuda_card *card, backend_event event);

/* A transfer either way, in its turn. */
void queue_transfer(cuda_card *card, void *to, const void *from, size_t bytes);

/* As backend_ops.stage. */
void queue_stage(cuda_card *card, void *to, const void *from, size_t bytes, backend_event after);
