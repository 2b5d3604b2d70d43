"""The MTP head's logits, against scripts/fixtures/mtp.py, which follows vLLM's definition."""

import json
import subprocess

import numpy as np
import pytest
from model_files import MODELS, copy_model, read_safetensors, write_safetensors

NAMES = sorted(path.parent.name for path in MODELS.glob("*/mtp.npy"))
# llama.cpp's converter leaves DeepSeek-V3's head out.
GGUF_FILES = [f"{name}/gguf" for name in NAMES if name != "deepseek-v3-moe"]
TOLERANCE = 1e-4


def gap_from_reference(build, name, model):
    expected = np.load(MODELS / name / "mtp.npy")
    ids = json.loads((MODELS / name / "mtp_ids.json").read_text())
    command = [build / "tests" / "draft_logits", model, *map(str, [len(expected), *ids])]
    found = np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, "f4")
    gaps = np.abs(found.reshape(expected.shape) - expected).max(axis=1)
    return (gaps / np.abs(expected).max(axis=1)).max()


def test_each_family_with_a_head_has_a_reference():
    assert {"qwen35-mtp", "qwen35-moe-mtp", "glm-moe", "deepseek-v3-moe"} <= set(NAMES)


@pytest.mark.parametrize("model", NAMES + GGUF_FILES)
def test_chained_logits(build, model):
    assert gap_from_reference(build, model.split("/")[0], MODELS / model) < TOLERANCE


def test_swapped_norms_are_noticed(build, tmp_path):
    model = copy_model("qwen35-mtp", tmp_path)
    tensors = read_safetensors(model / "model.safetensors")
    a, b = "mtp.pre_fc_norm_embedding.weight", "mtp.pre_fc_norm_hidden.weight"
    write_safetensors(model / "model.safetensors", {**tensors, a: tensors[b], b: tensors[a]})
    assert gap_from_reference(build, "qwen35-mtp", model) > 100 * TOLERANCE


def test_a_head_that_is_absent_or_incomplete(weir, weir_json, tmp_path):
    model = copy_model("qwen35-mtp", tmp_path)
    assert weir_json("plan", model, "--no-probe")["uses_mtp_head"]
    assert weir_json("plan", model, "--no-probe")["skipped"] == []
    tensors = read_safetensors(model / "model.safetensors")
    del tensors["mtp.layers.0.self_attn.k_proj.weight"]
    write_safetensors(model / "model.safetensors", tensors)
    plan = weir_json("plan", model, "--no-probe")
    assert not plan["uses_mtp_head"] and plan["draft_rows"] == 4
    assert [part["what"] for part in plan["skipped"]] == ["the MTP head"]
    error = weir("run", model, "--raw", "a", "--draft", "mtp", status=1).stderr
    assert "mtp.layers.0.self_attn.k_proj.weight is missing" in error
    error = weir("run", MODELS / "llama", "--raw", "a", "--draft", "mtp", status=1).stderr
    assert "no MTP head; use --draft auto or lookup" in error
