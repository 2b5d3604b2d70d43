/* How a device holds and moves bytes, through the op table. */
#include <string.h>
#include <unistd.h>

#include "support/twin.h"

static uint8_t *random_bytes(twin *pair, size_t bytes)
{
    uint8_t *host = twin_host(pair, bytes);
    for (size_t i = 0; i < bytes; i++)
        host[i] = (uint8_t)(random_bits(&pair->seed) >> 24);
    return host;
}

static void finish(backend *card)
{
    weir_error why;
    REQUIRE_OK(backend_finish(card, &why), why);
}

TEST(buffers_are_zeroed_even_when_their_memory_is_reused)
{
    twin *pair = twin_open(&(twin_options){0});
    backend *card = pair->on[TWIN_DEVICE];
    enum { BYTES = 1000, COUNT = 40 };
    uint8_t *noise = random_bytes(pair, BYTES), *zeros = twin_host(pair, BYTES), seen[BYTES];
    backend_buffer *buffers[COUNT] = {0};
    for (size_t turn = 0; turn < 3 * (size_t)COUNT; turn++) {
        backend_buffer **buffer = &buffers[random_bits(&pair->seed) % COUNT];
        card->ops->release(card, *buffer);
        *buffer = card->ops->allocate(card, BYTES);
        REQUIRE(*buffer);
        card->ops->download(card, &(op_copy){{*buffer, 0}, seen, BYTES});
        card->ops->upload(card, &(op_copy){{*buffer, 0}, noise, BYTES});
        finish(card);
        assert_memory_equal(seen, zeros, BYTES);
    }
    for (size_t i = 0; i < COUNT; i++)
        card->ops->release(card, buffers[i]);
    twin_close(pair);
}

TEST(copies_of_any_size_and_alignment_arrive)
{
    const size_t sizes[] = {0, 1, 3, 4, 1020, 1024, 1028, 128 * KIB, 128 * KIB + 4};
    const size_t most = 132 * KIB;
    twin *pair = twin_open(&(twin_options){0});
    backend *card = pair->on[TWIN_DEVICE];
    const twin_buffer buffer = twin_zeros(pair, most);
    for (int pinned = 0; pinned < 2; pinned++) {
        uint8_t *from = random_bytes(pair, 2 * most), *back = from + most;
        backend_buffer *pin = pinned ? card->ops->pin(card, from, 2 * most) : NULL;
        REQUIRE(pin || !pinned);
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            for (size_t offset = 0; offset <= 4; offset += 2) {
                const size_t bytes = sizes[i];
                for (int side = 0; side < TWIN_SIDES; side++)
                    pair->on[side]->ops->upload(
                        pair->on[side],
                        &(op_copy){backend_at(buffer.on[side], offset), from + 8 * i, bytes});
                memset(back, 0xaa, most);
                card->ops->download(
                    card, &(op_copy){backend_at(buffer.on[TWIN_DEVICE], offset), back, bytes});
                REQUIRE_SAME_BYTES(pair, buffer);
                REQUIRE(memcmp(back, from + 8 * i, bytes) == 0 && back[bytes] == 0xaa);
            }
        card->ops->unpin(card, pin);
    }
    twin_close(pair);
}

/* As experts pass through a card: each slot is refilled as soon as its reader has finished. */
TEST(staging_waits_for_its_event_and_later_ops_wait_for_it)
{
    enum { BYTES = 4096, N_LOADS = 150 };
    twin *pair = twin_open(&(twin_options){0});
    backend *card = pair->on[TWIN_DEVICE];
    const size_t total = (size_t)N_LOADS * BYTES;
    uint8_t *from = random_bytes(pair, 2 * total), *back = from + total;
    backend_buffer *pin = card->ops->pin(card, from, 2 * total);
    REQUIRE(pin);
    const twin_buffer slots[] = {twin_zeros(pair, BYTES), twin_zeros(pair, BYTES)};
    backend_event read[2] = {0};
    for (size_t load = 0; load < N_LOADS; load++) {
        const backend_ref slot = slots[load % 2].on[TWIN_DEVICE];
        card->ops->stage(card, &(op_copy){slot, from + load * BYTES, BYTES}, read[load % 2]);
        card->ops->download(card, &(op_copy){slot, back + load * BYTES, BYTES});
        read[load % 2] = card->ops->record(card);
        if (load % 16 == 15)
            finish(card);
    }
    finish(card);
    assert_memory_equal(back, from, total);
    card->ops->unpin(card, pin);
    twin_close(pair);
}

TEST(an_event_can_be_waited_for_long_after_it_was_recorded)
{
    twin *pair = twin_open(&(twin_options){0});
    backend *card = pair->on[TWIN_DEVICE];
    const uint32_t word = 0x12345678;
    const twin_buffer buffer = twin_copy(pair, &word, sizeof word);
    for (size_t n_later = 0; n_later < 200; n_later++) {
        weir_error why;
        uint32_t seen = 0;
        card->ops->download(card, &(op_copy){buffer.on[TWIN_DEVICE], &seen, sizeof seen});
        const backend_event event = card->ops->record(card);
        for (size_t i = 0; i < n_later; i++)
            card->ops->record(card);
        REQUIRE_OK(card->ops->wait(card, event, &why), why);
        assert_int_equal(seen, word);
    }
    twin_close(pair);
}

/* The plan allows a sixteenth for waste. */
TEST(pages_of_any_size_fill_the_drivers_units_at_real_widths)
{
    static const size_t page_kib[] = {16, 48, 72, 88, 320};
    for (size_t i = 0; i < COUNT_OF(page_kib); i++) {
        setenv("WEIR_EMULATED_UNIT", "2M", 1);
        twin *pair = twin_open(&(twin_options){.memory_bytes = twin_is_real() ? GIB : 64 * MIB});
        unsetenv("WEIR_EMULATED_UNIT");
        backend *card = pair->on[TWIN_DEVICE];
        const size_t room = card->ops->free_bytes(card) / (2 * MIB) * (2 * MIB);
        size_t held = 0;
        while (card->ops->allocate(card, page_kib[i] * KIB))
            held += page_kib[i] * KIB;
        assert_in_range(held, room / 16 * 15, room);
        twin_close(pair);
    }
}

TEST(allocations_stop_at_the_ceiling_and_are_refunded)
{
    const size_t ceiling = twin_is_real() ? 2 * GIB : 8 * MIB, bytes = ceiling / 16;
    twin *pair = twin_open(&(twin_options){.memory_bytes = ceiling});
    backend *card = pair->on[TWIN_DEVICE];
    const size_t free_before = card->ops->free_bytes(card);
    REQUIRE(pair->facts.memory_bytes == ceiling && free_before <= ceiling);
    REQUIRE(!card->ops->allocate(card, free_before + 1) && !card->ops->allocate(card, SIZE_MAX));

    backend_buffer *buffers[17];
    size_t count = 0;
    while (count < COUNT_OF(buffers) && (buffers[count] = card->ops->allocate(card, bytes)))
        count++;
    assert_int_equal(count, free_before / bytes);
    while (count > 0)
        card->ops->release(card, buffers[--count]);
    assert_int_equal(card->ops->free_bytes(card), free_before);
    finish(card);
    twin_close(pair);
}

/* Each round passes a new word through the same two launches, except that one round is shorter. */
static void repeat_launches(size_t n_rounds)
{
    twin *pair = twin_open(&(twin_options){0});
    backend *card = pair->on[TWIN_DEVICE];
    uint32_t *words = twin_host(pair, MEM_PAGE);
    backend_buffer *pin = card->ops->pin(card, words, MEM_PAGE);
    REQUIRE(pin);
    const backend_ref device = twin_zeros(pair, 2 * sizeof *words).on[TWIN_DEVICE];
    for (uint32_t round = 1; round <= n_rounds; round++) {
        const bool is_short = round == n_rounds - 2;
        words[0] = words[1] = round;
        card->ops->upload(card, &(op_copy){device, words, 2 * sizeof *words});
        card->ops->download(card, &(op_copy){device, words + 2, (2 - is_short) * sizeof *words});
        finish(card);
        REQUIRE(words[2] == round && words[3] == round - is_short);
    }
    card->ops->unpin(card, pin);
    twin_close(pair);
}

TEST(repeated_launches_see_new_data_and_new_arguments)
{
    repeat_launches(10);
}

/* Leaves a setting of the emulation's in place only while a twin opens. */
static twin *open_with(const char *name, const char *value)
{
    setenv(name, value, 1);
    twin *pair = twin_open(&(twin_options){0});
    unsetenv(name);
    return pair;
}

TEST(repeated_launches_are_replayed_and_nothing_leaks)
{
    if (twin_is_real())
        SKIP("only the emulation counts its replays");
    char path[] = "/tmp/weir-counts-XXXXXX", counts[256] = "";
    const int file = mkstemp(path);
    REQUIRE(file >= 0);
    setenv("WEIR_EMULATED_COUNTS", path, 1);
    repeat_launches(10);
    unsetenv("WEIR_EMULATED_COUNTS");
    REQUIRE(read(file, counts, sizeof counts - 1) > 0);
    close(file);
    unlink(path);
    REQUIRE(strstr(counts, "\"launches\": 20,") && !strstr(counts, "\"replays\": 0,"));
    REQUIRE(strstr(counts, "\"leaked_bytes\": 0, \"leaked_pins\": 0"));
}

TEST(a_refused_allocation_harms_nothing)
{
    if (twin_is_real())
        SKIP("only the emulation fails on request");
    twin *pair = open_with("WEIR_EMULATED_FAIL_ALLOCATION", "3"); /* opening takes two */
    backend *card = pair->on[TWIN_DEVICE];
    const size_t free_before = card->ops->free_bytes(card);
    REQUIRE(!card->ops->allocate(card, MIB));
    assert_int_equal(card->ops->free_bytes(card), free_before);
    REQUIRE_SAME_FLOATS(pair, twin_floats(pair, MIB / sizeof(float), 1));
    twin_close(pair);
}

TEST(a_lost_device_fails_every_later_wait)
{
    if (twin_is_real())
        SKIP("only the emulation fails on request");
    twin *pair = open_with("WEIR_EMULATED_FAIL_LAUNCH", "2");
    backend *card = pair->on[TWIN_DEVICE];
    void *host = twin_host(pair, MEM_PAGE);
    backend_buffer *pin = card->ops->pin(card, host, MEM_PAGE);
    const backend_ref device = twin_zeros(pair, 4).on[TWIN_DEVICE];
    for (int launch = 1; launch <= 3; launch++) {
        weir_error why;
        card->ops->upload(card, &(op_copy){device, host, 4});
        assert_int_equal(backend_finish(card, &why), launch < 2 ? WEIR_OK : WEIR_IO);
        REQUIRE(launch < 2 || strstr(why.message, "told to fail"));
    }
    card->ops->unpin(card, pin);
    twin_close(pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffers_are_zeroed_even_when_their_memory_is_reused),
        cmocka_unit_test(copies_of_any_size_and_alignment_arrive),
        cmocka_unit_test(staging_waits_for_its_event_and_later_ops_wait_for_it),
        cmocka_unit_test(an_event_can_be_waited_for_long_after_it_was_recorded),
        cmocka_unit_test(pages_of_any_size_fill_the_drivers_units_at_real_widths),
        cmocka_unit_test(allocations_stop_at_the_ceiling_and_are_refunded),
        cmocka_unit_test(repeated_launches_see_new_data_and_new_arguments),
        cmocka_unit_test(repeated_launches_are_replayed_and_nothing_leaks),
        cmocka_unit_test(a_refused_allocation_harms_nothing),
        cmocka_unit_test(a_lost_device_fails_every_later_wait),
    };
    return RUN_TESTS(tests, argc, argv);
}
