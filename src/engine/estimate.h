/* Expected speeds, from the probes and an assumed hit rate. */
#pragma once

#include "engine/model.h"

/* hit rate = (cached share)^this. It fits the least local routing that has been reported. */
#define HIT_RATE_EXPONENT 0.45

/* Fills in the speeds of a forecast that has the rest. Afterwards the model can only be closed. */
weir_status estimate_speeds(weir_model *model, weir_forecast *forecast, weir_error *why);
