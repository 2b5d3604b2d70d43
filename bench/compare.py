#!/usr/bin/env python3
"""Time Weir beside llama.cpp on one GGUF file, in interleaved rounds, and print median ratios.

Each round runs llama-bench with flash attention on and off, and keeps its better figure.
"""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any, NamedTuple


class Speed(NamedTuple):
    """Tokens per second."""

    prefill: float
    decode: float


def run_json(*command: object) -> Any:
    """Run a program that prints JSON."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def time_weir(args: argparse.Namespace) -> Speed:
    """Run one round of Weir."""
    sizes = ["-p", args.prompt, "-n", args.decode, "--depth", args.depth, "--repeat", args.repeat]
    result = run_json(args.weir, "bench", args.model, *sizes, "--threads", args.threads, "--json")
    return Speed(result["prefill_tok_s"], result["decode_tok_s"])


def time_llama(args: argparse.Namespace) -> Speed:
    """Run one round of llama.cpp."""
    sizes = ["-p", args.prompt, "-n", args.decode, "-d", args.depth, "-r", args.repeat]
    rows = run_json(
        args.llama_bench,
        "-m",
        args.model,
        *sizes,
        "-t",
        args.threads,
        "-fa",
        "on,off",
        "-o",
        "json",
    )
    return Speed(
        *(
            max(statistics.median(row["samples_ts"]) for row in rows if row[test])
            for test in ("n_prompt", "n_gen")
        )
    )


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-bench", type=Path, required=True, help="compiled natively")
    parser.add_argument("--weir", type=Path, default=Path(__file__).parents[1] / "build" / "weir")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--repeat", type=int, default=3, help="runs within a round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    rounds = [(time_weir(args), time_llama(args)) for _ in range(args.rounds)]
    print("| test | Weir | llama.cpp | ratio |\n|---|---|---|---|")
    for index, name in enumerate(Speed._fields):
        ours, theirs = ([pair[side][index] for pair in rounds] for side in (0, 1))
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(
            f"| {name} | {statistics.median(ours):.1f} | {statistics.median(theirs):.1f} "
            f"| {ratio:.2f} |"
        )


if __name__ == "__main__":
    main()
