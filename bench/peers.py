"""Drive the llama-bench of llama.cpp and of ik_llama.cpp, and find the best settings of each."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from engines import Speed, Test
from programs import run_timing_lines

LLAMA, IK = "llama.cpp", "ik_llama.cpp"

# Their own warm-ups are a whole prompt in one and a single token in the other.
NO_WARM_UP = {LLAMA: "--no-warmup", IK: "-w 0"}
WARM_UP_TOKENS = 7

Settings = dict[str, str]  # the flags for "prefill" and for "decode"


class Search(NamedTuple):
    """Settings to try. Each of `loads` reads the model again, and runs with all of `values`."""

    loads: Sequence[str]
    flag: str
    key: str  # the flag's name in the results
    values: Mapping[int, str]  # as the results have them, and as the flag does


SHORT_SEARCHES = {
    LLAMA: Search([""], "-fa", "flash_attn", {1: "on", 0: "off"}),
    IK: Search(
        ["-rtr 1", "-rtr 0", "-rtr 1 -muge 1 -mqkv 1"], "-fa", "flash_attn", {1: "1", 0: "0"}
    ),
}
LONG_SEARCH = Search(
    ["-fa 1 -rtr 1", "-fa 1 -rtr 0"], "-ub", "n_ubatch", {512: "512", 2048: "2048"}
)


class Result(NamedTuple):
    """One of llama-bench's tests."""

    fields: dict[str, Any]
    arrived: float  # seconds from the program's start

    @property
    def rate(self) -> float:
        """Tokens per second."""
        return float(self.fields["avg_ts"])


def parse_results(lines: Sequence[tuple[float, str]]) -> Iterator[Result]:
    """Pick the objects from a JSON array that has a field a line, and log lines around it."""
    fields: dict[str, Any] = {}
    for when, line in lines:
        if line.startswith('    "'):
            fields |= json.loads(f"{{{line.strip().rstrip(',')}}}")
            if "samples_ts" in fields:
                yield Result(fields, when)
                fields = {}


class Peer(NamedTuple):
    """One llama-bench."""

    name: str
    program: Path
    threads: int

    def run(self, model: Path, flags: str) -> list[Result]:
        """Run each test that the flags name once, on one load of the model."""
        words = f"-t {self.threads} -r 1 -o json {NO_WARM_UP[self.name]} {flags}".split()
        results = list(parse_results(run_timing_lines(self.program, "-m", model, *words)))
        if not results:
            raise SystemExit(f"{self.program} gave no results for {model} with {flags}")
        return results

    def run_warm(self, test: Test, flags: str) -> Iterator[tuple[str, Result]]:
        """Run a prefill and a decode, where their sizes are not 0, and say which each result is."""
        sizes = f"-p {WARM_UP_TOKENS},{test.prompt} -n {test.decode}"
        for result in self.run(test.model, f"{sizes} {flags}"):
            if result.fields["n_gen"]:
                yield "decode", result
            elif result.fields["n_prompt"] == test.prompt:
                yield "prefill", result

    def search(self, test: Test, search: Search) -> tuple[Settings, dict[str, float]]:
        """Try every setting, and return the best for each part of the test, with its rate."""
        settings, rates = {}, dict.fromkeys(Speed._fields, 0.0)
        for load in search.loads:
            swept = f"{load} {search.flag} {','.join(search.values.values())}"
            for kind, result in self.run_warm(test, swept):
                if result.rate > rates[kind]:
                    value = search.values[int(result.fields[search.key])]
                    settings[kind] = f"{load} {search.flag} {value}".strip()
                    rates[kind] = result.rate
        return settings, rates

    def time(self, test: Test, settings: Settings) -> dict[str, float]:
        """Run each part of the test at its own settings, together if they are the same."""
        if settings["prefill"] == settings["decode"]:
            runs = [(test, settings["prefill"])]
        else:
            runs = [
                (test._replace(decode=0), settings["prefill"]),
                (test._replace(prompt=0), settings["decode"]),
            ]
        return {kind: result.rate for run in runs for kind, result in self.run_warm(*run)}

    def time_long(self, test: Test, flags: str) -> Speed:
        """Time a prompt and the decode after it, reading the prompt only once. For ik_llama.cpp.

        `-gp` reports only the decode, so the prompt gets the rest of the time since the result
        before. That includes making the context, a fraction of a second.
        """
        before, result = self.run(
            test.model, f"-p {WARM_UP_TOKENS} -n 0 -gp {test.prompt},{test.decode} {flags}"
        )
        seconds = result.arrived - before.arrived - test.decode / result.rate
        return Speed(test.prompt / seconds, result.rate)

    def time_start(self, model: Path, prompt: int) -> float:
        """Return the seconds from the program's start to the logits of a short prompt."""
        return self.run(model, f"-p {prompt} -n 0")[0].arrived
