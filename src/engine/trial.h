/* A quick comparison of a device with the CPU, before a model is trusted to it. */
#pragma once

#include "model/decoder.h"

/* Runs each kind of op that the planned decoder would give its device on both sides, with the
 * model's shapes and some of its weights. Fails, naming the op, if any bit differs. A device with
 * `own_rounding` is not held to the CPU in products over bf16 inputs. */
weir_status trial_run(const model_decoder *decoder, thread_team *team, bool own_rounding,
                      weir_error *why);
