"""--mirror and --cache-dir: other copies of a model, and what is kept between runs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from model_files import MODELS, copy_model, read_safetensors, write_safetensors

MODEL = MODELS / "mixtral"
RUN = ["run", MODEL, "hello", "-n", 40, "--ignore-eos", "--temperature", 2, "--seed", 1]
STREAMED = [*RUN, "--expert-cache", 0]


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "other disk").mkdir()
    return Path(shutil.copy(MODEL / "model.safetensors", tmp_path / "other disk"))


def warnings_of(weir, *options):
    """Runs with the options, and requires the text of a plain run."""
    done = weir(*STREAMED, *options)
    assert done.stdout == weir(*RUN).stdout
    return [line for line in done.stderr.splitlines() if "warning" in line]


def test_true_copies_change_nothing(weir, mirror):
    assert warnings_of(weir, "--mirror", mirror.parent, "--mirror", MODEL) == []


def spoil_experts(path):
    """Flips a bit in each expert, outside what is compared on opening."""
    data = bytearray(path.read_bytes())
    sampled = [(len(data) - 4096) * i // 3 for i in range(4)]
    for name, (_, _, weights) in read_safetensors(path).items():
        at = data.find(weights) + 1
        if ".experts." in name and not any(0 <= at - start < 4096 for start in sampled):
            data[at] ^= 0x04
    path.write_bytes(data)


def test_one_wrong_bit_in_each_expert_is_caught(weir, mirror):
    """Which also shows that the mirror is read from."""
    spoil_experts(mirror)
    (warning,) = warnings_of(weir, "--mirror", mirror.parent)
    assert f"{mirror} differs" in warning


def test_a_short_copy_and_a_wrong_folder_are_dropped(weir, mirror, tmp_path):
    os.truncate(mirror, 5000)
    short, absent = warnings_of(weir, "--mirror", mirror.parent, "--mirror", tmp_path / "none")
    assert f"{mirror} differs" in short
    assert "none" in absent
    assert "no such folder" in absent


def test_another_models_digests_do_not_vouch_for_a_mirror(weir, mirror, tmp_path):
    """Some systems give every file one time, so two models of one shape share a history."""
    first, second = (Path(shutil.copytree(MODEL, tmp_path / name)) for name in "ab")
    spoil_experts(second / mirror.name)
    for model in (first, second):
        os.utime(model / mirror.name, (1, 1))
    weir("run", first, *STREAMED[2:], "--mirror", mirror.parent)
    done = weir("run", second, *STREAMED[2:], "--mirror", mirror.parent)
    assert done.stdout == weir("run", second, *RUN[2:]).stdout != weir(*RUN).stdout


@pytest.mark.parametrize("limit", ["-n {four_a_file}", "-Sn 12"])
def test_mirrors_are_used_where_descriptors_are_short(weir, build, tmp_path, limit):
    model = copy_model("mixtral", tmp_path)
    tensors = read_safetensors(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    for name, tensor in tensors.items():
        write_safetensors(model / f"{name}.safetensors", {name: tensor})
    limit = limit.format(four_a_file=4 * len(tensors))
    limited = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", build / "weir"]
    options = [*STREAMED[2:], "--no-cache", "--mirror", model, "--mirror", model]
    done = subprocess.run([*limited, "run", model, *map(str, options)], capture_output=True)
    assert done.stdout.decode() == weir(*RUN).stdout
    assert b"warning" not in done.stderr


def test_too_many_mirrors(weir, mirror):
    assert "at most 7" in weir(*STREAMED, *["--mirror", mirror.parent] * 8, status=1).stderr


def test_where_history_is_kept(weir, tmp_path):
    usual, chosen = Path(os.environ["XDG_CACHE_HOME"]) / "weir", tmp_path / "my cache"
    weir(*RUN)
    weir(*STREAMED, "--no-cache")
    weir(*STREAMED, "--cache-dir", chosen)
    assert not usual.exists()
    weir(*STREAMED)
    assert len(os.listdir(usual / "experts")) == 1
    assert os.listdir(usual / "experts") == os.listdir(chosen / "experts")


def test_a_cache_folder_that_cannot_be_made(weir, mirror):
    (warning,) = warnings_of(weir, "--cache-dir", mirror / "below a file")
    assert "history is not kept" in warning


def test_the_closing_line(weir):
    line = weir(*STREAMED).stderr.splitlines()[-1]
    for part in ("/s; experts: 0% cached", "read a token at", "GB/s; limit: "):
        assert part in line
