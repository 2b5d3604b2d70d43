"""Small tokenizers of each kind as tokenizer.json or GGUF, and the drivers that read them."""

import collections
import copy
import functools
import json
import subprocess

import gguf
from text.tokenizer_texts import MARKUP, SPECIAL, varied
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
NFC = {"type": "NFC"}
DIGITS = {"type": "Digits", "individual_digits": True}


def split(regex, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def byte_level(use_regex=False, add_prefix_space=False):
    settings = {"use_regex": use_regex, "add_prefix_space": add_prefix_space}
    return {"type": "ByteLevel", "trim_offsets": True, **settings}


def metaspace(scheme, splits=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def chain(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


def replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def added(content, special=False, **flags):
    defaults = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": 0, "content": content, "special": special, **defaults, **flags}


def template(spec, *items):
    """A post-processor that writes `items`, where None is the text."""
    reference = load(spec)
    single = [
        {"SpecialToken": {"id": item, "type_id": 0}}
        if item
        else {"Sequence": {"id": "A", "type_id": 0}}
        for item in items
    ]
    tokens = {
        item: {"id": item, "ids": [reference.token_to_id(item)], "tokens": [item]}
        for item in items
        if item
    }
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": tokens}


@functools.cache
def _trained(is_byte_level):
    """Trained on unsplit text, so that merges span word boundaries and a wrong split shows."""
    tokenizer = Tokenizer(models.BPE())
    texts = [text.replace("<", "") for text in varied(3000, seed=2)] + ["Z" * 16, "<"] * 200
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        settings = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        names = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
        settings = {"special_tokens": names, "initial_alphabet": ["\0"]}
        # The trainer's own limit_alphabet breaks ties at random.
        common = dict(collections.Counter("".join(texts)).most_common(300))
        texts = ["".join(filter(common.get, text)) for text in texts]
    trainer = trainers.BpeTrainer(vocab_size=3000, show_progress=False, **settings)
    tokenizer.train_from_iterator(texts, trainer)
    spec = json.loads(tokenizer.to_str())
    special = SPECIAL if is_byte_level else ["<unk>", *SPECIAL]
    spec["added_tokens"] = [added(name, special=True) for name in special]
    spec["added_tokens"] += [added(name) for name in [*MARKUP, "\t\t\t"]]
    return json.dumps(spec)


def byte_bpe(*steps, normalizer=None, **model):
    spec = json.loads(_trained(True))
    spec.update(normalizer=normalizer, pre_tokenizer=chain(*steps), decoder=byte_level())
    spec["model"].update(model)
    return spec


def sentencepiece(pre_tokenizer=None, normalizer=None, **model):
    spec = json.loads(_trained(False))
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    spec.update(normalizer=normalizer, pre_tokenizer=pre_tokenizer)
    spec["decoder"] = {"type": "Sequence", "decoders": decoders}
    spec["model"].update({"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True, **model})
    spec["post_processor"] = template(spec, "<s>", None)
    return spec


def gpt2():
    return byte_bpe(byte_level(use_regex=True))


def qwen2():
    return byte_bpe(split(QWEN2), byte_level(), normalizer=NFC)


def llama3():
    spec = byte_bpe(split(LLAMA3), byte_level(), ignore_merges=True)
    del spec["model"]["merges"][1500:]  # leaves tokens that only ignore_merges reaches
    processors = [byte_level(), template(spec, "<s>", None)]
    spec["post_processor"] = {"type": "Sequence", "processors": processors}
    return spec


def smollm():
    return byte_bpe(DIGITS, byte_level(use_regex=True))


def llama2():
    steps = [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]
    return sentencepiece(normalizer={"type": "Sequence", "normalizers": steps})


def mistral():
    return sentencepiece(metaspace("first"))


KINDS = [gpt2, qwen2, llama3, smollm, llama2, mistral]


def load(spec):
    return Tokenizer.from_str(json.dumps(spec))


def write_folder(folder, spec):
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return folder


def gguf_keys(spec, **overrides):
    """The tokenizer.ggml keys that a converter writes for `spec`."""
    reference = load(spec)
    tokens = [reference.id_to_token(i) for i in range(reference.get_vocab_size())]
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for i, token in reference.get_added_tokens_decoder().items():
        types[i] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    keys = {"tokens": tokens, "token_type": [int(kind) for kind in types]}
    keys.update(bos_token_id=tokens.index("<s>"), eos_token_id=tokens.index("</s>"))
    if spec["model"]["byte_fallback"]:
        keys.update(model="llama", scores=[-float(i) for i in range(len(tokens))])
    else:
        keys.update(model="gpt2", merges=[" ".join(pair) for pair in spec["model"]["merges"]])
    return {**keys, **overrides}


def merges_from_scores(spec):
    """`spec` with every way to join two tokens as a merge, as transformers converts a model."""
    spec = copy.deepcopy(spec)
    vocab = spec["model"]["vocab"]
    pieces = [piece for piece in sorted(vocab, key=vocab.get) if not piece.startswith("<")]
    cuts = [[piece[:cut], piece[cut:]] for piece in pieces for cut in range(1, len(piece))]
    spec["model"]["merges"] = [pair for pair in cuts if pair[0] in vocab and pair[1] in vocab]
    return spec


def write_gguf(folder, keys, architecture="llama"):
    """Writes the keys whose value is not None."""
    writer = gguf.GGUFWriter(folder / "vocabulary.gguf", architecture)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return folder / "vocabulary.gguf"


def _run(program, *arguments, stdin=""):
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tokenize(build, model, texts, plain=False):
    """Each text's ids, and the bytes that they stand for."""
    lines = "".join(text.encode().hex() + "\n" for text in texts)
    output = _run(build / "tests/tokenize_lines", model, *["--plain"] * plain, stdin=lines)
    halves = [line.split(";") for line in output.splitlines()]
    ids = [list(map(int, numbers.split())) for numbers, _ in halves]
    return ids, [bytes.fromhex(digits) for _, digits in halves]


def probe(build, model, *arguments):
    return json.loads(_run(build / "tests/tokenizer_probe", model, *arguments))


def assert_same_ids(build, model, reference, texts, plain=False):
    reference.encode_special_tokens = plain
    expected = reference.encode_batch(texts, add_special_tokens=not plain)
    ids, _ = tokenize(build, model, texts, plain)
    wrong = [
        (text, ours, theirs.ids)
        for text, ours, theirs in zip(texts, ids, expected, strict=True)
        if ours != theirs.ids
    ]
    if wrong:
        text, ours, theirs = min(wrong, key=lambda case: len(case[0]))
        raise AssertionError(
            f"{len(wrong)} of {len(texts)} differ; {text[:80]!a}: {ours[:40]}, not {theirs[:40]}"
        )
