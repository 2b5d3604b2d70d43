#include "cli/conversation.h"

#include <string.h>

#include "base/size.h"
#include "cli/input.h"
#include "cli/thinking.h"

json_object *conversation_new(const cli_args *args)
{
    json_object *request = json_object_new_object();
    json_object_object_add(request, "messages", json_object_new_array());
    if (args->think)
        json_object_object_add(request, "chat_template_kwargs", thinking_settings(args->think));
    if (args->system)
        conversation_add(request, "system", args->system, strlen(args->system));
    return request;
}

json_object *conversation_messages(const json_object *request)
{
    return json_member(request, "messages");
}

void conversation_add(json_object *request, const char *role, const char *text, size_t length)
{
    json_object *message = json_object_new_object();
    json_object_object_add(message, "role", json_object_new_string(role));
    json_object_object_add(message, "content",
                           json_object_new_string_len(text ? text : "", (int)length));
    if (strcmp(role, "assistant") == 0)
        thinking_separate(message);
    json_object_array_add(conversation_messages(request), message);
}

weir_status conversation_tokenizer(const cli_args *args, const loaded_model *loaded,
                                   weir_tokenizer **out, weir_error *why)
{
    const strbuf system = {.bytes = (char *)args->system,
                           .length = args->system ? strlen(args->system) : 0};
    STATUS_TRY(input_check_message("--system", &system, why));
    STATUS_TRY(weir_model_tokenizer(loaded->model, out, why));
    return input_apply_template(args, *out, why);
}

weir_status conversation_tokenize(weir_tokenizer *tokenizer, json_object *request, int32_t **tokens,
                                  size_t *n_tokens, weir_error *why)
{
    thinking_fit_effort(tokenizer, json_member(request, "chat_template_kwargs"));
    const char *text = json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN);
    if (!text)
        return status_no_memory(why, "the conversation");
    STATUS_TRY(weir_chat_tokenize(tokenizer, text, tokens, n_tokens, why));
    if (*n_tokens == 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "the chat template wrote nothing; give another with --template");
    return WEIR_OK;
}

typedef struct {
    loaded_model *loaded;
    strbuf *text;
    bool prints;
    bool has_open_line; /* of reasoning */
} text_target;

static bool take_text(void *context, const char *text, size_t length)
{
    const text_target *target = context;
    progress_clear(&target->loaded->bar);
    strbuf_append(target->text, text, length);
    return !target->prints || (fwrite(text, 1, length, stdout) == length && fflush(stdout) == 0);
}

/* With a schema, standard output holds the JSON alone. */
static bool take_part(void *context, weir_part part, const char *text, size_t length)
{
    text_target *target = context;
    if (part == WEIR_PART_TEXT && target->has_open_line)
        fputc('\n', stderr);
    target->has_open_line = part != WEIR_PART_TEXT;
    if (part == WEIR_PART_TEXT)
        return take_text(context, text, length);
    progress_clear(&target->loaded->bar);
    fwrite(text, 1, length, stderr);
    return true;
}

weir_status conversation_reply(const cli_args *args, loaded_model *loaded, const int32_t *prompt,
                               size_t n_prompt, written_reply *out, weir_error *why)
{
    text_target target = {loaded, &out->text, !args->json, false};
    weir_generation generation = args->generation;
    generation.on_text = take_text;
    generation.on_part = generation.schema ? take_part : NULL;
    generation.context = &target;
    /* Some templates have no switch, and always open the reasoning. */
    if (args->think && strcmp(args->think, "off") == 0 && generation.think_budget < 0)
        generation.think_budget = 0;
    weir_reply *reply = &out->reply;
    *reply = (weir_reply)WEIR_REPLY_INIT;
    const weir_status status =
        weir_generate(loaded->sequence, prompt, n_prompt, &generation, reply, why);
    progress_clear(&loaded->bar);
    const strbuf *text = &out->text;
    if (target.prints && text->length && text->bytes[text->length - 1] != '\n') {
        putchar('\n');
        fflush(stdout);
    }
    out->n_prompt = n_prompt;
    out->speed = speed_of_decode(reply);
    out->speed.prefill_tok_s =
        speed_ratio((double)(n_prompt - reply->cached_tokens), reply->prefill_seconds);
    return status == WEIR_OK && text->failed ? status_no_memory(why, "the reply") : status;
}

void conversation_print_speed(const loaded_model *loaded, const written_reply *written)
{
    const weir_reply *reply = &written->reply;
    const speed_figures *speed = &written->speed;
    if (ferror(stdout)) /* reported at the exit */
        return;
    if (reply->finish == WEIR_FINISH_CANCELLED) {
        fputs("[stopped]\n", stderr);
        return;
    }
    fprintf(stderr, "[prompt: %zu tokens", written->n_prompt);
    if (reply->cached_tokens)
        fprintf(stderr, " (%zu cached)", reply->cached_tokens);
    fprintf(stderr, ", %.1f/s; reply: %zu tokens", speed->prefill_tok_s, reply->n_tokens);
    if (reply->passes)
        fprintf(stderr, ", %.1f/s", speed->decode_tok_s);
    if (reply->drafted)
        fprintf(stderr, ", %.2f a pass",
                1 + speed_ratio((double)reply->accepted, (double)reply->passes));
    if (loaded->info.device[0] && reply->passes) {
        fputs("; ", stderr);
        speed_print_device(speed, &loaded->info, stderr);
    }
    if ((loaded->info.streams_experts || reply->disk_bytes) && reply->passes) {
        fputs("; ", stderr);
        speed_print_streaming(speed, stderr);
    }
    if (reply->passes)
        fprintf(stderr, "; limit: %s speed", speed_limit(speed));
    if (reply->finish == WEIR_FINISH_LENGTH &&
        written->n_prompt + reply->n_tokens >= (size_t)loaded->info.context)
        fputs("; the context is full, see --context", stderr);
    fputs("]\n", stderr);
}
