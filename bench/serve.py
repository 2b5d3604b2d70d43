#!/usr/bin/env python3
"""Measure `weir serve` from a client's side.

    batch   tokens a second from eight requests at once, over those from one
    schema  the share of decode time that a JSON schema costs, with drafts off and on

Options after `--` go to `weir serve`. Each figure is the median of the rounds.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from engines import BUILD
from programs import command_line

TOGETHER = 8
SUBJECTS = ["rivers", "bread", "chess", "glass", "owls", "trains", "salt", "maps"]
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["author", "editor", "reader"]},
        "about": {"type": "string", "maxLength": 120},
    },
    "required": ["name", "age", "role", "about"],
    "additionalProperties": False,
}
PEOPLE = {"type": "array", "items": PERSON, "minItems": 100}  # never ends before max_tokens


@contextlib.contextmanager
def serving(args: argparse.Namespace, *flags: object) -> Iterator[str]:
    """Run a server, and give its host and port."""
    words = [args.weir, "serve", args.model, "--port", 0, "--parallel", TOGETHER, "--no-cache"]
    command = command_line(*words, "--api-key", "bench", *args.flags, *flags)
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            if not server.stdout or not (url := server.stdout.readline().strip()):
                log.seek(0)
                raise SystemExit(log.read())
            yield urlsplit(url).netloc
        finally:
            server.terminate()


def fetch(address: str, path: str, body: dict[str, Any] | None = None) -> str:
    """GET, or POST a body."""
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        data = json.dumps(body) if body else None
        connection.request("POST" if body else "GET", path, data, {"x-api-key": "bench"})
        response = connection.getresponse()
        text = response.read().decode()
    if response.status != 200:
        raise SystemExit(f"{path}: {response.status} {text}")
    return text


def decode_totals(address: str) -> tuple[float, float, float]:
    """The server's seconds of decode, tokens and passes so far."""
    lines = fetch(address, "/metrics").splitlines()
    values = dict(line.split() for line in lines if not line.startswith("#"))
    seconds, tokens, passes = (
        float(values[f"weir_{name}_total"])
        for name in ("decode_seconds", "generated_tokens", "passes")
    )
    return seconds, tokens, passes


def throughput(args: argparse.Namespace, address: str, clients: int, seed: int) -> float:
    """Tokens a second on the clients' clock, their short prompts included."""

    def ask(client: int) -> int:
        subject = SUBJECTS[(seed + client) % len(SUBJECTS)]
        body = {"prompt": f"A history of {subject}.", "max_tokens": args.tokens}
        sampling = {"ignore_eos": True, "temperature": 0.8, "seed": seed * TOGETHER + client}
        reply = json.loads(fetch(address, "/v1/completions", body | sampling))
        return int(reply["usage"]["completion_tokens"])

    began = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(ask, range(clients))) / (time.monotonic() - began)


def batch(args: argparse.Namespace) -> None:
    """Print the gain from eight requests at once."""
    with serving(args) as address:
        throughput(args, address, 1, args.rounds)  # warms the experts
        rounds = [
            (throughput(args, address, 1, seed), throughput(args, address, TOGETHER, seed))
            for seed in range(args.rounds)
        ]
    one, eight = map(statistics.median, zip(*rounds, strict=True))
    ratios = [together / alone for alone, together in rounds]
    print(
        f"one: {one:.1f} tok/s; eight: {eight:.1f} tok/s; {statistics.median(ratios):.2f} times "
        f"({min(ratios):.2f} to {max(ratios):.2f})"
    )


class Decode(NamedTuple):
    """One greedy reply, by the server's clock."""

    text: str
    tokens_per_second: float
    tokens_per_pass: float


def decode(args: argparse.Namespace, address: str, held: bool) -> Decode:
    """Have the model copy a list, so that it writes the same with the schema as without."""
    people = [
        {
            "name": f"Ada {subject.title()}",
            "age": 30 + i,
            "role": "author",
            "about": f"On {subject}.",
        }
        for i, subject in enumerate(SUBJECTS)
    ]
    prompt = f"The list:\n{json.dumps(people)}\n" * 2 + "The list:\n"
    body: dict[str, Any] = {"prompt": prompt, "max_tokens": args.tokens, "temperature": 0}
    schema = {"type": "json_schema", "json_schema": {"name": "people", "schema": PEOPLE}}
    body |= {"response_format": schema} if held else {"ignore_eos": True}
    before = decode_totals(address)
    text = json.loads(fetch(address, "/v1/completions", body))["choices"][0]["text"]
    seconds, tokens, passes = (b - a for a, b in zip(before, decode_totals(address), strict=True))
    return Decode(text, tokens / seconds, tokens / passes)


def describe(runs: Sequence[Decode]) -> str:
    """The medians."""
    speed = statistics.median(run.tokens_per_second for run in runs)
    return f"{speed:.1f} tok/s ({statistics.median(r.tokens_per_pass for r in runs):.2f} a pass)"


def schema(args: argparse.Namespace) -> None:
    """Print a schema's cost."""
    for draft in ("off", "auto"):
        with serving(args, "--draft", draft) as address:
            decode(args, address, True)  # builds the vocabulary's trie, once for the server
            rounds = [
                (decode(args, address, False), decode(args, address, True))
                for _ in range(args.rounds)
            ]
        free, held = zip(*rounds, strict=True)
        shares = [1 - b.tokens_per_second / a.tokens_per_second for a, b in rounds]
        print(
            f"drafts {draft}: free {describe(free)}; held {describe(held)}; the schema takes "
            f"{statistics.median(shares):.1%} of decode ({min(shares):.1%} to {max(shares):.1%})"
        )
        if free[0].text != held[0].text:
            print("  The two texts differ, so drafts may have helped one more than the other.")


def main() -> None:
    """Run one of the tests."""
    tests = {"batch": batch, "schema": schema}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("test", choices=tests)
    parser.add_argument("model")
    parser.add_argument("--weir", type=Path, default=BUILD / "weir")
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    parser.add_argument("--rounds", type=int, default=5)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    args.flags = sys.argv[split + 1 :]
    tests[args.test](args)


if __name__ == "__main__":
    main()
