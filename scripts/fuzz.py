#!/usr/bin/env python3
"""Run the fuzz targets of a build made with -DWEIR_FUZZ=ON, and print what each did.

With --runs, each starts from its seeds alone, with a fixed random seed. With --seconds, each runs
for that much CPU time, and keeps its corpus in BUILD/corpus/NAME for the next time. An input that
fails is saved in BUILD/findings/NAME beside the log; `BUILD/fuzz_NAME FILE` repeats it.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().parent.parent / "tests" / "fuzz"
NAMES = sorted(source.stem.removeprefix("fuzz_") for source in SOURCES.glob("fuzz_*.c"))
LIMITS = ["-timeout=60", "-rss_limit_mb=2048", "-malloc_limit_mb=512"]


class Outcome(NamedTuple):
    """What one target did."""

    name: str
    runs: int
    edges: int
    seconds: float
    log: Path
    passed: bool

    def __str__(self) -> str:
        verdict = "no fault" if self.passed else f"FAILED, see {self.log}"
        counts = f"{self.runs:>11,} runs {self.edges:>6,} edges {self.seconds:>5.0f} s"
        return f"{self.name:<12}{counts}  {verdict}"


def cpu_seconds(pid: int) -> float:
    """Give a child's user and system time."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait(child: subprocess.Popen[bytes], limit: float | None) -> float:
    """Wait for a fuzzer, stop it at the limit of CPU time, and give the time that it took."""
    seconds = 0.0
    while child.poll() is None:
        seconds = cpu_seconds(child.pid)
        if limit is not None and seconds >= limit:
            child.send_signal(signal.SIGUSR1)
        time.sleep(0.2)
    return seconds


def last_number(pattern: str, text: str) -> int:
    """Give the number in a pattern's last match, or 0."""
    return int([0, *re.findall(pattern, text)][-1])


def fuzz(args: argparse.Namespace, name: str) -> Outcome:
    """Run one target."""
    seeds, findings = SOURCES / "seeds" / name, args.build / "findings" / name
    findings.mkdir(parents=True, exist_ok=True)
    log = findings / "log"
    flags = [*LIMITS, f"-artifact_prefix={findings}/", "-print_final_stats=1"]
    if (dictionary := seeds.with_suffix(".dict")).exists():
        flags.append(f"-dict={dictionary}")
    if args.seconds is None:
        flags += [f"-runs={args.runs}", "-seed=1", "-reload=0"]

    # The targets write their input to files, which is much faster in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, log.open("wb") as output:
        corpus = (Path(scratch) if args.seconds is None else args.build) / "corpus" / name
        corpus.mkdir(parents=True, exist_ok=True)
        child = subprocess.Popen(
            [args.build / f"fuzz_{name}", *flags, corpus, seeds],
            stdout=output,
            stderr=output,
            env={**os.environ, "TMPDIR": scratch},
        )
        seconds = wait(child, args.seconds)
    text = log.read_text(errors="replace")
    runs = last_number(r"number_of_executed_units: (\d+)", text)
    edges = last_number(r" cov: (\d+)", text)
    return Outcome(name, runs, edges, seconds, log, child.returncode == 0 and runs > 0)


def main() -> int:
    """Run the targets, and end with a line of totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; or all")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--runs", type=int, default=5000)
    length.add_argument("--seconds", type=float)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_intermixed_args()
    names = args.names or NAMES
    for name in names:
        if not (args.build / f"fuzz_{name}").exists():
            parser.error(f"there is no {args.build}/fuzz_{name}; `make fuzz` builds the targets")

    failed = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for outcome in pool.map(lambda name: fuzz(args, name), names):
            print(outcome, flush=True)
            if not outcome.passed:
                failed += 1
                print(outcome.log.read_text(errors="replace")[-6000:], file=sys.stderr)
    print(f"{len(names) - failed} passed, {failed} failed, 0 skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
