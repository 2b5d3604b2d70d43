"""--resident-format q8_0 runs the model that the gguf package's quantiser would write."""

import re

import gguf
import numpy as np
import pytest
from model.gguf_edits import read_gguf, run_edited
from model_files import MODELS

Q8_0 = gguf.GGMLQuantizationType.Q8_0
KEPT = re.compile(r"token_embd|_exps|gate_inp|indexer.proj|ssm_(alpha|beta|conv1d)")


@pytest.mark.parametrize("name", ["mixtral", "qwen35-moe", "glm-moe"])
def test_equals_a_file_with_that_dense_part(weir, weir_json, tmp_path, name):
    keys, tensors = read_gguf(name)
    for tensor, (rows, kind) in tensors.items():
        if rows.ndim > 1 and not KEPT.search(tensor):
            tensors[tensor] = gguf.quantize(gguf.dequantize(rows, kind), Q8_0), Q8_0
    logits, unquantised = run_edited(weir, tmp_path, name, keys, tensors)
    assert np.abs(logits - unquantised).max() > 0

    def run(command, *arguments):
        ids = ["--ids", MODELS / name / "ids.json"] if command == "score" else []
        return weir_json(command, *arguments, *ids)

    source, edited, flag = MODELS / name / "gguf", tmp_path / "model.gguf", "--resident-format"
    assert run("score", source, flag, "q8_0") == run("score", edited) != run("score", source)
    assert (
        run("plan", source, flag, "q8_0")["resident_bytes"] == run("plan", edited)["resident_bytes"]
    )
