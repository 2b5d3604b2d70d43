"""colibri's weight formats in numpy, by their definitions, and random containers that use them."""

import json
import math
from dataclasses import dataclass

import numpy as np
from gguf.quants import IQ3_XXS
from model_files import MODELS, write_safetensors

STAMPS = {
    1: "int8-row",
    2: "int4-row",
    3: "int2-row",
    4: "int4-grouped",
    5: "int3-g64",
    6: "e8-iq3-lattice",
    8: "fp8-e4m3-b128",
}
BYTES_PER_WEIGHT = {1: 1, 2: 1 / 2, 3: 1 / 4, 4: 1 / 2, 5: 24 / 64, 6: 98 / 256, 8: 1}


def fields(data, bits):
    """Cuts the bytes along the last axis into fields, the lowest first."""
    parts = (data[..., None] >> np.arange(0, 8, bits)) & ((1 << bits) - 1)
    return parts.reshape(*data.shape[:-1], -1).astype(np.float64)


def e4m3(codes):
    exponent, mantissa = ((codes >> 3) & 15).astype(int), codes & 7
    size = np.where(exponent, (1 + mantissa / 8) * 2.0 ** (exponent - 7), mantissa * 2.0**-9)
    return np.where(codes & 128, -size, size)


def lattice(codes):
    """Decodes rows of format 6, which are still rotated."""
    IQ3_XXS.init_grid()
    blocks = codes.reshape(-1, 98)
    sizes = IQ3_XXS.grid.reshape(256, 4)[blocks[:, :64]].reshape(-1, 8, 4, 8)
    words = blocks[:, 64:96].copy().view("<u4")[..., None, None]
    signs = (words >> np.arange(28).reshape(4, 7)) & 1
    signs = np.concatenate([signs, signs.sum(-1, keepdims=True) % 2], -1)
    scales = blocks[:, 96:].copy().view("<f2").astype(np.float64)[..., None, None]
    return (scales * ((words >> 28) + 0.5) / 4 * sizes * (1 - 2 * signs)).reshape(len(codes), -1)


def rotation_signs(length):
    state, mask, drawn = 417 + length, (1 << 64) - 1, []
    for _ in range(length // 8):
        state ^= state >> 12
        state ^= (state << 25) & mask
        state ^= state >> 27
        drawn.append((state * 2685821657736338717 & mask) >> 56)
    return 1 - 2 * fields(np.array(drawn, np.uint8), 1)


def unrotate(rows):
    """Gives the matrix that does to an input what `rows` does to the rotated input."""
    segments = []
    while left := rows.shape[1]:
        length = min(left & -left, 32768)
        segment, rows = rows[:, :length], rows[:, length:]
        for level in range(length.bit_length() - 1):
            low, high = np.split(segment.reshape(len(rows), -1, 2 << level), 2, -1)
            segment = np.concatenate([low + high, low - high], -1)
        segments.append(segment.reshape(-1, length) * rotation_signs(length) / math.sqrt(length))
    return np.hstack(segments)


@dataclass
class Matrix:
    """A quantised matrix. Only format 4 has a choice of `group`."""

    fmt: int
    codes: np.ndarray  # bytes, as [rows, bytes in a row]
    scales: np.ndarray
    group: int = 64

    @classmethod
    def draw(cls, rng, fmt, rows, columns, group=64):
        """Draws every code, the most negative too, and scales that keep outputs near 1."""
        codes = rng.integers(256, size=(rows, int(columns * BYTES_PER_WEIGHT[fmt])), dtype=np.uint8)
        if fmt == 6:
            blocks = codes.reshape(-1, 98)
            scales = rng.uniform(0.5, 1.5, (len(blocks), 1)) / (80 * math.sqrt(columns))
            blocks[:, 96:] = scales.astype("<f2").view(np.uint8)
            return cls(fmt, codes, np.float32([6]))
        count = rows * (math.ceil(columns / group) if fmt in (4, 5) else 1)
        if fmt == 8:
            codes[codes & 127 == 127] -= 1  # no NaN
            count = math.ceil(rows / 128) * math.ceil(columns / 128)
        matrix = cls(fmt, codes, rng.uniform(0.5, 1.5, count).astype(np.float32), group)
        matrix.scales /= np.float32(matrix.values().std() * math.sqrt(columns))
        return matrix

    def values(self):
        codes, rows = self.codes, len(self.codes)
        if self.fmt == 6:
            return unrotate(lattice(codes))
        if self.fmt == 8:
            scales = self.scales.reshape(math.ceil(rows / 128), -1).repeat(128, 0).repeat(128, 1)
            return e4m3(codes) * scales[:rows, : codes.shape[1]]
        if self.fmt == 1:
            levels = codes.view(np.int8).astype(np.float64)
        elif self.fmt == 3:
            levels = fields(codes, 2) - 2
        elif self.fmt == 5:
            groups = codes.reshape(rows, -1, 24)
            levels = fields(groups[..., :16], 2) + 4 * fields(groups[..., 16:], 1) - 4
        else:
            levels = fields(codes, 4) - 8
        levels, scales = levels.reshape(rows, -1), self.scales.reshape(rows, -1)
        if self.fmt in (4, 5):
            scales = scales.repeat(self.group, 1)[:, : levels.shape[1]]
        return levels * scales


def glm_config(**changes):
    """The GLM fixture's config, two layers deep and wide enough for groups and ragged blocks."""
    config = json.loads((MODELS / "glm-moe" / "config.json").read_text())
    return config | {
        "hidden_size": 320,
        "indexer_types": ["full", "shared"],
        "intermediate_size": 64,
        "kv_lora_rank": 128,
        "mlp_layer_types": ["dense", "sparse"],
        "moe_intermediate_size": 256,
        "num_hidden_layers": 2,
        "q_lora_rank": 256,
        "qk_nope_head_dim": 96,
        "v_head_dim": 64,
        # The converter copies its source's config.
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
        **changes,
    }


def glm_shapes(config):
    """Gives name -> shape for the trunk."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    q_rank, kv_rank = config["q_lora_rank"], config["kv_lora_rank"]
    nope, rope, value = (config[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
    index_heads, index_dim = config["index_n_heads"], config["index_head_dim"]
    shapes = {"model.norm.weight": (hidden,)}
    for end in ("model.embed_tokens", "lm_head"):
        shapes[f"{end}.weight"] = (config["vocab_size"], hidden)
    for layer, indexer in enumerate(config["indexer_types"]):
        prefix, ffns = f"model.layers.{layer}.", {"mlp": config["intermediate_size"]}
        modules = {
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
            "self_attn.q_a_proj": (q_rank, hidden),
            "self_attn.q_a_layernorm": (q_rank,),
            "self_attn.q_b_proj": (heads * (nope + rope), q_rank),
            "self_attn.kv_a_proj_with_mqa": (kv_rank + rope, hidden),
            "self_attn.kv_a_layernorm": (kv_rank,),
            "self_attn.kv_b_proj": (heads * (nope + value), kv_rank),
            "self_attn.o_proj": (hidden, heads * value),
        }
        if indexer == "full":
            modules["self_attn.indexer.wq_b"] = (index_heads * index_dim, q_rank)
            modules["self_attn.indexer.wk"] = (index_dim, hidden)
            modules["self_attn.indexer.weights_proj"] = (index_heads, hidden)
            modules["self_attn.indexer.k_norm"] = (index_dim,)
            shapes[f"{prefix}self_attn.indexer.k_norm.bias"] = (index_dim,)
        if layer >= config["first_k_dense_replace"]:
            count = config["n_routed_experts"]
            owners = ["mlp.shared_experts", *(f"mlp.experts.{e}" for e in range(count))]
            ffns = dict.fromkeys(owners, config["moe_intermediate_size"])
            modules["mlp.gate"] = (count, hidden)
            shapes[f"{prefix}mlp.gate.e_score_correction_bias"] = (count,)
        for owner, width in ffns.items():
            modules[f"{owner}.gate_proj"] = modules[f"{owner}.up_proj"] = (width, hidden)
            modules[f"{owner}.down_proj"] = (hidden, width)
        shapes |= {f"{prefix}{module}.weight": shape for module, shape in modules.items()}
    return shapes


def draw_glm(config, experts, others, ends=1, group=64):
    """Gives name -> Matrix or floats. The formats are of routed experts, other matrices, and the
    embedding and head. The indexer is int8, as the converter leaves it."""
    rng, weights = np.random.default_rng(0), {}
    for name, shape in glm_shapes(config).items():
        if len(shape) == 1:
            weights[name] = rng.uniform(0.5, 1.5, shape) * (0.2 if name.endswith("bias") else 1)
        elif name.endswith("mlp.gate.weight"):
            weights[name] = rng.normal(0, shape[1] ** -0.5, shape)
        else:
            fmt = experts if ".experts." in name else others if ".layers." in name else ends
            fmt = 1 if ".indexer." in name else fmt
            weights[name] = Matrix.draw(rng, fmt, *shape, group if fmt == 4 else 64)
    return weights


def floats(values):
    return "F32", list(values.shape), values.astype("<f4").tobytes()


def stored(weights):
    """Gives the tensors of a container, for write_safetensors."""
    tensors = {}
    for name, weight in weights.items():
        if isinstance(weight, Matrix):
            tensors[name] = "U8", [weight.codes.size], weight.codes.tobytes()
            tensors[f"{name}.qs"] = floats(weight.scales)
        else:
            tensors[name] = floats(weight)
    return tensors


def write_container(folder, config, tensors, stamps=None):
    """Writes three shards, which part matrices from their scales. The last holds any stamps."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    for shard in range(3):
        names = sorted(list(tensors)[shard::3], key=lambda name: (tensors[name][0], name))
        metadata = {"colibri.fmt": json.dumps(stamps)} if stamps and shard == 2 else None
        path = folder / f"out-{shard:05}.safetensors"
        write_safetensors(path, {name: tensors[name] for name in names}, metadata)
    return folder


def write_decoded(folder, config, weights):
    """Writes the same model as plain F32."""
    folder.mkdir()
    plain = {key: value for key, value in config.items() if key != "quantization_config"}
    (folder / "config.json").write_text(json.dumps(plain))
    tensors = {n: floats(w.values() if isinstance(w, Matrix) else w) for n, w in weights.items()}
    write_safetensors(folder / "model.safetensors", tensors)
    return folder
