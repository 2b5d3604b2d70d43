/* Every Metalium call that the host makes. WEIR_MESH_DEVICE selects the interface of current
 * releases; without it, this is for the single-device interface of 0.59.
 *
 * The kernels are launched once, with slow dispatch, and all that follows is reads and writes of
 * DRAM. So a card runs just what a simulator does, and an op costs no launch. */
#include "backend/tenstorrent/card.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef WEIR_MESH_DEVICE
#include <tt-metalium/distributed.hpp>
#include <tt-metalium/mesh_device.hpp>
#else
#pragma GCC visibility push(default) /* with plugin.map, so that Metalium's logger is ours */
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#pragma GCC visibility pop
#endif

#include <tt-metalium/allocator.hpp>
#include <tt-metalium/circular_buffer_constants.h>
#include <tt-metalium/device.hpp>
#include <tt-metalium/host_api.hpp>

/* From tt_metal.hpp. In 0.59 it includes a header that the package lacks, and current releases are
 * emptying it; 0.81 still exports the first two. */
namespace tt::tt_metal::detail
{
bool WriteToDeviceDRAMChannel(IDevice *, int channel, uint32_t address, std::vector<uint32_t> &);
bool ReadFromDeviceDRAMChannel(IDevice *, int channel, uint32_t address, uint32_t size,
                               std::vector<uint32_t> &);
#ifndef WEIR_MESH_DEVICE
void LaunchProgram(IDevice *, Program &, bool wait_until_cores_done, bool force_slow_dispatch);
void WaitProgramDone(IDevice *, Program &, bool dump_device_profile_results);
#endif
} // namespace tt::tt_metal::detail

extern "C" {
#include "base/status.h"
extern const char controller_source[], unit_source[];
}

namespace metal = tt::tt_metal;
using metal::CoreCoord, metal::CoreRange;

struct tt_card {
    metal::IDevice *device = nullptr;
    uint32_t n_banks = 0, bank_base = 0;
    std::vector<uint32_t> words; /* of one transfer */
    bool has_started = false;
#ifdef WEIR_MESH_DEVICE
    std::shared_ptr<metal::distributed::MeshDevice> mesh;
    metal::distributed::MeshWorkload workload;
#else
    metal::Program program;
#endif
};

namespace
{

/* ---- Where the two interfaces differ ---- */

#ifdef WEIR_MESH_DEVICE
constexpr const char *INTERFACE = "MeshDevice";
const std::map<std::string, std::string> DEFINES = {{"WEIR_MESH_DEVICE", "1"}};
using metal::UnpackToDestMode;

/* It would log to standard output, and what it throws says as much. TT_LOGGER_FILE=/dev/stderr
 * will not do: it truncates the file that standard error goes to. */
void quieten_logger()
{
    setenv("TT_METAL_LOGGER_LEVEL", "off", false);
}

void open_device(tt_card &card, int ordinal)
{
    card.mesh = metal::distributed::MeshDevice::create_unit_mesh(ordinal);
    card.device = card.mesh->get_devices().front();
}

/* The queue's own reads and writes would wait for the cores to stop; those of a channel do not. */
void launch(tt_card &card, metal::Program program)
{
    card.workload.add_program(metal::distributed::MeshCoordinateRange(card.mesh->shape()),
                              std::move(program));
    metal::distributed::EnqueueMeshWorkload(card.mesh->mesh_command_queue(), card.workload, false);
}

void close_device(tt_card &card)
{
    if (card.has_started)
        metal::distributed::Finish(card.mesh->mesh_command_queue());
    card.mesh->close();
}
#else
constexpr const char *INTERFACE = "single-device";
const std::map<std::string, std::string> DEFINES;

/* It would log to standard output. */
void quieten_logger()
{
    if (getenv("TT_METAL_LOGGER_LEVEL"))
        return; /* Metalium read that as it was loaded */
    const auto sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
    spdlog::set_default_logger(std::make_shared<spdlog::logger>("", sink));
    spdlog::set_level(spdlog::level::err);
}

void open_device(tt_card &card, int ordinal)
{
    card.device = metal::CreateDevice(ordinal);
}

void launch(tt_card &card, metal::Program program)
{
    card.program = std::move(program);
    metal::detail::LaunchProgram(card.device, card.program, false, false);
}

void close_device(tt_card &card)
{
    if (card.has_started)
        metal::detail::WaitProgramDone(card.device, card.program, false);
    metal::CloseDevice(card.device);
}
#endif

/* ---- The program. The numbers and their order are those of tensix.h. ---- */

enum { CB_TO_UNIT = 0, CB_REQUEST = 1, CB_FROM_UNIT = 16, CB_ANSWER = 17 };
constexpr uint32_t TILE_BYTES = 4 * CARD_TILE;

void add_buffers(metal::Program &program, const CoreRange &cores)
{
    constexpr auto f32 = tt::DataFormat::Float32;
    metal::CreateCircularBuffer(
        program, cores,
        metal::CircularBufferConfig(CARD_WORKSPACE_TILES * TILE_BYTES,
                                    {{CB_TO_UNIT, f32}, {CB_FROM_UNIT, f32}})
            .set_page_size(CB_TO_UNIT, TILE_BYTES)
            .set_page_size(CB_FROM_UNIT, TILE_BYTES));
    for (const uint8_t index : {CB_REQUEST, CB_ANSWER})
        metal::CreateCircularBuffer(program, cores,
                                    metal::CircularBufferConfig(TILE_BYTES, {{index, f32}})
                                        .set_page_size(index, TILE_BYTES));
}

metal::Program make_program(const tt_card &card)
{
    const CoreCoord grid = card.device->compute_with_storage_grid_size();
    const CoreRange cores({0, 0}, {grid.x - 1, grid.y - 1});
    metal::Program program = metal::CreateProgram();
    add_buffers(program, cores);
    for (int semaphore = 0; semaphore < 2; semaphore++)
        metal::CreateSemaphore(program, cores, 0);

    metal::ComputeConfig unit;
    unit.fp32_dest_acc_en = unit.dst_full_sync_en = true;
    unit.unpack_to_dest_mode.assign(NUM_CIRCULAR_BUFFERS, UnpackToDestMode::Default);
    unit.unpack_to_dest_mode[CB_TO_UNIT] = UnpackToDestMode::UnpackToDestFp32;
    unit.defines = DEFINES;
    unit.opt_level = metal::KernelBuildOptLevel::O2;
    metal::CreateKernelFromString(program, unit_source, cores, unit);

    metal::DataMovementConfig mover;
    mover.processor = metal::DataMovementProcessor::RISCV_0;
    mover.noc = metal::NOC::NOC_0;
    mover.defines = DEFINES;
    mover.opt_level = metal::KernelBuildOptLevel::O2;
    const auto controller = metal::CreateKernelFromString(program, controller_source, cores, mover);

    const uint32_t n_cores = grid.x * grid.y;
    const auto core_at = [&](uint32_t index) { return CoreCoord(index % grid.x, index / grid.x); };
    for (uint32_t index = 0; index < n_cores; index++) {
        std::vector<uint32_t> arguments = {index, n_cores, card.n_banks, card.bank_base};
        for (const uint32_t neighbour : {(index - 1) / 2, 2 * index + 1, 2 * index + 2}) {
            const CoreCoord at =
                card.device->worker_core_from_logical_core(core_at(neighbour % n_cores));
            arguments.insert(arguments.end(), {(uint32_t)at.x, (uint32_t)at.y});
        }
        metal::SetRuntimeArgs(program, controller, core_at(index), arguments);
    }
    return program;
}

/* ---- The C interface ---- */

/* Metalium has one state for the whole process, and two sets of kernels cannot share a card. */
std::atomic<bool> is_taken;

/* No exception may cross into C. Metalium's messages lie between a source line and a backtrace. */
template <class F> weir_status guarded(weir_status failure, weir_error *why, F run)
{
    try {
        run();
        return WEIR_OK;
    } catch (const std::exception &error) {
        std::string text = error.what();
        text.erase(std::min(text.find("backtrace:"), text.size()));
        if (const size_t at = text.rfind("info:\n"); at != text.npos)
            text.erase(0, at + strlen("info:\n"));
        text.erase(text.find_last_not_of(" .\n") + 1);
        std::replace(text.begin(), text.end(), '\n', ' ');
        return status_fail(why, failure, "Metalium failed: %s", text.c_str());
    } catch (...) {
        return status_fail(why, failure, "Metalium failed, and gave no reason");
    }
}

/* Metalium takes its settings from the environment alone. */
void configure_metalium()
{
    setenv("TT_METAL_SLOW_DISPATCH_MODE", "1", true);
    quieten_logger();
}

bool is_simulated()
{
    return getenv("TT_METAL_SIMULATOR") != nullptr;
}

void describe(tt_card &card, card_facts *facts)
{
    metal::IDevice &device = *card.device;
    if (device.arch() != tt::ARCH::BLACKHOLE)
        throw std::runtime_error("the card is not a Blackhole");
    const size_t reserved = device.allocator()->get_base_allocator_addr(metal::HalMemType::DRAM);
    card.n_banks = device.num_dram_channels();
    card.bank_base = (reserved / CARD_STRIPE + 1) * CARD_STRIPE;
    const size_t n_stripes = (device.dram_size_per_channel() - card.bank_base) / CARD_STRIPE;
    const CoreCoord grid = device.compute_with_storage_grid_size();
    facts->memory_bytes = n_stripes * CARD_STRIPE * card.n_banks;
    facts->n_cores = grid.x * grid.y;
    facts->is_simulated = is_simulated();
    snprintf(facts->name, sizeof facts->name, "Tenstorrent Blackhole%s (%zu cores, %s interface)",
             facts->is_simulated ? " simulator" : "", facts->n_cores, INTERFACE);
}

std::pair<int, uint32_t> in_bank(const tt_card &card, card_address address)
{
    const uint64_t stripe = address / CARD_STRIPE;
    return {stripe % card.n_banks,
            card.bank_base + stripe / card.n_banks * CARD_STRIPE + address % CARD_STRIPE};
}

} // namespace

weir_status card_open(tt_card **out, card_facts *facts, int ordinal, weir_error *why)
{
    if (!is_simulated() && access("/dev/tenstorrent", F_OK) != 0) /* 0.59 would crash */
        return status_fail(why, WEIR_UNSUPPORTED,
                           "there is no /dev/tenstorrent, so no card or no tt-kmd driver");
    if (is_taken.exchange(true))
        return status_fail(why, WEIR_UNSUPPORTED, "another model of this process has the card");
    tt_card *card = nullptr;
    const weir_status status = guarded(WEIR_UNSUPPORTED, why, [&] {
        configure_metalium();
        card = new tt_card;
        open_device(*card, ordinal);
        describe(*card, facts);
    });
    if (status == WEIR_OK)
        *out = card;
    else
        card_close(card, true);
    return status;
}

weir_status card_start(tt_card *card, weir_error *why)
{
    return guarded(WEIR_IO, why, [&] {
        launch(*card, make_program(*card));
        card->has_started = true;
    });
}

void card_close(tt_card *card, bool has_stopped)
{
    if (card && card->has_started && !has_stopped)
        return; /* Metalium would wait for the cores for ever, so the card stays taken */
    if (card && card->device)
        guarded(WEIR_IO, nullptr, [&] { close_device(*card); });
    delete card;
    is_taken = false;
}

weir_status card_write(tt_card *card, card_address to, const void *from, size_t bytes,
                       weir_error *why)
{
    return guarded(WEIR_IO, why, [&] {
        const auto [bank, offset] = in_bank(*card, to);
        card->words.resize(bytes / 4);
        memcpy(card->words.data(), from, bytes);
        metal::detail::WriteToDeviceDRAMChannel(card->device, bank, offset, card->words);
    });
}

/* Metalium puts a barrier on every bank before it reads one. */
weir_status card_read(tt_card *card, void *to, card_address from, size_t bytes, weir_error *why)
{
    return guarded(WEIR_IO, why, [&] {
        const auto [bank, offset] = in_bank(*card, from);
        metal::detail::ReadFromDeviceDRAMChannel(card->device, bank, offset, bytes, card->words);
        memcpy(to, card->words.data(), bytes);
    });
}
