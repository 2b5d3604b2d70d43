"""Under qemu, the AArch64 build gives the bits of the native one. `make test-aarch64` runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from model.logits import assert_exact
from model_files import MODELS, all_models

if "WEIR_AARCH64_BUILD" not in os.environ:
    pytest.skip("needs the cross build of `make test-aarch64`", allow_module_level=True)

BUILD = Path(os.environ["WEIR_AARCH64_BUILD"]).resolve()
# The first has the dot products and nothing newer, so a later instruction would trap.
WITH_DOT, WITHOUT_DOT = "neoverse-n1", "cortex-a72"


def emulate(program, *arguments, cpu=WITH_DOT, page=4096, status=0):
    qemu = ["qemu-aarch64", "-L", BUILD / "sysroot", "-cpu", cpu]
    qemu += ["-p", str(page)] if page != 4096 else []
    done = subprocess.run(
        [*qemu, BUILD / program, *map(str, arguments)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def emulated_json(*arguments, **how):
    return json.loads(emulate("weir", *arguments, "--json", **how).stdout)


def with_ids(model):
    return MODELS / model, "--ids", MODELS / model.split("/")[0] / "ids.json"


def test_the_kernels_equal_the_portable_ones():
    assert "OK ] neon" in emulate("tests/test_kernels", "neon").stdout


@pytest.mark.parametrize("program", ["test_ops", "test_latent", "test_recurrence", "test_formats"])
def test_program(program):
    output = emulate(f"tests/{program}").stdout
    assert "OK ]" in output and "SKIPPED" not in output


@pytest.mark.parametrize("precision", ["fast", "f32"])
@pytest.mark.parametrize("model", all_models())
def test_every_fixture_has_the_native_logits(weir_json, model, precision):
    score = ("score", *with_ids(model), "--precision", precision, "--threads", 1)
    assert emulated_json(*score)["logits_hash"] == weir_json(*score)["logits_hash"]


def test_a_long_prompt_over_quantised_keys_has_the_native_logits(weir_json, tmp_path):
    ids = tmp_path / "ids.json"
    ids.write_text(json.dumps([i * i % 301 for i in range(700)]))  # more than one span
    score = ("score", MODELS / "qwen3", "--ids", ids, "--kv-format", "q8_0")
    assert emulated_json(*score)["logits_hash"] == weir_json(*score)["logits_hash"]


@pytest.mark.parametrize("model", ["quantised-moe/gguf", "glm-moe-fp8", "qwen35-moe"])
def test_every_path_has_the_same_bits(model):
    assert "tier-neon" in assert_exact(emulated_json("check", *with_ids(model)))


def test_a_seed_draws_the_native_tokens(weir_json):
    run = ("run", *with_ids("qwen3-moe"), "-n", 24, "--ignore-eos", "--temperature", 1, "--seed", 7)
    assert emulated_json(*run)["ids"] == weir_json(*run)["ids"]


def test_a_core_without_dot_products_runs_the_portable_kernels(weir_json):
    model = with_ids("quantised-dense/gguf")
    arms = {arm["name"]: arm for arm in emulated_json("check", *model, cpu=WITHOUT_DOT)["arms"]}
    assert arms["tier-neon"]["skipped"] == "this CPU lacks it"
    score = ("score", *model, "--cpu-tier", "portable")
    found = emulated_json("score", *model, cpu=WITHOUT_DOT)
    assert found["logits_hash"] == weir_json(*score)["logits_hash"]


@pytest.mark.parametrize("page", [16384, 65536])
def test_a_kernel_with_larger_pages(page):
    assert "OK ] a_block" in emulate("tests/test_base", "a_block_of_a_run_*", page=page).stdout
    assert_exact(emulated_json("check", *with_ids("mixtral/gguf"), page=page))


def test_an_x86_tier_is_refused():
    done = emulate("weir", "score", *with_ids("llama"), "--cpu-tier", "avx2", status=1)
    assert "no avx2 kernels" in done.stderr
