#include "cli/output.h"

#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/args.h"

int output_finish(weir_status status, const weir_error *why)
{
    if (status == WEIR_OK)
        return EXIT_DONE;
    fprintf(stderr, "weir: %s\n", why->message);
    return EXIT_FAILED;
}

void output_json(json_object *value)
{
    puts(json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(value);
}

json_object *output_number(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    return isfinite(value) ? json_object_new_double_s(value, text) : NULL;
}

json_object *output_ids(const int32_t *tokens, size_t n_tokens)
{
    json_object *ids = json_object_new_array();
    for (size_t i = 0; i < n_tokens; i++)
        json_object_array_add(ids, json_object_new_int(tokens[i]));
    return ids;
}

void progress_update(progress_bar *bar, const char *label, double fraction, const char *detail)
{
    enum { CELLS = 20 };
    const double now = clock_seconds();
    if (bar->started == 0)
        bar->started = now;
    if (now - bar->started < 0.3 || now - bar->drawn_at < 0.1 || !isatty(STDERR_FILENO))
        return;
    fraction = fraction > 1 ? 1 : fraction > 0 ? fraction : 0;
    const int filled = (int)(fraction * CELLS);
    char line[256];
    snprintf(line, sizeof line, "%s [%.*s%*s] %3.0f%% %s", label, filled, "####################",
             CELLS - filled, "", 100 * fraction, detail);
    /* A line that wrapped could not be redrawn. */
    struct winsize window = {0};
    const int width =
        !ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col ? window.ws_col : 80;
    fprintf(stderr, "\r%.*s\033[K", width - 1, line);
    bar->drawn_at = now;
    bar->visible = true;
}

void progress_clear(progress_bar *bar)
{
    if (bar->visible)
        fputs("\r\033[K", stderr);
    *bar = (progress_bar){0};
}
