#!/usr/bin/env python3
"""Write a random-weight model at the widths of Kolibri-1, in FP8 with block scales or in BF16.

A layer takes 1.55 or 3.1 GB; the embedding and head take 1.3 GB. There is no tokenizer, so feed it
ids. Routing is close to uniform, the worst case for an expert cache. Needs numpy.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from random_weights import FP8_RMS, Model, Tensor, run

VOCAB, HIDDEN = 128000, 2560
HEADS, KV_HEADS, HEAD_DIM = 48, 4, 128
EXPERTS, EXPERT_WIDTH = 384, 512
BLOCK = 128
FULL_ATTENTION_INTERVAL = 5

# Each block's output is normed, so these set its size. Attention averages over positions: at full
# gain that shared part would lead every token to the same experts.
ATTENTION_GAIN, FFN_GAIN = 0.1, 0.5

CONFIG = {
    "architectures": ["Kolibri1ForCausalLM"],
    "model_type": "kolibri1",
    "vocab_size": VOCAB,
    "hidden_size": HIDDEN,
    "max_position_embeddings": 262144,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_DIM,
    "use_sliding_window": True,
    "sliding_window": 513,
    "rope_theta": 10000.0,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": EXPERT_WIDTH,
    "shared_expert_intermediate_size": EXPERT_WIDTH,
    "norm_topk_prob": False,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "eos_token_id": 127906,
}
FP8_CONFIG = {
    **CONFIG,
    "quantization_config": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [BLOCK, BLOCK],
    },
}

Matrix = Callable[[str, int, int], Iterator[Tensor]]


def fp8(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    """List a matrix that maps unit-size inputs to unit-size outputs."""
    scale = 1 / math.sqrt(columns) / FP8_RMS
    blocks = (rows // BLOCK, columns // BLOCK)
    yield Tensor(f"{name}.weight", "F8_E4M3", (rows, columns))
    yield Tensor(f"{name}.weight_scale_inv", "F32", blocks, mean=scale, std=scale / 10)


def bf16(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    """List the same in BF16."""
    yield Tensor(f"{name}.weight", "BF16", (rows, columns), std=columns**-0.5)


def norm(name: str, size: int, gain: float = 1.0) -> Tensor:
    """Describe an RMS norm's weights."""
    return Tensor(f"{name}.weight", "BF16", (size,), mean=gain, std=gain / 10)


def layer_tensors(layer: str, matrix: Matrix) -> Iterator[Tensor]:
    """List one layer."""
    attention, mlp = f"{layer}.self_attn", f"{layer}.mlp"
    yield norm(f"{layer}.input_layernorm", HIDDEN)
    yield norm(f"{layer}.post_attn_norm", HIDDEN, ATTENTION_GAIN)
    yield norm(f"{layer}.post_attention_layernorm", HIDDEN)
    yield norm(f"{layer}.post_ffn_norm", HIDDEN, FFN_GAIN)
    yield norm(f"{attention}.q_norm", HEAD_DIM)
    yield norm(f"{attention}.k_norm", HEAD_DIM)
    yield from matrix(f"{attention}.q_proj", HEADS * HEAD_DIM, HIDDEN)
    yield from matrix(f"{attention}.k_proj", KV_HEADS * HEAD_DIM, HIDDEN)
    yield from matrix(f"{attention}.v_proj", KV_HEADS * HEAD_DIM, HIDDEN)
    yield from matrix(f"{attention}.o_proj", HIDDEN, HEADS * HEAD_DIM)
    yield Tensor(f"{mlp}.gate.weight", "BF16", (EXPERTS, HIDDEN), std=HIDDEN**-0.5)
    yield Tensor(f"{layer}.moe.router.expert_bias", "BF16", (EXPERTS,))
    for expert in ["shared_experts", *(f"experts.{index}" for index in range(EXPERTS))]:
        yield from matrix(f"{mlp}.{expert}.gate_proj", EXPERT_WIDTH, HIDDEN)
        yield from matrix(f"{mlp}.{expert}.up_proj", EXPERT_WIDTH, HIDDEN)
        yield from matrix(f"{mlp}.{expert}.down_proj", HIDDEN, EXPERT_WIDTH)


def describe(layers: int, config: Mapping[str, object], matrix: Matrix) -> Model:
    """Describe a shard for the embedding and head, and a shard for each layer."""
    layer_types = [
        "sliding_attention" if (i + 1) % FULL_ATTENTION_INTERVAL else "full_attention"
        for i in range(layers)
    ]
    ends = [
        Tensor("model.embed_tokens.weight", "BF16", (VOCAB, HIDDEN), std=1.0),
        Tensor("lm_head.weight", "BF16", (VOCAB, HIDDEN), std=HIDDEN**-0.5),
        norm("model.norm", HIDDEN),
    ]
    shards = [ends, *(list(layer_tensors(f"model.layers.{i}", matrix)) for i in range(layers))]
    return Model(
        {**config, "num_hidden_layers": layers, "layer_types": layer_types},
        {f"model-{i:05}-of-{len(shards):05}.safetensors": s for i, s in enumerate(shards, 1)},
        indexed=True,
    )


FORMATS = {
    "fp8": partial(describe, config=FP8_CONFIG, matrix=fp8),
    "bf16": partial(describe, config=CONFIG, matrix=bf16),
}

if __name__ == "__main__":
    run(__doc__, FORMATS, real_layers=50)
