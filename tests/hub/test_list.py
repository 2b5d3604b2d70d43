"""`weir list`."""

import json

import pytest


@pytest.fixture
def listed(weir):
    return lambda: json.loads(weir("list", "--json").stdout)["models"]


def test_empty_cache(weir, listed):
    done = weir("list")
    assert done.stdout == "" and "weir pull" in done.stderr
    assert listed() == []


def test_each_model_has_the_name_that_opens_it(hub, weir, listed, model_files):
    gguf = model_files("llama/gguf")["model.gguf"]
    parts = {f"F32/{name}": data for name, data in model_files("qwen3-moe/gguf").items()}
    hub.publish("acme/sharded", model_files("qwen3-moe"))
    hub.publish("acme/quants", parts | {f"m-{q}.gguf": gguf for q in ("Q4_K_M", "UD-Q4_K_M")})
    hub.publish("acme/plain", {"model.gguf": gguf, "mmproj-F16.gguf": gguf})
    names = ["acme/plain:model", "acme/quants:F32", "acme/quants:Q4_K_M", "acme/quants:UD-Q4_K_M"]
    names.append("acme/sharded")
    pulled = [json.loads(weir("pull", name, "--json").stdout) for name in names]
    hub.requests.clear()
    models = listed()
    assert models == [{key: model[key] for key in ("name", "path", "bytes")} for model in pulled]
    assert models[1]["bytes"] == sum(map(len, parts.values()))
    lines = [line.split() for line in weir("list").stdout.splitlines()]
    assert [line[2:] for line in lines] == [[name] for name in names]
    assert lines[0][:2] == [f"{len(gguf) / 1024:.1f}", "KiB"]
    assert hub.requests == []


def test_what_cannot_run_is_left_out(hub, pull, listed, cache, model_files):
    content = model_files("llama")
    hub.publish("acme/other", content | {"config.json": b'{"model_type": "bert"}'})
    hub.publish("acme/half", model_files("qwen3-moe"))
    pull("acme/other")
    (pull("acme/half") / "model-00002-of-00003.safetensors").resolve().unlink()
    for entry in ("datasets--acme--data", "models--acme--empty", "models--ownerless"):
        (cache / entry).mkdir()
    assert listed() == []


def test_other_revisions(hub, weir, pull, listed, model_files):
    hub.publish("acme/tagged", model_files("llama"), revision="v1")
    commit = hub.publish("acme/pinned", model_files("llama"))
    pull("acme/tagged", "--revision", "v1")
    pull("acme/pinned", "--revision", commit)
    assert [model["revision"] for model in listed()] == [commit, "v1"]
    assert weir("list").stdout.endswith(" acme/tagged --revision v1\n")


def test_what_the_reference_downloaded(hub, reference, listed, model_files):
    gguf = model_files("llama/gguf")["model.gguf"]
    hub.publish("acme/model", model_files("llama"))
    hub.publish("acme/quants", {"sub/m-Q8_0.gguf": gguf, "m-Q4_K_M.gguf": gguf})
    paths = reference(
        '[hf.snapshot_download("acme/model"), hf.hf_hub_download("acme/quants", "sub/m-Q8_0.gguf")]'
    )
    assert {model["name"]: model["path"] for model in listed()} == {
        "acme/model": paths[0],
        "acme/quants:Q8_0": paths[1],
    }
