/* The one table of options. Parsing, --help, the manual and the completions all come from it. */
#pragma once

#include "cli/args.h"

typedef enum {
    OPTION_FLAG,
    OPTION_TEXT,
    OPTION_PATH,
    OPTION_TEXTS, /* these two may be repeated, and fill an args_list */
    OPTION_PATHS,
    OPTION_CHOICE,
    OPTION_COUNT,
    OPTION_REAL,
    OPTION_SIZE,
    OPTION_SEED,
} option_kind;

typedef struct {
    const char *name;
    char letter;
    unsigned group;
    option_kind kind;
    size_t field;      /* its offset in cli_args */
    const char *value; /* its name in the help; for a choice, the choices, as "a|b" */
    const char *help;
    double min, max; /* of a count, a real or a size */
} option_row;

enum { OPTIONS_MAX = 128 };

/* The row after `row` that is in one of the groups: the first after NULL, and NULL after the last.
 */
const option_row *option_next(unsigned groups, const option_row *row);

static inline bool option_repeats(const option_row *row)
{
    return row->kind == OPTION_TEXTS || row->kind == OPTION_PATHS;
}

static inline bool option_takes_path(const option_row *row)
{
    return row->kind == OPTION_PATH || row->kind == OPTION_PATHS;
}
