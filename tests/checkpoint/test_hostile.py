"""A model's files cannot name other files, keep Weir waiting, or take memory without bound."""

import json
import os
import struct
import subprocess

import gguf
import pytest
from model.sparse import gguf_key, gguf_text
from model_files import MODELS, copy_model, edit_json

MIB = 1 << 20
INDEX = "model.safetensors.index.json"
ARRAY, BYTE = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT8


@pytest.fixture
def refusal(weir):
    return lambda model: weir("run", model, "hi", "-n", 1, status=1, timeout=120).stderr


@pytest.fixture
def peak(build):
    """Runs the program, and gives its messages and its peak resident bytes."""
    if "WEIR_SANITIZE:BOOL=ON" in (build / "CMakeCache.txt").read_text():
        pytest.skip("the sanitizers' own memory would be counted")

    def run(*arguments, status=1):
        command = ["time", "-f", "%M", build / "weir", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=120)
        assert done.returncode == status, done.stderr
        return done.stderr, int(done.stderr.split()[-1]) << 10

    return run


def gguf_header(keys, n_tensors=0):
    return b"GGUF" + struct.pack("<IQQ", 3, n_tensors, len(keys)) + b"".join(keys)


@pytest.mark.parametrize("name", ["../{shard}", "{outside}/{shard}", "up/{shard}", "..", "", 7])
def test_an_index_names_only_files_of_its_folder(tmp_path, refusal, name):
    """The shard that it points to is a good one, so a reader that followed would run."""
    model, shard = copy_model("qwen3-moe", tmp_path), "model-00002-of-00003.safetensors"
    (model / shard).rename(tmp_path / shard)
    (model / "up").symlink_to(tmp_path)
    name = name.format(shard=shard, outside=tmp_path) if isinstance(name, str) else name
    files = json.loads((model / INDEX).read_text())["weight_map"]
    edit_json(model / INDEX, weight_map={k: name if v == shard else v for k, v in files.items()})
    assert ("not a regular file" if name == ".." else "not a file of this folder") in refusal(model)


def test_a_gguf_cannot_choose_its_other_parts(tmp_path, refusal):
    folder = copy_model("qwen3-moe", tmp_path) / "gguf"
    first = (folder / "model-00001-of-00003.gguf").rename(folder / "model.gguf")
    assert "the first of 3 parts; name them" in refusal(first)


@pytest.mark.parametrize("kind", ["pipe", "terminal"])
@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tiktoken.model",
        "chat_template.jinja",
        INDEX,
        "model-00002-of-00003.safetensors",
        "gguf/model-00002-of-00003.gguf",
    ],
)
def test_only_regular_files_are_read(tmp_path, refusal, request, name, kind):
    file = copy_model("qwen3-moe", tmp_path) / name
    file.unlink(missing_ok=True)
    if kind == "pipe":
        os.mkfifo(file)
    else:
        ends = os.openpty()
        request.addfinalizer(lambda: [os.close(end) for end in ends])
        file.symlink_to(os.ttyname(ends[1]))
    assert f"{file}: not a regular file" in refusal(file.parent)


@pytest.mark.parametrize(
    ("start", "item", "count"),
    [("", "0", 9_000_000), ("", "{}", 1_000_000), ('/* " */', "{}", 2_100_000)],
    ids=["numbers", "objects", "after-a-comment"],
)
def test_json_is_measured_before_it_is_parsed(tmp_path, peak, start, item, count):
    text = '{"a":' + start + "[" + f"{item}," * count + "0]}"
    (tmp_path / "config.json").write_text(text)
    message, size = peak("plan", tmp_path)
    assert "config.json: has too many values" in message and size < 100 * MIB


@pytest.mark.parametrize("name", ["config.json", "model.gguf"])
def test_settings_are_read_within_the_ceiling(tmp_path, peak, name):
    """Either file would take more than that once parsed, though it is within the fixed limits."""
    array = struct.pack("<IIQ", ARRAY, BYTE, 1024) + bytes(1024)
    content = {
        "config.json": b'{"a":[' + b"{}," * 500_000 + b"0]}",
        "model.gguf": gguf_header([gguf_text(f"k{i}") + array for i in range(6000)]),
    }
    (tmp_path / name).write_bytes(content[name])
    message, size = peak("plan", tmp_path, "--memory", "256M")
    assert f"{name}; raise --memory" in message and size <= 256 * MIB


def test_the_headers_of_all_parts_are_limited_together(tmp_path, refusal):
    """Each part ends in an array of zeros, and neither is too long by itself."""
    split = [gguf_key("split.count", 2)]
    for number in range(2):
        array = gguf_text("long") + struct.pack("<IIQ", ARRAY, BYTE, [2 * MIB, 255 * MIB][number])
        with (tmp_path / f"m-0000{number + 1}-of-00002.gguf").open("wb") as file:
            file.write(gguf_header([*split, gguf_key("split.no", number), array]))
            file.truncate(300 * MIB)
    assert "m-00002-of-00002.gguf: a model's headers are limited to 256" in refusal(tmp_path)


@pytest.mark.parametrize(
    "header",
    [
        b"GGUF" + struct.pack("<IQQ", 3, 1 << 62, 0),
        b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 62),
        b"GGUF" + struct.pack("<IQQ", 3, 1_000_000, 65_536),
        gguf_header([struct.pack("<Q", 1 << 39)]),
        gguf_header([gguf_text("a") + struct.pack("<IIQ", ARRAY, BYTE, 1 << 39)]),
        gguf_header(
            [gguf_text("a") + struct.pack("<I", ARRAY) + struct.pack("<IQ", ARRAY, 1) * 99]
        ),
        gguf_header([], 1) + gguf_text("t") + struct.pack("<I4Q", 4, *[1 << 32] * 4),
    ],
    ids=["tensors", "keys", "zeros", "key", "array", "nesting", "shape"],
)
def test_huge_counts_in_a_huge_gguf(tmp_path, peak, header):
    with (tmp_path / "model.gguf").open("wb") as file:
        file.write(header)
        file.truncate(1 << 40)
    message, size = peak("plan", tmp_path)
    assert "model.gguf: " in message and size < 40 * MIB


@pytest.mark.parametrize(
    "changes",
    [
        {"num_hidden_layers": 1 << 40},
        {"hidden_size": 1 << 62},
        {"head_dim": 1 << 20},
        {"vocab_size": 1 << 31},
        {"max_position_embeddings": 1 << 40},
        {"num_experts": 1 << 30, "num_local_experts": None},
        {"mlp_only_layers": [99] * 513},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_huge_settings_are_refused_by_name(tmp_path, refusal, changes):
    model = copy_model("qwen3-moe", tmp_path)
    edit_json(model / "config.json", **changes)
    assert f"config.json: {next(iter(changes))} is " in refusal(model)


def test_the_longest_context_and_its_rope_stay_under_the_ceiling(tmp_path, peak):
    model = copy_model("qwen3", tmp_path)
    scaling = {"rope_type": "yarn", "factor": 1e30}
    edit_json(model / "config.json", max_position_embeddings=1 << 24, rope_scaling=scaling)
    assert peak("run", model, "hi", "-n", 2, "--memory", "40M", status=0)[1] <= 40 * MIB


def test_long_settings_are_not_copied_after_the_plan(tmp_path, peak):
    """The cache of prompts hashes them as JSON, in which each of these bytes takes six."""
    data = (MODELS / "qwen3" / "gguf" / "model.gguf").read_bytes()
    entry = gguf_key("x" * 12, "\1" * (6 * MIB))
    assert len(entry) % 32 == 0  # so the tensors stay aligned
    (n_keys,) = struct.unpack_from("<Q", data, 16)
    file = tmp_path / "model.gguf"
    file.write_bytes(data[:16] + struct.pack("<Q", n_keys + 1) + entry + data[24:])
    assert peak("run", file, "hi", "-n", 2, "--memory", "44M", status=0)[1] <= 44 * MIB
