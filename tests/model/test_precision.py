"""What the fast precision costs a trained model."""

import json
from pathlib import Path

import pytest
from model_files import SMOL


@pytest.mark.real_models
def test_fast_perplexity_is_within_half_a_percent_of_f32(weir, weir_json):
    text = Path(__file__).parents[2] / "LICENSE"
    ids = json.dumps(json.loads(weir("tokenize", SMOL, "--file", text).stdout)[:2000])
    fast, exact = (
        weir_json("score", SMOL, "--ids", "-", "--precision", precision, stdin=ids)
        for precision in ("fast", "f32")
    )
    assert fast["tokens"] == 2000
    assert fast["logits_hash"] != exact["logits_hash"]
    assert fast["perplexity"] == pytest.approx(exact["perplexity"], rel=0.005)
