"""The Tenstorrent plug-in's failures: sums at tf32, and a card that is absent or lost."""

import os
import re
import subprocess

import pytest
from model_files import MODELS


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("test_tt_mixers", "a_deltanet_step_keeps_a_wide_state_in_f32"),
        ("test_tt_products", "q4_k_sums_5120_products_in_f32"),
    ],
)
def test_a_sum_through_the_matrix_unit_fails_its_gate(build, program, name):
    if os.environ.get("WEIR_TEST_TENSTORRENT") != "tenstorrent":
        pytest.skip("the stand-in has no matrix unit; run make test-tenstorrent")
    done = subprocess.run(
        [build / "tests" / program, name],
        env={**os.environ, "WEIR_TEST_TENSTORRENT": "tf32"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 1
    error = float(re.search(r"error (\S+)\n", done.stdout)[1])
    assert 1e-5 < error < 0.1  # what ten bits of mantissa lose, and no other fault


def test_an_absent_card_is_an_error(build, weir, monkeypatch):
    if not (build / "libweir-tenstorrent.so").exists() or os.path.exists("/dev/tenstorrent"):
        pytest.skip("needs the Metalium SDK and no card; run make test-tenstorrent on a simulator")
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    error = weir("plan", MODELS / "qwen35", "--device", "tenstorrent", status=1).stderr
    assert "no card or no tt-kmd driver; use --device cpu" in error


def test_a_lost_card_is_an_error_with_a_remedy(weir):
    command = ("run", MODELS / "qwen35", "Hello", "--raw", "--device", "tensix")
    error = weir(*command, env={"TENSIX_FAULT": "1"}, status=1).stderr
    assert "the Tenstorrent card is lost: a fault was injected; reset it" in error
