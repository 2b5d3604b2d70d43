"""GGUF files in circulation that today's converter would not write, made by editing fixtures."""

import json

import gguf
import numpy as np
import pytest
from model.gguf_edits import count, read_gguf, run_edited
from model.logits import TOLERANCE, assert_close, f32_logits
from model_files import LATENT_MODELS, MODELS

GLM = "quantised-glm-moe"  # whose indexers lie as GLM-5.2's first eight do
GLM_FULL_LAYERS = (0, 1, 2, 6)


def unsloth_glm(context):
    """No indexer.types, and in each shared layer a copy of the indexer below it."""
    keys, tensors = read_gguf(GLM)
    del keys["glm-dsa.attention.indexer.types"]
    keys["glm-dsa.context_length"] = count(context)
    parts = [name.removeprefix("blk.0.") for name in tensors if name.startswith("blk.0.indexer.")]
    for layer in range(keys["glm-dsa.block_count"][0]):
        full = max(full for full in GLM_FULL_LAYERS if full <= layer)
        tensors |= {f"blk.{layer}.{part}": tensors[f"blk.{full}.{part}"] for part in parts}
    return keys, tensors


def test_unsloths_glm_5_2_shares_indexers(weir, tmp_path):
    assert_close(*run_edited(weir, tmp_path, GLM, *unsloth_glm(1_048_576)))


def test_unsloths_glm_5_1_runs_every_indexer(weir, tmp_path):
    keys, tensors = unsloth_glm(202_752)
    logits, shared = run_edited(weir, tmp_path, GLM, keys, tensors)
    top_k = keys["glm-dsa.attention.indexer.top_k"][0]
    assert_close(logits[:top_k], shared[:top_k])
    assert np.abs(logits - shared).max() > 100 * TOLERANCE * np.abs(shared).max()

    flags = [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.BOOL]
    keys["glm-dsa.attention.indexer.types"] = [True] * keys["glm-dsa.block_count"][0], flags
    np.testing.assert_array_equal(logits, run_edited(weir, tmp_path, GLM, keys, tensors)[0])


@pytest.mark.parametrize("counted", [True, False])
def test_glm_without_its_mtp_block(weir, tmp_path, counted):
    keys, tensors = read_gguf("glm-moe")
    last = keys["glm-dsa.block_count"][0] - 1
    trunk = {name: t for name, t in tensors.items() if not name.startswith(f"blk.{last}.")}
    assert len(trunk) < len(tensors)
    if not counted:
        keys["glm-dsa.block_count"] = count(last)
        del keys["glm-dsa.nextn_predict_layers"]
    assert_close(*run_edited(weir, tmp_path, "glm-moe", keys, trunk))


def join_kv_b(tensors):
    """Turns each attn_k_b and attn_v_b back into the one matrix that safetensors has."""
    kind = gguf.GGMLQuantizationType.BF16
    for name in [name for name in tensors if "attn_k_b" in name]:
        k_b, v_b = (gguf.dequantize(*tensors.pop(name.replace("k_b", b))) for b in ("k_b", "v_b"))
        joined = np.concatenate([k_b.swapaxes(1, 2), v_b], axis=1).reshape(-1, v_b.shape[-1])
        tensors[name.replace("k_b", "kv_b")] = gguf.quantize(joined, kind), kind
    return tensors


def test_old_deepseek_with_an_unsplit_kv_b(weir, tmp_path):
    """Such a file has no _mla keys, and describes the expanded heads in the ordinary ones."""
    name, attention = "deepseek-v3-moe", "deepseek2.attention."
    keys, tensors = read_gguf(name)
    for key in ("key_length", "value_length"):
        keys[attention + key] = keys.pop(f"{attention}{key}_mla")
    keys[f"{attention}head_count_kv"] = keys[f"{attention}head_count"]
    assert_close(*run_edited(weir, tmp_path, name, keys, join_kv_b(tensors)))


@pytest.mark.parametrize("name", LATENT_MODELS)
def test_an_unsplit_kv_b_gives_the_bits_of_safetensors(weir, tmp_path, name):
    keys, tensors = read_gguf(name)
    logits, _ = run_edited(weir, tmp_path, name, keys, join_kv_b(tensors))
    ids = json.loads((MODELS / name / "ids.json").read_text())
    np.testing.assert_array_equal(logits, f32_logits(weir, MODELS / name, ids, tmp_path))


def test_an_mtp_block_that_is_neither_there_nor_counted(weir, tmp_path):
    """The key alone would make the last real layer look like the head."""
    keys, tensors = read_gguf("glm-moe")
    last = keys["glm-dsa.block_count"][0] - 1
    keys["glm-dsa.block_count"] = count(last)
    trunk = {name: t for name, t in tensors.items() if not name.startswith(f"blk.{last}.")}
    assert_close(*run_edited(weir, tmp_path, "glm-moe", keys, trunk))


def test_ollamas_qwen35(weir, tmp_path):
    keys, tensors = read_gguf("qwen35")
    kinds = gguf.GGUFValueType
    n_heads = keys["qwen35.attention.head_count_kv"][0]
    keys["qwen35.attention.head_count_kv"] = [0, n_heads, 0], [kinds.ARRAY, kinds.UINT32]
    keys["qwen35.rope.dimension_sections"] = [11, 11, 10], [kinds.ARRAY, kinds.INT32]
    keys["qwen35.ssm.v_head_reordered"] = True, [kinds.BOOL]
    tensors = {name.replace("ssm_dt.bias", "ssm_dt"): t for name, t in tensors.items()}
    for extra in ("v.blk.0.attn_q.weight", "mtp.norm.weight"):
        tensors[extra] = tensors["output_norm.weight"]
    assert_close(*run_edited(weir, tmp_path, "qwen35", keys, tensors))


def test_old_kimi_without_the_betas_of_yarn(weir, tmp_path):
    keys, tensors = read_gguf("kimi-k2-moe")
    del keys["deepseek2.rope.scaling.yarn_beta_fast"], keys["deepseek2.rope.scaling.yarn_beta_slow"]
    assert_close(*run_edited(weir, tmp_path, "kimi-k2-moe", keys, tensors))


def test_ik_llamas_deepseek_with_kv_b_both_whole_and_split(weir, tmp_path):
    keys, tensors = read_gguf("deepseek-v3-moe")
    kind = gguf.GGMLQuantizationType.F32
    for layer in range(keys["deepseek2.block_count"][0]):
        names = [f"blk.{layer}.attn_{part}_b.weight" for part in ("k", "v", "kv")]
        k_b, v_b = (gguf.dequantize(*tensors[name]) for name in names[:2])
        parts = k_b, v_b, np.concatenate([k_b.swapaxes(1, 2), v_b], axis=1)
        tensors |= {
            n: (p.reshape(-1, p.shape[-1]), kind) for n, p in zip(names, parts, strict=True)
        }
    assert_close(*run_edited(weir, tmp_path, "deepseek-v3-moe", keys, tensors))


def test_deepseek_v2_is_refused_as_another_model(weir, tmp_path):
    keys, tensors = read_gguf("deepseek-v3-moe")
    del keys["deepseek2.expert_gating_func"], tensors["blk.1.exp_probs_b.bias"]
    with pytest.raises(AssertionError, match="DeepSeek-V2"):
        run_edited(weir, tmp_path, "deepseek-v3-moe", keys, tensors)


def test_a_gguf_cannot_skip_parts_by_their_safetensors_names(weir, tmp_path):
    """With both file types' parts, GLM has more to skip than a description has room for."""
    keys, tensors = read_gguf("glm-moe")
    stray = f"model.layers.{keys['glm-dsa.block_count'][0]}.eh_proj.weight"
    tensors = join_kv_b(tensors) | {stray: tensors["output_norm.weight"]}
    with pytest.raises(AssertionError, match=f"{stray} has no place"):
        run_edited(weir, tmp_path, "glm-moe", keys, tensors)
