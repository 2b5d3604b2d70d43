#include <inttypes.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/loaded.h"

/* Long enough to cross a page of keys in any vocabulary. */
static const char default_prompt[] =
    "A weir is a low wall built across a river. It holds the water back until the level reaches "
    "its crest, and then lets a steady sheet flow over the top. Millers used weirs to feed their "
    "wheels, and engineers still use them to measure flow: double the depth above the crest, and "
    "about 2.83 times as much water passes. Fish need a ladder beside one to swim upstream.";

/* Where fewer router choices agree, a fault is the likelier cause. */
#define LIKELY_ROUNDING 0.9

typedef struct {
    const cli_args *args;
    json_object *arms;
    bool ok, own_rounding;
    bool may_be_rounding; /* that failed it, by changing a router's choice */
    loaded_model display; /* only its progress bar */
} report;

static double router_agreement(const weir_check_arm *arm)
{
    return (double)arm->agreeing_choices / (double)arm->router_choices;
}

static json_object *arm_to_json(const weir_check_arm *arm)
{
    json_object *out = json_object_new_object();
    json_object_object_add(out, "name", json_object_new_string(arm->name));
    if (arm->skipped) {
        json_object_object_add(out, "skipped", json_object_new_string(arm->skipped));
        return out;
    }
    json_object_object_add(out, "differing_logits", json_object_new_uint64(arm->differing_logits));
    json_object_object_add(out, "max_relative_gap", output_number(arm->max_relative_gap));
    json_object_object_add(out, "argmax_flips", json_object_new_uint64(arm->argmax_flips));
    json_object_object_add(out, "not_finite", json_object_new_uint64(arm->not_finite));
    if (!arm->own_rounding)
        return out;
    json_object_object_add(out, "positions", json_object_new_uint64(arm->positions));
    json_object_object_add(out, "excused_flips", json_object_new_uint64(arm->excused_flips));
    json_object_object_add(out, "router_choices", json_object_new_uint64(arm->router_choices));
    json_object_object_add(out, "router_agreement",
                           arm->router_choices ? output_number(router_agreement(arm)) : NULL);
    return out;
}

static bool passes(const weir_check_arm *arm, float tolerance)
{
    if (arm->not_finite || (tolerance > 0 && arm->max_relative_gap > tolerance))
        return false;
    return arm->own_rounding ? arm->argmax_flips == arm->excused_flips
                             : tolerance > 0 || arm->differing_logits == 0;
}

static void print_rounding(const weir_check_arm *arm)
{
    printf("The device against the CPU's f32 precision, over %" PRIu64 " positions\n",
           arm->positions);
    printf("  argmax flips    %" PRIu64 ", of which %" PRIu64 " are excused as near ties\n",
           arm->argmax_flips, arm->excused_flips);
    if (arm->router_choices)
        printf("  router choices  %.2f%% of %" PRIu64 " agree\n", 100 * router_agreement(arm),
               arm->router_choices);
    printf("  worst gap       %.3g\n", arm->max_relative_gap);
    if (arm->not_finite)
        printf("  not finite      %" PRIu64 "\n", arm->not_finite);
}

static void take_arm(void *context, const weir_check_arm *arm)
{
    report *r = context;
    const bool passed = passes(arm, r->args->tolerance);
    r->own_rounding |= arm->own_rounding;
    r->may_be_rounding |= !arm->not_finite && arm->argmax_flips > arm->excused_flips &&
                          arm->agreeing_choices < arm->router_choices &&
                          router_agreement(arm) > LIKELY_ROUNDING;
    r->ok &= passed;
    progress_clear(&r->display.bar);
    json_object_array_add(r->arms, arm_to_json(arm));
    if (r->args->json)
        return;
    if (arm->own_rounding) {
        print_rounding(arm);
        fflush(stdout);
        return;
    }
    if (json_count(r->arms) == 1)
        printf("%-20s %16s %12s %12s\n", "arm", "differing logits", "worst gap", "argmax flips");
    if (arm->skipped)
        printf("%-20s skipped: %s\n", arm->name, arm->skipped);
    else
        printf("%-20s %16" PRIu64 " %12.3g %12" PRIu64 "  %s\n", arm->name, arm->differing_logits,
               arm->max_relative_gap, arm->argmax_flips,
               passed            ? "ok"
               : arm->not_finite ? "FAILED: not finite"
                                 : "FAILED");
    fflush(stdout);
}

static const char *explain_failure(const report *r)
{
    if (r->args->inject_fault)
        return "--inject-fault should make it";
    if (r->may_be_rounding)
        return "a few router choices differ, which rounding alone can cause; compare the "
               "perplexity that `weir score` gives on the device and with --device cpu";
    if (r->own_rounding)
        return "the device strays too far from the CPU on this model; use --device cpu";
    return "logits that are not finite mean damaged weights, and differing ones a fault in Weir "
           "or in this machine";
}

static weir_status read_tokens(const cli_args *given, const char *path, int32_t **tokens,
                               size_t *n_tokens, weir_error *why)
{
    cli_args args = *given;
    const char *text = args.prompt ? args.prompt : default_prompt;
    args.text_file = "-";
    return loaded_read_tokens(&args, path, strcmp(text, "-") != 0 ? text : NULL, tokens, n_tokens,
                              why);
}

static int run(const cli_args *args)
{
    if (args->ids_file && args->prompt)
        return args_usage_error("check", "give either a PROMPT or --ids");
    weir_error why;
    file_path path;
    int32_t *tokens = NULL;
    report r = {.args = args, .arms = json_object_new_array(), .ok = true};
    weir_check_request request = WEIR_CHECK_REQUEST_INIT;
    weir_status status = loaded_locate(args, &path, &why);
    if (status == WEIR_OK)
        status = weir_model_probe(path.text, NULL, &why);
    if (status == WEIR_OK)
        status = read_tokens(args, path.text, &tokens, &request.n_tokens, &why);
    request.tokens = tokens;
    request.split = (size_t)args->split;
    request.inject_fault = args->inject_fault;
    request.on_arm = take_arm;
    request.context = &r;
    const weir_options options = loaded_with_progress(&r.display, args->load);
    if (status == WEIR_OK)
        status = loaded_check_peak(args, &why);
    if (status == WEIR_OK)
        status = weir_check(path.text, &options, &request, &why);
    progress_clear(&r.display.bar);
    if (status == WEIR_OK && args->json) {
        json_object *out = json_object_new_object();
        json_object_object_add(out, "ok", json_object_new_boolean(r.ok));
        json_object_object_add(out, "tokens", json_object_new_uint64(request.n_tokens));
        json_object_object_add(out, "arms", json_object_get(r.arms));
        output_json(out);
    } else if (status == WEIR_OK && r.ok && r.own_rounding) {
        puts("The device picks the CPU's token wherever that is clear.");
    } else if (status == WEIR_OK && r.ok) {
        printf("Every arm agrees with one prefill of %zu tokens.\n", request.n_tokens);
    }
    if (status == WEIR_OK && !r.ok)
        status = status_fail(&why, WEIR_NUMERIC, "%s: the check failed; %s", path.text,
                             explain_failure(&r));
    json_object_put(r.arms);
    weir_free(tokens);
    return output_finish(status, &why);
}

const cli_command command_check = {
    .name = "check",
    .operands = OPERANDS_MODEL_PROMPT,
    .groups = GROUP_LOAD | GROUP_IDS | GROUP_CHECK | GROUP_HUB | GROUP_JSON,
    .summary = "run a model against itself along every path",
    .details =
        "Compares the logits of one prefill with those of every other path: token by token,\n"
        "odd chunks, drafts, a restored snapshot, one thread, each CPU tier, and an empty\n"
        "expert cache. Fails on any differing bit, and on any logit that is not finite.\n"
        "A Tenstorrent card rounds in its own way, so it is compared with the CPU's f32\n"
        "precision instead, and fails where it picks another token than a clear favourite.\n",
    .run = run,
};
