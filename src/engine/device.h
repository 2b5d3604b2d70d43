/* Chooses the device, and what goes on it. */
#pragma once

#include "engine/model.h"

/* Whether the options insist on a device. */
bool device_is_named(const weir_options *options);

/* Opens the device that the options name. Under "auto", one that is absent or unfit is no failure.
 */
weir_status device_open(weir_model *model, const weir_options *options, weir_error *why);
void device_close(weir_model *model);

/* Under "auto", closes the device, warns of the reason, and returns true. */
bool device_decline(weir_model *model, const weir_options *options, const weir_error *reason);

/* Under "auto", a planned device must first give the CPU's bits. */
weir_status device_try(const weir_model *model, const weir_options *options, weir_error *why);

/* Divides the layers and the device's memory, and narrows the host's plan to suit. */
weir_status device_place(weir_model *model, const device_seams *seams, plan_input *host,
                         weir_error *why);

/* Whether some expert may run on either side, and gives other bits on each. */
bool device_rounds_by_side(const weir_model *model);

/* Fills in what the device leaves to the CPU, and what it converts. */
void device_describe(const weir_model *model, weir_forecast *out);

/* The device's ceiling, with `tokens` in the context. Its resident weights take the rest. */
weir_division device_divide(const weir_model *model, size_t tokens);
