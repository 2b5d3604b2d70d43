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
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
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


def decode_cost(args: argparse.Namespace, address: str, held: bool) -> tuple[float, float]:
    """Seconds a token and tokens a pass, for one greedy reply."""
    prompt = (
        'A JSON list of 100 people, such as {"name": "Ada Byron", "age": 36, "role": "author", '
        '"about": "Wrote the first program."}:\n'
    )
    body: dict[str, Any] = {"prompt": prompt, "max_tokens": args.tokens, "temperature": 0}
    schema = {"type": "json_schema", "json_schema": {"name": "people", "schema": PEOPLE}}
    body |= {"response_format": schema} if held else {"ignore_eos": True}
    before = decode_totals(address)
    fetch(address, "/v1/completions", body)
    seconds, tokens, passes = (b - a for a, b in zip(before, decode_totals(address), strict=True))
    return seconds / tokens, tokens / passes


def schema(args: argparse.Namespace) -> None:
    """Print a schema's cost. With drafts, the two texts may also differ in what is guessed."""
    for draft in ("off", "auto"):
        with serving(args, "--draft", draft) as address:
            decode_cost(args, address, True)  # builds the vocabulary's trie, once for the server
            rounds = [
                (*decode_cost(args, address, False), *decode_cost(args, address, True))
                for _ in range(args.rounds)
            ]
        free, free_pass, held, held_pass = map(statistics.median, zip(*rounds, strict=True))
        shares = [1 - figures[0] / figures[2] for figures in rounds]
        print(
            f"drafts {draft}: free {1 / free:.1f} tok/s ({free_pass:.2f} a pass); "
            f"held {1 / held:.1f} tok/s ({held_pass:.2f} a pass); the schema takes "
            f"{statistics.median(shares):.1%} of decode ({min(shares):.1%} to {max(shares):.1%})"
        )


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
