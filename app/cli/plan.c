#include "cli/plan.h"

#include <string.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "hub/hub.h"

/* The stand-in's folder is gone by the time that the user reads about one of its files. */
static void rename_stand_in(weir_error *why, const hub_model *model, const char *name)
{
    const char *commit = strstr(model->path.text, model->commit.hex);
    const size_t length = (size_t)(commit - model->path.text) + strlen(model->commit.hex);
    if (strncmp(why->message, model->path.text, length) == 0)
        status_write(why, "%.*s%s", (int)strcspn(name, ":"), name, why->message + length);
}

static void show_warning(void *context, const char *message)
{
    (void)context;
    fprintf(stderr, "weir: warning: %s\n", message);
}

static weir_status forecast_model(const cli_args *args, scratch_folder *stand_in,
                                  plan_report *report, weir_error *why)
{
    hub_model model;
    STATUS_TRY(hub_preview(args->model, args->revision, stand_in, &model, why));
    weir_options options = args->load;
    options.warning = show_warning;
    if (stand_in->remover) /* it has only headers to compare them with */
        options.n_mirrors = 0;
    const weir_status status =
        weir_model_forecast(model.path.text, &options, &report->info, &report->forecast, why);
    if (stand_in->remover) {
        report->download_bytes = model.bytes;
        if (status != WEIR_OK)
            rename_stand_in(why, &model, args->model);
    }
    return status;
}

static int run(const cli_args *args)
{
    plan_report report = {.name = args->model,
                          .info = WEIR_MODEL_INFO_INIT,
                          .forecast = WEIR_FORECAST_INIT,
                          .dense_attention = args->load.dense_attention};
    report.forecast.measure = !args->no_probe;
    report.forecast.given_hit_rate = args->hit_rate;
    weir_error why;
    scratch_folder stand_in = {0};
    const weir_status status = forecast_model(args, &stand_in, &report, &why);
    scratch_close(&stand_in);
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
    .details = "Divides the memory ceiling as loading the model would, from its headers alone.\n"
               "Then times this machine for about a second, to estimate decode and prefill speed.\n"
               "Of a model on the hub it fetches only the settings and the headers.\n",
    .run = run,
};
