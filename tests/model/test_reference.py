"""The engine's logits against transformers', on the fixtures from scripts/make_fixtures.py."""

import json
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
MODELS = FIXTURES / "models"

TOLERANCE = 1e-4  # relative to the largest logit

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
# Qwen3.5 files order the value heads, and so the terms of a sum, differently.
SAME_IN_BOTH = sorted((SAFETENSORS.keys() & GGUF.keys()) - {"llama3-rope", "qwen35", "qwen35-moe"})


def f32_logits(weir, model, ids_file, folder):
    output = folder / "logits.npy"
    weir("score", model, "--ids", ids_file, "--logits", output, "--precision", "f32", "--json")
    logits = np.load(output)
    assert logits.dtype == np.float32
    return logits


def assert_close(logits, expected, largest):
    assert logits.shape == expected.shape
    gaps = np.abs(logits - expected).max(axis=1) / largest
    wrong = np.flatnonzero(~(gaps <= TOLERANCE))  # a NaN is wrong too
    assert wrong.size == 0, (
        f"{wrong.size} of {len(gaps)} positions differ, from position {wrong[0]} on, "
        f"by up to {gaps.max():.2e} of the largest logit"
    )


def test_every_fixture_has_a_checkpoint():
    assert SAFETENSORS.keys() | GGUF.keys() == {folder.name for folder in MODELS.iterdir()}


@pytest.mark.parametrize(("name", "checkpoint"), CHECKPOINTS)
def test_logits_match_transformers(weir, tmp_path, name, checkpoint):
    expected = np.load(MODELS / name / "logits.npy")
    logits = f32_logits(weir, checkpoint, MODELS / name / "ids.json", tmp_path)
    assert_close(logits, expected, np.abs(expected).max())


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
    ids_file = tmp_path / "ids.json"
    ids_file.write_text(json.dumps(reference["ids"].tolist()))

    logits = f32_logits(weir, reference["model"].item(), ids_file, tmp_path)

    assert_close(logits[:, reference["columns"]], reference["logits"], reference["largest"])
    # No column outside the stored ones may beat the reference's best by more than rounding.
    best = np.take_along_axis(logits, reference["argmax"][:, None], axis=1)
    assert_close(logits.max(axis=1, keepdims=True), best, 2 * reference["largest"])
