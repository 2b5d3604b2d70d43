/* read_markers MODEL [EXPERT...] binds a model from its headers, and prints the size, first bytes
 * and last bytes of each extent that the decoder would read: the embedding, the resident weights,
 * and those experts of every layer. */
#include <inttypes.h>
#include <stdio.h>

#include "model/decoder.h"
#include "support/testing.h"

static void print_extent(const char *label, file_extent extent)
{
    uint64_t first, last;
    weir_error why;
    if (extent.bytes == 0)
        return;
    const uint64_t end = extent.offset + extent.bytes;
    REQUIRE_OK(file_read(extent.file, extent.offset, sizeof first, &first, &why), why);
    REQUIRE_OK(file_read(extent.file, end - sizeof last, sizeof last, &last, &why), why);
    printf("%s %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", label, extent.bytes, first, last);
}

static void print_expert(const model_decoder *decoder, size_t expert)
{
    static const char *const names[EXPERT_MATRICES] = {"gate", "up", "down"};
    for (size_t layer = 0; layer < decoder->spec.n_layers; layer++) {
        const store_layer *routed = &decoder->routed[layer];
        for (size_t part = 0; expert < routed->n_experts && part < EXPERT_PARTS; part++) {
            char label[64];
            snprintf(label, sizeof label, "%zu.%zu.%s%s", layer, expert,
                     names[part % EXPERT_MATRICES], part < EXPERT_MATRICES ? "" : ".scales");
            print_extent(label, store_expert_part(&routed->experts[expert], part).extent);
        }
    }
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    weir_error why;
    checkpoint *source;
    model_decoder *decoder;
    REQUIRE_OK(checkpoint_open(&source, NULL, argv[1], CHECKPOINT_WEIGHTS, NULL, &why), why);
    REQUIRE_OK(decoder_open(&decoder, NULL, source, &why), why);

    print_extent("embedding", decoder->embedding.extent);
    print_extent("embedding.scales", decoder->embedding.scale_extent);
    for (size_t i = 0; i < decoder->n_items; i++)
        print_extent("resident", decoder->items[i].source.extent);
    for (int i = 2; i < argc; i++)
        print_expert(decoder, strtoul(argv[i], NULL, 10));

    decoder_close(decoder);
    checkpoint_close(source);
    return 0;
}
