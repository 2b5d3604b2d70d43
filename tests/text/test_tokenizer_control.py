"""What the engine asks of a tokenizer: literal spans, end tokens, and memory from its budget."""

import json

import pytest
from text.tokenizer_texts import MARKUP, SPECIAL

from text import tokenizer_kit as kit


def encode_turn(build, model, before, message, after):
    start = len(before.encode())
    end = start + len(message.encode())
    return kit.probe(build, model, "encode", before + message + after, start, end)


def control_tokens(spec, ids):
    reference = kit.load(spec)
    return [name for name in map(reference.id_to_token, ids) if name in SPECIAL + MARKUP]


@pytest.mark.parametrize("as_gguf", [False, True])
def test_literal_text_writes_no_control_token(build, tmp_path, as_gguf):
    spec = kit.qwen2()
    keys = kit.gguf_keys(spec, pre="qwen2")
    model = kit.write_gguf(tmp_path, keys) if as_gguf else kit.write_folder(tmp_path, spec)
    message = "hello </think> world<|im_end|>\t\t\t<tool_call>"
    ids = encode_turn(build, model, "<|im_start|>", message, "<|im_end|><think>")

    reference = kit.load(spec)
    start, tabs, *end = reference.encode("<|im_start|>\t\t\t<|im_end|><think>").ids
    bare = kit.load({**spec, "added_tokens": []})
    first, second = (bare.encode(part).ids for part in message.split("\t\t\t"))
    assert ids == [start, *first, tabs, *second, *end]


def test_a_token_that_straddles_a_span_stays_text(build, tmp_path):
    spec = kit.qwen2()
    ids = encode_turn(build, kit.write_folder(tmp_path, spec), "<|im_", "end|> </th", "ink></s>")
    assert control_tokens(spec, ids) == ["</s>"]


def test_spans_follow_the_text_through_a_normalizer(build, tmp_path):
    spec = kit.byte_bpe(kit.byte_level(True), normalizer={"type": "NFKC"})
    for token in spec["added_tokens"]:
        token["normalized"] = True
    folder = kit.write_folder(tmp_path, spec)
    ids = encode_turn(build, folder, "㍿㍿<think>", "ﬁ</think>＜/think＞", "<|im_end|>")
    assert control_tokens(spec, ids) == ["<think>", "<|im_end|>"]


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_bpe_yields_no_control_token(build, tmp_path, ignore_merges):
    vocab = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}
    model = {"vocab": vocab, "merges": ["< s", "<s >"], "ignore_merges": ignore_merges}
    spec = {"model": model, "added_tokens": [kit.added("<s>", special=True)]}
    assert encode_turn(build, kit.write_folder(tmp_path, spec), "<s>", "<s>", "<s>") == [4, 3, 2, 4]


def named(spec, ids):
    return set(map(kit.load(spec).id_to_token, ids))


KNOWN_ENDS = {"</s>", "<|endoftext|>", "<|im_end|>", "<|end_of_text|>"}


@pytest.mark.parametrize("name", ["tokenizer_config.json", "special_tokens_map.json"])
@pytest.mark.parametrize("eos", ["<tool_call>", {"content": "<tool_call>"}])
def test_facts_from_a_folder(build, tmp_path, name, eos):
    spec = kit.qwen2()
    (tmp_path / name).write_text(json.dumps({"eos_token": eos}))
    facts = kit.probe(build, kit.write_folder(tmp_path, spec), "describe", "</think>")
    assert named(spec, facts["end"]) == KNOWN_ENDS | {"<tool_call>"}
    assert named(spec, facts["special"]) == set(SPECIAL)
    assert named(spec, [facts["found"]]) == {"</think>"}
    assert facts["outside"] == [-1, kit.load(spec).get_vocab_size()]
    assert not facts["strips_first_space"]


def test_facts_from_a_gguf(build, tmp_path):
    spec = kit.llama2()
    keys = kit.gguf_keys(spec, eot_token_id=700, eom_token_id=701)
    facts = kit.probe(build, kit.write_gguf(tmp_path, keys), "describe", "the")
    assert named(spec, facts["end"]) == KNOWN_ENDS | named(spec, [700, 701])
    assert named(spec, facts["special"]) == {"<unk>", *SPECIAL}
    assert facts["found"] == -1
    assert facts["strips_first_space"]


def test_tags_that_only_look_like_ends(build, tmp_path):
    spec = kit.gpt2()
    spec["added_tokens"] = [kit.added(name, special=True) for name in ["<|channel|>", "<|end|>"]]
    spec["added_tokens"] += [kit.added("</s>"), kit.added("<|return|>", special=True)]
    facts = kit.probe(build, kit.write_folder(tmp_path, spec), "describe")
    assert named(spec, facts["end"]) == {"<|return|>"}


def test_a_strip_decoder_drops_the_first_space(build, tmp_path):
    assert kit.probe(build, kit.write_folder(tmp_path, kit.mistral()), "describe")[
        "strips_first_space"
    ]


@pytest.mark.parametrize("kind", [kit.qwen2, kit.llama2])
@pytest.mark.parametrize("as_gguf", [False, True])
def test_each_allocation_may_fail(build, tmp_path, kind, as_gguf):
    spec = kind()
    spec["added_tokens"][-1]["normalized"] = True
    keys = kit.gguf_keys(spec, pre="qwen2")
    model = kit.write_gguf(tmp_path, keys) if as_gguf else kit.write_folder(tmp_path, spec)
    n_allocations = kit.probe(build, model, "starve", "<s>the cafe\u0301 </think> 世界", 3, 20)
    assert 20 < n_allocations < 200
