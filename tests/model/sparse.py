"""Checkpoints of which only the headers are written, so that a weight is zero until planted."""

import gzip
import json
import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np

TYPE_BYTES = {"F32": 4, "BF16": 2, "F8_E4M3": 1, "U8": 1}
N_SHARDS = 4
TAIL = 256  # weights at the end of a row: a whole number of blocks in any format


@dataclass(frozen=True)
class Extent:
    path: Path
    offset: int
    size: int
    dtype: str
    shape: list[int]  # outermost first

    def piece(self, index, count):
        size = self.size // count
        return replace(self, offset=self.offset + index * size, size=size)

    def write(self, at, data):
        """Writes from a byte on, which counts from the end if negative. Gives the file offset."""
        with self.path.open("r+b") as file:
            offset = file.seek(self.offset + at % self.size)
            file.write(data)
        return offset


def read_manifest(path):
    listing = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    rows = [line.split("\t") for line in listing.decode().splitlines()]
    return [row for row in rows if row[0] != "name"]


def integers(text):
    return [int(number) for number in text.split(",")]


class SparseSafetensors:
    def __init__(self, folder, config, manifest):
        self.path, self.tensors = folder, {}
        (folder / "config.json").write_text(json.dumps(config))
        rows = read_manifest(manifest)
        container = any(row[0].endswith(".qs") for row in rows)
        for shard in range(N_SHARDS):
            header, at = {}, 0
            for name, dtype, sides, *_ in rows[shard::N_SHARDS]:
                shape = integers(sides)
                end = at + math.prod(shape) * TYPE_BYTES[dtype]
                header[name], at = {"dtype": dtype, "shape": shape, "data_offsets": [at, end]}, end
            text = json.dumps(header).encode()
            stem = f"out-{shard:05}" if container else f"model-{shard + 1:05}-of-{N_SHARDS:05}"
            path = folder / f"{stem}.safetensors"
            with path.open("wb") as file:
                file.write(struct.pack("<Q", len(text)) + text)
                file.truncate(8 + len(text) + at)
            for name, entry in header.items():
                start, end = entry["data_offsets"]
                offset = 8 + len(text) + start
                self.tensors[name] = Extent(
                    path, offset, end - start, entry["dtype"], entry["shape"]
                )

    def plant(self, name, index, values):
        """Sets floats from a flat index on, and returns their offset in the file."""
        tensor = self.tensors[name]
        bits = np.asarray(values, np.float32).view(np.uint32)
        stored = {
            "F32": bits,
            "BF16": (bits >> 16).astype(np.uint16),
            "F8_E4M3": ((bits >> 20) - (120 << 3)).astype(np.uint8),  # for positive normal values
        }[tensor.dtype]
        return tensor.write(index * stored.itemsize, stored.tobytes())

    def plant_tail(self, name, row, n_rows):
        """Fills the end of a row with weights near 1, and returns them."""
        tensor = self.tensors[name]
        if tensor.dtype != "U8":
            columns = tensor.shape[-1]
            self.plant(name, (row + 1) * columns - TAIL, np.ones(TAIL))
            if tensor.dtype != "F8_E4M3":
                return np.ones(TAIL)
            per_row = columns // 128
            self.plant(f"{name}_scale_inv", (row // 128 + 1) * per_row - 2, [1.25, 1.25])
            return np.full(TAIL, 1.25)
        per_row = self.tensors[f"{name}.qs"].shape[0] // n_rows
        codes = b"\x03" * TAIL if per_row == 1 else b"\xbb" * (TAIL // 2)  # 3 in int8, or in int4
        tensor.piece(row, n_rows).write(-len(codes), codes)
        scales = [0.375] * min(per_row, TAIL // 64)
        self.plant(f"{name}.qs", (row + 1) * per_row - len(scales), scales)
        return np.full(TAIL, 1.125)


def gguf_text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_key(key, value):
    kinds = gguf.GGUFValueType
    if isinstance(value, str):
        return gguf_text(key) + struct.pack("<I", kinds.STRING) + gguf_text(value)
    layout, kind = {
        bool: ("?", kinds.BOOL),
        int: ("I", kinds.UINT32),
        float: ("f", kinds.FLOAT32),
        np.uint16: ("H", kinds.UINT16),
        np.int32: ("i", kinds.INT32),
    }[type(value)]
    return gguf_text(key) + struct.pack(f"<I{layout}", kind, value)


class SparseGguf:
    """A split file, in which every tensor lies at its published offset."""

    def __init__(self, folder, metadata, parts, manifest):
        self.path, self.tensors = folder / parts[0]["file"], {}
        rows = read_manifest(manifest)
        for number, part in enumerate(parts):
            path, start = folder / part["file"], part["data_section_start"]
            keys = (metadata if number == 0 else {}) | {
                "split.no": np.uint16(number),
                "split.count": np.uint16(len(parts)),
                "split.tensors.count": np.int32(len(rows)),
            }
            own = [row for row in rows if int(row[3]) == number + 1]
            header = b"GGUF" + struct.pack("<IQQ", 3, len(own), len(keys))
            header += b"".join(gguf_key(key, value) for key, value in keys.items())
            for name, dtype, sides, _, offset, size in own:
                ne, kind = integers(sides), gguf.GGMLQuantizationType[dtype]
                header += gguf_text(name)
                header += struct.pack(f"<I{len(ne)}QIQ", len(ne), *ne, kind, int(offset))
                self.tensors[name] = Extent(path, start + int(offset), int(size), dtype, ne[::-1])
            header += bytes(-len(header) % 32)
            assert len(header) == start or not own  # the first part lacks its vocabulary
            with path.open("wb") as file:
                file.write(header)
                if own:
                    file.truncate(part["file_size_bytes"])

    def plant(self, name, index, values):
        assert self.tensors[name].dtype == "F32"
        return self.tensors[name].write(4 * index, np.asarray(values, "<f4").tobytes())

    def plant_tail(self, name, row, n_rows):
        """Fills the end of a row with the byte that brings its last weight nearest to 1, and
        returns the weights."""
        tensor = self.tensors[name]
        kind = gguf.GGMLQuantizationType[tensor.dtype]
        block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        fills = np.arange(256, dtype=np.uint8)[:, None].repeat(
            TAIL // block_weights * block_bytes, 1
        )
        with np.errstate(invalid="ignore"):
            weights = gguf.dequantize(fills, kind)
        best = np.nanargmin(np.abs(weights[:, -1] - 1))
        tensor.piece(row, n_rows).write(-fills.shape[1], fills[best].tobytes())
        return weights[best].astype(np.float64)
