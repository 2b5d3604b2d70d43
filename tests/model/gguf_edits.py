"""Reads a fixture's GGUF file, and runs an edited copy of it."""

import json

import gguf
import numpy as np
from model.logits import f32_logits
from model_files import MODELS


def read_gguf(name):
    """Gives a fixture's key -> (value, types) and name -> (rows, format)."""
    reader = gguf.GGUFReader(MODELS / name / "gguf" / "model.gguf")
    keys = {
        k: (f.contents(), f.types) for k, f in reader.fields.items() if not k.startswith("GGUF")
    }
    return keys, {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}


def count(value):
    return value, [gguf.GGUFValueType.UINT32]


def run_edited(weir, tmp_path, name, keys, tensors):
    """Gives the edited file's logits, and the fixture's reference."""
    path = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, keys["general.architecture"][0])
    for key, (value, types) in keys.items():
        if key != "general.architecture":
            writer.add_key_value(key, value, *types)
    for tensor, (rows, kind) in tensors.items():
        writer.add_tensor(tensor, np.ascontiguousarray(rows), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    ids = json.loads((MODELS / name / "ids.json").read_text())
    return f32_logits(weir, path, ids, tmp_path), np.load(MODELS / name / "logits.npy")
