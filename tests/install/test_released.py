"""What has been released stays. The files in released/ list it.

After adding to the interface, run this with WEIR_PIN=1 and commit the new lines. That never removes
a line, since whoever relies on one would break.
"""

import json
import os
import re
from pathlib import Path

from cli import test_plan
from hub.mock_hub import MockHub
from install import interface
from model_files import MODELS, copy_model, read_safetensors, write_safetensors

RELEASED = Path(__file__).parent / "released"
wide_model = test_plan.wide_model


def has_grown(line, present):
    """Whether the line bounds the size of a struct that is now larger."""
    start, is_bound, size = line.partition(" >= ")
    sizes = [int(other.split()[-1]) for other in present if other.startswith(f"{start} >= ")]
    return bool(is_bound and sizes) and sizes[0] > int(size)


def assert_pinned(name, lines):
    file, present = RELEASED / f"{name}.txt", dict.fromkeys(lines)
    pinned = file.read_text().splitlines()
    gone = [line for line in pinned if line not in present and not has_grown(line, present)]
    assert not gone, "released, and now gone or changed:\n" + "\n".join(gone)
    new = [line for line in present if line not in pinned]
    if os.environ.get("WEIR_PIN") == "1":
        file.write_text("".join(f"{line}\n" for line in present))
    else:
        assert not new, "to release these, run this test with WEIR_PIN=1:\n" + "\n".join(new)


def test_the_library_exports_the_headers_functions_and_nothing_else(build):
    listing = interface.output_of("nm", "--dynamic", "--defined-only", build / "libweir.so")
    exported = {line.split()[-1] for line in listing.splitlines()}
    prototypes = [line for line in interface.functions() if not line.startswith("typedef")]
    assert exported == {re.search(r"\b(weir_\w+)\(", line)[1] for line in prototypes}
    assert_pinned("functions", interface.functions())


def test_structs_and_constants(tmp_path):
    assert_pinned("layout", interface.layout(tmp_path))


def test_flags(weir):
    lines = []
    for command in [(), *([name] for name in interface.commands(weir))]:
        start = " ".join(["weir", *command])
        for letter, name, value in interface.options(weir, *command):
            values = value.split("|") if "|" in value else ["VALUE" if value else ""]
            lines += [f"{start} {name} {value}".strip() for value in values]
            lines += [f"{start} {letter} for {name}"] if letter else []
    assert_pinned("flags", lines)


def results_of_local_commands(weir_json, wide_model, tmp_path):
    """Between them, these runs give every key that depends on the model or the options."""
    routed, skipping = MODELS / "qwen3-moe", copy_model("qwen35", tmp_path / "skipping")
    weights = skipping / "model.safetensors"
    unused = {"model.visual.a": ("BF16", [1], b"ab")}
    write_safetensors(weights, read_safetensors(weights) | unused)
    few, many = tmp_path / "few.json", tmp_path / "many.json"
    few.write_text(json.dumps([1, 2, 3, 4]))
    many.write_text(json.dumps(list(range(300))))
    for arguments in [
        ("--version",),
        ("run", routed, "--ids", many, "-n", 2),
        ("cache",),
        ("bench", routed, "-p", 2, "-n", 2, "--repeat", 1),
        ("score", routed, "--ids", few, "--against", routed),
        ("check", routed, "--ids", few, "--draft", "off"),
        ("check", MODELS / "llama", "--ids", few, "--device", "tensix"),
        ("plan", skipping, "--no-probe", "--device", "emulated"),
        ("plan", wide_model, "--memory", "100M", "--context", 4, "--threads", 1),
        ("tokenize", MODELS / "llama", "--file", few),
    ]:
        yield arguments[0], weir_json(*arguments, status=(0, 1) if "tensix" in arguments else 0)


def results_from_a_hub(weir_json, tmp_path):
    hub = MockHub()
    try:
        files = [path for path in (MODELS / "qwen3-moe").iterdir() if path.is_file()]
        hub.publish("acme/model", {path.name: path.read_bytes() for path in files}, revision="v1")
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "no_proxy": "*"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        model = ("acme/model", "--revision", "v1")
        yield "plan", weir_json("plan", *model, "--no-probe", env=env)
        yield "pull", weir_json("pull", *model, env=env)
        yield "list", weir_json("list", env=env)
    finally:
        hub.close()


def test_json_keys(weir, weir_json, wide_model, tmp_path):
    results = [
        *results_of_local_commands(weir_json, wide_model, tmp_path),
        *results_from_a_hub(weir_json, tmp_path),
    ]
    for command in interface.commands(weir):
        if "--json" in [name for _, name, _ in interface.options(weir, command)]:
            assert command in dict(results), f"run {command} here"
    lines = {key for command, result in results for key in interface.keys(result, f"{command} ")}
    assert_pinned("json_keys", sorted(lines))
