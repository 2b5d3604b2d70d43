#include "server/responses_scores.h"

#include <math.h>
#include <string.h>

#include "server/wire.h"

static json_object *token_object(const api_token *token)
{
    json_object *object = json_object_new_object();
    wire_put(object, "token", wire_string(token->bytes, token->length));
    wire_put(object, "logprob", json_object_new_double(fmaxf(token->logprob, -9999)));
    json_object *bytes = wire_put(object, "bytes", json_object_new_array());
    for (uint32_t i = 0; i < token->length; i++)
        json_object_array_add(bytes, json_object_new_int((uint8_t)token->bytes[i]));
    return object;
}

void responses_scores_add(responses_scores *scores, const api_event *event)
{
    if (event->ends_reply)
        return;
    json_object *score = token_object(&event->tokens[0]);
    json_object *likeliest = wire_put(score, "top_logprobs", json_object_new_array());
    for (size_t i = 1; i < event->n_tokens; i++)
        json_object_array_add(likeliest, token_object(&event->tokens[i]));
    if (!scores->list)
        scores->list = json_object_new_array();
    json_object_array_add(scores->list, score);
    strbuf_append(&scores->bytes, event->tokens[0].bytes, event->tokens[0].length);
}

void responses_scores_skip_to(responses_scores *scores, const char *text, size_t length)
{
    size_t tail = 0;
    for (size_t i = json_count(scores->list); i-- > 1 && !scores->bytes.failed;) {
        tail += json_count(json_member(json_object_array_get_idx(scores->list, i), "bytes"));
        if (memmem(scores->bytes.bytes + scores->bytes.length - tail, tail, text, length)) {
            json_object_array_del_idx(scores->list, 0, i);
            return;
        }
    }
}

json_object *responses_scores_take(responses_scores *scores)
{
    json_object *list = scores->list ? json_object_get(scores->list) : json_object_new_array();
    responses_scores_forget(scores);
    return list;
}

void responses_scores_forget(responses_scores *scores)
{
    json_object_put(scores->list);
    scores->list = NULL;
    strbuf_truncate(&scores->bytes, 0);
}
