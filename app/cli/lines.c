#include "cli/lines.h"

#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/input.h"

static char *first_prompt(EditLine *editor)
{
    (void)editor;
    return "> ";
}

static char *later_prompt(EditLine *editor)
{
    (void)editor;
    return ". ";
}

void lines_open(line_reader *reader)
{
    *reader = (line_reader){0};
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return;
    /* The model wants UTF-8, and libedit drops what the locale cannot represent. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        setlocale(LC_CTYPE, "C.UTF-8");
    reader->history = history_init();
    reader->editor = reader->history ? el_init("weir", stdin, stdout, stderr) : NULL;
    if (!reader->editor)
        return;
    HistEvent event;
    history(reader->history, &event, H_SETSIZE, 1000);
    el_set(reader->editor, EL_EDITOR, "emacs");
    el_set(reader->editor, EL_SIGNAL, 1);
    el_set(reader->editor, EL_BIND, "^I", "ed-insert", NULL);           /* pasted code has tabs */
    el_set(reader->editor, EL_BIND, "\033[1;5D", "ed-prev-word", NULL); /* Ctrl and an arrow */
    el_set(reader->editor, EL_BIND, "\033[1;5C", "em-next-word", NULL);
    el_set(reader->editor, EL_HIST, history, reader->history);
}

void lines_close(line_reader *reader)
{
    if (reader->editor)
        el_end(reader->editor);
    if (reader->history)
        history_end(reader->history);
    strbuf_free(&reader->plain);
}

static const char *next_plain_line(line_reader *reader, size_t *length)
{
    strbuf *line = &reader->plain;
    strbuf_truncate(line, 0);
    for (int byte = 0; byte != '\n' && byte != EOF;) {
        char piece[4 * KIB];
        size_t count = 0;
        while (count < sizeof piece && byte != '\n' && (byte = getchar_unlocked()) != EOF)
            piece[count++] = (char)byte;
        strbuf_append(line, piece, count);
        if (line->failed || line->length > INPUT_LIMIT) {
            reader->error = line->failed ? ENOMEM : EFBIG;
            return NULL;
        }
    }
    reader->error = ferror(stdin) ? errno : 0;
    *length = line->length;
    return line->length && !reader->error ? line->bytes : NULL;
}

static const char *next_line(line_reader *reader, bool first, size_t *length)
{
    errno = 0;
    if (!reader->editor)
        return next_plain_line(reader, length);
    int count;
    el_set(reader->editor, EL_PROMPT, first ? first_prompt : later_prompt);
    /* libedit would show the prompt first, and lose a Ctrl-D typed before it takes the terminal. */
    el_set(reader->editor, EL_PREP_TERM, 1);
    const char *line = el_gets(reader->editor, &count);
    *length = line ? strlen(line) : 0;
    return line;
}

static bool more_was_pasted(const line_reader *reader)
{
    if (!reader->editor)
        return false;
    el_set(reader->editor, EL_PREP_TERM, 1); /* or a last line with no end would not count */
    const bool more = poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0;
    el_set(reader->editor, EL_PREP_TERM, 0);
    return more;
}

bool lines_read(line_reader *reader, strbuf *out)
{
    strbuf_truncate(out, 0);
    for (bool first = true, more = true; more; first = false) {
        size_t length;
        const char *line = next_line(reader, first, &length);
        if (!line) {
            const bool interrupted = errno == EINTR && reader->editor;
            if (reader->editor)
                putchar('\n');
            if (interrupted)
                strbuf_truncate(out, 0);
            return interrupted || (out->length > 0 && !reader->error);
        }
        if (strncmp(line, "\xEF\xBB\xBF", 3) == 0) {
            line += 3;
            length -= 3;
        }
        while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r'))
            length--;
        const bool pasted = more_was_pasted(reader);
        const bool continued = !pasted && length > 0 && line[length - 1] == '\\';
        more = pasted || continued;
        strbuf_append(out, line, length - continued);
        strbuf_append(out, "\n", more);
        if (out->length > INPUT_LIMIT) {
            reader->error = EFBIG;
            return false;
        }
    }
    HistEvent event;
    if (reader->editor && out->length)
        history(reader->history, &event, H_ENTER, out->bytes);
    return true;
}

weir_status lines_failure(const line_reader *reader, weir_error *why)
{
    if (reader->error == EFBIG)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "standard input: a message is larger than the limit of %s; shorten it",
                           size_format(INPUT_LIMIT).text);
    return reader->error ? status_fail(why, WEIR_IO, "standard input: cannot read it: %s",
                                       strerror(reader->error))
                         : WEIR_OK;
}
