"""Each family's ops, and the weights that they read, written out from its modelling code.

A weight is known by its bytes in the checkpoint, so this does not trust Weir's table of names.
"""

import json
import re
import subprocess

import numpy as np
import pytest
from model_files import MODELS, read_safetensors

PRE, POST = "norm input_layernorm", "norm post_attention_layernorm"
QKV, OUT = "matmul k_proj v_proj q_proj", "matmul o_proj"
ATTENTION = [PRE, QKV, "rotate_and_store", "attend", OUT]
WINDOWED = [PRE, QKV, "rotate_and_store", "attend_window", OUT]
NORMED_HEADS = [PRE, QKV, "rotate_and_store q_norm k_norm", "attend", OUT]
GATED = [PRE, QKV, "rotate_and_store q_norm k_norm", "attend", "gate", OUT]
DELTANET = [
    PRE,
    "matmul in_proj_qkv in_proj_z in_proj_a in_proj_b",
    "deltanet conv1d norm",
    "matmul out_proj",
]

FFN = "ffn gate_proj up_proj down_proj"
EXPERTS = ["K_experts", "add_sums"]
DENSE = [POST, FFN]
ROUTED = [POST, "matmul gate", "route", *EXPERTS]
GATED_SHARED = [POST, "matmul gate", "route", FFN, "matmul shared_expert_gate", "gate", *EXPERTS]
BIASED_SHARED = [POST, "matmul gate", "route e_score_correction_bias", FFN, *EXPERTS]


def kolibri(store, attend):
    return [
        *(PRE, QKV, f"{store} q_norm k_norm", attend, OUT, "norm post_attn_norm"),
        *(POST, "matmul gate", "route expert_bias", FFN, *EXPERTS, "norm post_ffn_norm"),
    ]


def absorbed(attend):
    return ["transposed_heads kv_b_proj", attend, "matmul_heads kv_b_proj", OUT]


UNINDEXED = [
    PRE,
    "matmul kv_a_proj_with_mqa q_a_proj",
    "store_latents kv_a_layernorm",
    "norm q_a_layernorm",
    "matmul q_b_proj",
]
LATENT = UNINDEXED + absorbed("attend_latents")
SHARED_INDEX = UNINDEXED + absorbed("attend_listed_latents")
OWN_INDEX = [
    PRE,
    "matmul kv_a_proj_with_mqa wk q_a_proj weights_proj",
    "store_latents kv_a_layernorm k_norm bias",
    "norm q_a_layernorm",
    "matmul q_b_proj wq_b",
    "select_keys",
    *absorbed("attend_listed_latents"),
]
SLIDING, FULL = kolibri("rotate_and_store", "attend_window"), kolibri("store", "attend")

LAYERS = {
    "llama": 2 * [ATTENTION + DENSE],
    "mistral": 3 * [WINDOWED + DENSE],
    "mixtral": 2 * [ATTENTION + ROUTED],
    "qwen2": 2 * [ATTENTION + DENSE],
    "qwen3": 2 * [NORMED_HEADS + DENSE],
    "qwen3-moe": 2 * [NORMED_HEADS + ROUTED],
    "granite": 2 * [ATTENTION + DENSE],
    "granite-moe": 2 * [[*ATTENTION, POST, "matmul layer", "route", *EXPERTS]],
    "qwen35": [DELTANET + DENSE, GATED + DENSE, DELTANET + DENSE],
    "qwen35-moe": [DELTANET + GATED_SHARED, GATED + GATED_SHARED],
    "kolibri-moe": [SLIDING, FULL, SLIDING],
    "deepseek-v3-moe": [LATENT + DENSE, LATENT + BIASED_SHARED],
    "kimi-k2-moe": [LATENT + DENSE, LATENT + BIASED_SHARED],
    "glm4-moe-lite": [LATENT + DENSE, LATENT + BIASED_SHARED],
    "deepseek-v32-moe": [OWN_INDEX + DENSE, OWN_INDEX + BIASED_SHARED],
    "glm-moe": [
        OWN_INDEX + DENSE,
        SHARED_INDEX + BIASED_SHARED,
        OWN_INDEX + BIASED_SHARED,
        SHARED_INDEX + BIASED_SHARED,
    ],
}


def floats(dtype, data):
    if dtype == "BF16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, {"F16": np.float16, "F32": np.float32}[dtype]).astype(np.float32)


def fingerprints(folder):
    """Maps a tensor's first bytes, as stored or as a vector is held, to `module@layer`."""
    names = {}
    for path in folder.glob("*.safetensors"):
        for name, (dtype, _, data) in read_safetensors(path).items():
            layer = re.search(r"layers\.(\d+)", name)
            label = name.removesuffix(".weight").split(".")[-1] + (f"@{layer[1]}" if layer else "")
            values = floats(dtype, data)[:4]
            for held in (data[:16], values.tobytes(), (values + 1).tobytes()):
                names[held.hex()] = label
    return names


@pytest.mark.parametrize("name", LAYERS)
def test_ops_and_their_weights(build, name):
    config = json.loads((MODELS / name / "config.json").read_text())
    expected = []
    for layer, ops in enumerate(LAYERS[name]):
        for op, *weights in map(str.split, ops):
            kind = op.replace("K_", f"{config.get('num_experts_per_tok')}_")
            expected.append([kind, *(f"{weight}@{layer}" for weight in weights)])
    head = "embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    expected += [["norm", "norm"], ["matmul", head]]

    done = subprocess.run(
        [build / "tests" / "record_ops", MODELS / name], capture_output=True, text=True, check=True
    )
    names = fingerprints(MODELS / name)
    lines = map(str.split, done.stdout.splitlines())
    assert [[op, *map(names.get, weights)] for op, *weights in lines] == expected
