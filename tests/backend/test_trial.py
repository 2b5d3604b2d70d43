"""`auto` takes a card only after each kernel has given the CPU's bits on it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from model_files import MODELS

from model import colibri

UNTRIED = ("copy",)  # without it, no table of addresses would arrive
KERNELS = [
    (source.stem, name)
    for source in sorted(Path(__file__).parents[2].glob("src/backend/cuda/kernels/*.cu"))
    for name in sorted(set(re.findall(r"KERNEL_HANDLE\((\w+)", source.read_text())))
    if source.stem not in UNTRIED
]


def model_using(file, kernel, folder):
    if kernel == "rotate":
        config = colibri.glm_config(hidden_size=256, moe_intermediate_size=256)
        weights = colibri.draw_glm(config, experts=6, others=2)  # e8-iq3-lattice, and int4
        return colibri.write_container(folder / "rotated", config, colibri.stored(weights))
    if file.startswith(("latent", "heads")):
        return MODELS / "glm-moe"
    if file.startswith(("integer", "inputs")):
        return MODELS / "quantised-moe" / "gguf"
    return MODELS / "qwen35-moe"


@pytest.fixture(scope="module")
def with_auto(build, tmp_path_factory):
    """Runs a model where the emulation poses as the CUDA plug-in. Gives the device and warnings."""
    folder = tmp_path_factory.mktemp("card")
    shutil.copy(build / "weir", folder)
    shutil.copy(build / "libweir-emulated.so", folder / "libweir-cuda.so")

    def run(model, *flags, **faults):
        one_token = ("-p", "0", "-n", "1", "--repeat", "1", "--threads", "1", "--json")
        done = subprocess.run(
            [folder / "weir", "bench", model, *one_token, *flags],
            capture_output=True,
            text=True,
            env={**os.environ, **faults},
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["device"], done.stderr

    return run


@pytest.mark.parametrize(("file", "kernel"), KERNELS)
def test_a_card_is_declined_if_any_kernel_does_nothing(with_auto, tmp_path, file, kernel):
    precision, compared = ("native", "values") if "native" in file else ("fast", "bits")
    model = model_using(file, kernel, tmp_path)
    device, warnings = with_auto(model, "--precision", precision, WEIR_EMULATED_SKIP=f": {kernel}")
    assert device == "cpu"
    assert f"the GPU is not used: its {compared} differ from the CPU's" in warnings


@pytest.mark.parametrize("model", ["glm-moe", "quantised-moe/gguf", "qwen35-moe"])
def test_the_same_card_is_taken_if_none_is_skipped(with_auto, model):
    assert with_auto(MODELS / model, WEIR_EMULATED_SKIP="no such kernel") == ("Emulated card", "")
