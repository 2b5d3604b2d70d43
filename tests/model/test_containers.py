"""colibri's containers: ones written here by the formats' definitions, and ones from its tools."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
from model.logits import assert_close, assert_exact, f32_logits
from model_files import MODELS, read_metadata, read_safetensors, write_safetensors

from model import colibri

IDS = [i * i * 7 % 301 for i in range(1, 31)]  # well past the indexer's top-k
O_PROJ = "model.layers.1.self_attn.o_proj.weight"
EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"

WIDTHS = [
    "hidden_size",
    "intermediate_size",
    "moe_intermediate_size",
    "kv_lora_rank",
    "q_lora_rank",
]

# The arguments of draw_glm, and changes to the config.
LAYOUTS = {
    "int8-row": ((1, 1), {}),
    "int4-row": ((2, 2), {}),
    "int2-row": ((3, 3), {}),
    "int4-g64": ((4, 4), {}),
    "int4-g16": ((4, 4, 4, 16), {}),
    "int4-g48": ((4, 4, 1, 48), dict.fromkeys(WIDTHS, 192) | {"v_head_dim": 96}),
    "int4-g32": ((4, 4, 1, 32), {}),
    "int4-g128-with-a-short-group": ((4, 4, 1, 128), {}),
    "int4-embedding-and-head": ((2, 4, 4), {}),
    "int3-g64": ((5, 5), {}),
    "e8-two-segments-in": ((6, 4), {"hidden_size": 768}),
    "e8-two-segments-out": ((6, 4), {"hidden_size": 256, "moe_intermediate_size": 768}),
    "fp8": ((8, 8), {}),
}


def assert_runs_as_decoded(weir, tmp_path, config, weights, stamps=None):
    container = colibri.write_container(tmp_path / "coded", config, colibri.stored(weights), stamps)
    decoded = colibri.write_decoded(tmp_path / "decoded", config, weights)
    assert_close(
        f32_logits(weir, container, IDS, tmp_path), f32_logits(weir, decoded, IDS, tmp_path)
    )
    return container


def assert_checks(weir_json, model, ids, *options):
    for precision in ("fast", "f32"):
        arguments = ("--ids", "-", "--precision", precision, *options)
        ran = assert_exact(weir_json("check", model, *arguments, stdin=json.dumps(ids)))
        assert "empty-expert-cache" in ran


def refusal(weir, model, ids=IDS):
    return weir("score", model, "--ids", "-", stdin=json.dumps(ids), status=1).stderr


@cache
def int4_model():
    config = colibri.glm_config()
    return config, colibri.draw_glm(config, 4, 4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_format_runs_as_its_decoded_weights(weir, weir_json, tmp_path, layout):
    formats, changes = LAYOUTS[layout]
    config = colibri.glm_config(**changes)
    weights = colibri.draw_glm(config, *formats)
    assert_checks(weir_json, assert_runs_as_decoded(weir, tmp_path, config, weights), IDS)


def test_every_stamp_is_accepted(weir, tmp_path):
    config, rng = colibri.glm_config(hidden_size=256), np.random.default_rng(1)
    weights, shapes = colibri.draw_glm(config, 6, 4), colibri.glm_shapes(config)
    projections = [name for name in weights if "self_attn" in name and "_proj" in name]
    for fmt, name in zip((1, 2, 3, 5, 8), projections[-5:], strict=True):
        weights[name] = colibri.Matrix.draw(rng, fmt, *shapes[name])
    stamps = {
        name: colibri.STAMPS[weight.fmt]
        for name, weight in weights.items()
        if isinstance(weight, colibri.Matrix)
    }
    assert set(stamps.values()) == set(colibri.STAMPS.values())
    assert_runs_as_decoded(weir, tmp_path, config, weights, stamps)


@pytest.mark.parametrize(("fmt", "stamped"), [(1, False), (1, True), (8, True)])
def test_a_stamp_tells_fp8_from_int8(weir, tmp_path, fmt, stamped):
    """With rows of 16,384, as GLM-5.2's o_proj has, there are as many blocks as rows."""
    config = colibri.glm_config(
        hidden_size=128,
        kv_lora_rank=64,
        num_attention_heads=64,
        num_key_value_heads=64,
        q_lora_rank=64,
        qk_nope_head_dim=32,
        v_head_dim=256,
    )
    weights = colibri.draw_glm(config, 2, 2)
    weights[O_PROJ] = colibri.Matrix.draw(np.random.default_rng(1), fmt, 128, 16384)
    assert weights[O_PROJ].scales.size == 128
    stamps = {O_PROJ: colibri.STAMPS[fmt]} if stamped else None
    assert_runs_as_decoded(weir, tmp_path, config, weights, stamps)


def test_without_an_indexer(weir, tmp_path):
    config, weights = int4_model()
    top_k = config["index_topk"]
    tensors = {n: t for n, t in colibri.stored(weights).items() if ".indexer." not in n}
    container = colibri.write_container(tmp_path / "coded", config, tensors)
    sparse = colibri.write_decoded(tmp_path / "sparse", config, weights)
    dense = colibri.write_decoded(tmp_path / "dense", config | {"index_topk": len(IDS)}, weights)

    expected = f32_logits(weir, sparse, IDS[:top_k], tmp_path)
    assert_close(f32_logits(weir, container, IDS[:top_k], tmp_path), expected)
    assert "--dense-attention" in refusal(weir, container, IDS[: top_k + 1])
    expected = f32_logits(weir, dense, IDS, tmp_path)
    assert_close(f32_logits(weir, container, IDS, tmp_path, "--dense-attention"), expected)


@pytest.mark.parametrize("name", [O_PROJ, EXPERT, "model.embed_tokens.weight"])
@pytest.mark.parametrize("change", ["none", "one fewer", "one more", "one"])
def test_wrong_scales_are_refused(weir, tmp_path, name, change):
    config, weights = int4_model()
    tensors, count = colibri.stored(weights), weights[name].scales.size
    del tensors[f"{name}.qs"]
    if count := {"none": 0, "one fewer": count - 1, "one more": count + 1, "one": 1}[change]:
        tensors[f"{name}.qs"] = colibri.floats(np.ones(count))
    message = refusal(weir, colibri.write_container(tmp_path / "coded", config, tensors))
    assert name in message
    assert ".qs" in message or (count and "scales" in message)


@pytest.mark.parametrize("name", [O_PROJ, EXPERT])
@pytest.mark.parametrize(
    "stamp", ["int5-future", "int4-rans256-g0", "int4-row", "int8-row", "fp8-e4m3-b128"]
)
def test_a_wrong_stamp_is_refused(weir, tmp_path, name, stamp):
    config, weights = int4_model()
    tensors = colibri.stored(weights)
    folder = colibri.write_container(tmp_path / "coded", config, tensors, {name: stamp})
    message = refusal(weir, folder)
    assert name in message
    assert stamp in message


def test_a_half_finished_download_says_what_to_fetch(weir, tmp_path):
    config, weights = int4_model()
    tensors = colibri.stored(weights)
    for lost, advice in (
        ("layers.0.self_attn.indexer.wk", "out-idx"),
        ("lm_head", "short of out-0000"),
    ):
        kept = {name: tensor for name, tensor in tensors.items() if lost not in name}
        assert advice in refusal(weir, colibri.write_container(tmp_path / lost, config, kept))


def test_the_sources_index_is_passed_over(weir, tmp_path):
    config, weights = int4_model()
    folder = colibri.write_container(tmp_path / "coded", config, colibri.stored(weights))
    expected = f32_logits(weir, folder, IDS, tmp_path)
    index = {"weight_map": {"lm_head.weight": "model-00001-of-00141.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    np.testing.assert_array_equal(f32_logits(weir, folder, IDS, tmp_path), expected)


def test_a_reply_that_reaches_the_top_k_without_an_indexer(weir, tmp_path):
    config, weights = int4_model()
    tensors = {name: t for name, t in colibri.stored(weights).items() if "indexer" not in name}
    folder = colibri.write_container(tmp_path / "coded", config, tensors)
    command = ["run", folder, "--ids", "-", "-n", 30, "--ignore-eos", "--temperature", 0, "--json"]
    cut = weir(*command, stdin="[1, 2]", status=1)
    assert "--dense-attention" in cut.stderr
    whole = json.loads(weir(*command, "--dense-attention", stdin="[1, 2]").stdout)["ids"]
    assert len(whole) == 30
    assert json.loads(cut.stdout)["ids"] == whole[: config["index_topk"] - 2]


def test_entropy_coding_is_refused_by_name(weir, tmp_path):
    config, weights = int4_model()
    tensors = colibri.stored(weights) | {EXPERT: ("U8", [30_001], bytes(30_001))}
    stamps = {EXPERT: "int4-rans256-g0"}
    folder = colibri.write_container(tmp_path / "coded", config, tensors, stamps)
    assert "int4-rans256-g0" in refusal(weir, folder)


def test_a_qwen_container_is_refused(weir, tmp_path):
    """Its nibbles are two's complement, so nothing about it may be guessed from the sizes."""
    source = MODELS / "qwen35-moe"
    tensors = read_safetensors(source / "model.safetensors")
    for name in [name for name in tensors if ".experts." in name]:
        del tensors[name]
        expert = name.rsplit(".", 2)[0]
        tensors[f"{expert}.merged_weight"] = "U8", [1536], bytes(1536)
        tensors[f"{expert}.qs"] = colibri.floats(np.ones(96))
    config = json.loads((source / "config.json").read_text())
    folder = colibri.write_container(tmp_path / "coded", config, tensors)
    (folder / "qwen36_meta.json").write_text("{}")
    message = refusal(weir, folder).replace(str(folder), "")
    assert "colibri" in message
    assert "Qwen" in message


@pytest.fixture
def samples(reference_data):
    """The folder of tiny containers that colibri's own tools wrote."""
    folder = reference_data / "glm5" / "containers"
    if not folder.is_dir():
        pytest.skip("the reference data has no glm5/containers folder")
    return folder


def sample_ids(samples):
    return json.loads((samples / "ids.json").read_text())


def read_folder(folder):
    return {n: t for p in folder.glob("*.safetensors") for n, t in read_safetensors(p).items()}


@pytest.mark.parametrize("name", ["source-fp8", "e8-source-fp8", "int8", "int4-row"])
def test_sample_with_an_indexer(weir, weir_json, samples, tmp_path, name):
    model, ids = samples / name, sample_ids(samples)
    assert_close(f32_logits(weir, model, ids, tmp_path), np.load(samples / f"logits/{name}.npy"))
    assert_checks(weir_json, model, ids)


@pytest.mark.parametrize("name", ["int4-g64", "int3-g64", "int2-row", "e8"])
def test_sample_without_an_indexer(weir, weir_json, samples, tmp_path, name):
    model, ids = samples / name, sample_ids(samples)
    expected = np.load(samples / f"logits/{name}.npy")
    top_k = json.loads((model / "config.json").read_text())["index_topk"]
    assert_close(f32_logits(weir, model, ids[:top_k], tmp_path), expected[:top_k])
    assert "--dense-attention" in refusal(weir, model, ids[: top_k + 1])
    assert_close(f32_logits(weir, model, ids, tmp_path, "--dense-attention"), expected)
    assert_checks(weir_json, model, ids[:top_k])
    assert_checks(weir_json, model, ids, "--dense-attention")


def test_repacked_fp8_beside_its_source(weir, weir_json, samples, tmp_path):
    model, ids = tmp_path / "spliced", sample_ids(samples)
    shutil.copytree(samples / "fp8-repack", model, copy_function=shutil.copyfile)
    model.chmod(0o700)
    shutil.copy(samples / "source-fp8" / "config.json", model)
    stamped = set()
    for path in model.glob("*.safetensors"):
        stamped |= json.loads(read_metadata(path)["colibri.fmt"]).keys()
    source = read_folder(samples / "source-fp8")
    rest = {n: t for n, t in source.items() if n.removesuffix("_scale_inv") not in stamped}
    assert len(source) - len(rest) == 2 * len(stamped) > 0
    write_safetensors(model / "out-00000.safetensors", rest)

    assert_close(f32_logits(weir, model, ids, tmp_path), np.load(samples / "logits/source-fp8.npy"))
    assert_checks(weir_json, model, ids)


@pytest.mark.parametrize(
    ("name", "source", "fmt", "error"),
    [
        ("int8", "source-fp8", 1, 0.01),
        ("int4-row", "source-fp8", 2, 0.15),
        ("int2-row", "source-fp8", 3, 0.83),
        ("int4-g64", "source-fp8", 4, 0.12),
        ("int3-g64", "source-fp8", 5, 0.26),
        ("e8", "e8-source-fp8", 6, 0.2),
        ("e8-rows", "e8-rows-source", 6, 0.2),  # of two rotation segments
    ],
)
def test_the_numpy_decoders_give_back_the_sources(samples, name, source, fmt, error):
    """`error` is the format's rounding. Codes in a wrong order, or a wrong rotation, exceed 1."""
    coded, originals = read_folder(samples / name), read_folder(samples / source)
    expert = min(n for n in coded if n.endswith("experts.0.gate_proj.weight"))

    def values(tensors, fmt, suffix):
        codes = np.frombuffer(tensors[expert][2], np.uint8).reshape(originals[expert][1][0], -1)
        scales = np.frombuffer(tensors[expert + suffix][2], "<f4")
        return colibri.Matrix(fmt, codes, scales).values()

    expected = values(originals, 8, "_scale_inv")
    assert np.linalg.norm(values(coded, fmt, ".qs") - expected) < error * np.linalg.norm(expected)
