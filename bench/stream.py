#!/usr/bin/env python3
"""Time streaming from a cold page cache under a memory cap, beside the limits and the peers.

The limit of a decoded token is the bytes of the experts that missed over the disk's bandwidth,
plus the dense bytes over memory's. A wasted prefetch is not a miss. Ratios are taken within each
round, and the table gives medians. GB is 1e9 bytes. A cap usually needs root.

Flags after `--` go to Weir's streamed runs and to its plan.
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import engines
import weights
from engines import BUILD, Speed, Test
from programs import MIB, Cap, memory_cap, parse_size, run, run_json

DEFAULT_CAP_SHARE = 0.35
PLANNED_PROMPT = 512  # the longest that `weir plan` estimates for

Figures = dict[str, float]  # by the label of their row


@contextlib.contextmanager
def cold_start(args: argparse.Namespace) -> Iterator[Cap | None]:
    """Evict the model, and set up the cap if there is one."""
    weights.evict(args.model)
    with memory_cap(args.cap) if args.cap else contextlib.nullcontext() as cap:
        yield cap


def measure_limits(args: argparse.Namespace, threads: int) -> tuple[float, float]:
    """Return the bytes a second of memory, and of direct random reads with 16 in flight."""
    largest = max(weights.weight_files(args.model), key=lambda path: path.stat().st_size)
    found = run_json(args.limits, "--json", "--seconds", 1, "--threads", threads, largest)
    disk = max(found["disk_1mib_qd16_gb_s"], found["disk_3mib_qd16_gb_s"])
    return found["memory_gb_s"] * 1e9, disk * 1e9


def decode_figures(args: argparse.Namespace, ours: dict[str, Any]) -> Figures:
    """Set Weir's decode beside its limit."""
    memory, disk = measure_limits(args, ours["threads"])
    token = weights.token_bytes(args.model)
    missed = (1 - ours["expert_hit_rate"]) * token.routed
    limit_seconds = missed / disk + token.dense / memory
    return {
        "memory, GB/s": memory / 1e9,
        "disk, GB/s": disk / 1e9,
        "dense weights, MB a token": token.dense / 1e6,
        "routed weights, MB a token": token.routed / 1e6,
        "hit rate, %": 100 * ours["expert_hit_rate"],
        "missed, MB a token": missed / 1e6,
        "read, MB a token": ours["disk_bytes_per_token"] / 1e6,
        "of which wasted prefetches": ours["prefetched_bytes_per_token"] / 1e6,
        "read by the whole run, GB (the kernel's count)": ours["read_bytes"] / 1e9,
        "decode, tok/s": ours["decode_tok_s"],
        "limit of decode, tok/s": 1 / limit_seconds,
        "a token's time over the limit": 1 / ours["decode_tok_s"] / limit_seconds,
    }


def plan_figures(args: argparse.Namespace, ours: dict[str, Any]) -> Figures:
    """Ask for the plan that `weir bench` had, at the hit rate that it found."""
    flags = ["--context", max(args.prompt, args.decode), "--hit-rate", ours["expert_hit_rate"]]
    with cold_start(args) as cap:
        plan = run_json(args.weir, "plan", args.model, *flags, *args.flags, "--json", cap=cap)
    decode, prefill = plan["expected_decode_tok_s"], plan["expected_prefill_tok_s"]
    figures = {
        "plan's decode, tok/s": decode,
        "plan's decode over the measured": decode / ours["decode_tok_s"],
    }
    length = min(max(args.prompt, args.decode), PLANNED_PROMPT)
    with cold_start(
        args
    ) as cap:  # the plan is of a median run, not of the one that fills the cache
        measured = engines.bench_weir(
            args.weir, Test(args.model, length, 0, repeat=3), args.flags, cap
        )
    return figures | {
        f"plan's prefill of {length}, tok/s": prefill,
        f"plan's prefill of {length} over the measured": prefill / measured["prefill_tok_s"],
    }


def in_memory_figures(args: argparse.Namespace, streamed: float) -> Figures:
    """Time the same prefill with no cap and no flags."""
    plan = ["plan", args.model, "--context", args.prompt, "--no-probe", "--json"]
    if run_json(args.weir, *plan)["streams_experts"]:
        raise SystemExit(f"{args.model} does not fit in memory; leave out --in-memory")
    resident = engines.bench_weir(args.weir, Test(args.model, args.prompt, 0))["prefill_tok_s"]
    return {
        "prefill in memory, tok/s": resident,
        "prefill streamed over in memory": streamed / resident,
    }


def peer_figures(name: str, ours: Speed, theirs: Speed) -> Figures:
    """Set a peer's speeds beside Weir's."""
    figures = {}
    for kind, our, their in zip(Speed._fields, ours, theirs, strict=True):
        figures[f"{name}'s {kind}, tok/s"] = their
        figures[f"Weir's {kind} over {name}'s"] = our / their
    return figures


def run_round(args: argparse.Namespace) -> Figures:
    """Run everything once."""
    test = Test(args.model, args.prompt, args.decode)
    with cold_start(args) as cap:
        ours = engines.bench_weir(args.weir, test, args.flags, cap)
    speed = engines.weir_speed(ours)
    figures = decode_figures(args, ours) | {f"prefill of {args.prompt}, tok/s": speed.prefill}
    if args.in_memory:
        figures |= in_memory_figures(args, speed.prefill)
    figures |= plan_figures(args, ours)
    if args.llama_bench:
        flags = ["--threads", ours["threads"], "--no-warmup"]
        with cold_start(args) as cap:
            theirs = engines.time_llama(args.llama_bench, test, flags, cap)
        figures |= peer_figures("llama.cpp", speed, theirs)
    if args.colibri:
        with cold_start(args) as cap:
            theirs = engines.time_colibri(args.colibri, test, args.cap, cap)
        figures |= peer_figures("colibri", speed, theirs)
    return figures


def parse_cap(text: str) -> int:
    """Read a size; `none` is 0."""
    return 0 if text == "none" else parse_size(text)


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a GGUF file or a safetensors folder")
    parser.add_argument("--cap", type=parse_cap, help="6G, say, or none (default: 35%% of MODEL)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt", type=int, default=2048)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--in-memory", action="store_true", help="also prefill with no cap")
    parser.add_argument("--llama-bench", type=Path, help="native, with GGML_CPU_REPACK=OFF")
    parser.add_argument("--colibri", type=Path, help="its engine, compiled natively")
    parser.add_argument("--weir", type=Path, default=BUILD / "weir")
    parser.add_argument("--limits", type=Path, help="bench_limits (default: made in build/)")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:split])
    args.flags = words[split + 1 :]
    if min(args.rounds, args.prompt, args.decode) < 1:
        parser.error("--rounds, --prompt and --decode must be at least 1")
    if args.colibri and args.prompt < engines.COLIBRI_LEAST_PROMPT:
        parser.error(f"--colibri needs a --prompt of at least {engines.COLIBRI_LEAST_PROMPT}")
    for program in (args.weir, args.limits, args.llama_bench, args.colibri):
        if program and not program.is_file():
            parser.error(f"there is no program {program}")
    return args


def main() -> None:
    """Run the command line."""
    args = parse_arguments()
    size = weights.total_bytes(args.model)
    if args.cap is None:
        args.cap = int(DEFAULT_CAP_SHARE * size) // MIB * MIB
    if not args.limits:
        run("cmake", "--build", BUILD, "--target", "bench_limits")
        args.limits = BUILD / "bench_limits"

    rounds = []
    for index in range(args.rounds):
        print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
        rounds.append(run_round(args))

    cap = f"a cap of {args.cap // MIB} MiB" if args.cap else "no cap"
    flags = " ".join(args.flags) or "no flags"
    print(f"{args.model.name}, {size / 1e9:.1f} GB; {cap}; {flags}; rounds: {args.rounds}\n")
    print("| figure | median | least | most |\n|---|---|---|---|")
    for label in rounds[0]:
        values = [figures[label] for figures in rounds]
        print(
            f"| {label} | {statistics.median(values):.2f} | {min(values):.2f} | {max(values):.2f} |"
        )


if __name__ == "__main__":
    main()
