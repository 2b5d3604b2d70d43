"""`weir check` finds no differing bit, and can fail."""

import json

import pytest
from model.logits import assert_exact
from model_files import GRANITE_MOE, MODELS, SMOL, all_models


@pytest.mark.parametrize("precision", ["fast", "f32"])
@pytest.mark.parametrize("model", all_models())
def test_every_fixture(weir_json, model, precision):
    ids = MODELS / model.split("/")[0] / "ids.json"
    ran = assert_exact(weir_json("check", MODELS / model, "--ids", ids, "--precision", precision))
    assert ("empty-expert-cache" in ran) == ("moe" in model or "mixtral" in model)


@pytest.mark.parametrize("model", ["quantised-moe/gguf", "qwen35-moe", "deepseek-v32-moe"])
def test_64_threads_give_the_bits_of_one(weir_json, model):
    ids = MODELS / model.split("/")[0] / "ids.json"
    result = weir_json("check", MODELS / model, "--ids", ids, "--threads", 64)
    assert "one-thread" in assert_exact(result)


@pytest.mark.parametrize("split", [1, 63, 64, 65, 699])
def test_any_split_of_a_long_sequence(weir_json, split):
    ids = json.dumps([i * i % 301 for i in range(700)])
    assert_exact(weir_json("check", MODELS / "mistral", "--ids", "-", "--split", split, stdin=ids))


@pytest.mark.parametrize("model", ["llama", "qwen3-moe/gguf", "mistral"])
def test_an_injected_fault_fails_one_arm(weir_json, model):
    result = weir_json("check", MODELS / model, "--inject-fault", status=1)
    failed = [arm for arm in result["arms"] if arm.get("differing_logits")]
    assert not result["ok"]
    assert [arm["name"] for arm in failed] == ["token-by-token"]

    gap = failed[0]["max_relative_gap"]
    weir_json("check", MODELS / model, "--inject-fault", "--tolerance", gap * 0.99, status=1)
    assert weir_json("check", MODELS / model, "--inject-fault", "--tolerance", gap * 1.01)["ok"]


def test_a_split_past_the_end(weir):
    assert "--split" in weir("check", MODELS / "llama", "a b", "--split", 50, status=1).stderr


@pytest.mark.real_models
@pytest.mark.parametrize("model", [SMOL, GRANITE_MOE])
def test_trained_models(weir_json, model):
    assert_exact(weir_json("check", model, "The river rose for three days, and then it fell."))
