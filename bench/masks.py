#!/usr/bin/env python3
"""Times a schema's token masks over a vocabulary. Needs a build with the tests."""

import argparse
import json
import subprocess
from pathlib import Path

from tokenizers import Tokenizer

SCHEMA = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": 0, "maximum": 500},
        "colour": {"enum": ["red", "green", "blue"]},
        "text": {"type": "string"},
        "title": {"type": "string", "maxLength": 65536},
        "line": {"type": "string", "pattern": "^[^\\n]*$"},
    },
    "additionalProperties": False,
}
PLACES = {
    "between members": '{"count": 1',
    "in a key": '{"',
    "in an enum": '{"colour": "',
    "in a free string": '{"text": "a',
    "under maxLength": '{"title": "a',
    "under a pattern": '{"line": "a',
}
REPEATS = 15


def token_bytes(path: Path) -> list[bytes]:
    """A fragment of a character comes out as U+FFFD, which is near enough for timing."""
    tokenizer = Tokenizer.from_file(str(path))
    lead = tokenizer.get_vocab()["a"]  # keeps a token's first space from being stripped
    pairs = [[lead, token] for token in range(tokenizer.get_vocab_size())]
    return [text[1:].encode() for text in tokenizer.decode_batch(pairs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json")
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()

    tokens = token_bytes(arguments.tokenizer)
    commands = [["tokens", *(token.hex() for token in tokens)]]
    commands += [["strict", json.dumps(SCHEMA).encode().hex()]]
    commands += [["mask", text.encode().hex()] for text in PLACES.values()] * REPEATS
    output = subprocess.check_output(
        [arguments.build / "tests" / "grammar_probe"],
        input="".join(json.dumps(command) + "\n" for command in commands),
        text=True,
    )
    (trie_bytes,), _, *masks = map(json.loads, output.splitlines())

    print(f"{len(tokens):,} tokens, in a trie of {trie_bytes / 2**20:.1f} MiB\n")
    print("| place | tokens allowed | whole mask, ms | one token, ns |\n|---|---|---|---|")
    for index, place in enumerate(PLACES):
        mask, trial, mask_seconds, trial_seconds = zip(*masks[index :: len(PLACES)], strict=True)
        assert mask == trial, "the mask differs from trying each token"
        print(
            f"| {place} | {mask[0].count('1'):,} | {min(mask_seconds) * 1e3:.2f} "
            f"| {min(trial_seconds) / len(tokens) * 1e9:.0f} |"
        )


if __name__ == "__main__":
    main()
