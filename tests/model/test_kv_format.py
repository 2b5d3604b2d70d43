"""--kv-format on whole models. tests/backend/test_attention.py has the arithmetic."""

import json
import math
from pathlib import Path

import pytest
from model.logits import assert_exact
from model_files import MODELS, SMOL

Q8_0 = ("--kv-format", "q8_0")
FAMILIES = ["qwen3", "mistral", "qwen35-moe", "kolibri-moe", "quantised-moe/gguf"]


def ids_of(model):
    return "--ids", MODELS / model.split("/")[0] / "ids.json"


@pytest.mark.parametrize("precision", ["fast", "f32"])
@pytest.mark.parametrize("model", FAMILIES)
def test_q8_0_changes_the_logits_alike_on_every_path(weir_json, model, precision):
    arguments = (MODELS / model, *ids_of(model), "--precision", precision)
    assert_exact(weir_json("check", *arguments, *Q8_0))
    plain, quantised = (weir_json("score", *arguments, *flag) for flag in ((), Q8_0))
    assert quantised["logits_hash"] != plain["logits_hash"]


def test_f16_is_the_default(weir_json):
    arguments = ("score", MODELS / "qwen3", *ids_of("qwen3"))
    assert weir_json(*arguments, "--kv-format", "f16") == weir_json(*arguments)


def test_the_plan_counts_the_smaller_pages(weir_json):
    def added_by_1024_tokens(*flag):
        short, long = (
            weir_json("plan", MODELS / "qwen3", "--context", context, *flag)["full_context"]
            for context in (1024, 2048)
        )
        return long["state_bytes"] - short["state_bytes"]

    # Two layers have one KV head of 48, which makes two blocks. Each page is counted in whole
    # pages of memory, with one more for its header.
    def cost(bytes_of_a_key):
        return 2 * 16 * (math.ceil(2 * 64 * bytes_of_a_key / 4096) + 1) * 4096

    assert added_by_1024_tokens() == cost(2 * 48)
    assert added_by_1024_tokens(*Q8_0) == cost(48 + 2 * 2)


def test_what_cannot_apply_is_refused(weir):
    latent = weir("plan", MODELS / "glm-moe", *Q8_0, status=1)
    assert "caches latents" in latent.stderr
    both = weir("plan", MODELS / "qwen3", "--kv-format", "f16", "--precision", "f32", status=(1, 2))
    assert "keeps keys and values in f32" in both.stderr
    assert "f16" in weir("plan", MODELS / "qwen3", "--kv-format", "q4_0", status=2).stderr


@pytest.mark.real_models(SMOL)
def test_what_q8_0_costs_a_trained_model(weir, weir_json, tmp_path):
    text = Path(__file__).parents[2] / "LICENSE"
    ids = json.dumps(json.loads(weir("tokenize", SMOL, "--file", text).stdout)[:600])
    arguments, saved = ("score", SMOL, "--ids", "-", "--precision", "f32"), tmp_path / "f32.npy"
    weir_json(*arguments, "--logits", saved, stdin=ids)
    cost = weir_json(*arguments, *Q8_0, "--against", saved, stdin=ids)
    assert 0 < cost["kl_mean"] < 0.002  # docs/memory.md has the figure
    assert cost["top1_agreement"] > 0.97
