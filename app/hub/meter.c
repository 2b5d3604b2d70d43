#include "hub/meter.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"

void meter_begin_file(download_meter *meter, const hub_file *file)
{
    meter->file = file;
    if (!isatty(STDERR_FILENO))
        fprintf(stderr, "downloading %s (%s)\n", file->name, size_format(file->bytes).text);
}

static void measure_rate(download_meter *meter)
{
    const double now = clock_seconds(), seconds = now - meter->window_started;
    if (seconds < (meter->bytes_per_second ? 1 : 0.25))
        return;
    if (meter->window_started != 0)
        meter->bytes_per_second =
            (uint64_t)((double)(meter->received_bytes - meter->window_bytes) / seconds);
    meter->window_started = now;
    meter->window_bytes = meter->received_bytes;
}

void meter_advance(download_meter *meter, uint64_t position, size_t received)
{
    enum { LABEL_COLUMNS = 18 }; /* leaves room for the figures on a line of 80 */
    measure_rate(meter);
    meter->received_bytes += received;
    const uint64_t done = meter->finished_bytes + position;
    char detail[96];
    snprintf(detail, sizeof detail, "%s/%s %s/s", size_format(done).text,
             size_format(meter->total_bytes).text, size_format(meter->bytes_per_second).text);
    /* Shards and quants differ at the end of their names. */
    const char *name = meter->file->name;
    const size_t length = strlen(name);
    progress_update(&meter->bar, name + length - size_min(length, LABEL_COLUMNS),
                    (double)done / (double)size_max(meter->total_bytes, 1), detail);
}

void meter_note(download_meter *meter, const char *format, ...)
{
    progress_clear(&meter->bar);
    fprintf(stderr, "%s: ", meter->file->name);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

void meter_end_file(download_meter *meter)
{
    meter->finished_bytes += meter->file->bytes;
}
