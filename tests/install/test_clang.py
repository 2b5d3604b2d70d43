"""Clang's build, with the POSIX fallbacks, gives the same bits. `make test-clang` runs this."""

import json
import os
import shlex
from pathlib import Path

import pytest
from install.interface import ROOT, output_of
from model.logits import assert_exact
from model_files import MODELS, all_models

if "WEIR_CLANG_BUILD" not in os.environ:
    pytest.skip("needs the build of `make test-clang`", allow_module_level=True)

BUILD = Path(os.environ["WEIR_CLANG_BUILD"]).resolve()


def other_json(*arguments):
    return json.loads(output_of(BUILD / "weir", *arguments, "--json"))


def with_ids(model):
    return MODELS / model, "--ids", MODELS / model.split("/")[0] / "ids.json"


TIERS = [tier["name"] for tier in other_json("--version")["cpu_tiers"] if not tier["unusable"]]


def unbuilt_sources():
    """The compile commands of the tests and benchmarks, once for each file."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    built = ("weir_objects.dir", "weir_program.dir", "/kernels_")
    return {
        str(Path(entry["file"]).relative_to(ROOT)): entry
        for entry in entries
        if not any(name in entry["command"] for name in built)
        and not Path(entry["file"]).is_relative_to(BUILD)
    }


@pytest.mark.parametrize("entry", unbuilt_sources().values(), ids=unbuilt_sources())
def test_the_rest_compiles_without_warnings(entry):
    """Clang's warnings come from its front end, which takes a small part of a build's time."""
    output_of(*shlex.split(entry["command"]), "-fsyntax-only", "-Werror", cwd=entry["directory"])


@pytest.mark.parametrize("precision", ["fast", "f32"])
@pytest.mark.parametrize("model", all_models())
def test_every_fixture_has_the_same_logits_on_every_tier(weir_json, model, precision):
    score = ("score", *with_ids(model), "--precision", precision, "--threads", 1)
    hashes = {tier: other_json(*score, "--cpu-tier", tier)["logits_hash"] for tier in TIERS}
    assert hashes == dict.fromkeys(TIERS, weir_json(*score)["logits_hash"])


@pytest.mark.parametrize("model", ["quantised-moe/gguf", "glm-moe-fp8", "qwen35-moe"])
def test_every_path_has_the_same_bits(model):
    assert "empty-expert-cache" in assert_exact(other_json("check", *with_ids(model)))


def test_a_seed_draws_the_same_tokens(weir_json):
    run = ("run", *with_ids("qwen3-moe"), "-n", 24, "--ignore-eos", "--temperature", 1, "--seed", 7)
    assert other_json(*run, "--no-cache")["ids"] == weir_json(*run)["ids"]


@pytest.mark.parametrize("program", ["test_team", "test_topology"])
def test_program(program):
    assert "OK ]" in output_of(BUILD / "tests" / program)


def test_the_fallbacks_ask_nothing_of_linux():
    program = (BUILD / "weir").read_bytes()
    for name in [b"/proc/", b"/sys/", b"io_uring_", b"eventfd", b"malloc_trim"]:
        assert name not in program


def test_the_fallbacks_plan_within_half_the_memory_and_find_plugins():
    plan = other_json("plan", MODELS / "qwen3-moe", "--no-probe", "--device", "tensix")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert memory / 3 < plan["memory_bytes"] < memory / 2 + plan["empty_context"]["process_bytes"]
    assert plan["device"]["own_rounding"]
