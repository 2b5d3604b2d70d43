#!/usr/bin/env python3
"""Time Weir beside llama.cpp on one GGUF file, in interleaved rounds, and print median ratios.

Each round runs llama-bench with flash attention on and off, and keeps its better figure.
"""

import argparse
import statistics
from pathlib import Path

from engines import ALL_THREADS, BUILD, Speed, Test, bench_weir, time_llama, weir_speed


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-bench", type=Path, required=True, help="compiled natively")
    parser.add_argument("--weir", type=Path, default=BUILD / "weir")
    parser.add_argument("--threads", type=int, default=ALL_THREADS)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--repeat", type=int, default=3, help="runs within a round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    test = Test(args.model, args.prompt, args.decode, args.depth, args.repeat)
    threads = ["--threads", args.threads]
    rounds = [
        (
            weir_speed(bench_weir(args.weir, test, threads)),
            time_llama(args.llama_bench, test, threads),
        )
        for _ in range(args.rounds)
    ]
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
