"""The emulated card runs sound kernels, and shows each kind of fault that it claims to."""

import subprocess

import pytest


@pytest.fixture
def sample(build):
    return lambda name: subprocess.run(
        [build / "tests" / "sample_kernels", name], capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize("name", ["shuffles", "product", "awaited_copy", "barrier"])
def test_a_sound_kernel_gives_right_results(sample, name):
    done = sample(name)
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr


@pytest.mark.parametrize("name", ["pending_copy", "racing_warps", "racing_lanes"])
def test_a_missing_wait_gives_wrong_results(sample, name):
    assert int(sample(name).stdout) > 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("divergent_warps", "threads diverge"),
        ("divergent_lanes", "threads diverge"),
        ("short_warp", "needs the whole warp, but thread 5 has returned"),
        ("unfollowed", "thread 5 returned without calling follow_earlier_kernels"),
        ("misaligned", "misaligned address"),
    ],
)
def test_undefined_behaviour_stops_the_program(sample, name, message):
    done = sample(name)
    assert done.returncode != 0 and message in done.stderr, done.stderr


def test_the_sanitizer_sees_the_end_of_shared_memory(sample, build):
    if "WEIR_SANITIZE:BOOL=ON" not in (build / "CMakeCache.txt").read_text():
        pytest.skip("needs a build with the sanitizers")
    assert "heap-buffer-overflow" in sample("overrun").stderr
