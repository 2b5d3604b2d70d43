/* Templates differ in which requests they take, and do not say so. A request is therefore rendered
 * as it came, and then with repairs, fewest first, until the template neither raises nor loses any
 * of its text. */
#include "text/chat.h"

#include "text/chat_request.h"
#include "text/chat_source.h"

#define MAX_REQUEST_STEPS ((size_t)4 * JINJA_MAX_STEPS)

struct chat_format {
    mem_budget *budget;
    chat_source source;
};

weir_status chat_format_open(chat_format **out, mem_budget *budget, const checkpoint *source,
                             weir_error *why)
{
    chat_format *chat = mem_alloc(budget, 1, sizeof *chat);
    if (!chat)
        return status_no_memory(why, "the chat template");
    chat->budget = budget;
    const weir_status status = chat_source_read(&chat->source, budget, source, why);
    if (status == WEIR_OK)
        *out = chat;
    else
        chat_format_close(chat);
    return status;
}

void chat_format_close(chat_format *chat)
{
    if (chat)
        chat_source_free(&chat->source);
    mem_free(chat);
}

weir_status chat_format_set_template(chat_format *chat, const char *text, size_t length,
                                     weir_error *why)
{
    jinja_template *compiled;
    STATUS_TRY(jinja_compile(&compiled, chat->budget, text, length, why));
    jinja_template_free(chat->source.standard.compiled);
    jinja_template_free(chat->source.tool_use.compiled);
    chat->source.standard = (chat_template){.compiled = compiled};
    chat->source.tool_use = (chat_template){0};
    return WEIR_OK;
}

static const chat_template *choose_template(const chat_source *source, const chat_request *request)
{
    const bool has_tool_use = source->tool_use.compiled || source->tool_use.status != WEIR_OK;
    return has_tool_use && json_member(request->body, "tools") ? &source->tool_use
                                                               : &source->standard;
}

static bool share_all(json_object *variables, json_object *members)
{
    if (!members)
        return true;
    json_object_iter member;
    json_object_object_foreachC(members, member)
    {
        if (!chat_share_member(variables, member.key, member.val))
            return false;
    }
    return true;
}

/* All but `messages`. Returns NULL if memory ran out. */
static json_object *new_variables(const chat_format *chat, const json_object *body)
{
    json_object *variables = json_object_new_object();
    json_object *prompted = json_object_new_boolean(json_flag(body, "add_generation_prompt", true));
    const bool made = variables && prompted && share_all(variables, chat->source.special_tokens) &&
                      chat_share_member(variables, "tools", json_member(body, "tools")) &&
                      chat_share_member(variables, "documents", json_member(body, "documents")) &&
                      chat_share_member(variables, "add_generation_prompt", prompted) &&
                      share_all(variables, json_member(body, "chat_template_kwargs"));
    json_object_put(prompted);
    if (!made) {
        json_object_put(variables);
        return NULL;
    }
    jinja_set_label(json_member(variables, "tools"), LABEL_LITERAL);
    jinja_set_label(json_member(variables, "documents"), LABEL_LITERAL);
    return variables;
}

typedef struct {
    jinja_output output; /* its bytes are NULL if there is none */
    bool shows_parts;    /* a list of content parts was printed as a list */
    size_t n_faults;     /* that, and each watched text that is missing */
} rendering;

static void find_faults(rendering *result, const chat_messages *messages)
{
    bool seen[LABEL_TAG_MASK + 1] = {false};
    for (size_t at = 0; at < result->output.text.length; at++)
        seen[result->output.labels[at] & LABEL_TAG_MASK] = true;
    result->n_faults = result->shows_parts = seen[TAG_PART_SYNTAX];
    for (size_t tag = 0; tag < COUNT_OF(seen); tag++)
        result->n_faults += messages->watched[tag] && !seen[tag];
}

static weir_status render_once(rendering *out, const jinja_template *template,
                               const chat_request *request, json_object *variables,
                               unsigned repairs, jinja_steps *steps, weir_error *why)
{
    if (steps->spent > MAX_REQUEST_STEPS)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "chat template: finding a form of the messages that it takes needs more "
                           "than the limit of %zu steps",
                           MAX_REQUEST_STEPS);
    chat_messages messages;
    STATUS_TRY(chat_messages_build(&messages, request, repairs, why));
    weir_status status = WEIR_OK;
    if (!chat_share_member(variables, "messages", messages.messages))
        status = status_no_memory(why, "the request");
    else if ((status =
                  jinja_render(template, request->budget, variables, steps, &out->output, why)))
        status_prefix(why, "chat template");
    else
        find_faults(out, &messages);
    json_object_put(messages.messages);
    return status;
}

/* Leaves in `best` the first rendering with the fewest faults. A subset of the repairs is a smaller
 * number than the set, so it is tried first. */
static weir_status render_best(rendering *best, const jinja_template *template,
                               const chat_request *request, json_object *variables, weir_error *why)
{
    jinja_steps steps = {.limit = JINJA_MAX_STEPS};
    for (unsigned repairs = 0; repairs <= request->repairs; repairs++) {
        if (repairs & ~request->repairs)
            continue;
        rendering next = {0};
        weir_error problem;
        const weir_status status =
            render_once(&next, template, request, variables, repairs, &steps, &problem);
        /* The complaint worth reporting is the one left when all else is repaired. */
        const bool raised = status == WEIR_BAD_ARGUMENT;
        if (status != WEIR_OK && !(raised && (repairs & REPAIR_TEXT_ARGUMENTS)))
            status_write(why, "%s", problem.message);
        if (raised)
            continue;
        STATUS_TRY(status);
        if (!best->output.text.bytes || next.n_faults < best->n_faults) {
            jinja_output_free(&best->output);
            *best = next;
        } else {
            jinja_output_free(&next.output);
        }
        if (best->n_faults == 0)
            break;
    }
    const char *suspect = request->suspect.message;
    if (best->shows_parts && *suspect)
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s, and the chat template takes only text",
                           suspect);
    if (best->output.text.bytes)
        return WEIR_OK;
    if (*suspect)
        status_prefix(why, "%s", suspect);
    return WEIR_BAD_ARGUMENT;
}

/* Counts the runs of literal bytes, and stores them unless `spans` is NULL. */
static size_t find_literal(const jinja_output *output, text_span *spans)
{
    size_t n_spans = 0;
    for (size_t at = 0; at < output->text.length; at++) {
        const size_t start = at;
        while (at < output->text.length && (output->labels[at] & LABEL_LITERAL))
            at++;
        if (at > start && spans)
            spans[n_spans] = (text_span){start, at};
        n_spans += at > start;
    }
    return n_spans;
}

static weir_status render_request(chat_format *chat, const chat_request *request, chat_prompt *out,
                                  weir_error *why)
{
    const chat_template *template = choose_template(&chat->source, request);
    if (!template->compiled)
        return status_fail(why, template->status, "%s", template->problem.message);
    json_object *variables = new_variables(chat, request->body);
    if (!variables)
        return status_no_memory(why, "the request");
    rendering best = {0};
    weir_status status = render_best(&best, template->compiled, request, variables, why);
    if (status == WEIR_OK) {
        text_span *spans = mem_alloc(chat->budget, find_literal(&best.output, NULL), sizeof *spans);
        if (spans) {
            *out = (chat_prompt){best.output.text, spans, find_literal(&best.output, spans)};
            best.output.text = (strbuf){0};
        } else {
            status = status_no_memory(why, "the prompt");
        }
    }
    jinja_output_free(&best.output);
    json_object_put(variables);
    return status;
}

weir_status chat_format_render(chat_format *chat, const char *request, chat_prompt *out,
                               weir_error *why)
{
    chat_request parsed;
    weir_status status = chat_request_parse(&parsed, chat->budget, request, why);
    if (status == WEIR_OK)
        status = render_request(chat, &parsed, out, why);
    chat_request_free(&parsed);
    return status;
}

void chat_prompt_free(chat_prompt *prompt)
{
    strbuf_free(&prompt->text);
    mem_free(prompt->literal);
    *prompt = (chat_prompt){0};
}
