"""The CPU's attention over either kind of page, against float64 and gguf's quantiser."""

import subprocess

import gguf
import numpy as np
import pytest

Q8_0 = gguf.GGMLQuantizationType.Q8_0
TIER_IS_ABSENT = 3
TOLERANCE = 1e-5  # relative to the largest output

# rows, heads, KV heads, head_dim, window
SHAPES = [(1100, 8, 1, 64, 0), (600, 6, 2, 80, 0), (700, 2, 2, 16, 130), (200, 13, 1, 272, 0)]


def as_stored(values, kind):
    if kind == "f16":
        return values.astype(np.float16)
    dim = values.shape[-1]
    padded = np.pad(values, [(0, 0), (0, 0), (0, -dim % 32)])
    return gguf.dequantize(gguf.quantize(padded, Q8_0), Q8_0)[..., :dim]


def make_inputs(shape):
    """Blocks differ in size; one is all zeros, and one is all ties."""
    n_rows, n_heads, n_kv_heads, dim, _ = shape
    random = np.random.default_rng(dim)
    q = random.normal(size=(n_rows, n_heads, dim)) / dim**0.5
    k, v = random.normal(size=(2, n_rows, n_kv_heads, dim)) * random.uniform(0.1, 2, dim)
    k[3, :, :32] = v[4, :, :32] = 0
    v[0, :, :32] = 0
    v[0, :, :16] = np.append(np.arange(-7, 8) + 0.5, 127) / 32
    return [values.astype(np.float32) for values in (q, k, v)]


def reference(q, k, v, window):
    group = q.shape[1] // k.shape[1]
    k, v = (np.repeat(values.astype(np.float64), group, axis=1) for values in (k, v))
    scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0)
    behind = np.subtract.outer(np.arange(len(q)), np.arange(len(q)))
    scores[:, (behind < 0) | (behind >= (window or len(q)))] = -np.inf
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    return (weights @ v.transpose(1, 0, 2) / weights.sum(axis=2, keepdims=True)).transpose(1, 0, 2)


@pytest.fixture
def attend(build):
    """Gives the outputs, or None if this CPU lacks the tier."""

    def run(kind, shape, inputs, tier="portable", threads=1, chunk=512):
        arguments = map(str, (kind, tier, threads, chunk, *shape))
        data = b"".join(values.tobytes() for values in inputs)
        done = subprocess.run(
            [build / "tests" / "attend_rows", *arguments], input=data, capture_output=True
        )
        if done.returncode == TIER_IS_ABSENT:
            return None
        assert done.returncode == 0, done.stderr
        return np.frombuffer(done.stdout, np.float32).reshape(inputs[0].shape)

    return run


@pytest.mark.parametrize("shape", SHAPES)
def test_each_kind_of_page_gives_its_own_reference(attend, shape):
    q, k, v = inputs = make_inputs(shape)
    kinds = ("f16", "q8_0")
    expected = {
        kind: reference(q, as_stored(k, kind), as_stored(v, kind), shape[4]) for kind in kinds
    }
    for kind in kinds:
        found = attend(kind, shape, inputs)
        for other, values in expected.items():
            gap = np.abs(found - values).max() / np.abs(values).max()
            assert gap < TOLERANCE if other == kind else gap > 100 * TOLERANCE


@pytest.mark.parametrize("kind", ["f16", "q8_0"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_bits_on_any_tier_threads_and_chunk(attend, kind, shape):
    inputs = make_inputs(shape)
    expected = attend(kind, shape, inputs).tobytes()
    for tier in ("portable", "avx2", "avx512", "neon"):
        for threads, chunk in [(1, 1), (3, 5), (1, 8), (2, 67)]:
            found = attend(kind, shape, inputs, tier, threads, chunk)
            assert found is None or found.tobytes() == expected, (tier, threads, chunk)


def test_a_few_rows_take_a_long_context_in_several_waves(attend):
    shape = (4200, 2, 1, 16, 0)
    inputs = make_inputs(shape)
    assert (
        attend("q8_0", shape, inputs, chunk=8).tobytes() == attend("q8_0", shape, inputs).tobytes()
    )


def test_a_value_that_is_not_finite_spoils_its_block_from_its_row_on(attend):
    shape = (100, 2, 1, 64, 0)
    inputs = make_inputs(shape)
    inputs[2][70, 0, 40] = np.inf
    spoiled = np.zeros(inputs[0].shape, bool)
    spoiled[70:, :, 32:] = True
    assert (np.isnan(attend("q8_0", shape, inputs)) == spoiled).all()
