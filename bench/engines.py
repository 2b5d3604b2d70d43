"""Time Weir and its peers on the same test."""

import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from programs import Cap, command_line, run, run_json

BUILD = Path(__file__).resolve().parents[1] / "build"
ALL_THREADS = len(os.sched_getaffinity(0))
COLIBRI_LEAST_PROMPT = 8  # it announces no shorter prefill


class Test(NamedTuple):
    """A prefill and a decode of so many tokens, each from `depth`."""

    model: Path
    prompt: int
    decode: int
    depth: int = 0
    repeat: int = 1


class Speed(NamedTuple):
    """Tokens per second."""

    prefill: float
    decode: float


def random_ids(count: int, vocabulary: int) -> list[int]:
    """Draw the same tokens on every call."""
    return random.Random(0).choices(range(vocabulary), k=count)


def bench_weir(
    program: Path, test: Test, flags: Sequence[object] = (), cap: Cap | None = None
) -> dict[str, Any]:
    """Return the figures of `weir bench`, and as `read_bytes` all that the process read."""
    sizes = ["-p", test.prompt, "-n", test.decode, "--depth", test.depth, "--repeat", test.repeat]
    outcome = run(program, "bench", test.model, *sizes, *flags, "--json", cap=cap)
    return {**json.loads(outcome.output), "read_bytes": outcome.read_bytes}


def weir_speed(figures: dict[str, Any]) -> Speed:
    """Pick the speeds from bench_weir's figures."""
    return Speed(figures["prefill_tok_s"], figures["decode_tok_s"])


def time_llama(
    program: Path, test: Test, flags: Sequence[object] = (), cap: Cap | None = None
) -> Speed:
    """Run llama-bench with flash attention on and off, and keep its better figures."""
    sizes = ["-p", test.prompt, "-n", test.decode, "-d", test.depth, "-r", test.repeat]
    rows = run_json(
        program, "-m", test.model, *sizes, *flags, "-fa", "on,off", "-o", "json", cap=cap
    )
    return Speed(
        *(
            max(statistics.median(row["samples_ts"]) for row in rows if row[kind])
            for kind in ("n_prompt", "n_gen")
        )
    )


def time_colibri(program: Path, test: Test, memory: int | None, cap: Cap | None) -> Speed:
    """Replay random ids through colibri, whose decode follows on from its prefill.

    It does not time a replay's prefill, so that is taken from when its lines arrive.
    """
    vocabulary = json.loads((test.model / "config.json").read_text())["vocab_size"]
    ids = random_ids(test.prompt + 1 + test.decode, vocabulary)
    settings = [f"SNAP={test.model}", "DIRECT=1", "URING=1", "REPLAY=1"]
    if memory:
        settings.append(f"RAM_GB={memory / 1e9}")  # it does not see a cgroup's limit
    with tempfile.NamedTemporaryFile("w", suffix=".json") as reference:
        # The prompt's last token is the first that it decodes.
        json.dump({"prompt_ids": ids[: test.prompt + 1], "full_ids": ids}, reference)
        reference.flush()
        words = ["env", *settings, f"REF={reference.name}", "stdbuf", "-oL", program.resolve()]
        with subprocess.Popen(
            command_line(*words, cap=cap),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            lines = [(time.monotonic(), line) for line in process.stdout or ()]
    began = next((when for when, line in lines if line.startswith("[prefill] layer 1/")), None)
    for when, line in lines:
        if began and (found := re.match(r"REPLAY decode: (\d+) tokens in ([\d.]+)s", line)):
            seconds = float(found[2])
            return Speed(test.prompt / (when - began - seconds), int(found[1]) / seconds)
    output = "".join(line for _, line in lines)
    raise SystemExit(f"{program} gave no timings, and status {process.returncode}:\n{output}")
