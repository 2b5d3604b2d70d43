/* Answers one question through libweir: ask MODEL_FOLDER_OR_GGUF */
#include <stdio.h>

#include <weir.h>

static bool print_text(void *context, const char *text, size_t length)
{
    return fwrite(text, 1, length, context) == length && fflush(context) == 0;
}

int main(int argc, char **argv)
{
    const char *request =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"What is the capital of France?\"}]}";
    weir_generation generation = WEIR_GENERATION_INIT;
    generation.max_tokens = 64;
    generation.on_text = print_text;
    generation.context = stdout;

    weir_error error = {"usage: ask MODEL"};
    weir_model *model = NULL;
    weir_tokenizer *tokenizer = NULL;
    weir_sequence *sequence = NULL;
    int32_t *prompt = NULL;
    size_t n_prompt = 0;
    const bool failed = argc != 2 || weir_model_open(argv[1], NULL, &model, &error) ||
                        weir_model_tokenizer(model, &tokenizer, &error) ||
                        weir_chat_tokenize(tokenizer, request, &prompt, &n_prompt, &error) ||
                        weir_sequence_open(model, &sequence, &error) ||
                        weir_generate(sequence, prompt, n_prompt, &generation, NULL, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        putchar('\n');

    weir_free(prompt);
    weir_sequence_close(sequence);
    weir_model_close(model);
    return failed;
}
