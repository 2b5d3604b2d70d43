"""The fixture models, and ways to make altered copies of them."""

import json
import shutil
import struct
from pathlib import Path

MODELS = Path(__file__).parent / "fixtures" / "models"
# Those with latent attention that come in both file types.
LATENT_MODELS = ["deepseek-v3-moe", "deepseek-v32-moe", "glm-moe", "glm4-moe-lite", "kimi-k2-moe"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def all_models():
    """Every fixture, once for each file type."""
    found = [*MODELS.glob("*/gguf"), *(config.parent for config in MODELS.glob("*/config.json"))]
    return sorted(str(path.relative_to(MODELS)) for path in found)


def copy_model(name, tmp_path):
    return Path(shutil.copytree(MODELS / name, tmp_path / "my model"))


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def read_safetensors(path):
    """Gives name -> (dtype, shape, bytes)."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header, body = json.loads(data[8 : 8 + length]), data[8 + length :]
    header.pop("__metadata__", None)
    return {n: (t["dtype"], t["shape"], body[slice(*t["data_offsets"])]) for n, t in header.items()}


def read_metadata(path):
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        return json.loads(file.read(length))["__metadata__"]


def write_safetensors(path, tensors, metadata=None):
    header, at = {"__metadata__": metadata} if metadata else {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [at, at + len(data)]}
        at += len(data)
    text = json.dumps(header).encode()
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        out.writelines(data for _, _, data in tensors.values())
