"""What the fast precision costs a trained model."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
from model_files import SMOL, read_safetensors

pytestmark = pytest.mark.real_models(SMOL)
TRANSFORMERS_PERPLEXITY = 10.36645  # in float32, on the licence's first 2,000 tokens


def write_quantised(folder, path, kind):
    """Writes a Llama model's weights, without its tokenizer, as a GGUF file."""
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, (_, shape, data) in read_safetensors(folder / "model.safetensors").items():
        values = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
        if n_heads := heads.get(name.split(".")[-2]):
            values = values.reshape(n_heads, 2, -1, shape[1]).swapaxes(1, 2)
        stored = kind if len(shape) == 2 else gguf.GGMLQuantizationType.F32
        blocks = gguf.quantize(values.reshape(shape), stored)
        writer.add_tensor(names.get_name(name, [".weight"]), blocks, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("kind", ["BF16", "Q5_0"])
def test_fast_perplexity_is_within_half_a_percent_of_f32(weir, weir_json, tmp_path, kind):
    text = Path(__file__).parents[2] / "LICENSE"
    ids = json.dumps(json.loads(weir("tokenize", SMOL, "--file", text).stdout)[:2000])
    model = SMOL
    if kind != "BF16":
        model = tmp_path / "model.gguf"
        folder = Path(weir("pull", SMOL).stdout.strip())
        write_quantised(folder, model, gguf.GGMLQuantizationType[kind])
    fast, exact = (
        weir_json("score", model, "--ids", "-", "--precision", precision, stdin=ids)
        for precision in ("fast", "f32")
    )
    assert fast["tokens"] == 2000
    assert fast["logits_hash"] != exact["logits_hash"]
    assert fast["perplexity"] == pytest.approx(exact["perplexity"], rel=0.005)
    if kind == "BF16":
        assert exact["perplexity"] == pytest.approx(TRANSFORMERS_PERPLEXITY, rel=1e-4)
    else:
        assert exact["perplexity"] < 1.2 * TRANSFORMERS_PERPLEXITY


def test_two_quantisations_are_compared_without_a_logits_file(weir, weir_json, tmp_path):
    """Against numpy's KL divergence of the saved logits, over two windows."""
    text = Path(__file__).parents[2] / "LICENSE"
    ids = json.dumps(json.loads(weir("tokenize", SMOL, "--file", text).stdout)[:250])
    folder = Path(weir("pull", SMOL).stdout.strip())
    options, logs = ["--ids", "-", "--context", 140], {}
    for kind in ("Q4_0", "Q8_0"):
        write_quantised(folder, tmp_path / kind, gguf.GGMLQuantizationType[kind])
        weir("score", tmp_path / kind, *options, "--logits", tmp_path / "saved.npy", stdin=ids)
        logits = np.load(tmp_path / "saved.npy").astype(np.float64)
        logs[kind] = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    found = weir_json(
        "score", tmp_path / "Q4_0", "--against", tmp_path / "Q8_0", *options, stdin=ids
    )
    divergences = (np.exp(logs["Q8_0"]) * (logs["Q8_0"] - logs["Q4_0"])).sum(axis=1)
    assert found["kl_mean"] == pytest.approx(divergences.mean(), rel=1e-4)
    assert 0.01 < found["kl_mean"] < 1
