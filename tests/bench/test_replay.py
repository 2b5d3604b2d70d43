"""bench_replay, on traces whose hit rate is the same under any policy."""

import re
import subprocess

import pytest


@pytest.mark.parametrize(("stride", "rate"), [(0, "100.0"), (1, "0.0")])
def test_one_expert_always_hits_and_new_ones_never_do(build, tmp_path, stride, rate):
    tokens = (f"{token * stride:02x} " * 2 for token in range(200))
    (trace := tmp_path / "trace").write_text("\n".join(["200 2 256 1", *tokens, ""]))
    table = subprocess.check_output([build / "bench_replay", trace], text=True)
    assert re.findall(r"\d+\.\d", table.splitlines()[-1]) == [rate] * 16
