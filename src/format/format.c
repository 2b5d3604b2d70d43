#include "format/format.h"

#include <math.h>

#include "base/size.h"
#include "format/q8.h"
#include "format/rotation.h"
#include "format/scalar.h"
#include "format/unpack.h"

static void widen_f32(const uint8_t *bytes, size_t n, float *out)
{
    memcpy(out, bytes, n * sizeof *out);
}

static void widen_f16(const uint8_t *bytes, size_t n, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = half_to_float(load_u16(bytes + 2 * i));
}

static void widen_bf16(const uint8_t *bytes, size_t n, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = bf16_to_float(load_u16(bytes + 2 * i));
}

/* e4m3 lines up with a half of 1/256 its value, subnormals included. It has no infinity. */
static void widen_fp8(const uint8_t *bytes, size_t n, float *out)
{
    for (size_t i = 0; i < n; i++) {
        const int magnitude = bytes[i] & 0x7f, half = magnitude == 0x7f ? 0x7e00 : magnitude << 7;
        out[i] = 256 * half_to_float((uint16_t)((bytes[i] & 0x80) << 8 | half));
    }
}

static void pack_q8_0(const float *values, uint8_t *block)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < FORMAT_GROUP; i++)
        largest = (uint32_t)size_max(largest, q8_magnitude(values[i]));
    const float scale = q8_scale(largest);
    memcpy(block, &(uint16_t){half_from_float(scale)}, 2);
    for (size_t i = 0; i < FORMAT_GROUP; i++)
        block[2 + i] = (uint8_t)q8_round(values[i], scale);
}

/* clang-format off */
static const format formats[FORMAT_COUNT] = {
    {.id = FORMAT_F32, .name = "F32", .gguf_type = 0, .in_safetensors = true,
     .block_weights = 1, .block_bytes = 4, .activation = ACTIVATION_F32, .widen = widen_f32},
    {.id = FORMAT_F16, .name = "F16", .gguf_type = 1, .in_safetensors = true,
     .block_weights = 1, .block_bytes = 2, .activation = ACTIVATION_F32, .widen = widen_f16},
    {.id = FORMAT_BF16, .name = "BF16", .gguf_type = 30, .in_safetensors = true,
     .block_weights = 1, .block_bytes = 2, .activation = ACTIVATION_BF16, .widen = widen_bf16},
    {.id = FORMAT_FP8, .name = "F8_E4M3", .gguf_type = -1, .in_safetensors = true,
     .block_weights = 1, .block_bytes = 1, .activation = ACTIVATION_BF16, .widen = widen_fp8,
     .has_scale_plane = true},
    {.id = FORMAT_Q8_0, .name = "Q8_0", .gguf_type = 8,
     .block_weights = 32, .block_bytes = 34, .activation = ACTIVATION_INT8, .unpack = unpack_q8_0,
     .pack = pack_q8_0, .min_value = -128, .max_value = 127},
    {.id = FORMAT_Q4_0, .name = "Q4_0", .gguf_type = 2,
     .block_weights = 32, .block_bytes = 18, .activation = ACTIVATION_INT8, .unpack = unpack_q4_0,
     .max_value = 15, .has_offset = true, .zero_point = 8},
    {.id = FORMAT_Q5_0, .name = "Q5_0", .gguf_type = 6,
     .block_weights = 32, .block_bytes = 22, .activation = ACTIVATION_INT8, .unpack = unpack_q5_0,
     .max_value = 31, .has_offset = true, .zero_point = 16},
    {.id = FORMAT_Q4_K, .name = "Q4_K", .gguf_type = 12,
     .block_weights = 256, .block_bytes = 144, .activation = ACTIVATION_INT8, .unpack = unpack_q4_k,
     .max_value = 15, .has_offset = true},
    {.id = FORMAT_Q5_K, .name = "Q5_K", .gguf_type = 13,
     .block_weights = 256, .block_bytes = 176, .activation = ACTIVATION_INT8, .unpack = unpack_q5_k,
     .max_value = 31, .has_offset = true},
    {.id = FORMAT_Q6_K, .name = "Q6_K", .gguf_type = 14,
     .block_weights = 256, .block_bytes = 210, .activation = ACTIVATION_INT8, .unpack = unpack_q6_k,
     .scale_at = 208, .min_value = -32, .max_value = 31},
    {.id = FORMAT_Q4_1, .name = "Q4_1", .gguf_type = 3,
     .block_weights = 32, .block_bytes = 20, .activation = ACTIVATION_INT8,
     .unpack = unpack_q4_1, .max_value = 15, .has_offset = true},
    {.id = FORMAT_Q5_1, .name = "Q5_1", .gguf_type = 7,
     .block_weights = 32, .block_bytes = 24, .activation = ACTIVATION_INT8,
     .unpack = unpack_q5_1, .max_value = 31, .has_offset = true},
    {.id = FORMAT_Q2_K, .name = "Q2_K", .gguf_type = 10,
     .block_weights = 256, .block_bytes = 84, .activation = ACTIVATION_INT8,
     .unpack = unpack_q2_k, .scale_at = 80, .max_value = 3, .has_minimums = true},
    {.id = FORMAT_Q3_K, .name = "Q3_K", .gguf_type = 11,
     .block_weights = 256, .block_bytes = 110, .activation = ACTIVATION_INT8,
     .unpack = unpack_q3_k, .scale_at = 108, .min_value = -4, .max_value = 3},
    {.id = FORMAT_MXFP4, .name = "MXFP4", .gguf_type = 39,
     .block_weights = 32, .block_bytes = 17, .activation = ACTIVATION_INT8,
     .unpack = unpack_mxfp4, .min_value = -12, .max_value = 12},
    {.id = FORMAT_IQ4_NL, .name = "IQ4_NL", .gguf_type = 20,
     .block_weights = 32, .block_bytes = 18, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq4_nl, .min_value = -127, .max_value = 113},
    {.id = FORMAT_IQ4_XS, .name = "IQ4_XS", .gguf_type = 23,
     .block_weights = 256, .block_bytes = 136, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq4_xs, .min_value = -127, .max_value = 113},
    {.id = FORMAT_IQ3_S, .name = "IQ3_S", .gguf_type = 21,
     .block_weights = 256, .block_bytes = 110, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq3_s, .min_value = -15, .max_value = 15},
    {.id = FORMAT_IQ3_XXS, .name = "IQ3_XXS", .gguf_type = 18,
     .block_weights = 256, .block_bytes = 98, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq3_xxs, .min_value = -62, .max_value = 62},
    {.id = FORMAT_IQ2_S, .name = "IQ2_S", .gguf_type = 22,
     .block_weights = 256, .block_bytes = 82, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq2_s, .min_value = -43, .max_value = 43},
    {.id = FORMAT_IQ2_XS, .name = "IQ2_XS", .gguf_type = 17,
     .block_weights = 256, .block_bytes = 74, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq2_xs, .min_value = -43, .max_value = 43},
    {.id = FORMAT_IQ2_XXS, .name = "IQ2_XXS", .gguf_type = 16,
     .block_weights = 256, .block_bytes = 66, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq2_xxs, .min_value = -43, .max_value = 43},
    {.id = FORMAT_IQ1_S, .name = "IQ1_S", .gguf_type = 19,
     .block_weights = 256, .block_bytes = 50, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq1_s, .min_value = -9, .max_value = 9},
    {.id = FORMAT_IQ1_M, .name = "IQ1_M", .gguf_type = 29,
     .block_weights = 256, .block_bytes = 56, .activation = ACTIVATION_INT8,
     .unpack = unpack_iq1_m, .scale_at = 48, .min_value = -9, .max_value = 9},
    {.id = FORMAT_INT8, .name = "int8", .gguf_type = -1,
     .block_weights = 32, .block_bytes = 32, .activation = ACTIVATION_INT8,
     .has_scale_plane = true, .unpack = unpack_int8, .min_value = -128, .max_value = 127},
    {.id = FORMAT_INT4, .name = "int4", .gguf_type = -1,
     .block_weights = 32, .block_bytes = 16, .activation = ACTIVATION_INT8,
     .has_scale_plane = true, .unpack = unpack_int4, .min_value = -8, .max_value = 7},
    {.id = FORMAT_INT3, .name = "int3", .gguf_type = -1,
     .block_weights = 64, .block_bytes = 24, .activation = ACTIVATION_INT8,
     .has_scale_plane = true, .unpack = unpack_int3, .min_value = -4, .max_value = 3},
    {.id = FORMAT_INT2, .name = "int2", .gguf_type = -1,
     .block_weights = 32, .block_bytes = 8, .activation = ACTIVATION_INT8,
     .has_scale_plane = true, .unpack = unpack_int2, .min_value = -2, .max_value = 1},
    {.id = FORMAT_E8, .name = "e8-iq3-lattice", .gguf_type = -1,
     .block_weights = 256, .block_bytes = 98, .activation = ACTIVATION_INT8,
     .rotate_input = rotation_hadamard,
     .rotate_back = rotation_hadamard_back,
     .unpack = unpack_e8, .scale_at = 96, .min_value = -62, .max_value = 62},
};

/* GGUF types that have no row. */
static const char *const other_gguf_types[] = {
    [9] = "Q8_1", [15] = "Q8_K", [24] = "I8", [25] = "I16", [26] = "I32", [27] = "I64",
    [28] = "F64", [34] = "TQ1_0", [35] = "TQ2_0",
};
/* clang-format on */

enum { FIRST_IK_LLAMA_TYPE = 133 };

const format *format_get(format_id id)
{
    return &formats[id];
}

const format *format_from_gguf(uint32_t type)
{
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (formats[i].gguf_type == (int64_t)type)
            return &formats[i];
    return NULL;
}

const format *format_from_dtype(const char *dtype)
{
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (formats[i].in_safetensors && strcmp(formats[i].name, dtype) == 0)
            return &formats[i];
    return NULL;
}

const char *format_gguf_name(uint32_t type)
{
    if (format_from_gguf(type))
        return format_from_gguf(type)->name;
    if (type < COUNT_OF(other_gguf_types) && other_gguf_types[type])
        return other_gguf_types[type];
    return type >= FIRST_IK_LLAMA_TYPE ? "an ik_llama.cpp type" : "an unknown type";
}

static void decode_group(const format *kind, const format_group *group, float *restrict out)
{
    /* Taking a zero point off as an integer keeps the sign of zero that the format defines. */
    const float unit = kind->zero_point ? 0 : group->offset;
    for (int half = 0; half < 2; half++) {
        const float offset = kind->has_minimums ? unit * (float)group->minimum[half] : unit;
        const float scale = group->scale * (float)group->multiplier[half];
        for (int i = 16 * half; i < 16 * half + 16; i++)
            out[i] = scale * (float)(group->values[i] - kind->zero_point) - offset;
    }
}

void format_decode(const format *kind, const uint8_t *bytes, size_t n, float *out)
{
    if (kind->widen) {
        kind->widen(bytes, n, out);
        return;
    }
    for (size_t done = 0; done < n; bytes += kind->block_bytes) {
        format_group groups[FORMAT_MAX_GROUPS];
        kind->unpack(bytes, groups);
        for (size_t g = 0; g < kind->block_weights / FORMAT_GROUP; g++, done += FORMAT_GROUP)
            decode_group(kind, &groups[g], out + done);
    }
}
