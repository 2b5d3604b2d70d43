"""One build starts on any x86-64 CPU, whatever built it. qemu poses as the older ones."""

import json
import platform
import re
import shutil
import subprocess

import pytest
from model_files import MODELS

MODEL = MODELS / "quantised-moe" / "gguf"
SCORE = ("score", MODEL, "--ids", "-", "--threads", "1")
IDS = json.dumps([i * 37 % 301 for i in range(8)])


@pytest.fixture
def on_cpu(build):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs an x86-64 build, and qemu-x86_64")
    if re.search(r"WEIR_SANITIZE\w*:BOOL=ON", (build / "CMakeCache.txt").read_text()):
        pytest.skip("qemu cannot map the sanitizers' shadow memory")

    def run(cpu, *arguments):
        command = ["qemu-x86_64", "-cpu", cpu, build / "weir", *arguments, "--json"]
        done = subprocess.run(command, input=IDS, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


# The first has only SSE2 and SSE3, and the second has FMA without AVX2.
@pytest.mark.parametrize("cpu", ["qemu64", "Opteron_G5"])
def test_a_cpu_without_avx2_gives_the_same_bits(weir_json, on_cpu, cpu):
    assert on_cpu(cpu, *SCORE)["logits_hash"] == weir_json(*SCORE, stdin=IDS)["logits_hash"]


def test_a_cpu_without_avx512_meets_no_later_instruction(on_cpu):
    """Not its bits: qemu 7.2 flushes the subnormal halves that F16C widens, as no CPU does."""
    bench = ("bench", MODEL, "-p", "8", "-n", "1", "--repeat", "1", "--threads", "1")
    assert on_cpu("Haswell", *bench)["cpu_tier"] == "avx2"
