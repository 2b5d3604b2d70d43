/* A quick comparison of a device with the CPU, before a model is trusted to it. */
#pragma once

#include "model/decoder.h"

/* Runs each kind of op that the planned decoder would give its device on both sides, with the
 * model's shapes and some of its weights. Fails, naming the op, if any bit differs. A device that
 * `is_native` need only come close to the CPU in attention, and in products over bf16 inputs. */
weir_status trial_run(const model_decoder *decoder, thread_team *team, bool is_native,
                      weir_error *why);
