/* A token's score comes before its text, and so before it is known whether the token belongs to the
 * answer, to reasoning or to syntax. The Responses API reports only the first kind. */
#pragma once

#include "server/dialect.h"

typedef struct {
    json_object *list; /* as the API spells them, or NULL */
    strbuf bytes;      /* of all their tokens */
} responses_scores;

void responses_scores_add(responses_scores *scores, const api_event *event);

/* Forgets the tokens before the last place where they spell `text`. */
void responses_scores_skip_to(responses_scores *scores, const char *text, size_t length);

/* Gives the list, and leaves none. */
json_object *responses_scores_take(responses_scores *scores);
void responses_scores_forget(responses_scores *scores);
