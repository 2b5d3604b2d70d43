"""A hostile tokenizer cannot hang, overflow the stack, exhaust memory or name another file."""

import json

import pytest
from text.test_tokenizer_refusals import tiny, tiny_keys

from text import tokenizer_kit as kit


def normalized_by(*steps):
    return {"normalizer": {"type": "Sequence", "normalizers": list(steps)}}


def split_by(pattern):
    return {"pre_tokenizer": kit.split(pattern)}


MULTIPLYING = normalized_by(*[kit.replace("a", "a" * 64)] * 16)

# A change to tokenizer.json, a text, and the cause to be named.
REFUSALS = {
    "nested repeats": (split_by(r"(?:a|aa)+\d"), "a" * 100 + "b1", "backtracks"),
    "a counted group": (split_by(r"(?:a|aa){60}\d"), "a" * 200 + "b1", "backtracks"),
    "optional letters": (split_by("a?" * 50 + r"\d"), "a" * 100 + "b1", "backtracks"),
    "short searches without end": (split_by(r"(?:a|a){16}\d|a"), "a" * 5000 + "b1", "backtracks"),
    "many pieces": (
        {"pre_tokenizer": kit.chain(kit.split("b"), kit.split(r"(?:a|a){16}\d"))},
        ("a" * 17 + "b") * 1000,
        "backtracks",
    ),
    "a scan from each letter": (split_by(r"(?=a*+b)a"), "a" * 30_000 + "b", "backtracks"),
    "frames for backtracking": (split_by(r"(?:a(?:|b){500})+\d"), "a" * 9999 + "b1", "backtracks"),
    "nested intersections": (split_by("[&&" * 5000), "", "syntax at"),
    "a long pattern": (split_by("[&&" * 10**6), "", "limited to 16.0 KiB"),
    "a pattern that expands": (split_by(r"\b" * 8000), "", "too large"),
    "PCRE2's syntax in an escape": (split_by(r"\u1}\C"), "", "syntax at"),
    "replacements that multiply": (MULTIPLYING, "a", "lengthen the text"),
    "an added token that multiplies": (
        {**MULTIPLYING, "added_tokens": [kit.added("aa", normalized=True)]},
        "",
        "lengthen the text",
    ),
    "spellings that multiply": (
        {"pre_tokenizer": kit.chain(*[kit.byte_level()] * 24)},
        "é" * 100,
        "lengthen the text",
    ),
    "an added token that nearly matches": (
        {"added_tokens": [kit.added("a" * 16_000 + "b")]},
        "a" * 20_000,
        "added tokens take too long",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal_names_its_cause(weir, tmp_path, case):
    change, text, cause = REFUSALS[case]
    folder = kit.write_folder(tmp_path, {**tiny(), **change})
    assert cause in weir("tokenize", folder, "--file", "-", stdin=text, status=1).stderr


def test_merges_are_not_derived_from_many_long_tokens(weir, tmp_path):
    tokens = ["a" * (16_000 - i) for i in range(20)]
    keys = tiny_keys(model="llama", tokens=tokens, scores=[0.0] * 20, token_type=None)
    done = weir("tokenize", kit.write_gguf(tmp_path, keys), "--file", "-", status=1)
    assert "too many tokens are very long" in done.stderr


def test_the_most_that_a_normal_form_lengthens_is_allowed(weir, tmp_path):
    steps = kit.chain(kit.split(kit.QWEN2), kit.byte_level())
    kit.write_folder(tmp_path, {**tiny(), "normalizer": {"type": "NFKC"}, "pre_tokenizer": steps})
    text = "\ufdfa" * 60_000 + "ab"  # enough to use up what any text is allowed
    assert weir("tokenize", tmp_path, "--file", "-", stdin=text).stdout == "[2]\n"


def test_paths_in_the_config_are_not_followed(weir, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    path = str(kit.write_folder(other, tiny()) / "tokenizer.json")
    config = dict.fromkeys(["tokenizer_file", "vocab_file", "merges_file"], path)
    config["fast_tokenizer_files"] = [path]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert "no tokenizer.json" in weir("tokenize", tmp_path, "--file", "-", status=1).stderr
