#!/usr/bin/env python3
"""Write a random-weight colibri int4-g64 container at the widths of GLM-5.2, to measure speed.

Every layer is a MoE layer and takes 5.6 GB; the embedding and head take 1.9 GB. As in the
published container, there is no indexer. There is no tokenizer or MTP layer either, so feed it
ids. Routing is close to uniform, the worst case for an expert cache. Needs numpy.
"""

import math
from collections.abc import Iterator

from random_weights import Model, Tensor, run

SIZES = {
    "vocab_size": 154880,
    "hidden_size": 6144,
    "intermediate_size": 12288,
    "max_position_embeddings": 1048576,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "q_lora_rank": 2048,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 256,
    "index_n_heads": 32,
    "index_head_dim": 128,
    "index_topk": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
}
SETTINGS = {
    "architectures": ["GlmMoeDsaForCausalLM"],
    "model_type": "glm_moe_dsa",
    "eos_token_id": [154820, 154827, 154829],
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_interleave": True,
    "indexer_rope_interleave": True,
    "rope_parameters": {"rope_theta": 8000000, "rope_type": "default"},
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "tie_word_embeddings": False,
    "first_k_dense_replace": 0,
    "num_nextn_predict_layers": 0,
}
GROUP = 64
INT4_RMS, INT8_RMS = 4.6, 74.0  # of uniform codes
ATTENTION_GAIN = 0.25  # keeps the token, not the average over positions, in charge of routing


def int4(name: str, rows: int, columns: int, gain: float = 1.0) -> Iterator[Tensor]:
    """List a grouped matrix that maps unit-size inputs to outputs of size `gain`."""
    # Uniform codes average -0.5, so scales take either sign to keep the weights centred.
    scale = gain / math.sqrt(columns) / INT4_RMS
    yield Tensor(f"{name}.weight", "U8", (rows * columns // 2,))
    yield Tensor(f"{name}.weight.qs", "F32", (rows * columns // GROUP,), std=scale)


def int8(name: str, rows: int, columns: int, std: float) -> Iterator[Tensor]:
    """List a matrix with one scale a row."""
    yield Tensor(f"{name}.weight", "U8", (rows * columns,))
    yield Tensor(f"{name}.weight.qs", "F32", (rows,), mean=std / INT8_RMS)


def norm(name: str, size: int) -> Tensor:
    """Describe an RMS norm's weights."""
    return Tensor(f"{name}.weight", "F32", (size,), mean=1.0, std=0.1)


def layer_tensors(layer: str) -> Iterator[Tensor]:
    """List one layer."""
    hidden, heads = SIZES["hidden_size"], SIZES["num_attention_heads"]
    q_rank, kv_rank = SIZES["q_lora_rank"], SIZES["kv_lora_rank"]
    nope, rope, value = (SIZES[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
    experts, width = SIZES["n_routed_experts"], SIZES["moe_intermediate_size"]
    attention, mlp = f"{layer}.self_attn", f"{layer}.mlp"
    yield norm(f"{layer}.input_layernorm", hidden)
    yield norm(f"{layer}.post_attention_layernorm", hidden)
    yield norm(f"{attention}.q_a_layernorm", q_rank)
    yield norm(f"{attention}.kv_a_layernorm", kv_rank)
    yield from int4(f"{attention}.q_a_proj", q_rank, hidden)
    yield from int4(f"{attention}.q_b_proj", heads * (nope + rope), q_rank)
    yield from int4(f"{attention}.kv_a_proj_with_mqa", kv_rank + rope, hidden)
    yield from int4(f"{attention}.kv_b_proj", heads * (nope + value), kv_rank)
    yield from int4(f"{attention}.o_proj", hidden, heads * value, ATTENTION_GAIN)
    yield Tensor(f"{mlp}.gate.weight", "F32", (experts, hidden), std=hidden**-0.5)
    yield Tensor(f"{mlp}.gate.e_score_correction_bias", "F32", (experts,))
    for expert in ["shared_experts", *(f"experts.{index}" for index in range(experts))]:
        yield from int4(f"{mlp}.{expert}.gate_proj", width, hidden)
        yield from int4(f"{mlp}.{expert}.up_proj", width, hidden)
        yield from int4(f"{mlp}.{expert}.down_proj", hidden, width)


def describe(layers: int) -> Model:
    """Describe a shard for the embedding and head, and a shard for each layer."""
    by_layer = {
        "num_hidden_layers": layers,
        "mlp_layer_types": ["sparse"] * layers,
        "indexer_types": ["full" if i < 3 or i % 4 == 2 else "shared" for i in range(layers)],
    }
    vocab, hidden = SIZES["vocab_size"], SIZES["hidden_size"]
    ends = [
        *int8("model.embed_tokens", vocab, hidden, std=1.0),
        *int8("lm_head", vocab, hidden, std=hidden**-0.5),
        norm("model.norm", hidden),
    ]
    shards = [ends, *(list(layer_tensors(f"model.layers.{i}")) for i in range(layers))]
    return Model(
        {**SETTINGS, **SIZES, **by_layer},
        {f"out-{index:05}.safetensors": tensors for index, tensors in enumerate(shards)},
    )


if __name__ == "__main__":
    run(__doc__, {"int4": describe}, real_layers=78)
