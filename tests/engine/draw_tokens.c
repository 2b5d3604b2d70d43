/* draw_tokens MODEL COUNT TEMPERATURE TOP_K TOP_P MIN_P ID... prints the first token of the reply
 * to those ids, for each of COUNT seeds. */
#include <stdio.h>

#include "support/runs.h"

int main(int argc, char **argv)
{
    enum { FIRST_ID = 7, MOST_IDS = 64 };
    REQUIRE(argc > FIRST_ID && argc <= FIRST_ID + MOST_IDS);
    int32_t prompt[MOST_IDS];
    for (int i = FIRST_ID; i < argc; i++)
        prompt[i - FIRST_ID] = (int32_t)strtol(argv[i], NULL, 10);
    weir_options options = WEIR_OPTIONS_INIT;
    options.precision = "f32";
    options.threads = 1;
    weir_generation generation = WEIR_GENERATION_INIT;
    generation.max_tokens = 1;
    generation.temperature = strtof(argv[3], NULL);
    generation.top_k = (int32_t)strtol(argv[4], NULL, 10);
    generation.top_p = strtof(argv[5], NULL);
    generation.min_p = strtof(argv[6], NULL);
    generation.repetition_penalty = 1;

    weir_sequence *sequence = open_sequence(argv[1], &options, NULL);
    for (; generation.seed < strtoull(argv[2], NULL, 10); generation.seed++) {
        weir_error why;
        weir_reply reply = WEIR_REPLY_INIT;
        REQUIRE_OK(
            weir_generate(sequence, prompt, (size_t)argc - FIRST_ID, &generation, &reply, &why),
            why);
        printf("%d\n", reply.tokens[0]);
    }
    close_sequence_and_model(sequence);
    return 0;
}
