"""Whole models on a device that rounds in its own way, and lacks some blocks and formats."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from model_files import MODELS, copy_model, read_safetensors, write_safetensors

from model import colibri

DEVICE = ("--device", os.environ.get("WEIR_TEST_TENSTORRENT", "tensix"))
EXACT = ("--device", "cpu", "--precision", "f32")
SMALL = ("--context", 64, "--chunk", 4, "--draft", "off")
FAMILIES = ["kolibri-moe", "kolibri-moe-fp8", "qwen35", "qwen35-moe"]


def prompt(n_tokens):
    return json.dumps(json.loads((MODELS / "kolibri-moe" / "ids.json").read_text())[:n_tokens])


@pytest.fixture
def greedy(weir_json):
    def run(model, *options, n_tokens=6):
        command = ("run", model, "--ids", "-", "-n", 5, "--temperature", 0, "--ignore-eos")
        return weir_json(*command, *options, stdin=prompt(n_tokens))

    return run


@pytest.fixture
def logits(weir, tmp_path):
    def run(model, *options, n_tokens=12):
        path = tmp_path / "logits.npy"
        weir("score", model, "--ids", "-", "--logits", path, *options, stdin=prompt(n_tokens))
        return np.load(path)

    return run


@pytest.fixture
def plan(weir_json):
    return lambda model, *options: weir_json("plan", model, *DEVICE, *options)["device"]


@pytest.fixture
def check(weir_json):
    def run(model, *options, status=0):
        command = ("check", model, "--ids", model / "ids.json", *DEVICE, *options)
        result = weir_json(*command, status=status, timeout=3600)
        assert result["ok"] == (status == 0)
        (arm,) = result["arms"]
        return arm

    return run


def relative_rms(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2) / np.mean(expected**2))


@pytest.mark.parametrize("model", FAMILIES)
def test_greedy_decode_gives_the_tokens_of_the_cpu(greedy, model):
    assert greedy(MODELS / model, *DEVICE)["ids"] == greedy(MODELS / model, *EXACT)["ids"]


def test_drafts_by_the_mtp_head_change_no_token(greedy):
    model = MODELS / "qwen35-moe-mtp"
    drafted = greedy(model, *DEVICE, "--draft", "mtp")
    assert drafted["drafted"] > 0
    assert drafted["ids"] == greedy(model, *DEVICE, "--draft", "off")["ids"]


# ---- Widening ----


def floats_of(dtype, shape, data):
    if dtype == "BF16":
        data = (np.frombuffer(data, "<u2").astype("<u4") << 16).tobytes()
    return np.frombuffer(data, "<f4").reshape(shape)


def bf16_of(values):
    bits = values.view(np.uint32)
    return (
        "BF16",
        list(values.shape),
        ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes(),
    )


def test_fp8_is_rounded_once_and_a_router_not_at_all(logits, plan, tmp_path):
    model = copy_model("kolibri-moe-fp8", tmp_path)
    tensors, rng = read_safetensors(model / "model.safetensors"), np.random.default_rng(0)
    for name in [name for name in tensors if name.endswith("mlp.gate.weight")]:
        shape = tensors[name][1]
        codes = rng.integers(0x30, 0x48, shape) | rng.integers(2, size=shape) << 7
        tensors[name] = "F8_E4M3", shape, codes.astype(np.uint8).tobytes()
        tensors[f"{name}_scale_inv"] = colibri.floats(rng.uniform(0.02, 0.05, (1, 2)))
    write_safetensors(model / "model.safetensors", tensors)
    widened, found = plan(model)["widened_matrices"], logits(model, *DEVICE)

    dense = [n for n, t in tensors.items() if t[0] == "F8_E4M3" and ".experts." not in n]
    for name in dense:
        _, (rows, columns), data = tensors[name]
        scales = floats_of(*tensors.pop(f"{name}_scale_inv")).repeat(64, 0).repeat(128, 1)
        codes = np.frombuffer(data, np.uint8).reshape(rows, columns)
        values = colibri.e4m3(codes).astype(np.float32) * scales[:rows, :columns]
        tensors[name] = colibri.floats(values) if "mlp.gate." in name else bf16_of(values)
    write_safetensors(model / "model.safetensors", tensors)
    assert (widened, plan(model)["widened_matrices"]) == (len(dense), 0)
    assert found.tobytes() == logits(model, *DEVICE).tobytes()


@pytest.mark.parametrize("fmt", [4, 6, 8], ids=colibri.STAMPS.get)
def test_scales_and_rotations_are_folded_in(logits, tmp_path, fmt):
    """The device has only the head, which is loaded in several pieces."""
    config = colibri.glm_config(hidden_size=768)
    weights = colibri.draw_glm(config, experts=1, others=1)
    head = colibri.Matrix.draw(np.random.default_rng(1), fmt, config["vocab_size"], 768)
    tensors = colibri.stored(weights | {"lm_head.weight": head})
    model = colibri.write_container(tmp_path / "model", config, tensors)
    found = logits(model, *DEVICE, "--precision", "f32", n_tokens=4)
    assert 1e-4 < relative_rms(found, logits(model, *EXACT, n_tokens=4)) < 3e-3


# ---- What the device lacks ----


def test_latent_layers_stay_on_the_cpu(weir, plan, greedy):
    model = MODELS / "glm-moe"
    placed = plan(model)
    assert placed["layers"] == 0 < placed["lacked_layers"]
    assert "since the device lacks latent attention" in weir("plan", model, *DEVICE).stdout
    assert greedy(model, *DEVICE)["ids"] == greedy(model, "--device", "cpu")["ids"]


def test_experts_with_no_kernel_run_on_the_cpu(weir, plan, logits):
    model = MODELS / "quantised-low-bit-moe" / "gguf"
    placed = plan(model)
    assert placed["layers"] == placed["cpu_expert_layers"] == placed["lacked_expert_layers"] == 2
    assert placed["empty_context"]["expert_bytes"] == placed["most_sent_bytes_per_token"] == 0
    assert "the routed experts of 2 layers" in weir("plan", model, *DEVICE).stdout
    found = logits(model, *DEVICE, "--precision", "f32")
    assert relative_rms(found, logits(model, *EXACT)) < 2e-2


@pytest.mark.parametrize(
    ("model", "option", "value"),
    [
        ("qwen35", "--kv-format", "q8_0"),
        ("qwen35", "--resident-format", "q8_0"),
        ("glm-moe", "--draft", "mtp"),
    ],
)
def test_an_option_that_it_cannot_honour_is_refused(weir, model, option, value):
    error = weir("plan", MODELS / model, *DEVICE, option, value, status=1).stderr
    assert option in error
    assert "--device cpu" in error


# ---- Experts ----


@pytest.fixture
def with_slots(weir_json, plan):
    """Gives the options that leave the device slots for a share of the experts."""

    def options(model, share, base=SMALL):
        routed = weir_json("plan", model, "--device", "cpu", "--no-probe")["routed_bytes"]
        ceiling = 1 << 30
        for _ in range(3):  # scratch shrinks with the ceiling
            placed = plan(model, *base, "--device-memory", ceiling)
            others = sum(placed["full_context"].values()) - placed["full_context"]["expert_bytes"]
            ceiling = placed["resident_bytes"] + others + int(share * routed)
        return (*base, "--device-memory", ceiling)

    return options


def test_no_logit_depends_on_what_the_slots_hold(with_slots, plan, logits, greedy):
    model = MODELS / "kolibri-moe"
    tight = with_slots(model, 0.92)
    placed = plan(model, *tight)
    assert (placed["layers"], placed["cpu_expert_layers"]) == (3, 0)
    assert greedy(model, *DEVICE, *tight)["device_hit_rate"] < 1
    expected = logits(model, *DEVICE).tobytes()
    assert logits(model, *DEVICE, *tight).tobytes() == expected
    assert logits(model, *DEVICE, *tight, "--chunk", 1, "--expert-cache", 0).tobytes() == expected


def test_experts_that_would_mostly_miss_run_on_the_cpu(weir_json, with_slots, plan, logits):
    model = MODELS / "kolibri-moe"
    tight = with_slots(model, 0.35, (*SMALL, "--precision", "f32"))
    placed = plan(model, *tight)
    assert (placed["cpu_expert_layers"], placed["lacked_expert_layers"]) == (2, 0)
    per_token = weir_json("plan", model, "--device", "cpu", "--no-probe")["routed_bytes_per_token"]
    assert placed["most_sent_bytes_per_token"] == per_token // 3
    found = logits(model, *DEVICE, *tight)
    assert relative_rms(found, logits(model, *EXACT)) < 1e-4
    assert logits(model, *DEVICE, *tight, "--expert-cache", 0).tobytes() == found.tobytes()


def test_a_long_pass_keeps_the_experts_on_the_cpu(weir_json):
    """A device with the CPU's bits takes every expert of a pass of over 512 rows."""
    command = ("score", MODELS / "quantised-low-bit-moe" / "gguf", "--ids", "-", *DEVICE)
    ids = json.dumps([i * i % 251 for i in range(520)])
    whole, chunked = (weir_json(*command, "--chunk", n, stdin=ids) for n in (520, 64))
    assert whole["logits_hash"] == chunked["logits_hash"]


def test_saved_prompts_are_kept_apart_by_placement(greedy, with_slots):
    model = MODELS / "kolibri-moe"
    placements = [EXACT, (*DEVICE, "--precision", "f32")]
    placements.append((*placements[1], *with_slots(model, 0.35, (*SMALL, "--context", 80))))
    for is_cached in (False, True):
        for options in placements:
            result = greedy(model, *options, n_tokens=70)
            assert (result["cached_tokens"] > 0) == is_cached


# ---- The check ----


@pytest.mark.parametrize("model", FAMILIES)
def test_the_check_passes(check, model):
    arm = check(MODELS / model)
    assert arm["positions"] == 145
    assert arm["argmax_flips"] == arm["excused_flips"] < 5
    if "moe" in model:
        assert arm["router_choices"] >= 4 * 145
        assert arm["router_agreement"] > 0.99
    else:
        assert arm["router_agreement"] is None


def test_the_check_can_fail(check):
    arm = check(MODELS / "kolibri-moe", "--inject-fault", status=1)
    assert arm["argmax_flips"] > arm["excused_flips"] > 0
    assert arm["router_agreement"] < 0.9


def test_a_changed_router_choice_is_not_blamed_on_the_device(weir):
    """On the default prompt, this fixture's BF16 weights tip a close choice."""
    command = ("check", MODELS / "kolibri-moe-fp8", "--device", "tensix")
    assert "rounding alone can cause" in weir(*command, status=1).stderr
    command = ("check", MODELS / "kolibri-moe", "--device", "tensix", "--tolerance", 1e-9)
    assert "strays too far" in weir(*command, status=1).stderr


def test_a_tolerance_also_bounds_the_gap(check):
    arm = check(MODELS / "kolibri-moe-fp8", "--tolerance", 1e-4, status=1)
    assert arm["argmax_flips"] == arm["excused_flips"]


# ---- Names ----


def test_a_plug_in_is_needed_and_is_never_chosen_unasked(build, tmp_path):
    program = shutil.copy(build / "weir", tmp_path)

    def plan(*options):
        command = [program, "plan", MODELS / "qwen35", "--json", "--no-probe", *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert "build Weir with the Metalium SDK" in plan("--device", "tenstorrent").stderr
    shutil.copy(build / "libweir-tensix.so", tmp_path / "libweir-tenstorrent.so")
    assert json.loads(plan("--device", "tenstorrent").stdout)["device"]["own_rounding"]
    assert json.loads(plan().stdout)["device"] is None
    assert "'tenstorrent:9' cannot be used" in plan("--device", "tenstorrent:9").stderr


def test_an_npu_is_refused_by_name(weir):
    error = weir("plan", MODELS / "qwen35", "--device", "npu", status=1).stderr
    assert "no back end for AMD's XDNA" in error


def test_q4nx_is_refused_by_name(weir, tmp_path):
    model = copy_model("qwen35", tmp_path)
    weights = (model / "model.safetensors").rename(model / "model.q4nx")
    for path in (model, weights):
        assert "model.q4nx: Q4NX is" in weir("run", path, "Hello", status=1).stderr
