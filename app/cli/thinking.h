/* Reasoning in a conversation: what --think tells a template, and where past reasoning goes. */
#pragma once

#include "base/json.h"

/* chat_template_kwargs for a level of --think. Release them with json_object_put. */
json_object *thinking_settings(const char *level);

/* Raises the effort in `settings`, which may be NULL, to the nearest that the template has. Where
 * the template refuses xhigh, that becomes high. */
void thinking_fit_effort(weir_tokenizer *tokenizer, json_object *settings);

/* Moves a reply's reasoning from `content` to `reasoning_content`. Templates that keep, wrap or
 * drop past reasoning look for it there, and some would repeat it as part of the answer. */
void thinking_separate(json_object *message);
