/* Chat templates for the families that are distributed without one. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Jinja source for this model's family, or NULL. */
const char *chat_builtin_template(const checkpoint *source);
