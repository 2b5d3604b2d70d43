"""Sparse checkpoints with a published model's names, types and shapes."""

import hashlib
import json
import math
import os
import re
import subprocess
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from model.logits import f32_logits
from model.sparse import SparseGguf, SparseSafetensors


class Release(NamedTuple):
    family: str  # the folder of reference data
    config: str
    manifest: str
    size: int  # of all its tensors
    n_experts: int = 0


RELEASES = {
    "Kolibri-1-fp8": Release(
        "kolibri1", "config.fp8.json", "tensors.fp8.tsv.gz", 78_827_029_120, 384
    ),
    "Kolibri-1-bf16": Release(
        "kolibri1", "config.bf16.json", "tensors.bf16.tsv.gz", 156_206_149_120, 384
    ),
    **{
        name: Release("qwen35", f"{config}.config.json", f"{name}.tensors.{suffix}", *counts)
        for name, config, suffix, *counts in [
            ("Qwen3.5-0.8B", "Qwen3.5-27B", "tsv", 1_746_882_752),
            ("Qwen3.8-27B", "Qwen3.5-27B", "tsv", 55_562_855_904),
            ("Qwen3.5-35B-A3B", "Qwen3.5-35B-A3B", "tsv", 71_903_655_008, 256),
            ("Qwen3.5-35B-A3B-FP8", "Qwen3.5-35B-A3B", "tsv.gz", 37_454_799_072, 256),
            ("Qwen3.6-35B-A3B", "Qwen3.5-35B-A3B", "tsv", 71_903_645_408, 256),
            ("Qwen3.8-2.4T-A95B", "Qwen3.8-2.4T-A95B", "tsv", 4_892_365_451_008, 512),
        ]
    },
    **{
        f"GLM-5.2-{name}": Release("glm5", "config-5.2-fp8.json", manifest, size, 256)
        for name, manifest, size in [
            ("fp8", "fp8-tensors.tsv.gz", 755_617_140_416),
            ("int4-g64", "colibri-int4-g64-tensors.tsv.gz", 429_241_448_704),
            ("UD-IQ2_XXS", "gguf-UD-IQ2_XXS-tensors.tsv", 238_449_091_584),
        ]
    },
}
GLM_RELEASES = [name for name in RELEASES if name.startswith("GLM")]

# The data has no config for the 0.8B, which differs from the 27B in these.
QWEN_0_8B = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 6,
    "linear_num_value_heads": 16,
    "num_attention_heads": 8,
    "num_hidden_layers": 24,
    "num_key_value_heads": 2,
}
# The keys of unsloth's file whose values the data does not list, as the converter writes them.
GLM_GGUF_KEYS = {
    "attention.key_length": 576,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.value_length": 512,
    "expert_gating_func": 2,
    "expert_group_count": 1,
    "expert_group_used_count": 1,
    "expert_weights_norm": True,
    "expert_weights_scale": 2.5,
    "leading_dense_block_count": 3,
    "nextn_predict_layers": 1,
}
# The gigabytes of the trunk outside its routed experts, and the bytes of one expert.
GLM_SIZES = {"GLM-5.2-fp8": (20.6, 37_757_952), "GLM-5.2-int4-g64": (11.6, 21_233_664)}
GLM_FULL_LAYERS = {0, 1, *range(2, 78, 4)}


def build_sparse(reference_data, folder, name):
    release = RELEASES[name]
    data = reference_data / release.family
    if not data.is_dir():
        pytest.skip(f"the reference data has no {release.family} folder")
    if release.manifest.startswith("gguf"):
        split = json.loads((data / "gguf-UD-IQ2_XXS-parts.json").read_text())
        metadata = {
            key if key.startswith("general.") else f"glm-dsa.{key}": value
            for key, value in (split["metadata_values_selected"] | GLM_GGUF_KEYS).items()
        }
        own_keys = {key for key in split["metadata_keys"] if key.startswith("glm-dsa.")}
        assert own_keys <= metadata.keys() <= set(split["metadata_keys"])
        model = SparseGguf(folder, metadata, split["parts"], data / release.manifest)
    else:
        config = json.loads((data / release.config).read_text())
        if name == "Qwen3.5-0.8B":
            config["text_config"] |= QWEN_0_8B
            config["tie_word_embeddings"] = True
        model = SparseSafetensors(folder, config, data / release.manifest)
    assert sum(tensor.size for tensor in model.tensors.values()) == release.size
    return model


def is_of_mtp_head(release, name):
    return name.startswith(("model.layers.78.", "blk.78.") if release.startswith("GLM") else "mtp.")


def is_skipped(release, name):
    if not release.startswith("GLM"):
        return name.startswith(("model.visual.", "mtp."))
    if copy := re.match(r"blk\.(\d+)\.indexer\.", name):
        return int(copy[1]) not in GLM_FULL_LAYERS
    return name.startswith(("model.layers.78.", "blk.78."))


def expert_extents(name, tensor, experts):
    """Labels the parts of a routed tensor that belong to those experts, as read_markers does."""
    layer = re.search(r"\d+", name)[0]
    if single := re.search(r"experts\.(\d+)\.(\w+)_proj\.weight(.*)", name):
        label = f"{layer}.{single[1]}.{single[2]}{'.scales' if single[3] else ''}"
        return [(label, tensor)] if int(single[1]) in experts else []
    matrices = re.findall("gate|up|down", name)  # stacked by expert, and perhaps fused
    return [
        (f"{layer}.{e}.{matrix}", tensor.piece(e, tensor.shape[0]).piece(m, len(matrices)))
        for e in experts
        for m, matrix in enumerate(matrices)
    ]


def plant_markers(label, extent):
    """Gives both ends bytes that no other extent has, and returns read_markers' line for it."""
    markers = hashlib.sha256(f"{extent.path.name} {extent.offset}".encode()).digest()
    first, last = markers[:8], markers[8:16]
    extent.write(0, first)
    extent.write(-8, last)
    return (
        f"{label} {extent.size} {int.from_bytes(first, 'little')} {int.from_bytes(last, 'little')}"
    )


def read_markers(build, model, experts):
    """Gives a line for each extent."""
    command = [build / "tests" / "read_markers", model.path, *map(str, experts)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("release", RELEASES)
def test_every_tensor_is_bound_or_skipped(build, weir_json, reference_data, tmp_path, release):
    """Markers go into every dense tensor, and three experts of every layer."""
    model = build_sparse(reference_data, tmp_path, release)
    n_experts = RELEASES[release].n_experts
    experts = (0, 101, n_experts - 1) if n_experts else ()
    extents, skipped, routed = [], [], 0
    for name, tensor in model.tensors.items():
        if is_skipped(release, name):
            skipped.append(tensor.size)
        elif ".experts." in name or "_exps." in name:
            routed += tensor.size
            extents += expert_extents(name, tensor, experts)
        elif "embed_tokens" in name or "token_embd" in name:
            extents.append(("embedding.scales" if name.endswith(".qs") else "embedding", tensor))
            if release == "Qwen3.5-0.8B":  # whose head is tied
                extents.append(("resident", tensor))
        else:
            extents.append(("resident", tensor))
    planted = Counter(plant_markers(*extent) for extent in extents)
    if max(path.stat().st_size for path in tmp_path.iterdir()) > 1 << 32:
        assert any(extent.offset > 1 << 32 for _, extent in extents)

    found = Counter(read_markers(build, model, experts))
    assert (list(planted - found), list(found - planted)) == ([], [])

    planning = ["plan", model.path, "--no-probe", "--memory", "256G"]
    plan = weir_json(*planning, "--draft", "off")
    resident_bytes, routed_bytes = plan["resident_bytes"], plan["routed_bytes"]
    assert sum(kind["tensors"] for kind in plan["skipped"]) == len(skipped)
    assert sum(kind["bytes"] for kind in plan["skipped"]) == sum(skipped)
    assert routed_bytes == routed
    # Only vectors, which are widened to f32, and alignment add to what the files hold.
    on_disk = sum(extent.size for label, extent in extents if label == "resident")
    assert on_disk <= resident_bytes < 1.001 * on_disk
    if release in GLM_SIZES:
        dense_gb, expert_bytes = GLM_SIZES[release]
        embedding = sum(extent.size for label, extent in extents if label.startswith("embedding"))
        assert round((resident_bytes + embedding) / 1e9, 1) == dense_gb
        assert routed_bytes == 19_200 * expert_bytes
        assert plan["routed_bytes_per_token"] == 600 * expert_bytes

    head = sum(t.size for n, t in model.tensors.items() if is_of_mtp_head(release, n))
    if head:
        drafting = weir_json(*planning)
        added = drafting["resident_bytes"] + drafting["routed_bytes"] - resident_bytes - routed
        assert drafting["uses_mtp_head"] and head <= added < 1.01 * head
    assert head or release.startswith("Kolibri")


@pytest.mark.parametrize("release", ["fp8", "bf16"])
def test_kolibri_at_full_size(weir, reference_data, tmp_path, release):
    """One path through the last layer's last expert is planted, and must reach the logits."""
    hidden, token = 2560, 127_000
    model = build_sparse(reference_data, tmp_path, f"Kolibri-1-{release}")

    layer, ones = "model.layers.49.", np.ones(hidden)
    model.plant("model.embed_tokens.weight", token * hidden, ones)
    for norm in (f"{layer}post_attention_layernorm", f"{layer}post_ffn_norm", "model.norm"):
        model.plant(f"{norm}.weight", 0, ones)
    model.plant(f"{layer}moe.router.expert_bias", 383, [1])
    for matrix in ("gate", "up", "down"):
        name = f"{layer}mlp.experts.383.{matrix}_proj.weight"
        assert model.plant(name, 512 * hidden - 1, [4]) > 1 << 32
        if release == "fp8":
            model.plant(f"{name}_scale_inv", 4 * 20 - 1, [1])
    model.plant("lm_head.weight", 128_000 * hidden - 1, [1])

    logits = tmp_path / "logits.npy"
    weir(
        "score",
        tmp_path,
        "--ids",
        "-",
        "--logits",
        logits,
        "--memory",
        "6G",
        "--expert-cache",
        0,
        stdin=f"[0, {token}]",
    )
    # The expert's one output is normed to sqrt(hidden), and added to a residual of ones.
    last = 1 + math.sqrt(hidden)
    expected = np.zeros((2, 128_000))
    expected[1, -1] = last / math.sqrt((hidden - 1 + last**2) / hidden)
    np.testing.assert_allclose(np.load(logits), expected, rtol=2**-8)  # one rounding to bf16


GLM_PATH = {  # a role's name in safetensors and in GGUF
    "embedding": ("model.embed_tokens.weight", "token_embd.weight"),
    "attention_norm": ("model.layers.77.input_layernorm.weight", "blk.77.attn_norm.weight"),
    "latent": (
        "model.layers.77.self_attn.kv_a_proj_with_mqa.weight",
        "blk.77.attn_kv_a_mqa.weight",
    ),
    "latent_norm": (
        "model.layers.77.self_attn.kv_a_layernorm.weight",
        "blk.77.attn_kv_a_norm.weight",
    ),
    "values": ("model.layers.77.self_attn.kv_b_proj.weight", "blk.77.attn_v_b.weight"),
    "output": ("model.layers.77.self_attn.o_proj.weight", "blk.77.attn_output.weight"),
    "ffn_norm": ("model.layers.77.post_attention_layernorm.weight", "blk.77.ffn_norm.weight"),
    "bias": ("model.layers.77.mlp.gate.e_score_correction_bias", "blk.77.exp_probs_b.bias"),
    **{
        m: (f"model.layers.77.mlp.experts.255.{m}_proj.weight", f"blk.77.ffn_{m}_exps.weight")
        for m in ("gate", "up", "down")
    },
    "final_norm": ("model.norm.weight", "output_norm.weight"),
    "head": ("lm_head.weight", "output.weight"),
}


@pytest.mark.skipif(
    os.environ.get("WEIR_TEST_FULL_SIZE") != "1",
    reason="takes minutes and up to 20 GB of memory; set WEIR_TEST_FULL_SIZE=1",
)
@pytest.mark.parametrize("release", GLM_RELEASES)
def test_glm_at_full_size(weir, reference_data, tmp_path, release):
    """One path through the last layer's last head and last expert must reach the logits.

    Each norm passes only its last value, so only the last weight of a planted row counts.
    """
    model = build_sparse(reference_data, tmp_path, release)
    is_gguf = isinstance(model, SparseGguf)
    names = {role: pair[is_gguf] for role, pair in GLM_PATH.items()}
    hidden, rank, vocabulary, token = 6144, 512, 154_880, 154_000

    def last_row(role, n_rows):
        return model.plant_tail(names[role], n_rows - 1, n_rows)[-1]

    def normed(role, values, weight):
        model.plant(names[role], len(values) - 1, [weight])
        return weight * values[-1] / math.sqrt(np.mean(values**2) + 1e-5)

    state, latent = np.zeros(hidden), np.zeros(rank)
    tail = model.plant_tail(names["embedding"], token, vocabulary)
    state[-len(tail) :] = tail
    latent[-1] = model.plant_tail(names["latent"], rank - 1, rank + 64)[-1]
    latent *= normed("attention_norm", state, 1)
    value = last_row("values", 64 * (256 if is_gguf else 448)) * normed(
        "latent_norm", latent, 1 / 8
    )
    # With no queries the three positions weigh the same, and the first two are zero.
    attended = last_row("output", hidden) * value / 3
    state[-1] += attended

    model.plant(names["bias"], 255, [1])
    stacked = 256 if is_gguf else 1
    x = normed("ffn_norm", state, 2 if is_gguf else 1 / 4)  # the GGUF's embedding row is larger
    gate, up = (last_row(role, stacked * 2048) * x for role in ("gate", "up"))
    # All eight chosen experts score sigmoid(0).
    routed = 2.5 / 8 * last_row("down", stacked * hidden) * gate / (1 + math.exp(-gate)) * up
    state[-1] += routed
    # Each branch must weigh on the logit, which the final norm must not flatten.
    assert min(abs(attended), abs(routed)) > 0.1 * abs(state[-1]), (attended, routed, state[-1])
    assert state[-1] ** 2 < np.sum(state[:-1] ** 2)
    expected = np.zeros((3, vocabulary))
    expected[-1, -1] = last_row("head", vocabulary) * normed("final_norm", state, 1)

    options = ("--memory", "20G", "--expert-cache", 0, "--context", 16)
    logits = f32_logits(weir, model.path, [0, 1, token], tmp_path, *options)
    print(f"The planted logit is {logits[-1, -1]}, and should be {expected[-1, -1]}.")
    np.testing.assert_allclose(logits, expected, rtol=1e-5)


def test_a_device_that_widens_is_charged_twice_the_fp8_bytes(weir_json, reference_data, tmp_path):
    model = build_sparse(reference_data, tmp_path, "Kolibri-1-fp8")
    dense = {n: t for n, t in model.tensors.items() if ".experts." not in n and "embed" not in n}
    fp8 = [tensor.size for tensor in dense.values() if tensor.dtype == "F8_E4M3"]
    others = sum(
        4 * tensor.shape[0] if len(tensor.shape) == 1 else tensor.size
        for name, tensor in dense.items()
        if tensor.dtype != "F8_E4M3" and not name.endswith("_scale_inv")
    )
    device = weir_json("plan", model.path, "--device", "tensix", "--memory", "64G")["device"]
    assert (device["layers"], device["widened_matrices"], len(fp8)) == (50, 350, 350)
    assert device["widened_bytes"] == 2 * sum(fp8)
    assert device["resident_bytes"] == 2 * sum(fp8) + others
