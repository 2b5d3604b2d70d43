"""What the GGUF specification, ggml and the safetensors library allow, and what they forbid."""

import json
import struct

import gguf
import numpy as np
import pytest
from model.gguf_edits import read_gguf, run_edited
from model.logits import TOLERANCE, assert_close, f32_logits
from model.sparse import gguf_key
from model_files import MODELS, copy_model, edit_json

FLOAT, TEXT = [gguf.GGUFValueType.FLOAT32], [gguf.GGUFValueType.STRING]
SOURCE = MODELS / "llama" / "gguf" / "model.gguf"
IDS = MODELS / "llama" / "ids.json"


@pytest.fixture
def refusal(weir):
    return lambda model: weir("score", model, "--ids", IDS, status=1).stderr


def rewrite(folder, *entries, alignment=32, place=lambda offsets: offsets):
    """Writes the fixture with more keys, and with its tensors at `place(offsets)`."""
    reader = gguf.GGUFReader(SOURCE)
    fields = [field for name, field in reader.fields.items() if not name.startswith("GGUF")]
    header = b"GGUF" + struct.pack("<IQQ", 3, len(reader.tensors), len(fields) + len(entries))
    header += b"".join(part.tobytes() for field in fields for part in field.parts)
    header += b"".join(entries)
    data, offsets = b"", []
    for tensor in reversed(reader.tensors):  # the specification asks for no order
        offsets.insert(0, len(data))
        data += tensor.data.tobytes() + bytes(-tensor.n_bytes % alignment)
    for tensor, offset in zip(reader.tensors, place(offsets), strict=True):
        header += b"".join(part.tobytes() for part in tensor.field.parts[:-1])
        header += struct.pack("<Q", offset)
    file = folder / "model.gguf"
    file.write_bytes(header + bytes(-len(header) % alignment) + data + bytes(64))
    return file


@pytest.mark.parametrize("alignment", [1, 24, 4096])
def test_any_alignment_and_the_longest_key(tmp_path, weir_json, alignment):
    entries = gguf_key("general.alignment", alignment), gguf_key("k" * 65535, 1)
    files = rewrite(tmp_path, *entries, alignment=alignment), SOURCE
    assert len({weir_json("score", file, "--ids", IDS)["logits_hash"] for file in files}) == 1


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (gguf_key("general.alignment", 0), "alignment"),
        (gguf_key("general.alignment", 12), "alignment"),
        (gguf_key("general.alignment", "64"), "alignment"),
        (gguf_key("llama.rope.freq_base", 5.0), "the key llama.rope.freq_base twice"),
        (gguf_key("tokenizer.ggml.tokens", 1), "the key tokenizer.ggml.tokens twice"),
        (gguf_key("llama.rope.scaling.factor\0", 5.0), "an impossible name"),
        (gguf_key("", 1), "an impossible name"),
        (gguf_key("llama.attention.max_alibi_bias", 8.0), "max_alibi_bias is 8"),
        (gguf_key("llama.attention.clamp_kqv", 8.0), "clamp_kqv is 8"),
        (gguf_key("general.sampling.temp", "hot"), 'general.sampling.temp is "hot"'),
    ],
    ids=range(10),
)
def test_keys_that_are_refused(tmp_path, refusal, entry, cause):
    assert cause in refusal(rewrite(tmp_path, entry))


@pytest.mark.parametrize(("shift", "cause"), [(2, "an impossible offset"), (32, "overlap")])
def test_a_gguf_tensor_out_of_place(tmp_path, refusal, shift, cause):
    assert cause in refusal(rewrite(tmp_path, place=lambda at: [*at[:-1], at[-1] + shift]))


def test_a_big_endian_gguf(tmp_path, refusal):
    (tmp_path / "model.gguf").write_bytes(b"GGUF" + struct.pack(">IQQ", 3, 0, 0))
    assert "big-endian GGUF version 3;" in refusal(tmp_path)


def test_outer_dimensions_of_one_do_not_count(weir, tmp_path):
    keys, tensors = read_gguf("llama")
    del keys["llama.vocab_size"]
    tensors = {name: (rows[None], kind) for name, (rows, kind) in tensors.items()}
    assert_close(*run_edited(weir, tmp_path, "llama", keys, tensors))


def test_the_older_key_of_linear_rope_scaling(weir, tmp_path):
    keys, tensors = read_gguf("llama")
    keys["llama.rope.scale_linear"] = 4.0, FLOAT
    scaled, plain = run_edited(weir, tmp_path, "llama", keys, tensors)
    assert np.abs(scaled - plain).max() > 100 * TOLERANCE * np.abs(plain).max()
    model = copy_model("llama", tmp_path)
    edit_json(model / "config.json", rope_scaling={"rope_type": "linear", "factor": 4})
    assert_close(scaled, f32_logits(weir, model, json.loads(IDS.read_text()), tmp_path))


def test_a_linear_factor_of_zero_scales_nothing(weir, tmp_path):
    keys, tensors = read_gguf("llama")
    keys["llama.rope.scaling.type"] = "linear", TEXT
    keys["llama.rope.scaling.factor"] = 0.0, FLOAT
    assert_close(*run_edited(weir, tmp_path, "llama", keys, tensors))


def test_sidecars_are_not_taken_for_models(tmp_path, weir_json):
    for name in ("mmproj-F16.gguf", "a.mmproj-f16.gguf", "mtp-a.gguf", "._z.gguf"):
        (tmp_path / name).write_bytes(b"GGUF")
    (tmp_path / "z.gguf").symlink_to(SOURCE)
    hashes = {weir_json("score", m, "--ids", IDS)["logits_hash"] for m in (f"{tmp_path}//", SOURCE)}
    assert len(hashes) == 1


def edit_header(tmp_path, edit):
    file = copy_model("llama", tmp_path) / "model.safetensors"
    data = file.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    edit(header)
    text = json.dumps(header).encode() + b"   "
    file.write_bytes(struct.pack("<Q", len(text)) + text + data[8 + length :])
    return file


def test_safetensors_may_have_padding_and_empty_tensors(tmp_path, weir_json):
    empty = {"dtype": "F32", "shape": [0, 4], "data_offsets": [0, 0]}
    files = edit_header(tmp_path, lambda h: h.update({"rotary_emb.inv_freq": empty})), IDS.parent
    assert len({weir_json("score", file, "--ids", IDS)["logits_hash"] for file in files}) == 1


def test_safetensors_that_overlap(tmp_path, refusal):
    norms = "model.norm.weight", "model.layers.0.input_layernorm.weight"
    assert "overlap" in refusal(edit_header(tmp_path, lambda h: h[norms[0]].update(h[norms[1]])))


def test_a_download_that_was_resumed_too_early(tmp_path, refusal):
    file = copy_model("llama", tmp_path) / "model.safetensors"
    data = file.read_bytes()
    file.write_bytes(data[:50_000] + data[49_000:])
    assert f"{file}: 1000 bytes of the file belong to no tensor" in refusal(file.parent)
