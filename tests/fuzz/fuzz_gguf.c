/* A GGUF file, or the parts of a split one, on through binding and a token. The input is a byte of
 * options, and then each part's header, which starts at its magic. The weights are zeros. */
#include <stdio.h>
#include <string.h>

#include "fuzz/models.h"

enum { NO_WEIGHTS = 32, METADATA_ONLY = 64, BY_FOLDER = 128, MAX_PARTS = 4 };

/* ASan knows where the header's buffer ends, and the file says where its bytes do. */
static void walk_arrays(const checkpoint *source)
{
    for (size_t a = 0; a < source->n_arrays; a++) {
        const checkpoint_array *array = &source->arrays[a];
        REQUIRE(checkpoint_find_array(source, array->key) == array);
        size_t cursor = array->offset, length;
        if (!checkpoint_array_holds_text(array) && array->count)
            checkpoint_array_number(source, array, array->count - 1);
        for (size_t i = 0; checkpoint_array_holds_text(array) && i < array->count; i++)
            checkpoint_array_next_text(source, &cursor, &length);
        REQUIRE(cursor <= source->files->bytes);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const unsigned options = data[0];
    const uint8_t *starts[MAX_PARTS + 1] = {data + 1}, *end = data + size;
    unsigned n_parts = 1;
    while (n_parts < MAX_PARTS &&
           (starts[n_parts] =
                memmem(starts[n_parts - 1] + 1, end - starts[n_parts - 1] - 1, "GGUF", 4)))
        n_parts++;
    starts[n_parts] = end;

    fuzz_empty_folder();
    char name[64] = "model.gguf";
    for (unsigned part = 0; part < n_parts; part++) {
        if (n_parts > 1)
            snprintf(name, sizeof name, "model-%05u-of-%05u.gguf", part + 1, n_parts);
        fuzz_write_sparse(name, starts[part], (size_t)(starts[part + 1] - starts[part]),
                          options & NO_WEIGHTS ? 0 : 2 * MIB);
    }
    const checkpoint_depth depth =
        options & METADATA_ONLY ? CHECKPOINT_METADATA : CHECKPOINT_WEIGHTS;
    checkpoint *source =
        fuzz_open_checkpoint(file_join(fuzz_folder(), options & BY_FOLDER ? "" : name).text, depth);
    if (source)
        walk_arrays(source);
    if (source && depth == CHECKPOINT_WEIGHTS)
        fuzz_use_model(source, options, &(weir_error){0});
    fuzz_close_checkpoint(source);
    return 0;
}
