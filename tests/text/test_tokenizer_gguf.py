"""A GGUF's vocabulary gives the ids of the tokenizer.json that it was converted from."""

import gzip

import pytest
from text.tokenizer_kit import BLANKS, CONTRACTION, DIGITS, LEAD, LLAMA3, NFC, QWEN2, split
from text.tokenizer_texts import varied

from text import tokenizer_kit as kit

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN35 = CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + BLANKS
UPPER, LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
DEEPSEEK_V3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    r" ?[\p{P}\p{S}]+[\r\n]*|" + BLANKS
)


def cased(restriction, tail, digits, breaks):
    upper, lower = f"[{UPPER}{restriction}]", f"[{LOWER}{restriction}]"
    words = f"{LEAD}{upper}*{lower}+{tail}|{LEAD}{upper}+{lower}*{tail}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[{breaks}]*|{BLANKS}"


def pipeline(*regexes, **settings):
    return lambda: kit.byte_bpe(*map(split, regexes), kit.byte_level(), **settings)


def falcon():
    punctuation = {"type": "Punctuation", "behavior": "Contiguous"}
    digits = {**DIGITS, "individual_digits": False}
    return kit.byte_bpe(punctuation, kit.byte_level(True), digits, split("[0-9][0-9][0-9]"))


KIMI = r"[\p{Han}]+|" + cased(r"&&[^\p{Han}]", CONTRACTION + "?", "{1,3}", r"\r\n")
PUBLISHED = {
    "default": pipeline(r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"),
    "gpt-2": kit.gpt2,
    "olmo": pipeline(GPT2, normalizer=NFC),
    "smollm": kit.smollm,
    "falcon": falcon,
    "deepseek-coder": pipeline(
        "[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥\u0800-一가-\ud7ff]+", r"\p{N}"
    ),
    "deepseek-v3": pipeline(r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK_V3),
    "qwen2": kit.qwen2,
    "qwen35": pipeline(QWEN35, normalizer=NFC),
    "kolibri1": pipeline(QWEN2.replace(r"|\p{N}|", r"|\p{N}{1}|")),
    "llama-bpe": kit.llama3,
    "glm4": pipeline(LLAMA3, ignore_merges=True),
    "dbrx": pipeline(LLAMA3),
    "tekken": pipeline(cased("", "", "", r"\r\n/"), ignore_merges=True),
    "gpt-4o": pipeline(cased("", CONTRACTION + "?", "{1,3}", r"\r\n/"), ignore_merges=True),
    "kimi-k2": pipeline(KIMI, ignore_merges=True),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_named_pre_tokenizers(build, tmp_path, name):
    spec = PUBLISHED[name]()
    if name == "tekken":
        spec["post_processor"] = kit.template(spec, "<s>", None)
    texts = varied(1000)
    if name == "falcon":  # the reference's Punctuation step knows only Unicode 8
        texts = [text for text in texts if not set(text) & set("\u061d\u09fd\u0a76\u0c77\u0c84")]
    model = kit.write_gguf(tmp_path, kit.gguf_keys(spec, pre=name))
    kit.assert_same_ids(build, model, kit.load(spec), texts)


@pytest.mark.parametrize("name", ["deepseek-llm", "tekken", "kimi-k2"])
def test_long_runs_take_no_quadratic_time(build, tmp_path, name):
    model = kit.write_gguf(tmp_path, kit.gguf_keys(kit.gpt2(), pre=name))
    texts = [unit * 2**18 + "1" for unit in ["Z", "z", " ", "\u0301"]]
    # A pattern that took quadratic time would reach the limit on work, and be refused.
    assert kit.tokenize(build, model, texts, plain=True)[1] == [text.encode() for text in texts]


@pytest.mark.parametrize(
    ("architecture", "stated", "meant"),
    [("kolibri1", "qwen2", "kolibri1"), ("granitemoe", "refact", "gpt-2")],
)
def test_a_relatives_name_is_corrected(build, tmp_path, architecture, stated, meant):
    spec = PUBLISHED[meant]()
    model = kit.write_gguf(tmp_path, kit.gguf_keys(spec, pre=stated), architecture)
    kit.assert_same_ids(build, model, kit.load(spec), varied(400))


def test_sentencepiece_merges_follow_the_scores(build, tmp_path):
    spec = kit.merges_from_scores(kit.llama2())
    model = kit.write_gguf(tmp_path, kit.gguf_keys(spec))
    kit.assert_same_ids(build, model, kit.load(spec), varied(3000))


def test_equal_scores_merge_from_the_left(build, tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "a", "b", "c", "bc", "ab"]
    keys = {"model": "llama", "tokens": tokens, "scores": [0.0] * 8, "add_space_prefix": False}
    ids, _ = kit.tokenize(build, kit.write_gguf(tmp_path, keys), ["abc", "a??b</s>"])
    assert ids == [[1, 7, 5], [1, 3, 0, 4, 2]]


def test_flags_override_the_defaults(build, tmp_path):
    spec = kit.merges_from_scores(kit.sentencepiece(kit.metaspace("never")))
    spec["post_processor"] = kit.template(spec, None, "</s>")
    keys = kit.gguf_keys(spec, add_bos_token=False, add_eos_token=True, add_space_prefix=False)
    kit.assert_same_ids(build, kit.write_gguf(tmp_path, keys), kit.load(spec), ["the river", ""])


def test_phi3_chat_tokens_swallow_the_space_after_them(build, tmp_path):
    model = kit.write_gguf(tmp_path, kit.gguf_keys(kit.llama2()), architecture="phi3")
    _, decoded = kit.tokenize(build, model, ["<|im_end|>\nthe", "<|endoftext|>\nthe"])
    assert decoded == [b"<s><|im_end|> the", b"<s><|endoftext|> \nthe"]


@pytest.mark.parametrize(
    "name",
    ["llama-spm", "phi-3", "gpt-2", "mpt", "starcoder", "falcon", "deepseek-coder", "deepseek-llm"]
    + ["qwen2", "llama-bpe", "qwen35"],
)
def test_published_vocabularies(build, reference_data, tmp_path, name):
    stem = reference_data / "vocabs" / f"ggml-vocab-{name}.gguf"
    packed = stem.with_suffix(".gguf.gz")
    if not packed.exists():
        pytest.skip(f"the reference data has no vocabulary for {name}")
    model = tmp_path / stem.name
    model.write_bytes(gzip.decompress(packed.read_bytes()))
    texts = stem.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = stem.with_suffix(".gguf.out").read_text().splitlines()
    ids, _ = kit.tokenize(build, model, texts[:-1], plain=True)
    assert ids == [list(map(int, line.split())) for line in lines]
