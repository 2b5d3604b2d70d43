#include "text/reply/syntax.h"

#include <string.h>

#include "base/size.h"

const reasoning_syntax reasoning_syntaxes[] = {{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}};

#define PROBE_TOOL "probe_tool"
#define PROBE_UNUSED_TOOL "probe_unused"
#define PROBE_REASONING "PROBE_REASONING"
#define PROBE_TEXT "PROBE_TEXT"

#define JSON_NAME "~{~\"name\"~:~\""
#define JSON_ARGUMENTS "\"~,~\"arguments\"~:"

static const call_syntax call_syntaxes[] = {
    /* Kolibri-1, Qwen2.5, Qwen3 */
    {
        .evidence = "<tool_call>{\"name\":\"" PROBE_TOOL "\",\"arguments\":",
        .openers = {"<tool_call>"},
        .before_name = {JSON_NAME},
        .after_name = {JSON_ARGUMENTS},
        .after_arguments = {"~}~</tool_call>"},
        .before_next = "~<tool_call>" JSON_NAME,
        .closer = "~",
    },
    /* Qwen3-Coder, Qwen3.5 and later */
    {
        .evidence = "<tool_call><function=" PROBE_TOOL "><parameter=",
        .openers = {"<tool_call>"},
        .before_name = {"~<function="},
        .after_name = {">"},
        .after_arguments = {"~</function>~</tool_call>"},
        .before_next = "~<tool_call>~<function=",
        .closer = "~",
        .tagged = &(const tagged_syntax){.before_key = "~<parameter=",
                                         .after_key = ">",
                                         .after_value = "</parameter>",
                                         .on_own_lines = true},
    },
    /* GLM */
    {
        .evidence = "<tool_call>" PROBE_TOOL "<arg_key>",
        .openers = {"<tool_call>"},
        .before_name = {""},
        .after_name = {""},
        .after_arguments = {"~</tool_call>"},
        .before_next = "~<tool_call>",
        .closer = "~",
        .tagged = &(const tagged_syntax){.before_key = "~<arg_key>",
                                         .after_key = "</arg_key>~<arg_value>",
                                         .after_value = "</arg_value>"},
    },
    /* DeepSeek-V3 */
    {
        .evidence = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" PROBE_TOOL "```json",
        .openers = {"<｜tool▁calls▁begin｜>"},
        .before_name = {"~<｜tool▁call▁begin｜>function<｜tool▁sep｜>"},
        .after_name = {"\n```json"},
        .after_arguments = {"~```~<｜tool▁call▁end｜>"},
        .before_next = "~<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
        .closer = "~<｜tool▁calls▁end｜>~",
    },
    /* DeepSeek-V3.1 */
    {
        .evidence = "<｜tool▁call▁begin｜>" PROBE_TOOL "<｜tool▁sep｜>",
        .openers = {"<｜tool▁calls▁begin｜>"},
        .before_name = {"~<｜tool▁call▁begin｜>"},
        .after_name = {"<｜tool▁sep｜>"},
        .after_arguments = {"~<｜tool▁call▁end｜>"},
        .before_next = "~<｜tool▁call▁begin｜>",
        .closer = "~<｜tool▁calls▁end｜>~",
    },
    /* DeepSeek-V3.2 */
    {
        .evidence = "<｜DSML｜function_calls><｜DSML｜invokename=\"" PROBE_TOOL "\">",
        .openers = {"<｜DSML｜function_calls>"},
        .before_name = {"~<｜DSML｜invoke name=\""},
        .after_name = {"\">"},
        .after_arguments = {"~</｜DSML｜invoke>"},
        .before_next = "~<｜DSML｜invoke name=\"",
        .closer = "~</｜DSML｜function_calls>~",
        .tagged = &(const tagged_syntax){.before_key = "~<｜DSML｜parameter name=\"",
                                         .after_key = "\" string=\"",
                                         .before_text = "true\">",
                                         .before_json = "false\">",
                                         .after_value = "</｜DSML｜parameter>"},
    },
    /* Kimi-K2. The name is part of the call's id, which its template prints as given. */
    {
        .evidence = "<|tool_calls_section_begin|><|tool_call_begin|>",
        .openers = {"<|tool_calls_section_begin|>"},
        .before_name = {"~<|tool_call_begin|>~functions."},
        .after_name = {":#~<|tool_call_argument_begin|>"},
        .after_arguments = {"~<|tool_call_end|>"},
        .before_next = "~<|tool_call_begin|>~functions.",
        .closer = "~<|tool_calls_section_end|>~",
    },
    /* Mistral, up to Nemo */
    {
        .evidence = "[TOOL_CALLS][{\"name\":\"" PROBE_TOOL "\"",
        .openers = {"[TOOL_CALLS]"},
        .before_name = {"~[" JSON_NAME},
        .after_name = {JSON_ARGUMENTS},
        .after_arguments = {"~}", "~,~\"id\"~:~\"#\"~}"},
        .before_next = "~," JSON_NAME,
        .closer = "~]~",
    },
    /* Mistral, from Small 3.2 on */
    {
        .evidence = "[TOOL_CALLS]" PROBE_TOOL "[",
        .openers = {"[TOOL_CALLS]"},
        .before_name = {""},
        .after_name = {"[ARGS]", "[CALL_ID]#[ARGS]"},
        .after_arguments = {""},
        .before_next = "~[TOOL_CALLS]",
        .closer = "~",
    },
    /* Granite 3. Its template prints no calls, but its system message describes them. 3.1 was
     * trained on the second opener all the same. */
    {
        .evidence = "<|tool_call|>followedbyaJSONlist",
        .openers = {"<|tool_call|>", "<tool_call>"},
        .before_name = {"~[" JSON_NAME},
        .after_name = {JSON_ARGUMENTS},
        .after_arguments = {"~}"},
        .before_next = "~," JSON_NAME,
        .closer = "~]~",
    },
    /* Llama 3 */
    {
        .evidence = "<|end_header_id|>{\"name\":\"" PROBE_TOOL "\",\"parameters\":",
        .before_name = {JSON_NAME, "{~\"type\"~:~\"function\"~,~\"name\"~:~\""},
        .after_name = {"\"~,~\"parameters\"~:"},
        .after_arguments = {"~}"},
        .closer = "~",
    },
};

#define PROBE_DECLARATION(name)                                                                    \
    "{\"type\": \"function\", \"function\": {\"name\": \"" name                                    \
    "\", \"description\": \"A tool.\","                                                            \
    " \"parameters\": {\"type\": \"object\", \"required\": [\"flag\"], \"properties\":"            \
    " {\"flag\": {\"type\": \"boolean\", \"description\": \"A flag.\"}}}}}"

/* Mistral's templates take only ids of nine characters. */
/* clang-format off */
static const char probe[] =
    "{\"tools\": [" PROBE_DECLARATION(PROBE_TOOL) ", " PROBE_DECLARATION(PROBE_UNUSED_TOOL) "],"
    " \"chat_template_kwargs\": {\"enable_thinking\": true, \"thinking\": true},"
    " \"messages\": ["
    "  {\"role\": \"user\", \"content\": \"Hi\"},"
    "  {\"role\": \"assistant\", \"reasoning_content\": \"" PROBE_REASONING "\","
    "   \"content\": \"" PROBE_TEXT "\", \"tool_calls\": ["
    "    {\"id\": \"call00001\", \"type\": \"function\","
    "     \"function\": {\"name\": \"" PROBE_TOOL "\", \"arguments\": \"{\\\"flag\\\": true}\"}}]},"
    "  {\"role\": \"tool\", \"name\": \"" PROBE_TOOL "\", \"tool_call_id\": \"call00001\","
    "   \"content\": \"Done\"}]}";
/* clang-format on */

/* Where a template leaves a part out, no reply can come back the same, and this is only tidy. */
enum { USUAL_GAP = 2 };

static size_t newlines_after(const char *text, const char *part)
{
    const char *found = strstr(text, part);
    return found ? strspn(found + strlen(part), "\n") : USUAL_GAP;
}

static void remove_blanks(char *text)
{
    char *kept = text;
    for (; *text; text++)
        if (!reply_is_blank((uint8_t)*text))
            *kept++ = *text;
    *kept = '\0';
}

static void read_rendering(reply_syntax *syntax, char *text)
{
    syntax->reasoning_gap = newlines_after(text, PROBE_REASONING);
    syntax->text_gap = newlines_after(text, PROBE_TEXT);
    for (size_t i = 0; i < N_REASONING_SYNTAXES; i++)
        syntax->knows_reasoning[i] |= strstr(text, reasoning_syntaxes[i].opener) != NULL;
    remove_blanks(text);
    syntax->python_scalars = strstr(text, "flag>True<") != NULL;
    if (!strstr(text, PROBE_UNUSED_TOOL)) {
        status_write(&syntax->refusal, "the chat template does not show tools to the model");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(call_syntaxes) && !syntax->calls; i++)
        if (strstr(text, call_syntaxes[i].evidence))
            syntax->calls = &call_syntaxes[i];
    if (!syntax->calls)
        status_write(&syntax->refusal, "the chat template writes tool calls in no known syntax");
}

weir_status reply_syntax_probe(reply_syntax *out, const text_tokenizer *tokenizer,
                               chat_format *chat, weir_error *why)
{
    *out = (reply_syntax){.reasoning_gap = USUAL_GAP};
    for (size_t i = 0; i < N_REASONING_SYNTAXES; i++)
        out->knows_reasoning[i] =
            tokenizer_find_added(tokenizer, reasoning_syntaxes[i].opener) >= 0;
    chat_prompt prompt;
    const weir_status status = chat_format_render(chat, probe, &prompt, &out->refusal);
    if (status == WEIR_NO_MEMORY)
        return status_no_memory(why, "reading the chat template");
    if (status != WEIR_OK) {
        status_prefix(&out->refusal, "a conversation with a tool call cannot be rendered");
        return WEIR_OK;
    }
    read_rendering(out, prompt.text.bytes);
    chat_prompt_free(&prompt);
    return WEIR_OK;
}
