#include "cli/plan.h"

#include "cli/commands.h"
#include "cli/loaded.h"

static int run(const cli_args *args)
{
    plan_report report = {.name = args->model,
                          .info = WEIR_MODEL_INFO_INIT,
                          .forecast = WEIR_FORECAST_INIT,
                          .dense_attention = args->load.dense_attention};
    report.forecast.measure = !args->no_probe;
    report.forecast.given_hit_rate = args->hit_rate;
    weir_error why;
    file_path path;
    weir_status status = loaded_locate(args, &path, &why);
    if (status == WEIR_OK)
        status = weir_model_forecast(path.text, &args->load, &report.info, &report.forecast, &why);
    report.fits = status == WEIR_OK;
    if (report.info.family)
        (args->json ? plan_print_json : plan_print_text)(&report);
    fflush(stdout); /* so that a refusal comes last where the two streams are one */
    return output_finish(status, &why);
}

const cli_command command_plan = {
    .name = "plan",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_LOAD | GROUP_PLAN | GROUP_HUB | GROUP_JSON,
    .summary = "show what a model is, where each part will live, and its likely speed",
    .details =
        "Divides the memory ceiling as loading the model would, from its headers alone.\n"
        "Then times this machine for about a second, to estimate decode and prefill speed.\n",
    .run = run,
};
