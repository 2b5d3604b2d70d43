"""Model files as people have them: whole in many forms, or broken in the usual ways."""

import os
import random
import re
import struct

import gguf
import pytest
from model_files import MODELS, copy_model, edit_json, read_safetensors, write_safetensors

IDS = MODELS / "llama" / "ids.json"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5\n"
WEIGHTS = ["model.safetensors", "gguf/model.gguf"]


@pytest.fixture
def logits_hash(weir_json):
    return lambda model: weir_json("score", model, "--ids", IDS)["logits_hash"]


@pytest.fixture
def refused(weir):
    def check(model, *phrases, options=()):
        done = weir("run", model, "hello", "-n", 2, *options, status=1)
        assert done.stdout == ""
        assert len(done.stderr.splitlines()) <= 2
        for phrase in phrases:
            assert phrase in done.stderr

    return check


def test_symlinks_byte_order_marks_and_crlf(tmp_path, logits_hash, weir_json):
    snapshot, blobs = tmp_path / "snap shot é", tmp_path / "blobs"
    snapshot.mkdir()
    blobs.mkdir()
    for number, file in enumerate(p for p in (MODELS / "qwen3-moe").iterdir() if p.is_file()):
        data = file.read_bytes()
        if file.suffix == ".json":
            data = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
        (blobs / str(number)).write_bytes(data)
        (snapshot / file.name).symlink_to(f"../blobs/{number}")
    (snapshot / "._model.safetensors").write_bytes(b"left by macOS")
    assert logits_hash(snapshot) == logits_hash(MODELS / "qwen3-moe")
    replies = [weir_json("run", m, "hi", "-n", 5)["ids"] for m in (snapshot, MODELS / "qwen3-moe")]
    assert replies[0] == replies[1]


def test_any_file_of_a_model_names_it(tmp_path, logits_hash):
    model = copy_model("qwen3-moe", tmp_path)
    files = [*model.glob("gguf/*.gguf"), *model.glob("*.safetensors"), model / "config.json"]
    assert len(files) == 7
    expected = logits_hash(model)
    assert {logits_hash(file) for file in files} == {expected}
    (model / "model.safetensors.index.json").unlink()
    assert logits_hash(model) == expected


def test_experts_stacked_as_transformers_keeps_them(tmp_path, logits_hash):
    model = copy_model("mixtral", tmp_path)
    tensors = read_safetensors(model / "model.safetensors")
    for layer in range(2):
        old, new = f"model.layers.{layer}.block_sparse_moe", f"model.layers.{layer}.mlp"
        tensors[f"{new}.gate.weight"] = tensors.pop(f"{old}.gate.weight")
        for name, parts in {"gate_up_proj": ["w1", "w3"], "down_proj": ["w2"]}.items():
            pieces = [tensors.pop(f"{old}.experts.{e}.{p}.weight") for e in range(8) for p in parts]
            dtype, (rows, columns), _ = pieces[0]
            data = b"".join(piece[2] for piece in pieces)
            tensors[f"{new}.experts.{name}"] = (dtype, [8, len(parts) * rows, columns], data)
    write_safetensors(model / "model.safetensors", tensors)
    assert logits_hash(model) == logits_hash(MODELS / "mixtral")


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-200], "truncated"),
        (lambda data: POINTER, "Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html><html>Not found</html>", "not a "),
    ],
)
def test_a_spoiled_file(tmp_path, refused, name, spoil, cause):
    file = copy_model("llama", tmp_path) / name
    file.write_bytes(spoil(file.read_bytes()))
    refused(file.parent, str(file), cause)


@pytest.mark.parametrize(
    "name",
    ["model-00002-of-00003.safetensors", *(f"gguf/model-0000{n}-of-00003.gguf" for n in "13")],
)
def test_a_missing_shard(tmp_path, refused, name):
    file = copy_model("qwen3-moe", tmp_path) / name
    file.unlink()
    refused(next(file.parent.glob(f"*{file.suffix}")), str(file), "missing")
    (file.parent / "model.safetensors.index.json").unlink(missing_ok=True)
    refused(file.parent, str(file))


def test_swapped_parts(tmp_path, refused):
    folder = copy_model("qwen3-moe", tmp_path) / "gguf"
    (folder / "model-00002-of-00003.gguf").write_bytes(
        (folder / "model-00003-of-00003.gguf").read_bytes()
    )
    refused(folder, "model-00002-of-00003.gguf", "part 3")


def test_missing_extra_and_unreadable_tensors(tmp_path, refused):
    file = copy_model("qwen2", tmp_path) / "model.safetensors"
    tensors = read_safetensors(file)
    name = "model.layers.1.self_attn.k_proj.bias"
    write_safetensors(file, {k: v for k, v in tensors.items() if k != name})
    refused(file, name, "missing")
    write_safetensors(file, {**tensors, "model.layers.1.adapter.weight": tensors[name]})
    refused(file, "model.layers.1.adapter.weight", "no place")
    write_safetensors(file, {**tensors, name: ("I16", *tensors[name][1:])})
    refused(file, name, "I16")


@pytest.mark.parametrize(
    ("changes", "phrases"),
    [
        ({"intermediate_size": 4096}, ["gate_proj.weight", "shape", "4096"]),
        ({"model_type": "mamba"}, ["unknown architecture 'mamba'", "llama"]),
        ({"num_hidden_layers": 3}, ["model.layers.2.", "missing"]),
        ({"tie_word_embeddings": False}, ["lm_head.weight", "missing"]),
        ({"hidden_size": None}, ["config.json", "hidden_size is missing"]),
        ({"num_attention_heads": 0}, ["num_attention_heads is 0"]),
        ({"num_key_value_heads": 5}, ["num_key_value_heads is 5"]),
        ({"rms_norm_eps": "small"}, ["rms_norm_eps", "small"]),
        ({"hidden_act": "gelu"}, ["hidden_act", "gelu"]),
        ({"rope_scaling": {"rope_type": "longrope"}}, ["longrope"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"quantization_config": {"quant_method": "awq"}}, ["awq"]),
    ],
)
def test_settings_that_do_not_fit(tmp_path, refused, changes, phrases):
    model = copy_model("llama", tmp_path)
    edit_json(model / "config.json", **changes)
    refused(model, *phrases)


def test_a_gguf_of_another_architecture_or_format(tmp_path, refused):
    file = copy_model("llama", tmp_path) / "gguf" / "model.gguf"
    data = file.read_bytes()
    file.write_bytes(data.replace(b"llama", b"gemma"))
    refused(file, "unknown architecture 'gemma'")
    kind = data.index(b"blk.0.attn_q.weight") + len(b"blk.0.attn_q.weight") + 4 + 2 * 8
    file.write_bytes(data[:kind] + struct.pack("<I", 34) + data[kind + 4 :])
    refused(file, "blk.0.attn_q.weight", "TQ1_0")


def test_paths_that_hold_no_model(tmp_path, refused):
    refused(tmp_path / "absent.gguf", "absent.gguf")
    refused(tmp_path, "no config.json")
    os.mkfifo(tmp_path / "pipe.gguf")
    refused(tmp_path / "pipe.gguf", "not a regular file")
    (tmp_path / "other.gguf").touch()
    refused(tmp_path, "several GGUF models")


def test_a_prompt_longer_than_the_context(refused):
    refused(MODELS / "llama", "the context holds 4", "--context", options=["--context", 4])


def test_a_budget_too_small(refused):
    refused(MODELS / "llama", "too small", "--memory", options=["--memory", "1M"])


@pytest.mark.parametrize("model", ["llama", "mixtral"])
def test_weights_that_are_not_finite(tmp_path, weir, refused, model):
    file = copy_model(model, tmp_path) / "model.safetensors"
    tensors = read_safetensors(file)
    name = "model.layers.0.input_layernorm.weight"
    dtype, shape, data = tensors[name]
    write_safetensors(file, {**tensors, name: (dtype, shape, b"\xff\x7f" + data[2:])})
    refused(file, "not finite")
    assert "not finite" in weir("score", file, "--ids", IDS, status=1).stderr
    assert "not finite" in weir("check", file, status=1).stderr


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_damaged_header_never_crashes(tmp_path, weir, name):
    file = copy_model("mixtral", tmp_path) / name
    data, rng = file.read_bytes(), random.Random(1)
    if file.suffix == ".gguf":
        vocabulary = re.search(b"tokenizer", data).start()
        places = [
            *range(vocabulary),
            *range(data.index(b"token_embd"), gguf.GGUFReader(file).data_offset),
        ]
    else:
        places = range(8 + struct.unpack_from("<Q", data)[0])
    n_refused = 0
    for _ in range(100):
        damaged = bytearray(data)
        damaged[rng.choice(places)] = rng.choice(b"\0\x01\x7f\xff19")
        file.write_bytes(damaged)
        done = weir("score", file, "--ids", IDS, status=(0, 1))
        assert done.stderr.startswith("weir: ") == bool(done.returncode)
        n_refused += done.returncode
    assert n_refused > 50


def test_a_named_file_is_never_passed_over(tmp_path, refused):
    other = copy_model("llama", tmp_path) / "finetuned.safetensors"
    other.write_bytes((other.parent / "model.safetensors").read_bytes())
    refused(other, "finetuned.safetensors", "not part of the model")


def test_the_ambiguous_yarn_factor_of_a_gguf_is_ignored(tmp_path, logits_hash):
    data = (MODELS / "llama-yarn" / "gguf" / "model.gguf").read_bytes()
    key = b"llama.rope.scaling.yarn_attn_factor"
    entry = struct.pack("<Q", len(key)) + key + struct.pack("<If", gguf.GGUFValueType.FLOAT32, 0.88)
    entry += struct.pack("<Q", 32) + b"x" * 32 + struct.pack("<IB", gguf.GGUFValueType.UINT8, 0)
    assert len(entry) % 32 == 0  # so the tensors stay aligned
    (n_keys,) = struct.unpack_from("<Q", data, 16)
    file = tmp_path / "model.gguf"
    file.write_bytes(data[:16] + struct.pack("<Q", n_keys + 2) + entry + data[24:])
    assert logits_hash(file) == logits_hash(MODELS / "llama-yarn")


def test_fp8_without_the_right_scales(tmp_path, refused):
    file = copy_model("kolibri-moe-fp8", tmp_path) / "model.safetensors"
    tensors = read_safetensors(file)
    name = "model.layers.1.mlp.experts.2.up_proj.weight_scale_inv"
    write_safetensors(file, {k: v for k, v in tensors.items() if k != name})
    refused(file, name, "[2, 2]")
    write_safetensors(file, {**tensors, name: ("F32", [4, 1], tensors[name][2])})
    refused(file, name, "[2, 2]")


def test_relatives_of_kolibri_are_refused(tmp_path, refused):
    model = copy_model("kolibri-moe", tmp_path)
    edit_json(model / "config.json", index_topk=2048)
    refused(model, "index_topk", "Kolibri-1.1")


@pytest.mark.parametrize(
    "changes",
    [
        {"scoring_func": "softmax"},
        {"topk_method": "greedy"},
        {"indexer_rope_interleave": False},
        {"indexer_types": ["shared", "full", "full", "full"]},
        {"indexer_types": ["full", "shared"]},
        {"n_group": 5, "topk_group": 1},
        {"kv_lora_rank": 40},
    ],
)
def test_other_maths_than_glms_is_refused(tmp_path, refused, changes):
    model = copy_model("glm-moe", tmp_path)
    edit_json(model / "config.json", **changes)
    refused(model, next(iter(changes)))


@pytest.mark.parametrize(
    "changes",
    [
        {"index_topk_pattern": "FSFS"},
        {"index_topk_pattern": ["full", "shared", "full", "shared"]},
        {"index_topk_pattern": None, "index_topk_freq": 2, "index_skip_topk_offset": 1},
    ],
)
def test_each_way_to_say_which_layers_share_an_indexer(tmp_path, logits_hash, changes):
    model = copy_model("glm-moe", tmp_path)
    edit_json(model / "config.json", indexer_types=None, **changes)
    assert logits_hash(model) == logits_hash(MODELS / "glm-moe")


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "model.safetensors.index.json"]
)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "not valid JSON"),
        (lambda data: POINTER, "Git LFS pointer"),
        (lambda data: data.decode().encode("utf-16"), "in UTF-8"),
    ],
)
def test_a_spoiled_json_file(tmp_path, refused, name, spoil, cause):
    file = copy_model("qwen3-moe", tmp_path) / name
    file.write_bytes(spoil(file.read_bytes()))
    refused(file.parent, str(file), cause)


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "model-00002-of-00003.safetensors"]
)
def test_a_snapshot_copied_without_its_blobs(tmp_path, refused, name):
    file = copy_model("qwen3-moe", tmp_path) / name
    file.unlink()
    file.symlink_to("../../blobs/0123")
    refused(file.parent, f"{file}: a link to a file that is missing")


@pytest.mark.parametrize(
    "changes",
    [
        {"temperature": "0.7"},
        {"do_sample": "false"},
        {"eos_token_id": "</s>"},
        {"eos_token_id": list(range(33))},
    ],
)
def test_a_generation_setting_is_never_passed_over(tmp_path, refused, changes):
    model = copy_model("llama", tmp_path)
    edit_json(model / "generation_config.json", **changes)
    refused(model, f"generation_config.json: {next(iter(changes))} is ")


def test_a_models_own_setting_out_of_range_can_be_overridden(tmp_path, weir, refused):
    model = copy_model("llama", tmp_path)
    edit_json(model / "generation_config.json", top_p=95)
    refused(model, "top_p is 95 in the model's own settings")
    weir("run", model, "hello", "-n", 2, "--top-p", 0.95, text=False)
