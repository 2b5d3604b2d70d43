"""The engine's logits against transformers', on the fixtures from scripts/make_fixtures.py."""

import json
from pathlib import Path

import numpy as np
import pytest
from model.logits import assert_close, f32_logits
from model_files import LATENT_MODELS

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
MODELS = FIXTURES / "models"

SAFETENSORS = {path.parent.name: path.parent for path in sorted(MODELS.glob("*/config.json"))}
GGUF = {
    folder.parent.name: min(folder.glob("*.gguf"))  # of a split file, the first part
    for folder in sorted(MODELS.glob("*/gguf"))
}
CHECKPOINTS = [
    pytest.param(name, path, id=f"{name}-{file_type}")
    for file_type, paths in (("safetensors", SAFETENSORS), ("gguf", GGUF))
    for name, path in paths.items()
]
# GGUF stores the llama3 scaling as rounded factors, where config.json gives their formula. Its
# Qwen3.5 files order the value heads, and so the terms of a sum, differently. So does its
# transposed attn_k_b: test_gguf_layouts.py undoes that, and then compares the bits.
HYBRIDS = ["qwen35", "qwen35-moe", "qwen35-mtp", "qwen35-moe-mtp"]
SAME_IN_BOTH = sorted(
    (SAFETENSORS.keys() & GGUF.keys()) - {"llama3-rope", *HYBRIDS, *LATENT_MODELS}
)


def test_every_fixture_has_a_checkpoint():
    assert SAFETENSORS.keys() | GGUF.keys() == {folder.name for folder in MODELS.iterdir()}


@pytest.mark.parametrize(("name", "checkpoint"), CHECKPOINTS)
def test_logits_match_transformers(weir, tmp_path, name, checkpoint):
    ids = json.loads((MODELS / name / "ids.json").read_text())
    assert_close(f32_logits(weir, checkpoint, ids, tmp_path), np.load(MODELS / name / "logits.npy"))


@pytest.mark.parametrize("precision", ["f32", "fast"])
@pytest.mark.parametrize("name", SAME_IN_BOTH)
def test_both_file_types_give_the_same_bits(weir, name, precision):
    def logits_hash(checkpoint):
        ids_file = MODELS / name / "ids.json"
        done = weir("score", checkpoint, "--ids", ids_file, "--precision", precision, "--json")
        return json.loads(done.stdout)["logits_hash"]

    assert logits_hash(SAFETENSORS[name]) == logits_hash(GGUF[name])


@pytest.mark.real_models
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("real/*.npz")), ids=lambda path: path.stem)
def test_trained_model_matches_transformers(weir, tmp_path, path):
    with np.load(path) as file:
        reference = dict(file)
    print(f"The reference is of {reference['model']} at commit {reference['commit']}.")

    logits = f32_logits(weir, reference["model"].item(), reference["ids"].tolist(), tmp_path)

    assert_close(logits[:, reference["columns"]], reference["logits"], reference["largest"])
    # No column outside the stored ones may beat the reference's best by more than rounding.
    best = np.take_along_axis(logits, reference["argmax"][:, None], axis=1)
    assert_close(logits.max(axis=1, keepdims=True), best, 2 * reference["largest"])
