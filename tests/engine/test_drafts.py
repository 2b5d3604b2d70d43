"""Speculation on trained models, where guesses come true."""

import json
from pathlib import Path

import pytest
from model_files import MODELS, SMOL

TRAINED = Path(__file__).parent.parent / "fixtures" / "trained"
PROMPTS = json.loads((TRAINED / "prompts.json").read_text())
GREEDY = ["--temperature", 0, "-n", 64, "--ignore-eos", "--no-cache"]


def tokens_per_pass(results):
    return 1 + sum(r["accepted"] for r in results) / sum(r["passes"] for r in results)


@pytest.mark.parametrize("kind", PROMPTS)
def test_a_trained_head_saves_passes(weir_json, kind):
    def replies(drafter):
        options = [*GREEDY, "--draft", drafter]
        return [weir_json("run", TRAINED, "--raw", *options, stdin=text) for text in PROMPTS[kind]]

    plain, drafted = replies("off"), replies("mtp")
    assert [r["ids"] for r in drafted] == [r["ids"] for r in plain]
    assert tokens_per_pass(plain) == 1
    assert tokens_per_pass(drafted) > 2


@pytest.mark.parametrize("drafter", ["mtp", "lookup", "auto"])
@pytest.mark.parametrize("temperature", [0, 0.7])
def test_stop_strings_end_a_draft(weir_json, drafter, temperature):
    options = [TRAINED, "--raw", PROMPTS["prose"][0], *GREEDY, "--temperature", temperature]
    options += ["--seed", 5]
    text = weir_json("run", *options, "--draft", "off")["text"]
    for start in range(20, len(text) - 6, 17):
        stopped = [*options, "--stop", text[start : start + 6]]
        plain = weir_json("run", *stopped, "--draft", "off")
        found = weir_json("run", *stopped, "--draft", drafter)
        assert plain["finish_reason"] == "stop"
        assert all(found[key] == plain[key] for key in ("text", "ids", "finish_reason"))


def test_tau_and_rows_bound_a_draft(weir_json):
    def run(*options):
        command = ["run", TRAINED, "--raw", PROMPTS["code"][0], *GREEDY, "--draft", "mtp"]
        return weir_json(*command, *options)

    assert run("--draft-rows", 1)["drafted"] == 0
    assert run("--chunk", 1)["drafted"] == 0
    two = run("--draft-rows", 2)
    assert two["passes"] - 1 <= two["drafted"] <= two["passes"]
    assert (
        run("--draft-tau", 1)["passes"] >= 32 > run("--draft-tau", 0, "--draft-rows", 8)["passes"]
    )


@pytest.mark.real_models(SMOL)
def test_lookup_follows_a_text_that_is_repeated(weir_json):
    text = (Path(__file__).parent.parent.parent / "LICENSE").read_text()[400:900]
    options = [SMOL, "--raw", f"{text}\n\n{text[:150]}", *GREEDY, "-n", 40]
    drafted = weir_json("run", *options, "--draft", "lookup")
    assert drafted["ids"] == weir_json("run", *options, "--draft", "off")["ids"]
    assert tokens_per_pass([drafted]) > 2.5


def test_a_greedy_reply_owes_nothing_to_earlier_runs_or_drafts(weir_json, tmp_path):
    """The first three runs stream their experts, and each starts from the last one's history."""
    command = ["run", MODELS / "qwen35-moe-mtp", "one two one two one", "--temperature", 0]
    command += ["-n", 24, "--ignore-eos", "--expert-cache", "90K"]
    expected = weir_json(*command[:-2], "--no-cache", "--draft", "off")["ids"]
    for _ in range(3):
        assert weir_json(*command, "--cache-dir", tmp_path)["ids"] == expected
        assert any((tmp_path / "experts").iterdir())
    for drafter in ("off", "auto", "lookup", "mtp"):
        assert weir_json(*command, "--no-cache", "--draft", drafter)["ids"] == expected
