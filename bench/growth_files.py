#!/usr/bin/env python3
"""Print the CPU time and peak memory of opening files at a usual count and at ten times that.

A ratio near 10 is linear growth, and one near 100 quadratic. Small ones are mostly start-up.
The weights are holes in sparse files.
"""

import argparse
import json
import math
import resource
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import gguf

FIXTURE = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "models" / "qwen3"
WIDTH, N_EXPERTS, TENSORS_IN_LAYER = 32, 256, 3 * 256 + 9
PLAN = ["--no-probe", "--context", "64"]

Arguments = list[str | Path]


def shapes_of(n_layers: int) -> dict[str, list[int]]:
    """Give the tensors of a Qwen3-MoE model."""
    vector, square = [WIDTH], [WIDTH, WIDTH]
    layer = {f"self_attn.{name}_proj": square for name in "qkvo"}
    layer |= {f"self_attn.{name}_norm": vector for name in "qk"}
    layer |= {"input_layernorm": vector, "post_attention_layernorm": vector}
    layer["mlp.gate"] = [N_EXPERTS, WIDTH]
    for expert in range(N_EXPERTS):
        layer |= {f"mlp.experts.{expert}.{name}_proj": square for name in ("gate", "up", "down")}
    shapes = {f"layers.{i}.{name}": shape for i in range(n_layers) for name, shape in layer.items()}
    shapes |= {"embed_tokens": square, "norm": vector}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def sharded(folder: Path, n_tensors: int, n_shards: int) -> Arguments:
    """Write a model whose index goes from shard to shard at every tensor."""
    n_layers = round(n_tensors / TENSORS_IN_LAYER)
    config = {
        "model_type": "qwen3_moe",
        "num_hidden_layers": n_layers,
        "num_experts": N_EXPERTS,
        "tie_word_embeddings": True,
        **dict.fromkeys(["hidden_size", "intermediate_size", "moe_intermediate_size"], WIDTH),
        **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_experts_per_tok"], 1),
    }
    (folder / "config.json").write_text(json.dumps(config))
    tensors = list(shapes_of(n_layers).items())
    files = [f"model-{i + 1:05}-of-{n_shards:05}.safetensors" for i in range(n_shards)]
    for number, file in enumerate(files):
        header, at = {}, 0
        for name, shape in tensors[number::n_shards]:
            end = at + 2 * math.prod(shape)
            header[name], at = {"dtype": "BF16", "shape": shape, "data_offsets": [at, end]}, end
        text = json.dumps(header).encode()
        with (folder / file).open("wb") as out:
            out.write(struct.pack("<Q", len(text)) + text)
            out.truncate(8 + len(text) + at)
    index = {name: files[i % n_shards] for i, (name, _) in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return ["plan", folder, *PLAN]


def with_keys(folder: Path, count: int) -> Arguments:
    """Write a GGUF fixture with more keys, each an array that takes 64 bytes in all."""
    data = (FIXTURE / "gguf" / "model.gguf").read_bytes()
    array = struct.pack("<IIQ", gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32, 4) + bytes(16)
    keys = b"".join(struct.pack("<Q", 24) + b"%024d" % i + array for i in range(count))
    n_keys = struct.pack("<Q", struct.unpack_from("<Q", data, 16)[0] + count)
    (folder / "model.gguf").write_bytes(data[:16] + n_keys + keys + data[24:])
    return ["plan", folder, *PLAN]


def with_entries(folder: Path, count: int, weir: Path) -> Arguments:
    """Fill a model's prompt cache with other prompts, and give a run that searches and saves."""
    run: Arguments = ["run", FIXTURE, "-n", "1", "--cache-dir", folder, "--device", "cpu"]
    subprocess.run([weir, *run, "a" * 200], check=True, capture_output=True)
    (entries,) = (folder / "prompt-state").iterdir()
    for i in range(count):
        (entries / f"pages-64-{i:032x}").touch()
    return [*run, "b" * 200]


def measure(weir: Path, write: Callable[[Path, int], Arguments], count: int) -> tuple[float, float]:
    """Give the CPU seconds and the peak MiB of one run."""
    with tempfile.TemporaryDirectory() as folder:
        command: Arguments = ["time", "-f", "%M", weir, *write(Path(folder), count), "--json"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise SystemExit(done.stderr)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, int(done.stderr.split()[-1]) / 1024


def main() -> None:
    """Print a row for each count."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder")
    weir = parser.parse_args().build / "weir"
    cases: list[tuple[str, int, Callable[[Path, int], Arguments]]] = [
        ("tensors, 400 to a shard", 39_000, lambda folder, n: sharded(folder, n, n // 400)),
        ("shards, of 39,000 tensors", 100, lambda folder, n: sharded(folder, 39_000, n)),
        ("GGUF keys", 6_000, with_keys),
        ("prompt cache entries", 6_000, lambda folder, n: with_entries(folder, n, weir)),
    ]
    print("| what | count | CPU s | at ten times | ratio | peak MiB | at ten times | ratio |")
    print("|---|---|---|---|---|---|---|---|")
    for name, count, write in cases:
        (time, size), (time_10, size_10) = (measure(weir, write, n) for n in (count, 10 * count))
        print(
            f"| {name} | {count:,} | {time:.3f} | {time_10:.3f} | {time_10 / time:.1f} "
            f"| {size:.0f} | {size_10:.0f} | {size_10 / size:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
