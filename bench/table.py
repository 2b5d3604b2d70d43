#!/usr/bin/env python3
"""Measure Weir in memory against each of its targets, and print them as a Markdown table.

The models are random, and are written to FOLDER as they are needed (55 GB in all). Each round runs
the machine's limits, Weir and the peers in turn. A peer's first round on a model tries all its
settings and takes the best; later rounds and runs use those. Bytes and MACs come from the files.

Results are saved after each round. A run replaces the tests that it makes and keeps the others, so
partial runs add up. It needs 24 GiB of memory. On several NUMA nodes, run it under
`numactl --interleave=all`.
"""

import argparse
import fnmatch
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import table_rows
import weights
from engines import BUILD, Test, bench_weir, random_ids, weir_speed
from peers import IK, LLAMA, LONG_SEARCH, SHORT_SEARCHES, WARM_UP_TOKENS, Peer, Settings
from programs import run, run_json, run_timing_lines
from table_chart import chart
from table_models import MODELS, TESTS, Model, remove
from table_rows import DRAFT_ROWS, LIMIT, WEIR, Results, Round

LIMIT_TRIALS, PASS_REPEATS = 3, 25
START_PROMPT, LONG_SEARCH_PROMPT = 16, 2048
LEAST_VOCABULARY = 128000


@contextmanager
def prompt_file(count: int) -> Iterator[str]:
    """Hold random ids in a temporary file."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(random_ids(count, LEAST_VOCABULARY), file)
        file.flush()
        yield file.name


@dataclass
class Bench:
    """Makes one round of each test, on one model."""

    args: argparse.Namespace
    path: Path
    peers: dict[str, Peer]
    settings: dict[str, Settings]  # the best that are known, by peer

    @property
    def weir_flags(self) -> list[object]:
        """Keep Weir to the peers' threads and device."""
        return ["--threads", self.args.threads, "--device", "cpu"]

    def weir_run(self, prompt: str, n_tokens: int) -> list[object]:
        """Spell a `weir run`. It samples, so that its tokens, and so its experts, keep changing."""
        flags = ["--ids", prompt, "-n", n_tokens, "--ignore-eos", "--no-cache", "--json"]
        sampling = ["--draft", "off", "--temperature", 100, "--top-k", 40, "--seed", 1]
        return [self.args.weir, "run", self.path, *self.weir_flags, *flags, *sampling]

    def in_memory(self, figures: dict[str, Any]) -> dict[str, float]:
        """Pick Weir's speeds, unless the disk had a part in them."""
        if figures["disk_bytes_per_token"]:
            raise SystemExit(f"{self.path} does not fit in memory; lower --layers")
        return weir_speed(figures)._asdict()

    def speed(self) -> Round:
        """Time a prefill and a decode. Their limits are in GMAC/s and GB/s."""
        args = self.args
        test = Test(self.path, args.prompt, args.decode)
        limits = run_json(
            args.limits, "--json", "--threads", args.threads, "--trials", LIMIT_TRIALS
        )
        found = {
            LIMIT: {"prefill": limits["f32_gmac_s"], "decode": limits["memory_gb_s"]},
            WEIR: self.in_memory(bench_weir(args.weir, test, self.weir_flags)),
        }
        for name, peer in self.peers.items():
            if name in self.settings:
                found[name] = peer.time(test, self.settings[name])
            else:
                self.settings[name], found[name] = peer.search(test, SHORT_SEARCHES[name])
        return found

    def long(self) -> Round:
        """Time a long prompt and the decode after it. A shorter one chooses the peer's flags."""
        test = Test(self.path, self.args.long_prompt, self.args.decode)
        with prompt_file(test.prompt) as prompt:
            found = {WEIR: self.in_memory(run_json(*self.weir_run(prompt, test.decode + 1)))}
        if peer := self.peers.get(IK):
            if IK not in self.settings:
                trial = Test(self.path, min(test.prompt, LONG_SEARCH_PROMPT), 0)
                self.settings[IK], _ = peer.search(trial, LONG_SEARCH)
            found[IK] = peer.time_long(test, self.settings[IK]["prefill"])._asdict()
        return found

    def rows(self) -> Round:
        """Time passes of several rows and of one, in turn, with every row's logits."""
        test = Test(self.path, DRAFT_ROWS, 1, repeat=PASS_REPEATS)
        speed = weir_speed(bench_weir(self.args.weir, test, [*self.weir_flags, "--all-logits"]))
        return {WEIR: {"several": DRAFT_ROWS / speed.prefill, "one": 1 / speed.decode}}

    def start(self) -> Round:
        """Time each program from its start to its first output, with the file in the page cache."""
        weights.warm(self.path)
        with prompt_file(START_PROMPT) as prompt:
            found = {WEIR: {"seconds": run_timing_lines(*self.weir_run(prompt, 1))[0][0]}}
        if peer := self.peers.get(LLAMA):
            weights.warm(self.path)
            found[LLAMA] = {"seconds": peer.time_start(self.path, START_PROMPT)}
        return found


def save(path: Path, results: Results) -> None:
    """Replace the file in one step."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


def measure_model(args: argparse.Namespace, model: Model, results: Results) -> None:
    """Make all the rounds of one model together, since the page cache cannot hold every model."""
    path = model.make(args.folder)
    weights.warm(path)
    saved = results["models"].setdefault(model.name, {})
    saved |= {
        "layers": model.layers,
        "file_bytes": weights.total_bytes(path),
        "token_bytes": sum(weights.token_bytes(path)),
        "prompt_macs": weights.prompt_macs(path),
    }
    programs = {LLAMA: args.llama_bench, IK: args.ik_llama_bench} if model.is_gguf else {}
    present = {name: Peer(name, at, args.threads) for name, at in programs.items() if at}
    bench = Bench(args, path, present, saved.setdefault("settings", {}))
    tests = {"speed": bench.speed, "start": bench.start, "long": bench.long, "rows": bench.rows}
    for test in (test for test in model.tests if test in args.tests):
        saved[test] = []
        for index in range(1 if test == "long" else args.rounds):
            began = time.monotonic()
            saved[test].append(tests[test]())
            save(args.results, results)
            seconds = time.monotonic() - began
            print(f"{model.name}: {test}, round {index + 1}, {seconds:.0f} s", file=sys.stderr)
    if args.discard:
        remove(path)


def count_cores() -> int:
    """Count the physical cores that this process may use."""
    folders = (
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in os.sched_getaffinity(0)
    )
    return len({(folder / "thread_siblings_list").read_text() for folder in folders})


def describe_setup(args: argparse.Namespace) -> dict[str, Any]:
    """Gather what runs must share for their results to add up."""
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    sizes = {
        key: getattr(args, key) for key in ("threads", "layers", "prompt", "decode", "long_prompt")
    }
    return {"cpu": cpu[1] if cpu else os.uname().machine, **sizes}


def load_results(args: argparse.Namespace) -> Results:
    """Read the earlier results, if there are any."""
    setup = describe_setup(args)
    if not args.results.exists() and not args.report_only:
        return {"setup": setup, "models": {}}
    try:
        results: Results = json.loads(args.results.read_text())
        differing = [key for key in setup if results["setup"][key] != setup[key]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"cannot read results from {args.results}: {error}") from error
    if differing and not args.report_only:
        raise SystemExit(
            f"{args.results} has another {differing[0]}; name a new file with --results"
        )
    return results


def chosen_models(args: argparse.Namespace) -> list[Model]:
    """List the models that match a pattern and take part in a chosen test."""
    return [
        model
        for model in MODELS
        if any(fnmatch.fnmatch(model.name, pattern) for pattern in args.models)
        and set(model.tests) & set(args.tests)
    ]


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    tests = "".join(f"\n  {name:6} {meaning}" for name, meaning in TESTS.items())
    models = "".join(f"\n  {m.name:17} {m.layers:2} layers: {', '.join(m.tests)}" for m in MODELS)
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"tests:{tests}\n\nmodels:{models}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="where the models are kept")
    add("--llama-bench", type=Path, help="llama.cpp's, compiled natively")
    add("--ik-llama-bench", type=Path, help="ik_llama.cpp's, compiled natively")
    add("--tests", nargs="+", choices=list(TESTS), default=list(TESTS), help="default: all")
    add("--models", nargs="+", default=["*"], metavar="PATTERN", help="such as '*q8_0'")
    add("--results", type=Path, help="default: FOLDER/results.json")
    add("--chart", type=Path, help="the SVG to write (default: beside the results)")
    add("--report-only", action="store_true", help="measure nothing")
    add("--discard", action="store_true", help="delete each model after its tests")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--threads", type=int, default=count_cores(), help="default: the physical cores")
    add("--layers", type=int, help="for every model, in place of its own")
    add("--prompt", type=int, default=512, help="tokens (default: 512)")
    add("--long-prompt", type=int, default=16384, help="tokens (default: 16384)")
    add("--decode", type=int, default=64, help="tokens (default: 64)")
    add("--weir", type=Path, default=BUILD / "weir", help="default: the one in build/")
    add("--limits", type=Path, help="bench_limits (default: made in build/)")
    args = parser.parse_args()
    args.results = args.results or args.folder / "results.json"
    args.chart = args.chart or args.results.with_suffix(".svg")
    if min(args.rounds, args.threads, args.decode, 1 if args.layers is None else args.layers) < 1:
        parser.error("--rounds, --threads, --decode and --layers must be at least 1")
    if min(args.prompt, args.long_prompt) <= WARM_UP_TOKENS:
        parser.error(f"--prompt and --long-prompt must be over {WARM_UP_TOKENS}")
    for pattern in args.models:
        if not fnmatch.filter((model.name for model in MODELS), pattern):
            parser.error(f"no model matches '{pattern}'; --help lists them")
    if not chosen_models(args):
        parser.error("none of those models takes part in those tests; --help lists them")
    for program in (args.weir, args.limits, args.llama_bench, args.ik_llama_bench):
        if program and not program.is_file() and not args.report_only:
            parser.error(f"there is no program {program}")
    return args


def measure(args: argparse.Namespace, results: Results) -> None:
    """Make the chosen tests of the chosen models."""
    for folder in (args.folder, args.results.parent):
        folder.mkdir(parents=True, exist_ok=True)
    if not args.limits and "speed" in args.tests:
        run("cmake", "--build", BUILD, "--target", "bench_limits")
        args.limits = BUILD / "bench_limits"
    for model in chosen_models(args):
        measure_model(args, model._replace(layers=args.layers or model.layers), results)


def main() -> None:
    """Run the command line."""
    args = parse_arguments()
    results = load_results(args)
    if not args.report_only:
        measure(args, results)
    print(table_rows.report(results))
    args.chart.write_text(chart(table_rows.heading(results), table_rows.all_rows(results)))


if __name__ == "__main__":
    main()
