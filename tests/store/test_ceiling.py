"""A model several times larger than --memory: the same bits, under the ceiling."""

import json
import re

import numpy as np
import pytest
from model_files import GRANITE_MOE, copy_model, edit_json, write_safetensors

MIB = 1 << 20
HIDDEN, WIDTH, LAYERS, EXPERTS = 256, 512, 4, 64
EXPERT_BYTES = 3 * HIDDEN * WIDTH * 2


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    """A random Mixtral of 195 MiB."""
    rng = np.random.default_rng(0)

    def tensor(*shape):
        values = rng.standard_normal(shape, dtype=np.float32) / np.float32(np.sqrt(shape[-1]))
        values += len(shape) == 1
        return "BF16", list(shape), (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()

    tensors = {"model.norm.weight": tensor(HIDDEN)}
    tensors |= {f"{name}.weight": tensor(301, HIDDEN) for name in ("model.embed_tokens", "lm_head")}
    for layer in range(LAYERS):
        shapes = {"input_layernorm": [HIDDEN], "post_attention_layernorm": [HIDDEN]}
        shapes |= {f"self_attn.{name}_proj": [HIDDEN, HIDDEN] for name in "qkvo"}
        shapes["block_sparse_moe.gate"] = [EXPERTS, HIDDEN]
        for expert in range(EXPERTS):
            for name, shape in (
                ("w1", [WIDTH, HIDDEN]),
                ("w2", [HIDDEN, WIDTH]),
                ("w3", [WIDTH, HIDDEN]),
            ):
                shapes[f"block_sparse_moe.experts.{expert}.{name}"] = shape
        tensors |= {f"model.layers.{layer}.{n}.weight": tensor(*s) for n, s in shapes.items()}
    model = copy_model("mixtral", tmp_path_factory.mktemp("large"))
    write_safetensors(model / "model.safetensors", tensors)
    edit_json(
        model / "config.json",
        hidden_size=HIDDEN,
        intermediate_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_local_experts=EXPERTS,
        num_attention_heads=4,
        num_key_value_heads=4,
    )
    (model / "ids.json").write_text(json.dumps(rng.integers(301, size=600).tolist()))
    yield model
    (model / "model.safetensors").unlink()


@pytest.mark.parametrize("ceiling", [44, 64, 150])
def test_the_same_logits_under_the_ceiling(measured, large_model, ceiling):
    command = ["score", large_model, "--ids", large_model / "ids.json"]
    expected, resident_peak = measured(*command)
    found, peak = measured(*command, "--memory", f"{ceiling}M")
    assert found == expected
    assert peak <= ceiling * MIB < resident_peak


def test_a_full_cache_and_a_full_context_stay_under_it(measured, large_model):
    command = ["run", large_model, "hi", "--ignore-eos", "--temperature", 2, "--seed", 1]
    expected, _ = measured(*command, "--context", 2048)
    found, peak = measured(*command, "--context", 2048, "--memory", "48M")
    assert found["ids"] == expected["ids"]
    assert found["prompt_tokens"] + len(found["ids"]) == 2048
    assert 0 < found["expert_hit_rate"] < 1
    assert 36 * MIB < peak <= 48 * MIB


def test_a_refusal_names_a_ceiling_that_works(weir, measured, large_model):
    command = ["run", large_model, "hi", "-n", 20]
    least = least_memory(weir, *command)
    assert measured(*command, "--memory", f"{least}M")[1] <= least * MIB
    weir(*command, "--memory", f"{least - 4}M", status=1)


def test_only_missing_experts_are_read(weir_json, large_model):
    for cache in ("0", "60M"):
        result = weir_json(
            "run", large_model, "hi", "-n", 40, "--ignore-eos", "--expert-cache", cache
        )
        missed = (1 - result["expert_hit_rate"]) * LAYERS * 2
        assert (result["expert_hit_rate"] == 0) == (cache == "0")
        wanted = missed * EXPERT_BYTES + result["prefetched_bytes_per_token"]
        in_flight = 16 * EXPERT_BYTES / 40  # at either end of the 40 tokens
        assert wanted - in_flight <= result["disk_bytes_per_token"] <= 1.02 * wanted + in_flight


@pytest.mark.real_models(GRANITE_MOE)
def test_a_trained_model_four_times_the_ceiling(measured, tmp_path):
    ceiling = 600  # of 2,546 MiB
    question = ["run", GRANITE_MOE, "What is the capital of France?", "-n", 24]
    answer, peak = measured(*question, "--memory", f"{ceiling}M")
    assert "Paris" in answer["text"]
    assert peak <= ceiling * MIB

    (tmp_path / "text").write_text(answer["text"] * 8)
    score = ["score", GRANITE_MOE, "--file", tmp_path / "text"]
    streamed, peak = measured(*score, "--memory", f"{ceiling}M")
    assert streamed == measured(*score)[0]
    assert peak <= ceiling * MIB


def least_memory(weir, *command):
    return int(re.search(r"--memory (\d+)M", weir(*command, "--memory", "5M", status=1).stderr)[1])


def test_two_models_share_the_ceiling_that_a_refusal_names(weir, measured, large_model):
    command = ["score", large_model, "--ids", large_model / "ids.json", "--against", large_model]
    least = least_memory(weir, *command)
    for ceiling in (least, 2 * least):
        result, peak = measured(*command, "--memory", f"{ceiling}M")
        assert result["kl_mean"] == 0
        assert peak <= ceiling * MIB


def test_reading_the_input_counts_too(weir, measured, large_model, tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps([7] * 900_000))
    command = ["score", large_model, "--ids", tmp_path / "ids.json", "--context", 64]
    assert "to read the input" in weir(*command, "--memory", "44M", status=1).stderr


def test_a_context_that_memory_cut_short_says_so(weir, large_model):
    least = least_memory(weir, "run", large_model, "hi")
    done = weir(
        "run", large_model, "--ids", "-", "--memory", f"{least}M", stdin=str([7] * 2000), status=1
    )
    assert "raise --memory" in done.stderr
