/* A Tenstorrent chip, as the plug-in's host code sees it: DRAM to read and write, and cores that
 * serve the commands in it. One thread calls at a time. */
#pragma once

#include <stddef.h>

#include "backend/tenstorrent/kernels/command.h"
#include "weir.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tt_card tt_card;

typedef struct {
    char name[96];
    size_t memory_bytes; /* its addresses run from 0 to this */
    size_t n_cores;
    bool is_simulated;
} card_facts;

/* Fails with WEIR_UNSUPPORTED if there is no such card. */
weir_status card_open(tt_card **out, card_facts *facts, int ordinal, weir_error *why);

/* Compiles the kernels and starts them. The counters in DRAM must be zero by then. */
weir_status card_start(tt_card *card, weir_error *why);

/* `has_stopped` says that cores which were started have served COMMAND_STOP. */
void card_close(tt_card *card, bool has_stopped);

/* Of whole words, within one stripe. A read returns only when every earlier write has arrived. */
weir_status card_write(tt_card *card, card_address to, const void *from, size_t bytes,
                       weir_error *why);
weir_status card_read(tt_card *card, void *to, card_address from, size_t bytes, weir_error *why);

#ifdef __cplusplus
}
#endif
