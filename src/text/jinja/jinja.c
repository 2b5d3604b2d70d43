#include "text/jinja/jinja.h"

#include "text/jinja/interpreter.h"
#include "text/tokenizer/unicode.h"

struct jinja_template {
    jinja_run run; /* finished, and kept because it owns the tree */
    const jinja_node *body;
};

typedef struct {
    const char *source;
    size_t length;
    const jinja_node *body;
} compile_job;

static void compile(jinja_run *run, void *context)
{
    compile_job *job = context;
    if (job->length > JINJA_MAX_SOURCE)
        jinja_refuse(run, "longer than the limit of %s", size_format(JINJA_MAX_SOURCE).text);
    const size_t valid = unicode_valid_prefix(job->source, job->length);
    if (valid < job->length)
        jinja_raise(run, "not UTF-8 at byte %zu", valid);
    job->body = jinja_parse(run, job->source, job->length);
}

weir_status jinja_compile(jinja_template **out, mem_budget *budget, const char *source,
                          size_t length, weir_error *why)
{
    jinja_template *template = mem_alloc(budget, 1, sizeof *template);
    if (!template)
        return status_no_memory(why, "the chat template");
    template->run.budget = budget;
    template->run.why = why;
    template->run.max_steps = JINJA_MAX_STEPS;
    compile_job job = {source, length, NULL};
    const weir_status status = jinja_protect(&template->run, compile, &job);
    template->body = job.body;
    if (status == WEIR_OK)
        *out = template;
    else
        jinja_template_free(template);
    return status;
}

void jinja_template_free(jinja_template *template)
{
    if (template)
        jinja_run_free(&template->run);
    mem_free(template);
}

/* json-c keeps the spelling of a float in its user data, and numbers need no label. */
static bool takes_label(const json_object *json)
{
    return json_object_is_type(json, json_type_string) ||
           json_object_is_type(json, json_type_array) ||
           json_object_is_type(json, json_type_object);
}

void jinja_set_label(json_object *json, jinja_label label)
{
    if (takes_label(json)) /* NOLINTNEXTLINE(performance-no-int-to-ptr): never dereferenced */
        json_object_set_userdata(json, (void *)(uintptr_t)label, NULL);
}

/* The bytes stay where json-c holds them. */
static jinja_value import_text(jinja_run *run, const char *bytes, size_t length, jinja_label label)
{
    jinja_text text = {.bytes = bytes, .length = length};
    if (label)
        text.labels = memset(jinja_alloc(run, length, sizeof label), label, length);
    return jinja_string(run, text);
}

static jinja_value import(jinja_run *run, json_object *json, jinja_label label);

static jinja_value import_array(jinja_run *run, json_object *json, jinja_label label)
{
    const jinja_value list = jinja_new_list(run, JINJA_LIST, json_count(json));
    for (size_t i = 0; i < json_count(json); i++)
        jinja_list_add(run, list.list, import(run, json_object_array_get_idx(json, i), label));
    return list;
}

static jinja_value import_object(jinja_run *run, json_object *json, jinja_label label)
{
    const jinja_value dict =
        jinja_new_dict(run, JINJA_DICT, (size_t)json_object_object_length(json));
    json_object_iter member;
    json_object_object_foreachC(json, member)
    {
        jinja_entry *entry = &dict.dict->entries[dict.dict->count++];
        entry->key = import_text(run, member.key, strlen(member.key), label);
        entry->value = import(run, member.val, label);
    }
    return dict;
}

/* The recursion is as deep as the JSON, which its parser bounded. */
static jinja_value import(jinja_run *run, json_object *json, jinja_label label)
{
    if (takes_label(json) && json_object_get_userdata(json))
        label = (jinja_label)(uintptr_t)json_object_get_userdata(json);
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return jinja_boolean(json_object_get_boolean(json));
    case json_type_int:
        if (json_object_get_uint64(json) > INT64_MAX)
            return (jinja_value){.kind = JINJA_UNSIGNED, .large = json_object_get_uint64(json)};
        return jinja_integer(json_object_get_int64(json));
    case json_type_double:
        return jinja_float(json_object_get_double(json));
    case json_type_string:
        return import_text(run, json_object_get_string(json),
                           (size_t)json_object_get_string_len(json), label);
    case json_type_array:
        return import_array(run, json, label);
    case json_type_object:
        return import_object(run, json, label);
    default:
        return jinja_none();
    }
}

typedef struct {
    const jinja_node *body;
    json_object *variables;
} render_job;

static void render(jinja_run *run, void *context)
{
    const render_job *job = context;
    jinja_scope *scope = jinja_new_scope(run, NULL);
    scope->variables = *import_object(run, job->variables, 0).dict;
    jinja_execute(run, scope, job->body);
    jinja_write_plain(run, ""); /* an empty output needs a buffer too */
    run->bytes[run->length] = '\0';
}

weir_status jinja_render(const jinja_template *template, mem_budget *budget, json_object *variables,
                         jinja_steps *steps, jinja_output *out, weir_error *why)
{
    jinja_run run = {.budget = budget, .max_steps = steps->limit, .why = why};
    render_job job = {template->body, variables};
    const weir_status status = jinja_protect(&run, render, &job);
    if (status == WEIR_OK) {
        *out =
            (jinja_output){{budget, run.bytes, run.length, run.byte_capacity, false}, run.labels};
        run.bytes = NULL;
        run.labels = NULL;
    }
    steps->spent += run.n_steps;
    jinja_run_free(&run);
    return status;
}

void jinja_output_free(jinja_output *output)
{
    strbuf_free(&output->text);
    mem_free(output->labels);
    output->labels = NULL;
}
