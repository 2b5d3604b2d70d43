"""Find a model's files, evict them, and count from their headers what a token costs.

The count is independent of Weir's own, so that Weir is not judged by its own figures.
"""

import json
import math
import os
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

GGUF_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
GGUF_STRING = 8

ROUTED = re.compile(r"_exps\.|\.experts\.|block_sparse_moe\.(input|output)_linear")
EMBEDDING = re.compile(r"token_embd|embed_tokens")
HEAD = re.compile(r"^output\.weight|lm_head")
NOT_DECODED = re.compile(r"(^|\.)(mtp|visual|vision_tower)\.")
KEYS_AND_VALUES = re.compile(r"\.(attn_[kv]|[kv]_proj)\.")
LAYER = re.compile(r"(?:blk|layers)\.(\d+)\.")


class Header(NamedTuple):
    """What the count needs of a model."""

    tensors: dict[str, int]  # bytes, by name
    shapes: dict[str, list[int]]
    layers: int
    experts: int
    chosen: int


class TokenBytes(NamedTuple):
    """The weights that one decoded token uses."""

    dense: float
    routed: float


def weight_files(model: Path) -> list[Path]:
    """List a folder's safetensors files, or all the parts of a GGUF file."""
    if model.is_dir():
        files = sorted(model.glob("*.safetensors"))
    elif split := re.fullmatch(r"(.*)-\d{5}(-of-\d{5}\.gguf)", model.name):
        files = sorted(model.parent.glob(f"{split[1]}-?????{split[2]}"))
    else:
        files = [model] if model.is_file() else []
    if not files:
        raise SystemExit(f"{model} is neither a GGUF file nor a folder of safetensors files")
    return files


def total_bytes(model: Path) -> int:
    """Add up the files' sizes."""
    return sum(path.stat().st_size for path in weight_files(model))


def evict(model: Path) -> None:
    """Drop the files from the page cache, where they would be fast to read and escape a cap."""
    for path in weight_files(model):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # dirty pages would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(model: Path) -> None:
    """Bring the files into the page cache, with nothing left to write."""
    buffer = bytearray(1 << 24)
    for path in weight_files(model):
        with path.open("rb", buffering=0) as file:
            os.fsync(file.fileno())
            while file.readinto(buffer):
                pass


def read_scalar(file: BinaryIO, code: str) -> Any:
    """Read one little-endian number."""
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


def read_gguf_value(file: BinaryIO, kind: int) -> Any:
    """Read a number, a string or an array."""
    if kind in GGUF_SCALARS:
        return read_scalar(file, GGUF_SCALARS[kind])
    if kind == GGUF_STRING:
        return file.read(read_scalar(file, "Q")).decode(errors="replace")
    item_kind = read_scalar(file, "I")
    return [read_gguf_value(file, item_kind) for _ in range(read_scalar(file, "Q"))]


def read_gguf(files: list[Path]) -> Header:
    """Take a tensor to end where the next begins, which spares a table of formats."""
    keys: dict[str, Any] = {}
    tensors, shapes = {}, {}
    for path in files:
        with path.open("rb") as file:
            if file.read(8)[:4] != b"GGUF":
                raise SystemExit(f"{path} is not a GGUF file")
            n_tensors, n_keys = read_scalar(file, "Q"), read_scalar(file, "Q")
            for _ in range(n_keys):
                key = read_gguf_value(file, GGUF_STRING)
                keys[key] = read_gguf_value(file, read_scalar(file, "I"))
            starts = []
            for _ in range(n_tensors):
                name = read_gguf_value(file, GGUF_STRING)
                shapes[name] = [read_scalar(file, "Q") for _ in range(read_scalar(file, "I"))]
                file.read(4)  # its format
                starts.append((read_scalar(file, "Q"), name))
            end = path.stat().st_size - file.tell()
        for start, name in sorted(starts, reverse=True):
            tensors[name], end = end - start, start
    layers, drafting, experts, chosen = (
        keys.get(f"{keys['general.architecture']}.{key}", 0)
        for key in ("block_count", "nextn_predict_layers", "expert_count", "expert_used_count")
    )
    return Header(tensors, shapes, layers - drafting, experts, chosen)


def read_safetensors(folder: Path) -> Header:
    """Read every file's header, and the config."""
    tensors, shapes = {}, {}
    for path in weight_files(folder):
        with path.open("rb") as file:
            for name, entry in json.loads(file.read(read_scalar(file, "Q"))).items():
                if name != "__metadata__":
                    tensors[name] = entry["data_offsets"][1] - entry["data_offsets"][0]
                    shapes[name] = entry["shape"]
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config", config)
    counts = (config.get(key) for key in ("num_experts", "n_routed_experts", "num_local_experts"))
    experts = next(filter(None, counts), 0)
    return Header(
        tensors, shapes, config["num_hidden_layers"], experts, config.get("num_experts_per_tok", 0)
    )


def read_header(model: Path) -> Header:
    """Read either kind of model."""
    return read_safetensors(model) if model.is_dir() else read_gguf(weight_files(model))


def prompt_macs(model: Path) -> float:
    """Count the products with weights that a prompt token needs, in a model that ends in attention.

    Of the last layer it needs only its keys and values, and it skips the head. Attention's own
    products are left out, so a rate from this count is a little low.
    """
    header = read_header(model)
    macs = 0.0
    for name, shape in header.shapes.items():
        layer = LAYER.search(name)
        if not layer or len(shape) < 2 or not name.endswith(".weight") or NOT_DECODED.search(name):
            continue
        layers_left = header.layers - int(layer[1])
        if layers_left > 1 or (layers_left == 1 and KEYS_AND_VALUES.search(name)):
            share = header.chosen / header.experts if ROUTED.search(name) else 1
            macs += math.prod(shape) * share
    return macs


def token_bytes(model: Path) -> TokenBytes:
    """Count the dense weights, and the chosen share of the routed ones."""
    header = read_header(model)
    tied = not any(HEAD.search(name) for name in header.tensors)
    dense = routed = 0.0
    for name, size in header.tensors.items():
        layer = LAYER.search(name)
        if NOT_DECODED.search(name) or (layer and int(layer[1]) >= header.layers):
            continue
        if header.experts and ROUTED.search(name):
            routed += size * header.chosen / header.experts
        elif tied or not EMBEDDING.search(name):
            dense += size
    return TokenBytes(dense, routed)
