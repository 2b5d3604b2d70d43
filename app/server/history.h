/* Gathers a conversation that arrives as blocks or items into the chat's messages. Neighbours with
 * one role become one message, with blank lines between their texts. */
#pragma once

#include "base/strbuf.h"
#include "server/request.h"

typedef struct {
    api_request *request;
    json_object *message; /* the open one, or NULL */
    strbuf text, reasoning;
} history;

history history_begin(api_request *request);

/* Releases the history. Returns `status`, unless that is WEIR_OK and memory ran out. */
weir_status history_finish(history *h, weir_status status, weir_error *why);

/* What is added next belongs to a message with this role. */
void history_speak_as(history *h, const char *role);

/* What is added next is the result of this call. */
void history_answer_call(history *h, const char *id);

void history_add_text(history *h, const char *text);

/* Adds the string object[key], which is required. */
weir_status history_add_member(history *h, const json_object *object, const char *key,
                               weir_error *why);

/* These two speak as the assistant. The second takes `arguments`: an object, or its text. */
weir_status history_add_reasoning(history *h, const json_object *object, const char *key,
                                  weir_error *why);
void history_add_call(history *h, const char *id, const char *name, json_object *arguments);

typedef weir_status (*history_reader)(history *h, const json_object *element, weir_error *why);

/* Reads object[key]: a string is added as text, and an array's objects go to `read`. */
weir_status history_read_content(history *h, const json_object *object, const char *key,
                                 history_reader read, weir_error *why);

/* As history_read_content, for a member that may only be an array. */
weir_status history_read_each(history *h, const json_object *object, const char *key,
                              history_reader read, weir_error *why);

/* field_require, then field_text. */
weir_status history_require_name(const json_object *object, const char *key, const char **out,
                                 weir_error *why);
