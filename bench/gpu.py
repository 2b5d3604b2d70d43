#!/usr/bin/env python3
"""Time Weir on a GPU, with every expert on the card and under two ceilings, beside llama.cpp.

Under the ceilings, llama.cpp keeps as many layers' experts on the card as Weir has bytes of slots
with a full context, and may use all the RAM. The peaks show what each really took.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from engines import ALL_THREADS, BUILD, Speed, random_ids, weir_speed
from programs import MIB, Outcome, run, run_json

CHECKED_TOKENS = 600  # past one span of attention


class Measured(NamedTuple):
    """A run, and the most of the card's memory that was in use during it."""

    outcome: Outcome
    card_bytes: int


def run_watched(*words: object) -> Measured:
    """Run a program while nvidia-smi samples the first card."""
    query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-lms", "100"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            outcome = run(*words)
        finally:
            watcher.terminate()
        return Measured(outcome, max(map(int, watcher.communicate()[0].split()), default=0) * MIB)


def report(name: str, speed: Speed, prompt: int, runs: Sequence[Measured]) -> None:
    """Print one row."""
    card = max(measured.card_bytes for measured in runs)
    host = max(measured.outcome.peak_bytes for measured in runs)
    print(
        f"{name:34} {speed.decode:8.1f} {prompt / speed.prefill:8.2f} "
        f"{card // MIB:9} {host // MIB:9}",
        flush=True,
    )


def time_weir(args: argparse.Namespace, name: str, flags: Sequence[object]) -> None:
    """Print Weir's row. A prompt moves experts off the card, so decode has a run of its own."""
    bench = [args.weir, "bench", args.model, "--context", args.prompt, "--repeat", args.repeat]
    runs = [
        run_watched(*bench, "-p", prompt, "-n", decode, *flags, "--json")
        for prompt, decode in ((args.prompt, 0), (0, args.decode))
    ]
    prefill, decode = (weir_speed(json.loads(measured.outcome.output)) for measured in runs)
    report(f"Weir, {name}", Speed(prefill.prefill, decode.decode), args.prompt, runs)


def time_llama(args: argparse.Namespace, name: str, flags: Sequence[object]) -> None:
    """Print llama.cpp's row, with the best of the settings that `flags` lists."""
    sizes = ["-p", args.prompt, "-n", args.decode, "-r", args.repeat]
    tuned = ["-ngl", 999, "-fa", "on", "-b", 4096, "-o", "json"]
    measured = run_watched(args.llama_bench, "-m", args.model, *sizes, *tuned, *flags)
    rows = json.loads(measured.outcome.output)
    best = (
        max(statistics.median(row["samples_ts"]) for row in rows if row[kind])
        for kind in ("n_prompt", "n_gen")
    )
    report(f"llama.cpp, {name}", Speed(*best), args.prompt, [measured])


def compare_logits(args: argparse.Namespace, placements: Sequence[Sequence[object]]) -> None:
    """Stop unless every placement gives the CPU's logits."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as ids:
        json.dump(random_ids(CHECKED_TOKENS, 1000), ids)
        ids.flush()
        score = [args.weir, "score", args.model, "--ids", ids.name, "--no-cache", "--json"]
        hashes = [
            run_json(*score, *flags)["logits_hash"] for flags in (["--device", "cpu"], *placements)
        ]
    if len(set(hashes)) > 1:
        raise SystemExit(f"the logits differ between placements: {hashes}")
    print(f"The logits of {CHECKED_TOKENS} tokens equal the CPU's in both placements.")


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a GGUF file with routed experts")
    parser.add_argument("--weir", type=Path, default=BUILD / "weir")
    parser.add_argument("--llama-bench", type=Path, help="a build with CUDA")
    parser.add_argument("--device-memory", default="8G")
    parser.add_argument("--memory", default="12G")
    parser.add_argument("--prompt", type=int, default=16000)
    parser.add_argument("--decode", type=int, default=128)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-check", action="store_true", help="do not compare the logits")
    args = parser.parse_args()

    whole = ["--device", "cuda"]
    capped = [*whole, "--device-memory", args.device_memory, "--memory", args.memory]
    plan = run_json(
        args.weir, "plan", args.model, *capped, "--context", args.prompt, "--no-probe", "--json"
    )
    share = plan["device"]["full_context"]["expert_bytes"] / plan["routed_bytes"]
    on_cpu = round(plan["layers"] * (1 - share))
    print(f"{plan['device']['name']}, {ALL_THREADS} threads; a prompt of {args.prompt} tokens")
    print(f"{'':34} {'tokens/s':>8} {'prompt s':>8} {'card MiB':>9} {'RAM MiB':>9}")
    time_weir(args, "all on the card", whole)
    time_weir(args, "the same, native", [*whole, "--precision", "native"])
    if args.llama_bench:
        time_llama(args, "all on the card", ["-ub", "2048,4096"])
    time_weir(args, f"{args.device_memory} and {args.memory}", capped)
    time_weir(args, "the same, native", [*capped, "--precision", "native"])
    if args.llama_bench:
        threads = f"{max(1, ALL_THREADS // 2)},{ALL_THREADS}"
        flags = ["-ncmoe", on_cpu, "--load-mode", "none", "-ub", 4096, "-t", threads]
        time_llama(args, f"--n-cpu-moe {on_cpu}", flags)
    if not args.no_check:
        compare_logits(args, [whole, capped])


if __name__ == "__main__":
    main()
