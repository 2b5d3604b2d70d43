"""`weir plan` on a model that is not downloaded."""

import signal
import subprocess
import threading
import time

import pytest
from hub.mock_hub import Fault, is_large

OPTIONS = ("--memory", "1G", "--threads", 1, "--no-probe")


def settled(plan):
    """Leaves out what depends on the process's own size."""
    del plan["minimum_memory_bytes"]
    for division in ("empty_context", "full_context"):
        del plan[division]["process_bytes"]
    return plan


@pytest.mark.parametrize(
    "folder", ["kolibri-moe-fp8", "qwen3-moe", "qwen3-moe/gguf", "llama3-rope/gguf"]
)
def test_plans_from_headers_alone(weir_json, hub, cache, pull, model_files, folder):
    files = model_files(folder)
    hub.publish("acme/model", files)
    plan = weir_json("plan", "acme/model", *OPTIONS)

    weights = sum(len(data) for name, data in files.items() if is_large(name))
    assert 0 < sum(n for name, n in hub.served.items() if is_large(name)) < weights / 4
    assert plan.pop("download_bytes") >= weights and list(cache.iterdir()) == []

    pull("acme/model")
    hub.requests.clear()
    assert settled(weir_json("plan", "acme/model", *OPTIONS)) == settled(plan)
    assert hub.requests == []


def test_a_quant_is_timed_and_sized(weir, hub, cache, model_files):
    data = model_files("quantised-moe/gguf")["model.gguf"]
    hub.publish("acme/model", {"small/m-Q4_K_M.gguf": data, "m-Q8_0.gguf": b"other"})
    text = weir("plan", "acme/model:Q4_K_M", "--expert-cache", 0, "--context", 4).stdout
    assert "not downloaded" in text and "tokens/s" in text
    assert hub.fetched() == ["small/m-Q4_K_M.gguf"] and list(cache.iterdir()) == []


def test_cached_files_are_used_and_left(weir, hub, model_files):
    hub.publish("acme/model", model_files("llama"))
    tokenize = ("tokenize", "acme/model", "--file", "-")
    weir(*tokenize, stdin="a")
    hub.requests.clear()
    weir("plan", "acme/model", *OPTIONS)
    weir(*tokenize, stdin="a")
    assert hub.fetched() == ["model.safetensors"]
    assert "acme" not in weir("list").stdout


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_cut_or_ignored_range_is_survived(weir, hub, model_files, honours_range):
    hub.publish("acme/model", model_files("llama3-rope/gguf"))
    hub.honours_range = honours_range
    hub.faults["model.gguf"] = [Fault(cut_after=100)]
    weir("plan", "acme/model", *OPTIONS)
    assert hub.ranges("model.gguf")[1].startswith("bytes=100-")


@pytest.mark.parametrize(
    ("name", "data"),
    [("model.gguf", b"GGUF\3\0\0\0" + b"\xff" * 99), ("model.safetensors", b"\xff" * 99)],
)
def test_a_damaged_header_is_named(fails, hub, cache, name, data):
    hub.publish("acme/model", {name: data, "config.json": b"{}"})
    error = fails("plan", "acme/model")
    assert f"acme/model/{name}" in error and str(cache) not in error
    assert list(cache.iterdir()) == []


def test_offline_says_what_is_missing(fails, files):
    assert "HF_HUB_OFFLINE" in fails("plan", "acme/model", env={"HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_plan_leaves_nothing(build, weir, hub, cache, model_files, ending):
    hub.publish("acme/model", model_files("llama"))
    release = threading.Event()
    hub.faults["model.safetensors"] = [Fault(cut_after=100, hold=release)]
    with subprocess.Popen([build / "weir", "plan", "acme/model"], stdout=subprocess.PIPE) as plan:
        while not hub.ranges("model.safetensors") and plan.poll() is None:
            time.sleep(0.005)
        assert list(cache.rglob("model.safetensors")) and "acme" not in weir("list").stdout
        plan.send_signal(ending)
        plan.communicate()  # the output stays open until the folder is gone
    release.set()
    assert plan.returncode == -ending and list(cache.iterdir()) == []
