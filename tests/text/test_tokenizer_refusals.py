"""What the tokenizer cannot read is refused with the file and the cause."""

import json
import random
import subprocess

import pytest

from text import tokenizer_kit as kit


@pytest.fixture
def refusal(weir, tmp_path):
    def run(model, text=b"hello"):
        (tmp_path / "text").write_bytes(text)
        return weir("tokenize", model, "--file", tmp_path / "text", status=1).stderr

    return run


def tiny():
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
    return {"model": model, "added_tokens": [kit.added("<s>", special=True)]}


def tiny_keys(**overrides):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}
    return {**keys, "token_type": [1, 1, 1], **overrides}


@pytest.mark.parametrize("bad", [b"\xff", b"\xe4\xb8", b"\xc0\x80", b"\xed\xa0\x80", b"\x80"])
def test_text_that_is_not_utf8(refusal, tmp_path, bad):
    message = refusal(kit.write_folder(tmp_path, tiny()), "aé".encode() + bad)
    assert "at byte 3" in message
    assert "save it as UTF-8" in message


@pytest.mark.parametrize("name", ["tokenizer.model", "vocab.json", "other.txt"])
def test_folder_without_tokenizer_json(refusal, tmp_path, name):
    (tmp_path / name).write_text("{}")
    message = refusal(tmp_path)
    assert "no tokenizer.json" in message
    assert (name in message) == (name != "other.txt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"type": "Unigram", "vocab": [["a", 0.0]]}, "Unigram"),
        ({"dropout": 0.1}, "dropout"),
        ({"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ({"continuing_subword_prefix": "##"}, "continuing_subword_prefix"),
        ({"vocab": {}}, "empty"),
        ({"vocab": ["a"]}, "model.vocab"),
        ({"vocab": {"a": "0"}}, "model.vocab"),
        ({"vocab": {"a": 0.5}}, "model.vocab"),
        ({"vocab": {"a": 10**30}}, "model.vocab"),
        ({"vocab": {"\ud800": 0}}, "model.vocab"),
        ({"vocab": {"a": -1}}, "id -1"),
        ({"vocab": {"a": 2**40}}, f"id {2**40}"),
        ({"vocab": {"a": 0, "b": 0}}, "two tokens have the id 0"),
        ({"vocab": {"a" * 20_000: 0}}, "longer than"),
        ({"merges": None}, "model.merges"),
        ({"merges": [["a"]]}, "model.merges"),
        ({"merges": [["a", 1]]}, "model.merges"),
        ({"merges": ["ab"]}, "merge 0"),
        ({"merges": ["a b", "a c"]}, 'merge 1 needs the token "c"'),
        ({"merges": [["b", "a"]]}, '"ba"'),
    ],
)
def test_bad_models(refusal, tmp_path, change, cause):
    spec = tiny()
    spec["model"].update(change)
    message = refusal(kit.write_folder(tmp_path, spec))
    assert "tokenizer.json" in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": 3}, '"model"'),
        ({"normalizer": {"type": "Precompiled"}}, "normalizer Precompiled"),
        ({"normalizer": {"type": "Sequence", "normalizers": [kit.NFC] * 17}}, "16 steps"),
        ({"normalizer": {"type": "Prepend"}}, '"prepend"'),
        ({"pre_tokenizer": kit.chain({"type": "UnicodeScripts"})}, "UnicodeScripts"),
        ({"pre_tokenizer": kit.chain(*[kit.DIGITS] * 25)}, "24 steps"),
        ({"pre_tokenizer": kit.split("a", "Doubled")}, "Doubled"),
        ({"pre_tokenizer": kit.split("(a")}, "not closed"),
        ({"pre_tokenizer": kit.split(r"(a)\1")}, r'"\1"'),
        ({"pre_tokenizer": kit.split("(?m:.)")}, "(?m:"),
        ({"pre_tokenizer": kit.split(r"\p{Nothing}")}, "Nothing"),
        ({"pre_tokenizer": kit.metaspace("twice")}, "twice"),
        ({"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}}, "one character"),
        ({"post_processor": {"type": "BertProcessing", "cls": ["", 9], "sep": ["", 0]}}, "id 9"),
        ({"post_processor": {"type": "TemplateProcessing", "single": []}}, "exactly once"),
        ({"decoder": {"type": "CTC"}}, "decoder CTC"),
        ({"added_tokens": {}}, "added_tokens"),
        ({"added_tokens": [{"id": -4, "content": "x"}]}, "added_tokens[0]"),
    ],
)
def test_bad_steps(refusal, tmp_path, change, cause):
    message = refusal(kit.write_folder(tmp_path, {**tiny(), **change}))
    assert "tokenizer.json" in message
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (json.dumps(tiny()).encode()[:50], "not valid JSON"),
        (b"[]", '"model"'),
        (json.dumps(tiny()).encode()[:-1] + b",}", "a trailing comma"),
        (b"// Edited\n" + json.dumps(tiny()).encode(), "at byte 0, a comment"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_files_that_are_no_tokenizer(refusal, tmp_path, content, cause):
    (tmp_path / "tokenizer.json").write_bytes(content)
    message = refusal(tmp_path)
    assert "tokenizer.json" in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": None}, "no vocabulary"),
        ({"model": "t5"}, '"t5"'),
        ({"pre": "chameleon"}, '"chameleon"'),
        ({"tokens": None}, "tokenizer.ggml.tokens"),
        ({"tokens": [1, 2, 3]}, "tokenizer.ggml.tokens"),
        ({"token_type": [1, 1]}, "token_type"),
        ({"token_type": ["a", "b", "c"]}, "token_type"),
        ({"token_type": 1}, "token_type"),
        ({"token_type": [1, 1, 9]}, "unknown type 9"),
        ({"tokens": [b"a", b"b", b"\xff"], "token_type": [1, 1, 3]}, "not UTF-8"),
        ({"merges": None}, "merges"),
        ({"merges": [1]}, "merges"),
        ({"merges": ["a c"]}, '"c"'),
        ({"eos_token_id": 3}, "eos_token_id is 3"),
        ({"add_bos_token": True}, "add_bos_token"),
        ({"model": "llama"}, "scores"),
        ({"model": "llama", "scores": [0.0]}, "scores"),
        ({"model": "llama", "remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
    ],
)
def test_bad_gguf_vocabularies(refusal, tmp_path, change, cause):
    message = refusal(kit.write_gguf(tmp_path, tiny_keys(**change)))
    assert "vocabulary.gguf" in message
    assert cause in message


def test_random_damage_never_crashes(build, tmp_path):
    spec = {**tiny(), "normalizer": kit.replace("é", "\n"), "decoder": kit.metaspace("first")}
    spec["pre_tokenizer"] = kit.chain(kit.split(r"[\p{L}&&[^b]]{1,2}+|(?i:\s)"), kit.byte_level())
    paths = [kit.write_folder(tmp_path, spec) / "tokenizer.json"]
    paths.append(kit.write_gguf(tmp_path, tiny_keys(model="llama", scores=[0.0, 1.0, 2.0])))
    rng = random.Random(3)
    for path in paths:
        whole = path.read_bytes()
        for _ in range(100):
            damaged = bytearray(whole)
            damaged[rng.randrange(len(whole))] = rng.choice(b'\0\1\xff"\\[]{},:-9ap')
            path.write_bytes(damaged)
            command = [build / "tests/tokenizer_probe", path, "encode", "ab <s>é"]
            done = subprocess.run(command, capture_output=True, timeout=60)
            assert done.returncode in (0, 1), damaged
            assert len(done.stderr.splitlines()) <= 2, done.stderr  # a sanitizer says more
