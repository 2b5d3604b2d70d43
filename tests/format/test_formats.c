#include <math.h>

#include "base/file.h"
#include "base/float_mode.h"
#include "format/format.h"
#include "format/scalar.h"
#include "support/testing.h"

static void read_sample(const format *kind, const char *suffix, void *out, size_t bytes)
{
    char path[1024];
    snprintf(path, sizeof path, FIXTURES "/blocks/%s.%s", kind->name, suffix);
    file_handle file;
    weir_error why;
    REQUIRE_OK(file_open(&file, NULL, path, NULL, &why), why);
    REQUIRE(file.bytes == bytes);
    REQUIRE_OK(file_read(&file, 0, bytes, out, &why), why);
    file_close(&file);
}

TEST(decoders_equal_the_gguf_package)
{
    enum { WEIGHTS = 2048 };
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        const format *kind = format_get(id);
        REQUIRE(kind->id == id);
        if (!kind->unpack || kind->gguf_type < 0)
            continue;
        uint8_t blocks[2 * WEIGHTS];
        float expected[WEIGHTS], found[WEIGHTS];
        read_sample(kind, "bin", blocks, format_bytes(kind, WEIGHTS));
        read_sample(kind, "f32", expected, sizeof expected);
        format_decode(kind, blocks, WEIGHTS, found);
        assert_memory_equal(found, expected, sizeof found);
    }
}

TEST(each_row_states_the_range_of_its_values)
{
    uint64_t seed = 1;
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        const format *kind = format_get(id);
        if (!kind->unpack)
            continue;
        const size_t n_groups = kind->block_weights / FORMAT_GROUP;
        REQUIRE(kind->block_weights % FORMAT_GROUP == 0 && n_groups <= FORMAT_MAX_GROUPS);
        uint8_t *block = testing_alloc(kind->block_bytes, 1);
        int lowest = INT8_MAX, highest = INT8_MIN;
        for (int round = 0; round < 200; round++) {
            for (size_t i = 0; i < kind->block_bytes; i++)
                block[i] = (uint8_t)(random_bits(&seed) >> 24);
            format_group groups[FORMAT_MAX_GROUPS];
            kind->unpack(block, groups);
            for (size_t i = 0; i < kind->block_weights; i++) {
                const int value = (int)groups[i / FORMAT_GROUP].values[i % FORMAT_GROUP];
                lowest = value < lowest ? value : lowest;
                highest = value > highest ? value : highest;
            }
        }
        free(block);
        if (lowest != kind->min_value || highest != kind->max_value)
            fail_msg("%s runs from %d to %d", kind->name, lowest, highest);
    }
}

static double half_by_definition(uint32_t half)
{
    const int exponent = (int)(half >> 10 & 31), mantissa = (int)(half & 1023);
    const double magnitude = exponent == 31 ? (mantissa ? NAN : INFINITY)
                             : exponent     ? ldexp(1024 + mantissa, exponent - 25)
                                            : ldexp(mantissa, -24);
    return half >> 15 ? -magnitude : magnitude;
}

static uint32_t decoded_bits(format_id id, uint32_t pattern)
{
    const uint8_t bytes[] = {(uint8_t)pattern, (uint8_t)(pattern >> 8)};
    float value;
    format_decode(format_get(id), bytes, 1, &value);
    return float_bits(value);
}

TEST(every_half_and_bf16_widens_exactly_while_denormals_flush)
{
    const float_mode mode = float_mode_enter();
    for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
        const float half = (float)half_by_definition(pattern);
        const uint32_t nan = pattern >> 15 << 31 | 0xffu << 23 | (pattern & 1023) << 13;
        REQUIRE(decoded_bits(FORMAT_F16, pattern) == (isnan(half) ? nan : float_bits(half)));
        REQUIRE(decoded_bits(FORMAT_BF16, pattern) == pattern << 16);
    }
    float_mode_set(mode);
}

TEST(every_fp8_widens_exactly_while_denormals_flush)
{
    const float_mode mode = float_mode_enter();
    for (int code = 0; code <= UINT8_MAX; code++) {
        const int exponent = code >> 3 & 15, mantissa = code & 7;
        const float magnitude =
            ldexpf((float)(exponent ? 8 + mantissa : mantissa), exponent ? exponent - 10 : -9);
        float found;
        format_decode(format_get(FORMAT_FP8), &(uint8_t){(uint8_t)code}, 1, &found);
        REQUIRE((code & 0x7f) == 0x7f
                    ? isnan(found)
                    : float_bits(found) == float_bits(code >> 7 ? -magnitude : magnitude));
    }
    float_mode_set(mode);
}

TEST(narrowing_rounds_to_nearest_even)
{
    for (uint32_t low = 0; low < 0x7bff; low++) {
        const float middle = (float)((half_by_definition(low) + half_by_definition(low + 1)) / 2);
        REQUIRE(half_from_float(nextafterf(middle, 0)) == low);
        REQUIRE(half_from_float(middle) == low + low % 2);
        REQUIRE(half_from_float(-nextafterf(middle, INFINITY)) == (0x8000 | (low + 1)));
    }
    REQUIRE(half_from_float(1e9f) == 0x7bff && half_from_float(-INFINITY) == 0xfbff);
    REQUIRE(isnan(half_to_float(half_from_float(NAN))));
    for (uint32_t low = 0; low < 0x7f80; low++) {
        REQUIRE(bf16_from_float(float_from_bits(low << 16 | 0x7fff)) == low);
        REQUIRE(bf16_from_float(float_from_bits(low << 16 | 0x8000)) == low + low % 2);
        REQUIRE(bf16_from_float(float_from_bits(low << 16 | 0x8001)) == low + 1);
    }
    REQUIRE(isnan(bf16_to_float(bf16_from_float(float_from_bits(0x7f800001)))));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoders_equal_the_gguf_package),
        cmocka_unit_test(each_row_states_the_range_of_its_values),
        cmocka_unit_test(every_half_and_bf16_widens_exactly_while_denormals_flush),
        cmocka_unit_test(every_fp8_widens_exactly_while_denormals_flush),
        cmocka_unit_test(narrowing_rounds_to_nearest_even),
    };
    return RUN_TESTS(tests, argc, argv);
}
