"""Write safetensors models of random weights, as fast as the disk takes them.

Tensors are cut from pools of random values at random places, so no two are alike, and yet little
is drawn. Every byte is written: a hole would be read without touching the disk.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ELEMENT_BYTES = {"F32": 4, "BF16": 2, "F8_E4M3": 1, "U8": 1}
POOL_ELEMENTS, PIECE_ELEMENTS = 1 << 24, 1 << 21
FP8_RMS = 112.0  # a quantiser maps a block's largest weight, about 4 deviations, to 448


@dataclass(frozen=True)
class Tensor:
    """Uniform bytes in U8, normal values of size FP8_RMS in FP8, else normal values as given."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    mean: float = 0.0
    std: float = 0.0

    @property
    def nbytes(self) -> int:
        """Bytes in the file."""
        return math.prod(self.shape) * ELEMENT_BYTES[self.dtype]


@dataclass(frozen=True)
class Model:
    """A config, and the tensors of each file by its name."""

    config: Mapping[str, object]
    shards: Mapping[str, Iterable[Tensor]]
    indexed: bool = False


def encode_fp8(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Round to E4M3, saturating short of its NaN."""
    # This factor turns f32's exponent bias into E4M3's, subnormals included.
    bits = (np.abs(values) * np.float32(2.0**-120)).view(np.uint32)
    codes = np.minimum((bits + (1 << 19)) >> 20, 0x7E)
    return np.asarray(codes | np.signbit(values) << 7, np.uint8)


class Pools:
    """The source of every tensor's values."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.normal = self.rng.standard_normal(POOL_ELEMENTS, np.float32)
        self.codes = {
            "U8": self.rng.integers(256, size=POOL_ELEMENTS, dtype=np.uint8),
            "F8_E4M3": encode_fp8(self.normal * np.float32(FP8_RMS)),
        }

    def pieces(self, tensor: Tensor) -> Iterator[NDArray[Any]]:
        """Yield a tensor's data, in its own type."""
        for left in range(math.prod(tensor.shape), 0, -PIECE_ELEMENTS):
            start = int(self.rng.integers(POOL_ELEMENTS - PIECE_ELEMENTS))
            cut = slice(start, start + min(left, PIECE_ELEMENTS))
            if tensor.dtype in self.codes:
                yield self.codes[tensor.dtype][cut]
                continue
            values = np.asarray(tensor.mean + tensor.std * self.normal[cut], np.float32)
            is_f32 = tensor.dtype == "F32"
            yield values if is_f32 else (values.view(np.uint32) >> 16).astype(np.uint16)


def write_shard(path: Path, tensors: list[Tensor], pools: Pools) -> None:
    """Write one file in the safetensors library's order: wider types first, then by name."""
    tensors = sorted(tensors, key=lambda t: (-ELEMENT_BYTES[t.dtype], t.name))
    header, offset = {}, 0
    for t in tensors:
        extent = [offset, offset + t.nbytes]
        header[t.name] = {"dtype": t.dtype, "shape": t.shape, "data_offsets": extent}
        offset += t.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for t in tensors:
            for piece in pools.pieces(t):
                file.write(piece.data)


def write_model(folder: Path, model: Model, seed: int) -> None:
    """Write the config, the shards, and their index if the model has one."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(model.config, indent=1))
    pools = Pools(seed)
    shards = {name: list(tensors) for name, tensors in model.shards.items()}
    for name, tensors in shards.items():
        write_shard(folder / name, tensors, pools)
    if model.indexed:
        index = {"weight_map": {t.name: name for name, tensors in shards.items() for t in tensors}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def run(description: str, formats: Mapping[str, Callable[[int], Model]], real_layers: int) -> None:
    """Run the command line of a script that describes, in each format, any number of layers."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the folder to write: a new or empty one")
    parser.add_argument("--layers", type=int, default=2, help=f"default 2; really {real_layers}")
    parser.add_argument("--format", choices=list(formats), default=next(iter(formats)))
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same files")
    args = parser.parse_args()
    if not 1 <= args.layers <= real_layers or args.seed < 0:
        parser.error(f"--layers must be 1 to {real_layers} and --seed at least 0")
    if any(args.output.glob("*")):
        parser.error(f"{args.output} is not empty")
    try:
        write_model(args.output, formats[args.format](args.layers), args.seed)
    except OSError as error:
        parser.exit(1, f"{parser.prog}: cannot write {args.output}: {error}\n")
    size = sum(path.stat().st_size for path in args.output.iterdir())
    print(f"{args.output}: {size / 1e9:.2f} GB")
