/* A card of plain memory, whose cores run one command each time that the host looks at them. Copies
 * land only when they are waited for, and what was never written is NaN. A kernel that breaks one
 * of the hardware's rules aborts. With TENSIX_FAULT set, writing a command fails. */
#include "backend/tenstorrent/card.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tensix.h"

extern "C" {
#include "base/status.h"
}

namespace
{

constexpr size_t MEMORY_BYTES = size_t{32} << 30, TILE_BYTES = 4 * CARD_TILE;
constexpr uint32_t N_CORES = 3;

struct transfer {
    void *to;
    const void *from;
    size_t bytes;
};

void require(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "a kernel broke a rule: %s\n", rule);
    abort();
}

} // namespace

struct tt_card {
    uint8_t *dram;
    bool is_running;
    uint32_t core, n_served;
    request job;
    std::vector<transfer> reads, writes;
    words registers[SLOT_COUNT * TILE_VECTORS];
    alignas(CARD_LINE) uint8_t l1[CARD_WORKSPACE_TILES * TILE_BYTES]; /* the cores share it */
};

static thread_local tt_card *running;

uint32_t core_index()
{
    return running->core;
}

uint32_t core_count()
{
    return N_CORES;
}

uint8_t *workspace()
{
    return running->l1;
}

words &unit_register(uint32_t vector)
{
    require(vector < SLOT_COUNT * TILE_VECTORS, "a vector is in a slot");
    return running->registers[vector];
}

static uint8_t *in_dram(const tt_card *card, card_address address, size_t bytes)
{
    require(address < MEMORY_BYTES && address % CARD_STRIPE + bytes <= CARD_STRIPE,
            "a copy stays in one stripe");
    return card->dram + address;
}

static uint8_t *other_end(const void *local, card_address address, uint32_t bytes)
{
    const size_t offset = (uintptr_t)local - (uintptr_t)running->l1;
    require(offset < sizeof running->l1 && bytes <= sizeof running->l1 - offset,
            "a copy stays in the workspace");
    require(bytes > 0 && offset % CARD_LINE == address % CARD_LINE, "a copy keeps its offset");
    return in_dram(running, address, bytes);
}

void start_read(void *to, card_address from, uint32_t bytes)
{
    running->reads.push_back({to, other_end(to, from, bytes), bytes});
    memset(to, 0xff, bytes);
}

void start_write(card_address to, const void *from, uint32_t bytes)
{
    running->writes.push_back({other_end(from, to, bytes), from, bytes});
}

static void land(std::vector<transfer> &transfers)
{
    for (const transfer &copy : transfers)
        memcpy(copy.to, copy.from, copy.bytes);
    transfers.clear();
}

void await_reads()
{
    land(running->reads);
}

void await_writes()
{
    land(running->writes);
}

request &next_request()
{
    return running->job;
}

static void move_tile(uint32_t slot, bool loads)
{
    require(running->job.tiles[slot] < CARD_WORKSPACE_TILES, "a tile is in the workspace");
    uint8_t *stored = running->l1 + running->job.tiles[slot] * TILE_BYTES;
    words *vectors = running->registers + slot * TILE_VECTORS;
    for (int v = 0; v < TILE_VECTORS; v += 2, stored += 4 * CHUNK) {
        uint32_t chunk[LANES][2];
        if (loads)
            memcpy(chunk, stored, sizeof chunk);
        for (int lane = 0; loads && lane < LANES; lane++) {
            vectors[v][lane] = chunk[lane][0];
            vectors[v + 1][lane] = chunk[lane][1];
        }
        for (int lane = 0; !loads && lane < LANES; lane++) {
            chunk[lane][0] = vectors[v][lane];
            chunk[lane][1] = vectors[v + 1][lane];
        }
        if (!loads)
            memcpy(stored, chunk, sizeof chunk);
    }
}

void run_request()
{
    const request &job = running->job;
    memset(running->registers, 0xff, SLOT_ROWS * TILE_BYTES);
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
        if (job.loaded >> slot & 1)
            move_tile(slot, true);
    run_routine(job);
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
        if (job.stored >> slot & 1)
            move_tile(slot, false);
}

weir_status card_open(tt_card **out, card_facts *facts, int ordinal, weir_error *why)
{
    if (ordinal != 0)
        return status_fail(why, WEIR_UNSUPPORTED, "there is no card %d", ordinal);
    void *dram = mmap(nullptr, MEMORY_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (dram == MAP_FAILED)
        return status_no_memory(why, "the stand-in for a card");
    *out = new tt_card{};
    (*out)->dram = (uint8_t *)dram;
    memset(dram, 0xff, AT_HEAP);
    memset((*out)->l1, 0xff, sizeof(*out)->l1);
    *facts = {"a stand-in for a Tenstorrent card", MEMORY_BYTES, N_CORES, false};
    return WEIR_OK;
}

weir_status card_start(tt_card *card, weir_error *)
{
    card->is_running = true;
    return WEIR_OK;
}

void card_close(tt_card *card, bool has_stopped)
{
    require(!has_stopped || !card->is_running, "the cores stop before the card is closed");
    munmap(card->dram, MEMORY_BYTES);
    delete card;
}

weir_status card_write(tt_card *card, card_address to, const void *from, size_t bytes,
                       weir_error *why)
{
    require((to | bytes) % 4 == 0, "the host writes whole words");
    if (to >= AT_RING && to < AT_HEAP && getenv("TENSIX_FAULT"))
        return status_fail(why, WEIR_IO, "a fault was injected");
    memcpy(in_dram(card, to, bytes), from, bytes);
    return WEIR_OK;
}

static void serve_one(tt_card *card)
{
    running = card;
    card->n_served++;
    for (card->core = N_CORES; card->core-- > 0;)
        card->is_running = serve_command(card->n_served);
    require(card->reads.empty() && card->writes.empty(), "a command waits for its copies");
}

weir_status card_read(tt_card *card, void *to, card_address from, size_t bytes, weir_error *)
{
    require((from | bytes) % 4 == 0, "the host reads whole words");
    if (from == AT_STATUS && card->is_running &&
        memcmp(card->dram + AT_SUBMITTED, &card->n_served, sizeof card->n_served) != 0)
        serve_one(card);
    memcpy(to, in_dram(card, from, bytes), bytes);
    return WEIR_OK;
}
