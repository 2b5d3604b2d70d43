#include "server/channel.h"

#include <stdalign.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"

/* A record is the event, its tokens, then its text with a terminator and padding. */
static size_t text_room(const api_event *event)
{
    return size_round_up(event->length + 1, alignof(api_event));
}

void channel_init(channel *c, mem_budget *budget, size_t backlog_limit, bool eager)
{
    *c = (channel){.backlog_limit = backlog_limit,
                   .eager = eager,
                   .sent.budget = budget,
                   .taken.budget = budget};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&c->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&c->lock, NULL);
}

void channel_free(channel *c)
{
    pthread_cond_destroy(&c->changed);
    pthread_mutex_destroy(&c->lock);
    strbuf_free(&c->sent);
    strbuf_free(&c->taken);
}

bool channel_send(channel *c, const api_event *event)
{
    static const char zeros[alignof(api_event)];
    enum { WORTH_WAKING = 64 * KIB };
    pthread_mutex_lock(&c->lock);
    const size_t before = c->sent.length;
    bool fits = before < c->backlog_limit;
    if (fits) {
        strbuf_append(&c->sent, event, sizeof *event);
        strbuf_append(&c->sent, event->tokens, event->n_tokens * sizeof *event->tokens);
        strbuf_append(&c->sent, event->text, event->length);
        strbuf_append(&c->sent, zeros, text_room(event) - event->length);
        fits = !c->sent.failed;
    }
    if (!fits)
        strbuf_truncate(&c->sent, before);
    const bool wakes = c->eager || !c->has_sent || before > WORTH_WAKING;
    c->has_sent = true;
    pthread_mutex_unlock(&c->lock);
    if (wakes)
        pthread_cond_signal(&c->changed);
    return fits;
}

void channel_publish(channel *c, const channel_state *state)
{
    pthread_mutex_lock(&c->lock);
    c->state = *state;
    pthread_cond_signal(&c->changed);
    pthread_mutex_unlock(&c->lock);
}

channel_state channel_take(channel *c, double seconds)
{
    const double until = clock_seconds() + seconds;
    const struct timespec deadline = {(time_t)until, (long)((until - (double)(time_t)until) * 1e9)};
    strbuf_free(&c->taken);
    const strbuf empty = c->taken;
    pthread_mutex_lock(&c->lock);
    if (!c->state.closed && !(c->eager && c->sent.length))
        (void)pthread_cond_timedwait(&c->changed, &c->lock, &deadline);
    c->taken = c->sent;
    c->sent = empty;
    const channel_state state = c->state;
    pthread_mutex_unlock(&c->lock);
    c->read = 0;
    return state;
}

bool channel_next(channel *c, api_event *out)
{
    if (c->read == c->taken.length)
        return false;
    const char *record = c->taken.bytes + c->read;
    memcpy(out, record, sizeof *out);
    const size_t text_at = sizeof *out + out->n_tokens * sizeof *out->tokens;
    out->tokens = (const api_token *)(record + sizeof *out);
    out->text = out->kind == API_FINISH && !out->text ? NULL : record + text_at;
    c->read += text_at + text_room(out);
    return true;
}
