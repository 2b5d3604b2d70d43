"""Whole models on the emulated card give the CPU's logits, bit for bit."""

import json

import pytest
from model_files import MODELS, all_models


@pytest.fixture
def same_logits(weir_json, tmp_path):
    def compare(model, *options, n_tokens=None, architecture=90):
        ids = json.loads((MODELS / model.split("/")[0] / "ids.json").read_text())[:n_tokens]
        counts = tmp_path / "counts.json"
        env = {"WEIR_EMULATED_COUNTS": str(counts), "WEIR_EMULATED_ARCHITECTURE": str(architecture)}
        arguments = ("score", MODELS / model, "--ids", "-", *options)
        on_cpu, on_card = (
            weir_json(*arguments, "--device", device, stdin=json.dumps(ids), env=env)
            for device in ("cpu", "emulated")
        )
        assert on_card["logits_hash"] == on_cpu["logits_hash"]
        counted = json.loads(counts.read_text())
        assert counted["launches"] > 0
        assert (counted["leaked_bytes"], counted["leaked_pins"]) == (0, 0)

    return compare


@pytest.mark.parametrize("precision", ["fast", "f32"])
@pytest.mark.parametrize("model", all_models())
def test_every_fixture(same_logits, model, precision):
    same_logits(model, "--precision", precision)


@pytest.mark.parametrize("model", all_models())
def test_every_fixture_token_by_token(same_logits, model):
    same_logits(model, "--chunk", 1, n_tokens=20)


@pytest.mark.parametrize("model", ["quantised-moe/gguf", "glm-moe-fp8", "qwen35-moe"])
def test_the_oldest_architecture(same_logits, model):
    same_logits(model, architecture=75)


@pytest.mark.parametrize("chunk", [1, 80])
@pytest.mark.parametrize("model", ["qwen3", "mistral", "qwen35-moe"])
def test_quantised_pages(same_logits, model, chunk):
    same_logits(model, "--kv-format", "q8_0", "--chunk", chunk, n_tokens=20 if chunk == 1 else None)
