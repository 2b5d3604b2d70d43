"""Choosing a device, its ceiling and its failures, through the program and the emulated card."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODELS = Path(__file__).parents[1] / "fixtures" / "models"
ROUTED = MODELS / "qwen3-moe"
EMULATED = ("--device", "emulated")
NO_CARD = {"CUDA_VISIBLE_DEVICES": ""}


def greedy(count):
    return ("run", ROUTED, "--raw", "ab", "-n", count, "--temperature", 0, "--ignore-eos")


@pytest.fixture
def counted(weir_json, tmp_path):
    """Runs on the emulated card, and returns the result and what the card counted."""

    def run(*arguments):
        path = tmp_path / "counts.json"
        result = weir_json(*arguments, *EMULATED, env={"WEIR_EMULATED_COUNTS": str(path)})
        return result, json.loads(path.read_text())

    return run


@pytest.fixture
def with_a_card(build, tmp_path):
    """Runs a copy of the program that finds the emulation where the CUDA plug-in would be."""
    folder = tmp_path / "installed here"
    folder.mkdir()
    shutil.copy(build / "weir", folder)
    shutil.copy(build / "libweir-emulated.so", folder / "libweir-cuda.so")
    (tmp_path / "link").symlink_to(folder / "weir")

    def run(*arguments, **settings):
        command = [tmp_path / "link", *map(str, arguments), "--json"]
        env = {**os.environ, **settings}
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    run.plugin = folder / "libweir-cuda.so"
    return run


def test_without_a_card_auto_takes_the_cpu_in_silence(weir):
    done = weir("plan", ROUTED, "--no-probe", "--json", env=NO_CARD)
    assert json.loads(done.stdout)["device"] is None
    assert done.stderr == ""


def test_without_a_card_a_ceiling_for_it_gets_a_warning(weir):
    done = weir("plan", ROUTED, "--no-probe", "--json", "--device-memory", "8G", env=NO_CARD)
    assert json.loads(done.stdout)["device"] is None
    assert re.search("the GPU is not used: .*(driver|device|plug-in)", done.stderr)


def test_without_a_card_cuda_fails_with_the_reason(weir):
    error = weir(*greedy(1), "--device", "cuda", env=NO_CARD, status=1).stderr
    assert re.search(r"'cuda' cannot be used: .*(driver|device|plug-in).*--device cpu", error)


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:x", "cuda:-1", "../emulated", ""])
def test_a_device_that_does_not_exist_is_named(weir, name):
    assert f"no device '{name}'" in weir(*greedy(1), "--device", name, status=1).stderr


def test_auto_takes_a_card_for_a_bf16_model(with_a_card):
    plan, warnings = with_a_card("plan", ROUTED, "--no-probe")
    assert plan["formats"][0]["name"] == "BF16"
    assert plan["device"]["layers"] == plan["layers"]
    assert plan["device"]["resident_bytes"] == plan["resident_bytes"]
    assert plan["device"]["empty_context"]["expert_bytes"] == plan["routed_bytes"]
    assert plan["empty_context"]["expert_bytes"] == 0
    assert not plan["streams_experts"]
    assert warnings == ""
    assert with_a_card(*greedy(3))[0]["device_hit_rate"] == 1


def test_auto_says_why_it_leaves_a_card(with_a_card):
    result, warnings = with_a_card(*greedy(3), "--device-memory", "64K")
    assert result["device_hit_rate"] == 0
    assert re.search("the GPU is not used: .*--device-memory", warnings)
    with_a_card.plugin.write_text("not a shared object")
    assert re.search("the GPU is not used: .*libweir-cuda.so", with_a_card(*greedy(3))[1])


@pytest.mark.parametrize(
    "model", ["qwen35-moe", "glm-moe-fp8", "glm-moe/gguf", "quantised-low-bit-moe/gguf"]
)
@pytest.mark.parametrize("precision", ["fast", "f32", "native"])
def test_a_sound_card_passes_its_trial(with_a_card, model, precision):
    bench = ("bench", MODELS / model, "-p", 0, "-n", 1, "--repeat", 1, "--precision", precision)
    result, warnings = with_a_card(*bench)
    assert (result["device"], warnings) == ("Emulated card", "")


@pytest.mark.parametrize(
    ("model", "kernels", "named"),
    [
        ("qwen3-moe", "kernels/rows.cu", "norms"),
        ("qwen3-moe", "route.cu", "routing"),
        ("qwen3-moe", "float_few.cu", "product over BF16"),
        ("qwen3-moe", "float_many.cu", "product over BF16"),
        ("qwen3-moe", "attention_rows.cu", "attention"),
        ("qwen3-moe", "attention_tiles.cu", "attention"),
        ("quantised-moe/gguf", "integer_few.cu", "product over Q"),
        ("quantised-moe/gguf", "integer_many.cu", "product over Q"),
        ("qwen35-moe", "deltanet_step.cu", "DeltaNet"),
        ("qwen35-moe", "deltanet_rows.cu", "DeltaNet"),
        ("glm-moe", "heads.cu", "each head"),
        ("glm-moe", "latent_attend.cu", "latent attention"),
    ],
)
def test_auto_declines_a_card_whose_bits_differ(with_a_card, model, kernels, named):
    bench = ("bench", MODELS / model, "-p", 0, "-n", 1, "--repeat", 1)
    result, warnings = with_a_card(*bench, WEIR_EMULATED_MISROUND=kernels)
    assert result["device"] == "cpu"
    assert re.search(f"the GPU is not used: its bits differ from the CPU's in .*{named}", warnings)


def test_the_trial_takes_quantised_pages(with_a_card):
    bench = ("bench", MODELS / "qwen3", "-p", 0, "-n", 1, "--repeat", 1, "--kv-format", "q8_0")
    result, warnings = with_a_card(*bench)
    assert (result["device"], warnings) == ("Emulated card", "")
    assert "in attention" in with_a_card(*bench, WEIR_EMULATED_MISROUND="store_keys<int8_t>")[1]


def test_decode_replays_graphs(counted):
    few, many = (counted(*greedy(count))[1] for count in (6, 16))
    assert many["replays"] >= few["replays"] + 10


def test_the_least_ceiling_is_named_and_holds(weir, weir_json, counted):
    error = weir(*greedy(4), *EMULATED, "--device-memory", "1K", status=1).stderr
    least = int(re.search(r"--device-memory (\d+)M", error)[1])
    result, counts = counted(*greedy(4), "--device-memory", f"{least}M")
    assert result["ids"] == weir_json(*greedy(4), "--device", "cpu")["ids"]
    assert counts["peak_bytes"] <= least << 20


@pytest.mark.parametrize("kib", [500, 700, 900])
def test_a_full_context_stays_under_the_ceiling(weir_json, counted, tmp_path, kib):
    ids = tmp_path / "ids.json"
    ids.write_text(json.dumps([i * 37 % 301 for i in range(200)]))
    score = ("score", ROUTED, "--ids", ids, "--context", 200, "--chunk", 32)
    result, counts = counted(*score, "--device-memory", f"{kib}K")
    assert result["logits_hash"] == weir_json(*score, "--device", "cpu")["logits_hash"]
    assert kib << 9 < counts["peak_bytes"] <= kib << 10
    assert counts["leaked_bytes"] == counts["leaked_pins"] == 0


def test_experts_that_give_way_to_the_context_are_not_read_again(weir_json):
    flags = (*EMULATED, "--context", 200, "--chunk", 32, "--device-memory", "700K", "--no-cache")
    device = weir_json("plan", ROUTED, *flags, "--no-probe")["device"]
    assert device["full_context"]["expert_bytes"] < device["empty_context"]["expert_bytes"]
    result = weir_json("bench", ROUTED, *flags, "-p", 0, "-n", 200, "--repeat", 1)
    assert 0 < result["device_hit_rate"] < 1
    assert result["disk_bytes_per_token"] == 0


def test_ram_keeps_no_slot_for_experts_that_only_an_unusual_context_displaces(weir_json, tmp_path):
    model = shutil.copytree(ROUTED, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 1 << 20}))
    plan = weir_json("plan", model, *EMULATED, "--device-memory", "48M", "--no-probe")
    assert plan["device"]["full_context"]["expert_bytes"] < plan["routed_bytes"]
    assert plan["empty_context"]["expert_bytes"] == 0


def test_the_plan_shows_the_placement(weir, weir_json):
    plan = ("plan", ROUTED, *EMULATED, "--context", 200, "--chunk", 32, "--device-memory", "700K")
    text = weir(*plan).stdout
    assert "Emulated card: a ceiling of 700.0 KiB; it runs the head and 2 of 2 layers" in text
    assert re.search(r"Slots hold [\d.]+% of the experts, falling", text)
    figures = weir_json(*plan)
    device = figures["device"]
    assert 0 < device["full_context"]["expert_bytes"] < figures["routed_bytes"]
    assert device["resident_bytes"] + sum(device["full_context"].values()) == 700 << 10
    assert figures["expected_decode_tok_s"] > 0


def test_each_failed_allocation_is_reported_or_survived(weir, weir_json, counted):
    expected, counts = counted(*greedy(2))
    refused = 0
    for nth in range(1, counts["allocations"] + 1):
        failing = {"WEIR_EMULATED_FAIL_ALLOCATION": str(nth)}
        done = weir(*greedy(2), *EMULATED, "--json", env=failing, status=(0, 1))
        if done.returncode:
            assert "the device is out of memory" in done.stderr
            refused += 1
        else:
            assert json.loads(done.stdout)["ids"] == expected["ids"]
    assert 0 < refused < counts["allocations"]


@pytest.mark.parametrize("ceiling", ["64M", "700K"])
def test_a_lost_card_gives_a_clean_error(weir, counted, ceiling):
    run = (*greedy(5), "--context", 200, "--chunk", 32, "--device-memory", ceiling, "--no-cache")
    launches = counted(*run)[1]["launches"]
    for nth in (1, launches // 3, launches // 2, launches * 3 // 4):
        failing = {"WEIR_EMULATED_FAIL_LAUNCH": str(nth)}
        error = weir(*run, *EMULATED, env=failing, status=1).stderr
        assert re.search(r"the GPU \(Emulated card\) failed: .*--device cpu", error)


def test_the_check_notices_a_card_that_rounds_wrongly(weir_json):
    check = ("check", ROUTED, "abc def ghi", *EMULATED)
    arms = {arm["name"]: arm for arm in weir_json(*check)["arms"]}
    assert arms["experts-moving"]["differing_logits"] == 0
    arms = weir_json(*check, env={"WEIR_EMULATED_MISROUND": ".cu"}, status=1)["arms"]
    assert {"one-thread", "half-the-layers"} <= {
        arm["name"] for arm in arms if arm.get("differing_logits")
    }


@pytest.mark.parametrize(
    ("architecture", "ceiling", "compared"),
    [
        ("90", "64M", {"odd-chunks"}),
        ("90", "1M", set()),
        ("75", "1M", {"odd-chunks", "one-thread"}),
    ],
)
def test_a_native_check_compares_what_must_agree(weir_json, architecture, ceiling, compared):
    flags = (*EMULATED, "--precision", "native", "--device-memory", ceiling, "--context", 240)
    card = {"WEIR_EMULATED_ARCHITECTURE": architecture}
    arms = weir_json("check", ROUTED, *flags, env=card)["arms"]
    ran = {arm["name"] for arm in arms if not arm.get("skipped")}
    assert ran & {"odd-chunks", "one-thread"} == compared
