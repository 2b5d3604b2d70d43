#!/usr/bin/env python3
"""Check that Weir's memory ceiling holds, and that Weir gives way to a neighbour.

ceilings:  fills a context with --memory X under a cap of X, for each model, context and X. The
           least X is the one that a refusal names. The ids must not depend on X.
neighbour: generates under a cap with no --memory, while a second program in the same cgroup grows
           to half of the cap, holds, and exits. Neither may be killed, nor the ids change.

Exits with status 1 on any violation. A cap usually needs root.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import weights
from engines import BUILD, random_ids
from programs import MIB, Outcome, Program, command_line, memory_cap, parse_size, read_field

PARTS = ["ceilings", "neighbour"]
VOCABULARY = 256  # ids that any model has; in context they still reach most experts
REPLY_TOKENS = 16
NEIGHBOUR_PROMPT = 64
SAMPLE_SECONDS = 0.02


def generation(args: argparse.Namespace, model: Path, prompt: int, reply: int) -> list[object]:
    """Spell a command that always draws the same reply. A greedy one could loop on few experts."""
    ids = args.scratch / f"{prompt}.json"
    ids.write_text(json.dumps(random_ids(prompt, VOCABULARY)))
    drawing = ["-n", reply, "--ignore-eos", "--temperature", 1, "--seed", 1]
    return [args.weir, "run", model, "--ids", ids, *drawing, "--no-cache", "--json"]


def ids_of(outcome: Outcome) -> list[int]:
    """Read a successful run's reply."""
    return list(json.loads(outcome.output)["ids"])


def least_ceiling(command: list[object]) -> int:
    """Read the figure that Weir names when it refuses too small a ceiling."""
    outcome = Program(*command, "--memory", "5M").wait()
    named = re.search(r"needs --memory ([\d.]+[KMGT])", outcome.errors)
    if outcome.status != 1 or not named:
        raise SystemExit(f"no ceiling was named for {command[2]}: {outcome.failure}")
    return parse_size(named[1])


def spread_ceilings(least: int, model: Path, count: int) -> list[int]:
    """Go in equal ratios up to one that holds the whole model, or to half of what is available."""
    available = read_field(Path("/proc/meminfo"), "MemAvailable") << 10
    most = max(least + count * MIB, min(least + weights.total_bytes(model), available // 2))
    ratios = ((most / least) ** (step / (count - 1)) for step in range(1, count))
    return [least, *(math.ceil(least * ratio / MIB) * MIB for ratio in ratios)]


def report(cells: list[object], faults: list[str]) -> bool:
    """Print a table's row, and say whether all was well."""
    verdict = "; ".join(filter(None, faults))
    cells = [*cells, f"**{verdict}**" if verdict else "ok"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return not verdict


def check_ceilings(args: argparse.Namespace, model: Path, context: int) -> Iterator[bool]:
    """Fill one context under each ceiling."""
    command = [*generation(args, model, context - REPLY_TOKENS, REPLY_TOKENS), "--context", context]
    count = max(2, math.ceil(args.combinations / len(args.models) / len(args.contexts)))
    least = least_ceiling(command)
    expected = None
    for ceiling in spread_ceilings(least, model, count):
        weights.evict(model)
        with memory_cap(ceiling) as cap:
            outcome = Program(*command, "--memory", f"{ceiling // MIB}M", cap=cap).wait()
            faults = [outcome.failure, "the cap was enforced by a kill" if cap.kills() else ""]
        if outcome.peak_bytes > ceiling:
            faults.append("over the ceiling")
        if not outcome.failure:
            expected = expected or ids_of(outcome)
            faults.append("" if ids_of(outcome) == expected else "the ids differ")
        size = f"{ceiling // MIB}{' (named)' if ceiling == least else ''}"
        peak = [f"{outcome.peak_bytes / MIB:.1f}", f"{outcome.peak_bytes / ceiling:.1%}"]
        yield report([model.name, context, size, *peak, f"{outcome.seconds:.0f}"], faults)


def watch(weir: Program, seconds: float, until_bytes: float = math.inf) -> list[int]:
    """Sample Weir's resident size for a while, or until it has that size or has ended."""
    deadline = time.monotonic() + seconds
    sizes = [weir.resident_bytes()]
    while 0 < sizes[-1] < until_bytes and time.monotonic() < deadline:
        time.sleep(SAMPLE_SECONDS)
        sizes.append(weir.resident_bytes())
    return sizes


def check_neighbour(args: argparse.Namespace, model: Path) -> bool:
    """Generate twice: alone, and with a neighbour that comes when Weir is at its largest."""
    command = generation(args, model, NEIGHBOUR_PROMPT, args.tokens)
    # What Weir cannot give back must fit in the half that the neighbour leaves.
    size = args.cap or 3 * least_ceiling(command)
    weights.evict(model)
    with memory_cap(size) as cap:
        alone = Program(*command, cap=cap).wait()
    if alone.failure:
        return report([model.name, size // MIB, *"----"], [f"alone, Weir had {alone.failure}"])

    weights.evict(model)
    with memory_cap(size) as cap:
        weir = Program(*command, cap=cap)
        time.sleep(SAMPLE_SECONDS)  # for it to enter the cgroup and start
        before = watch(weir, 0.6 * alone.seconds, until_bytes=0.97 * alone.peak_bytes)[-1]
        grow = command_line(sys.executable, Path(__file__).with_name("grow.py"), size // 2, cap=cap)
        with subprocess.Popen(grow, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
            growth = neighbour.stdout.readline() if neighbour.stdout else b""
            during = watch(weir, 0.15 * alone.seconds)[-1]
        after = max(watch(weir, math.inf))
        disturbed = weir.wait()
        faults = ["the cap was enforced by a kill" if cap.kills() else ""]
    if neighbour.returncode:
        faults.append(f"the neighbour had status {neighbour.returncode}")
    if disturbed.failure:
        faults.append(f"Weir: {disturbed.failure}")
    elif ids_of(disturbed) != ids_of(alone):
        faults.append("the ids differ")
    elif not after:
        faults.append("Weir ended before the neighbour; raise --tokens")
    rate = f"{size / 2e9 / float(growth):.1f}" if growth else "-"
    sizes = [bytes_ // MIB for bytes_ in (size, before, during, after)]
    return report([model.name, *sizes, rate], faults)


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 1024], metavar="N")
    parser.add_argument("--combinations", type=int, default=20, help="at least this many")
    parser.add_argument("--cap", type=parse_size, help="with a neighbour (default: 3 x the least)")
    parser.add_argument("--tokens", type=int, default=128, help="to generate with a neighbour")
    parser.add_argument("--weir", type=Path, default=BUILD / "weir")
    args = parser.parse_args()
    if min(args.contexts) <= REPLY_TOKENS or args.tokens < 1:
        parser.error(f"--contexts must be over {REPLY_TOKENS}, and --tokens at least 1")
    for model in args.models:
        weights.weight_files(model)  # so that a wrong path does not wait its turn to fail
    return args


def print_heading(*names: str) -> None:
    """Start a table."""
    print("\n|", " | ".join(names), "| result |\n" + "|---" * (len(names) + 1) + "|")


def main() -> None:
    """Run the command line."""
    args = parse_arguments()
    results: list[bool] = []
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        if args.only != "neighbour":
            print_heading("model", "context", "ceiling, MiB", "peak, MiB", "share", "seconds")
            for model in args.models:
                for context in args.contexts:
                    results += check_ceilings(args, model, context)
        if args.only != "ceilings":
            print_heading(
                "model", "cap, MiB", "Weir before", "during", "after", "neighbour's growth, GB/s"
            )
            results += [check_neighbour(args, model) for model in args.models]
    print(f"\n{results.count(False)} of {len(results)} checks failed")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
