"""Gets a model's logits at the f32 precision, and compares logits."""

import json

import numpy as np

TOLERANCE = 1e-4  # relative to the largest logit


def f32_logits(weir, model, ids, folder, *options):
    output = folder / "logits.npy"
    arguments = ("--ids", "-", "--logits", output, "--precision", "f32", "--json", *options)
    weir("score", model, *arguments, stdin=json.dumps(ids))
    logits = np.load(output)
    assert logits.dtype == np.float32
    return logits


def assert_close(logits, expected, largest=None):
    assert logits.shape == expected.shape
    gaps = np.abs(logits - expected).max(axis=1) / (largest or np.abs(expected).max())
    print(f"The largest gap is {gaps.max():.1e} of the largest logit.")
    wrong = np.flatnonzero(~(gaps <= TOLERANCE))  # a NaN is wrong too
    assert wrong.size == 0, (
        f"{wrong.size} of {len(gaps)} positions differ, from position {wrong[0]} on, "
        f"by up to {gaps.max():.2e} of the largest logit"
    )


def assert_exact(result):
    """Takes the result of `weir check`, and gives the arms that ran."""
    ran = {arm["name"]: arm for arm in result["arms"] if "skipped" not in arm}
    assert {"token-by-token", "odd-chunks", "one-thread", "tier-portable"} <= set(ran)
    for arm in ran.values():
        assert (arm["differing_logits"], arm["max_relative_gap"], arm["argmax_flips"]) == (0, 0, 0)
    assert result["ok"]
    return ran
