/* A folder of safetensors files, an index or a colibri container, on through binding and a token.
 * Each document is a file, whose weights are zeros. */
#include <string.h>

#include "fuzz/documents.h"
#include "fuzz/models.h"

typedef enum { AS_GIVEN, AS_HEADER, AS_BYTES_TO_THE_END } file_form;

static const struct {
    const char *name;
    file_form form;
} files[] = {
    {"config.json", AS_GIVEN},
    {"model.safetensors.index.json", AS_GIVEN},
    {"model.safetensors", AS_HEADER},
    {"model-00001-of-00002.safetensors", AS_HEADER},
    {"model-00002-of-00002.safetensors", AS_HEADER},
    {"out-00000.safetensors", AS_HEADER},
    {"out-00001.safetensors", AS_HEADER},
    {"model.safetensors", AS_BYTES_TO_THE_END},
};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    static const char *const words[] = {"dtype",
                                        "shape",
                                        "data_offsets",
                                        "__metadata__",
                                        "colibri.fmt",
                                        "weight_map",
                                        "F32",
                                        "F16",
                                        "BF16",
                                        "F8_E4M3",
                                        "U8",
                                        "I64",
                                        "",
                                        ".",
                                        "..",
                                        "../model.safetensors",
                                        "/model.safetensors",
                                        "config.json",
                                        "model-00001-of-00002.safetensors",
                                        "model-00002-of-00002.safetensors",
                                        "{\"lm_head.weight\":\"int4-row\"}",
                                        "{\"lm_head.weight\":\"fp8-e4m3-b128\"}",
                                        NULL};
    return fuzz_mutate_documents(data, size, most, seed, words);
}

static void write_header(const char *name, const fuzz_document *document)
{
    json_object *header = NULL;
    json_parse(document->text, document->length, "", &header, NULL);
    if (json_object_is_type(header, json_type_object)) {
        fuzz_write_safetensors(name, header);
    } else {
        strbuf file = {0};
        strbuf_append(&file, &(uint64_t){document->length}, sizeof(uint64_t));
        strbuf_append(&file, document->text, document->length);
        fuzz_write(name, file.bytes, file.length);
        strbuf_free(&file);
    }
    json_object_put(header);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_document documents[FUZZ_MAX_DOCUMENTS];
    const size_t count = fuzz_split_documents(data, size, documents);
    fuzz_empty_folder();
    for (const fuzz_document *document = documents; document < documents + count; document++) {
        const char *name = files[document->tag % COUNT_OF(files)].name;
        const file_form form = files[document->tag % COUNT_OF(files)].form;
        if (form == AS_HEADER)
            write_header(name, document);
        else
            fuzz_write(name, document->text,
                       form == AS_GIVEN ? document->length
                                        : (size_t)((const char *)data + size - document->text));
        if (form == AS_BYTES_TO_THE_END)
            break;
    }
    checkpoint *source = fuzz_open_checkpoint(fuzz_folder(), CHECKPOINT_WEIGHTS);
    if (source)
        fuzz_use_model(source, count ? documents->tag / COUNT_OF(files) : 0, &(weir_error){0});
    fuzz_close_checkpoint(source);
    return 0;
}
