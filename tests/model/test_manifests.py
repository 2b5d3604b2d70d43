"""Sparse checkpoints with a published model's names, types and shapes."""

import gzip
import json
import math
import shutil
import struct

import numpy as np
import pytest

TYPE_BYTES = {"F32": 4, "BF16": 2, "F8_E4M3": 1}
N_SHARDS = 4


class SparseModel:
    """Writes only headers, so every weight reads as zero until it is planted."""

    def __init__(self, folder, config, manifest):
        shutil.copy(config, folder / "config.json")
        listing = manifest.read_bytes()
        if manifest.suffix == ".gz":
            listing = gzip.decompress(listing)
        rows = [line.split("\t")[:3] for line in listing.decode().splitlines()]
        self.places, self.data_bytes = {}, 0
        for shard in range(N_SHARDS):
            header, at = {}, 0
            for name, dtype, sides in rows[shard::N_SHARDS]:
                shape = [int(side) for side in sides.split(",")]
                end = at + math.prod(shape) * TYPE_BYTES[dtype]
                header[name], at = {"dtype": dtype, "shape": shape, "data_offsets": [at, end]}, end
            text = json.dumps(header).encode()
            path = folder / f"model-{shard + 1:05}-of-{N_SHARDS:05}.safetensors"
            with path.open("wb") as file:
                file.write(struct.pack("<Q", len(text)) + text)
                file.truncate(8 + len(text) + at)
            self.places |= {
                n: (path, 8 + len(text) + t["data_offsets"][0], t) for n, t in header.items()
            }
            self.data_bytes += at

    def plant(self, name, index, values):
        """Sets elements from a flat index on, and returns their offset in the file."""
        path, start, tensor = self.places[name]
        bits = np.asarray(values, np.float32).view(np.uint32)
        stored = {
            "F32": bits,
            "BF16": (bits >> 16).astype(np.uint16),
            "F8_E4M3": ((bits >> 20) - (120 << 3)).astype(np.uint8),  # for positive normal values
        }[tensor["dtype"]]
        with path.open("r+b") as file:
            offset = file.seek(start + index * stored.itemsize)
            file.write(stored.tobytes())
        return offset


@pytest.mark.parametrize(("release", "size"), [("fp8", 78_827_029_120), ("bf16", 156_206_149_120)])
def test_kolibri_at_full_size(weir, reference_data, tmp_path, release, size):
    """One path through the last layer's last expert is planted, and must reach the logits."""
    data, hidden, token = reference_data / "kolibri1", 2560, 127_000
    if not data.is_dir():
        pytest.skip("the reference data has no kolibri1 folder")
    model = SparseModel(
        tmp_path, data / f"config.{release}.json", data / f"tensors.{release}.tsv.gz"
    )
    assert model.data_bytes == size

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


@pytest.mark.parametrize(
    ("config", "manifest"),
    [
        ("Qwen3.5-27B", "Qwen3.8-27B.tensors.tsv"),
        ("Qwen3.5-35B-A3B", "Qwen3.5-35B-A3B.tensors.tsv"),
        ("Qwen3.5-35B-A3B", "Qwen3.5-35B-A3B-FP8.tensors.tsv.gz"),
        ("Qwen3.5-35B-A3B", "Qwen3.6-35B-A3B.tensors.tsv"),
        ("Qwen3.8-2.4T-A95B", "Qwen3.8-2.4T-A95B.tensors.tsv"),
    ],
)
def test_every_qwen35_tensor_is_used_or_skipped(weir, reference_data, tmp_path, config, manifest):
    data = reference_data / "qwen35"
    if not data.is_dir():
        pytest.skip("the reference data has no qwen35 folder")
    SparseModel(tmp_path, data / f"{config}.config.json", data / manifest)
    # The plan comes only after each tensor has been bound, or skipped by name.
    done = weir("score", tmp_path, "--ids", "-", "--memory", "1G", stdin="[1, 2]", status=1)
    assert "too small for this model" in done.stderr
