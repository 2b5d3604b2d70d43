#!/usr/bin/env python3
"""Measure what drafts and the prompt cache gain, and what they cost where they fail.

    acceptance  the MTP head's first guesses and tokens a pass, on prompts of prose and of code
    edit        a reply that repeats most of its prompt, with `--draft auto` and `off`
    failing     the same pair, on tokens drawn at random, which no drafter can guess
    restart     the time to the first token of a long prompt, cold and then from the cache

Options after `--` go to `weir run`. Every pair of runs must give the same ids.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from engines import BUILD, random_ids
from programs import run_json

PROMPTS = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "trained" / "prompts.json"
GREEDY = ["--temperature", 0, "--repetition-penalty", 1]
AT_RANDOM = ["--temperature", 100, "--top-k", 40, "--seed", 1]
SOURCE = '''def summarise(orders, rates):
    """Return the total of each customer's orders, in euros."""
    totals = {}
    for order in orders:
        if order.status == "cancelled":
            continue
        rate = rates.get(order.currency)
        if rate is None:
            raise ValueError(f"no rate for {order.currency}")
        amount = sum(line.price * line.quantity for line in order.lines)
        totals[order.customer] = totals.get(order.customer, 0) + amount * rate
    return {customer: round(total, 2) for customer, total in totals.items()}
'''
# It opens the answer, so that even a small model writes the code and does not explain it.
EDIT = (
    f"Before:\n\n```python\n{SOURCE}```\n\n"
    "After renaming `summarise` to `total_by_customer`:\n\n```python\ndef total_by_customer("
)


def weir_run(args: argparse.Namespace, *flags: object) -> dict[str, Any]:
    """Run one prompt."""
    result: dict[str, Any] = run_json(args.weir, "run", args.model, "--json", *args.flags, *flags)
    return result


def require_same_ids(*results: dict[str, Any]) -> None:
    """Stop unless the replies are one."""
    if any(result["ids"] != results[0]["ids"] for result in results):
        raise SystemExit("the replies differ")


def tokens_per_pass(results: list[dict[str, Any]]) -> float:
    """Count over all the replies."""
    return 1 + float(sum(r["accepted"] for r in results) / sum(r["passes"] for r in results))


def acceptance(args: argparse.Namespace) -> None:
    """With two rows, a pass verifies the first guess and nothing else."""
    flags = [*GREEDY, "-n", args.tokens, "--ignore-eos", "--no-cache", "--raw", "--draft", "mtp"]
    for kind, prompts in json.loads(args.prompts.read_text()).items():
        first = [weir_run(args, *flags, "--draft-rows", 2, "--", text) for text in prompts]
        usual = [weir_run(args, *flags, "--", text) for text in prompts]
        for pair in zip(first, usual, strict=True):
            require_same_ids(*pair)
        rate = sum(r["accepted"] for r in first) / sum(r["drafted"] for r in first)
        print(f"{kind}: first guess {rate:.0%}, {tokens_per_pass(usual):.2f} tokens a pass")


def compare(args: argparse.Namespace, *flags: object) -> None:
    """Print the speed with drafts over that without, from rounds that alternate their order."""
    rounds = []
    for index in range(args.rounds):
        order = ("off", "auto") if index % 2 else ("auto", "off")
        rounds.append(
            {name: weir_run(args, "--no-cache", "--draft", name, *flags) for name in order}
        )
        require_same_ids(*rounds[-1].values())
    ratios = [r["auto"]["decode_tok_s"] / r["off"]["decode_tok_s"] for r in rounds]
    drafted = [r["auto"] for r in rounds]
    print(
        f"{statistics.median(r['off']['decode_tok_s'] for r in rounds):.1f} tokens/s plain; auto "
        f"{statistics.median(ratios):.3f} times that ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"{tokens_per_pass(drafted):.2f} tokens a pass, "
        f"{statistics.mean(r['drafted'] for r in drafted):.0f} rows drafted in "
        f"{len(drafted[0]['ids'])} tokens"
    )


def edit(args: argparse.Namespace) -> None:
    """Ask for a small change to a function."""
    compare(args, *GREEDY, "-n", args.tokens, "--stop", "```", "--raw", EDIT)


def failing(args: argparse.Namespace) -> None:
    """Draw among the 40 likeliest tokens with nearly equal odds."""
    compare(args, *AT_RANDOM, "-n", args.tokens, "--ignore-eos", "--raw", "Once upon a time")


def restart(args: argparse.Namespace) -> None:
    """Time whole processes that write one token. The cold one keeps nothing."""
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        ids = Path(folder, "ids.json")
        ids.write_text(json.dumps(random_ids(args.prompt_tokens, 256)))
        flags = [*AT_RANDOM, "--ids", ids, "--ignore-eos"]
        seconds, results = [], []
        for cache in (["--no-cache"], ["--cache-dir", folder], ["--cache-dir", folder]):
            began = time.monotonic()
            results.append(weir_run(args, *flags, *cache, "-n", 1))
            seconds.append(time.monotonic() - began)
        require_same_ids(*results)
        size = run_json(args.weir, "cache", "--cache-dir", folder, "--json")["models"][0]["bytes"]
    print(
        f"cold {seconds[0]:.1f} s; cold and saving {size / 1e6:.0f} MB {seconds[1]:.1f} s; again "
        f"{seconds[2]:.2f} s, {seconds[0] / seconds[2]:.0f} times sooner, with "
        f"{results[2]['cached_tokens']} tokens cached"
    )


def main() -> None:
    """Run the command line."""
    tests = {test.__name__: test for test in (acceptance, edit, failing, restart)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("test", choices=list(tests))
    add("model")
    add("--tokens", type=int, default=128, help="of a reply (default: 128)")
    add("--rounds", type=int, default=5, help="default: 5")
    add("--prompts", type=Path, default=PROMPTS, help="JSON: a list of texts for each kind")
    add("--prompt-tokens", type=int, default=16000, help="for restart (default: 16000)")
    add("--weir", type=Path, default=BUILD / "weir", help="default: the one in build/")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:end])
    args.flags = sys.argv[end + 1 :]
    if args.tokens < 3 or args.rounds < 1:
        parser.error("--tokens must be at least 3 and --rounds at least 1")
    tests[args.test](args)


if __name__ == "__main__":
    main()
