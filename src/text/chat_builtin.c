/* These are Jinja, like any model's own, so that requests get the same repairs and users' text the
 * same protection. White space outside a tag would reach the prompt, so there is none. */
#include "text/chat_builtin.h"

#include <string.h>

#include "base/size.h"

/* Sets seen.question to the index of the last user's message. Reasoning before it is history. */
#define FIND_LAST_QUESTION                                                                         \
    "{% set seen = namespace(question=-1) %}"                                                      \
    "{% for turn in messages %}"                                                                   \
    "{% if turn.role == 'user' %}{% set seen.question = loop.index0 %}{% endif %}"                 \
    "{% endfor %}"

/* clang-format off */

/* GLM-5.2. colibri's converter leaves the publisher's template behind. */
static const char glm[] =
    "{% set thinks = enable_thinking | default(true) %}"
    "{% set keeps_history = not clear_thinking | default(true) %}"
    "{% set media = {'image': 'image', 'image_url': 'image', 'video': 'video', 'video_url': 'video',"
    "                'audio': 'audio', 'audio_url': 'audio', 'input_audio': 'audio'} %}"
    FIND_LAST_QUESTION

    "{% macro flatten(body) %}"
        "{% if body is string or body is mapping or body is not iterable %}{{ body }}"
        "{% else %}{% for part in body %}"
            "{% if part is string %}{{ part }}"
            "{% elif part.type == 'text' %}{{ part.text }}"
            "{% elif part.type is string and part.type in media %}"
                "<reminder>You are unable to process this {{ media[part.type] }} because you don't "
                "have multi-modal input ability. Try different methods.</reminder>"
            "{% endif %}"
        "{% endfor %}{% endif %}"
    "{% endmacro %}"

    /* One line of JSON, less the members that are meant for the server. */
    "{% macro signature(function) %}"
        "{{ '{' }}"
        "{% for key in function if key not in ('strict', 'defer_loading') %}"
            "{{ '' if loop.first else ', ' }}\"{{ key }}\": {{ function[key] | tojson }}"
        "{% endfor %}"
        "{{ '}\\n' }}"
    "{% endmacro %}"

    "{% macro write_tools() %}"
        "<|system|>\n# Tools\n\n"
        "You may call one or more functions to assist with the user query.\n\n"
        "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n"
        "{% for entry in tools %}"
            "{% set function = entry.get('function', entry) %}"
            "{{ '' if function.defer_loading else signature(function) }}"
        "{% endfor %}"
        "</tools>\n\n"
        "For each function call, output the function name and arguments within the following XML "
        "format:\n<tool_call>{function-name}"
        "<arg_key>{arg-key-1}</arg_key><arg_value>{arg-value-1}</arg_value>"
        "<arg_key>{arg-key-2}</arg_key><arg_value>{arg-value-2}</arg_value>...</tool_call>"
    "{% endmacro %}"

    "{% macro write_call(function) %}"
        "<tool_call>{{ function.name }}"
        "{% for key, value in function.arguments.items() %}"
            "<arg_key>{{ key }}</arg_key>"
            "<arg_value>{{ value if value is string else value | tojson }}</arg_value>"
        "{% endfor %}"
        "</tool_call>"
    "{% endmacro %}"

    /* Reasoning comes in its own member, or else inside the content. */
    "{% macro write_reply(turn, with_reasoning) %}"
        "{% set text = flatten(turn.content) %}"
        "{% set is_inline = turn.reasoning_content is not string %}"
        "{% set pieces = text.split('</think>') if is_inline else [text] %}"
        "<|assistant|><think>"
        "{% if with_reasoning and not is_inline %}{{ turn.reasoning_content }}"
        "{% elif with_reasoning and pieces[1:] %}{{ pieces[0].rpartition('<think>')[2] }}"
        "{% endif %}"
        "</think>{{ pieces[-1] | trim }}"
        "{% for entry in turn.tool_calls %}{{ write_call(entry.function or entry) }}{% endfor %}"
    "{% endmacro %}"

    /* A list of parts may name deferred tools, or hold several outputs. */
    "{% macro write_result(body) %}"
        "{% set head = body[0] if body is sequence and body[0] is mapping else {} %}"
        "{% if head.type == 'tool_reference' %}"
            "<tool_response><tools>\n"
            "{% for part in body %}{% for entry in tools %}"
                "{% set function = entry.get('function', entry) %}"
                "{{ signature(function) if function.name == part.name else '' }}"
            "{% endfor %}{% endfor %}"
            "</tools></tool_response>"
        "{% else %}"
            "{% for output in (body | map(attribute='output') if 'output' in head else [body]) %}"
                "<tool_response>{{ flatten(output) }}</tool_response>"
            "{% endfor %}"
        "{% endif %}"
    "{% endmacro %}"

    "[gMASK]<sop>"
    "{% if thinks %}"
        "<|system|>Reasoning Effort: {{ 'High' if reasoning_effort == 'high' else 'Max' }}"
    "{% endif %}"
    "{{ write_tools() if tools else '' }}"
    "{% for turn in messages %}"
        "{% if turn.role in ('system', 'user') %}"
            "{{ '<|user|>' if turn.role == 'user' else '<|system|>' }}{{ flatten(turn.content) }}"
        "{% elif turn.role == 'assistant' %}"
            "{{ write_reply(turn, keeps_history or loop.index0 > seen.question) }}"
        "{% elif turn.role == 'tool' %}"
            "{{ '<|observation|>' if loop.first or loop.previtem.role != 'tool' else '' }}"
            "{{ write_result(turn.content) }}"
        "{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|><think>{{ '' if thinks else '</think>' }}{% endif %}";

/* DeepSeek-V3.2, whose publisher gives a Python function in place of a template. It raises on what
 * that format has no place for, which brings in the repairs. */
static const char deepseek[] =
    "{% set thinks = thinking | default(enable_thinking) %}"
    FIND_LAST_QUESTION

    "{% macro write_tools() %}"
        "{{ '\\n\\n' }}## Tools\n\n"
        "You have access to a set of tools you can use to answer the user's question.\n"
        "You can invoke functions by writing a \"<｜DSML｜function_calls>\" block like the following "
        "as part of your reply to the user:\n"
        "<｜DSML｜function_calls>\n"
        "<｜DSML｜invoke name=\"$FUNCTION_NAME\">\n"
        "<｜DSML｜parameter name=\"$PARAMETER_NAME\" string=\"true|false\">$PARAMETER_VALUE"
        "</｜DSML｜parameter>\n...\n</｜DSML｜invoke>\n"
        "<｜DSML｜invoke name=\"$FUNCTION_NAME2\">\n...\n</｜DSML｜invoke>\n"
        "</｜DSML｜function_calls>\n\n"
        "String and scalar parameters should be specified as is without any escaping or quotes, "
        "while lists and objects should use JSON format. The \"string\" attribute should be set to "
        "\"true\" for string type parameters and \"false\" for other types (numbers, booleans, "
        "arrays, objects).\n\n"
        "If the thinking_mode is enabled, then after function results you should strongly consider "
        "outputting a thinking block. Here is an example:\n\n"
        "<｜DSML｜function_calls>\n...\n</｜DSML｜function_calls>\n\n"
        "<function_results>\n...\n</function_results>\n\n"
        "<think>...thinking about results</think>\n\n"
        "Here are the functions available in JSONSchema format:\n<functions>\n"
        "{% for entry in tools %}{{ entry.get('function', entry) | tojson }}\n{% endfor %}"
        "</functions>\n"
    "{% endmacro %}"

    "{% macro write_call(function) %}"
        "<｜DSML｜invoke name=\"{{ function.name }}\">\n"
        "{% for key, value in function.arguments.items() %}"
            "<｜DSML｜parameter name=\"{{ key }}\" string=\"{{ (value is string) | tojson }}\">"
            "{{ value if value is string else value | tojson }}</｜DSML｜parameter>\n"
        "{% else %}{{ '\\n' }}"
        "{% endfor %}"
        "</｜DSML｜invoke>\n"
    "{% endmacro %}"

    "<｜begin▁of▁sentence｜>"
    "{{ write_tools() if tools and messages[0].role != 'system' else '' }}"
    "{% for turn in messages %}"
        "{% set text = turn.content | default('') %}"
        "{% set reasons = thinks and loop.index0 >= seen.question %}"
        "{% set cue = '<think>' if reasons else '</think>' %}"
        "{% set cues = add_generation_prompt or not loop.last %}"
        "{% if text is not string %}"
            "{{ raise_exception('this format takes only text') }}"
        "{% elif turn.role == 'system' and loop.first %}"
            "{{ text }}{{ write_tools() if tools else '' }}"
        "{% elif turn.role == 'user' %}"
            "<｜User｜>{{ text }}{{ '<｜Assistant｜>' + cue if cues else '' }}"
        "{% elif turn.role == 'assistant' %}"
            "{% if reasons %}{{ turn.reasoning_content }}</think>{% endif %}"
            "{{ text }}"
            "{% if turn.tool_calls %}"
                "{{ '\\n\\n' }}<｜DSML｜function_calls>\n"
                "{% for entry in turn.tool_calls %}"
                    "{{ write_call(entry.function or entry) }}"
                "{% endfor %}"
                "</｜DSML｜function_calls>"
            "{% endif %}"
            "<｜end▁of▁sentence｜>"
        "{% elif turn.role == 'tool' %}"
            "{{ '\\n\\n<function_results>' if loop.first or loop.previtem.role != 'tool' else '' }}"
            "{{ '\\n' }}<result>{{ text }}</result>"
            "{% if loop.last or loop.nextitem.role != 'tool' %}"
                "{{ '\\n' }}</function_results>{{ '\\n\\n' + cue if cues else '' }}"
            "{% endif %}"
        "{% else %}"
            "{{ raise_exception('this format has no place for the role ' + turn.role) }}"
        "{% endif %}"
    "{% endfor %}";

/* clang-format on */

static const struct {
    const char *model_type, *gguf_architecture, *text;
} templates[] = {
    {"glm_moe_dsa", "glm-dsa", glm},
    {"deepseek_v32", "deepseek32", deepseek},
};

const char *chat_builtin_template(const checkpoint *source)
{
    const bool gguf = source->kind == CHECKPOINT_GGUF;
    const char *name =
        json_text(source->metadata, gguf ? "general.architecture" : "model_type", "");
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        if (strcmp(name, gguf ? templates[i].gguf_architecture : templates[i].model_type) == 0)
            return templates[i].text;
    return NULL;
}
