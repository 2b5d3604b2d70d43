/* Shows how a download is going: one bar for all of it on a terminal, or else a line a file. */
#pragma once

#include "cli/output.h"
#include "hub/listing.h"

/* Start from {.total_bytes = ...}. */
typedef struct {
    uint64_t total_bytes;    /* of the files to fetch, whole */
    uint64_t finished_bytes; /* of those before the current one */
    uint64_t received_bytes; /* over the network */
    const hub_file *file;
    progress_bar bar;
    /* The rate is measured over about a second, starting at this time and count. */
    double window_started;
    uint64_t window_bytes, bytes_per_second;
} download_meter;

void meter_begin_file(download_meter *meter, const hub_file *file);

/* `position` is within the current file, and `received` of its bytes have just arrived. */
void meter_advance(download_meter *meter, uint64_t position, size_t received);

/* Prints a line about the current file. */
void meter_note(download_meter *meter, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void meter_end_file(download_meter *meter);
