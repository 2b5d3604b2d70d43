"""Kimi's tiktoken.model, against the tiktoken package set up as tokenization_kimi.py sets it up."""

import base64
import functools
import json

import pytest
import tiktoken
from text.test_tokenizer_gguf import KIMI
from text.tokenizer_texts import MARKUP, SPECIAL, varied

from text import tokenizer_kit as kit

NAMED = {0: "[BOS]", 1: "[EOS]", **dict(enumerate(SPECIAL + MARKUP, 3)), 255: "[PAD]"}


@functools.cache
def ranks():
    """A trained vocabulary's tokens as bytes, and one that only a whole word reaches."""
    printable = [b for b in range(256) if chr(b).isprintable() and b != ord(" ")]
    others = [b for b in range(256) if b not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(others)}
    vocab = kit.gpt2()["model"]["vocab"]
    tokens = [bytes(map(byte_of.get, token)) for token in sorted(vocab, key=vocab.get)]
    return {token: rank for rank, token in enumerate([*tokens, b"qzxjqv"])}


def reference():
    n = len(ranks())
    special = {NAMED.get(i, f"<|reserved_token_{n + i}|>"): n + i for i in range(256)}
    return tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=ranks(), special_tokens=special)


def lines():
    return [base64.b64encode(token) + b" %d" % rank for token, rank in ranks().items()]


def write_folder(folder, content=None, **settings):
    named = {
        len(ranks()) + i: {"content": name, "special": name not in MARKUP}
        for i, name in NAMED.items()
    }
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "tiktoken.model").write_bytes(b"\n".join(lines()) if content is None else content)
    return folder


def assert_as_tiktoken(build, model, texts):
    ids, decoded = kit.tokenize(build, model, texts)
    assert ids == reference().encode_batch(texts, allowed_special="all", num_threads=1)
    assert decoded == [text.encode() for text in texts]


def test_ids_are_tiktokens(build, tmp_path):
    texts = [*varied(3000), "qzxjqv qzxjqv", f"[PAD]a<|reserved_token_{len(ranks()) + 2}|>"]
    assert_as_tiktoken(build, write_folder(tmp_path), texts)


def test_a_bom_crlf_and_a_stray_tokenizer_json_change_nothing(build, tmp_path):
    content = b"\xef\xbb\xbf" + b"\r\n".join(lines()) + b"\r\n\r\n"
    kit.write_folder(tmp_path, kit.qwen2())
    assert_as_tiktoken(build, write_folder(tmp_path, content), varied(100))


def test_a_gguf_without_merges_follows_the_ranks(build, tmp_path):
    keys = kit.gguf_keys(kit.gpt2(), pre="kimi-k2", merges=None)
    texts = [text.replace("<", "").replace("\t", "") for text in varied(500)]
    assert_as_tiktoken(build, kit.write_gguf(tmp_path, keys), texts)


def test_control_tokens(build, tmp_path):
    folder, n = write_folder(tmp_path, eos_token="[PAD]"), len(ranks())
    facts = kit.probe(build, folder, "describe")
    assert {NAMED[i - n] for i in facts["end"]} >= {"[EOS]", "<|im_end|>", "[PAD]"}
    assert [NAMED[i] for i in range(256) if n + i not in facts["special"]] == MARKUP
    text = "[BOS]<|im_end|>"
    assert kit.tokenize(build, folder, [text], plain=True)[0] == [reference().encode_ordinary(text)]


def test_each_allocation_may_fail(build, tmp_path):
    assert kit.probe(build, write_folder(tmp_path), "starve", "the 世界[EOS]") > 20


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (b"", {}, "empty"),
        (b"YQ== 0\nYg==\n", {}, "line 2: not a token"),
        (b"YQ== 0\nYg== 1x\n", {}, "line 2: not a token"),
        (b"YQ== -1\n", {}, "line 1: not a token"),
        (b"YQ= 0\n", {}, "line 1: not a token"),
        (b"Y\0== 0\n", {}, "line 1: not a token"),
        (b"YQ== 99999999999999999999\n", {}, "is outside"),
        (b"YQ== 0\nYg== 0\n", {}, "two tokens have the id 0"),
        (b"YQ== 0\nYg== 2\n", {}, "rank 1"),
        (b"YQ== 0\nYg== 1\n", {}, "has 2 tokens"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "LFS"),
        (None, {"added_tokens_decoder": None}, "names no control tokens"),
        (None, {"added_tokens_decoder": {"x": {"content": "y"}}}, "added_tokens_decoder.x"),
        (None, {"tokenizer_class": "Other"}, "TikTokenTokenizer"),
    ],
)
def test_refusals(weir, tmp_path, content, settings, cause):
    folder = write_folder(tmp_path, content, **settings)
    message = weir("tokenize", folder, "--file", "-", status=1).stderr
    assert "tiktoken.model" in message and cause in message
