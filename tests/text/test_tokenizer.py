"""Ids from tokenizer.json equal those of the tokenizers library."""

import json
from pathlib import Path

import pytest
from text.tokenizer_texts import varied
from tokenizers import Tokenizer

from text import tokenizer_kit as kit

BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]


@pytest.fixture
def compare(build, tmp_path):
    def run(spec, texts=None, plain=False):
        folder = kit.write_folder(tmp_path, spec)
        kit.assert_same_ids(build, folder, kit.load(spec), texts or varied(400), plain)

    return run


@pytest.mark.parametrize("kind", kit.KINDS)
def test_varied_texts(compare, kind):
    compare(kind(), varied(10_000))


@pytest.mark.parametrize("kind", [kit.qwen2, kit.llama2])
def test_plain_parses_and_adds_no_special_token(compare, kind):
    compare(kind(), plain=True)


@pytest.mark.real_models
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
)
def test_published_tokenizers(build, name):
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download(name, "tokenizer.json")
    kit.assert_same_ids(build, Path(path).parent, Tokenizer.from_file(path), varied(10_000))


def test_the_comparison_notices_a_changed_pattern(build, tmp_path):
    changed = kit.byte_bpe(kit.split(kit.LLAMA3), kit.byte_level(), normalizer=kit.NFC)
    folder = kit.write_folder(tmp_path, changed)
    with pytest.raises(AssertionError, match="differ"):
        kit.assert_same_ids(build, folder, kit.load(kit.qwen2()), varied(400))


def test_command_reads_a_file_with_nul_bytes(weir, tmp_path):
    text = "<s>a\0b\0 </think>\r\n"
    (tmp_path / "text").write_bytes(text.encode())
    spec = kit.mistral()
    done = weir("tokenize", kit.write_folder(tmp_path, spec), "--file", tmp_path / "text")
    assert json.loads(done.stdout) == kit.load(spec).encode(text).ids


@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("invert", [False, True])
def test_split_behaviors(compare, behavior, invert):
    compare(kit.byte_bpe(kit.split(r"\s|\p{N}|e", behavior, invert), kit.byte_level()))


@pytest.mark.parametrize(
    "regex",
    [
        r"\w+|[^\w\s]+",
        r"\W\d|\D\h",
        r"\d{1,3}(?=(?:\d{3})*\b)",
        r"\p{N}{1,3}+|e{2}?r|l{,2}o",
        r"\s+$|^\p{L}",
        r"[\S\n]{3}|\v|\u00e9|\x41|\x{4E16}",
        r"\p{Han}+|\p{Hiragana}|\P{L}\p{^N}",
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"[\p{L}&&[^\p{Han}a-f]]+",
        r"(?i)the|[^\r\n\p{L}\p{N}]?+\p{L}++",
        r"(?=(\d{3})+(?!\d))",
        r"e*",
    ],
)
def test_oniguruma_syntax(compare, regex):
    compare(kit.byte_bpe(kit.split(regex, "Removed"), kit.byte_level(add_prefix_space=True)))


def every_character():
    """The planes that hold characters, less private use and most of the older ideographs."""
    blocks = [(0, 0x3500), (0x9F00, 0xAD00), (0xD700, 0xD800), (0xF900, 0x12000)]
    blocks += [(0x13400, 0x13500), (0x16100, 0x17000), (0x1B000, 0x20000), (0x2B700, 0x2B800)]
    blocks += [(0x2EB00, 0x2EC00), (0x2F800, 0x2FB00), (0x31300, 0x31400), (0xE0000, 0xE0200)]
    return [chr(code) for first, end in blocks for code in range(first, end)]


def in_groups(texts):
    return ["".join(texts[start : start + 64]) for start in range(0, len(texts), 64)]


@pytest.mark.parametrize("members", [r"\p{L}\s", r"\p{Lu}\p{N}\p{P}", r"\p{Ll}\p{M}\p{S}\p{Han}"])
def test_character_classes_have_the_references_members(compare, members):
    spec = kit.byte_bpe(kit.split(f"[{members}]+", "Removed"), kit.byte_level())
    compare(spec, in_groups(every_character()))


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms(compare, form):
    texts = varied(400) + ["가\u11a7", "\U00011935\U00011930", "e" + "\u0301\u0323" * 300]
    if form == "NFKC":
        texts += in_groups([f"\u0345{character}\u0334" for character in every_character()])
    compare(kit.byte_bpe(kit.byte_level(), normalizer={"type": form}), texts)


def test_replace_with_a_regex(compare):
    step = {"type": "Replace", "pattern": {"Regex": r" {2,}|\p{N}"}, "content": ""}
    compare(kit.sentencepiece(kit.metaspace("always"), normalizer=step))


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("splits", [False, True])
def test_metaspace(compare, scheme, splits):
    compare(kit.sentencepiece(kit.chain(kit.DIGITS, kit.metaspace(scheme, splits))))


@pytest.mark.parametrize("byte_fallback", [False, True])
@pytest.mark.parametrize("fuse_unk", [False, True])
def test_unknown_characters(compare, byte_fallback, fuse_unk):
    spec = kit.sentencepiece(kit.metaspace("first"), byte_fallback=byte_fallback, fuse_unk=fuse_unk)
    vocab = spec["model"]["vocab"]
    vocab["<no byte>"] = vocab.pop("<0xF0>")
    compare(spec)


def test_characters_with_no_token_are_dropped(compare):
    compare(kit.sentencepiece(kit.metaspace("first"), byte_fallback=False, unk_token=None))


@pytest.mark.parametrize("kind", [kit.qwen2, kit.llama2])
@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word", "normalized"])
def test_added_token_flags(compare, kind, flag):
    spec = kind()
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"][0] == "<"]
    spec["added_tokens"] += [kit.added(word) for word in ["wat", "water", "naïve", "世界"]]
    for token in spec["added_tokens"][1:]:
        token[flag] = True
    compare(spec, varied(1000))


def test_added_ids_close_their_gaps(compare):
    spec = kit.qwen2()
    for index, token in enumerate(spec["added_tokens"]):
        token["id"] = len(spec["model"]["vocab"]) + 2 * index
    compare(spec)


def test_merges_as_strings(compare):
    spec = kit.gpt2()
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    compare(spec)


def test_layout_of_the_file_does_not_matter(build, tmp_path):
    spec = kit.mistral()
    text = json.dumps(spec, indent="\t", sort_keys=True, ensure_ascii=False)
    (tmp_path / "tokenizer.json").write_bytes(text.encode())
    kit.assert_same_ids(build, tmp_path, kit.load(spec), varied(400))


def test_post_processors(compare):
    spec = kit.gpt2()
    compare({**spec, "post_processor": kit.template(spec, "<s>", "<think>", None, "</s>")})
    ends = {"cls": ["a", 5], "sep": ["b", 7], "trim_offsets": True, "add_prefix_space": False}
    compare({**spec, "post_processor": {"type": "RobertaProcessing", **ends}})


def test_token_bytes_give_the_text_back(build, tmp_path):
    texts = varied(2000)
    _, decoded = kit.tokenize(build, kit.write_folder(tmp_path, kit.gpt2()), texts)
    assert decoded == [text.encode() for text in texts]
    spec = kit.sentencepiece(kit.metaspace("never"))
    _, decoded = kit.tokenize(build, kit.write_folder(tmp_path, spec), texts)
    assert decoded == [b"<s>" + text.replace("▁", " ").encode() for text in texts]


LONG_TEXTS = ["Z", " ", "\n", " \n", "water", "7", "世", "\u0301\u0323", "<|im_"]


@pytest.mark.parametrize("kind", [kit.qwen2, kit.mistral])
def test_long_runs_give_the_references_ids(compare, kind):
    compare(kind(), ["Z" * 131_072] + [unit * 10_000 + "x" for unit in LONG_TEXTS])


@pytest.mark.parametrize("kind", [kit.qwen2, kit.mistral])
def test_a_megabyte_run_takes_no_quadratic_time(build, tmp_path, kind):
    folder = kit.write_folder(tmp_path, kind())
    for unit in ["Z", " ", "\n", "\u0301\u0323"]:
        count = 2**20 // len(unit.encode())
        _, [decoded] = kit.tokenize(build, folder, ["1" + unit * count + "1"])
        assert sorted(decoded.decode().split("1")[1]) == sorted(unit * count)  # NFC orders marks


def test_a_repeated_group_outgrows_the_jit_stack(compare):
    compare(kit.byte_bpe(kit.split(r"(?:Z|ab)+"), kit.byte_level()), ["Z" * 50_000])
