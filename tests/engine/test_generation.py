"""What `weir run` writes, against reference logits and the tokenizers library."""

import json
import subprocess

import numpy as np
import pytest
from model_files import MODELS, SMOL, copy_model, edit_json
from server import scripted
from tokenizers import AddedToken, Tokenizer

MODEL = MODELS / "qwen3"
IDS = json.loads((MODEL / "ids.json").read_text())
LOGITS = np.load(MODEL / "logits.npy").astype(np.float64)  # from transformers
PLAIN = ["--temperature", 0, "--repetition-penalty", 1]


@pytest.fixture
def run(weir_json):
    def continue_ids(ids, *options, model=MODEL):
        return weir_json("run", model, "--ids", "-", *options, stdin=json.dumps(ids))

    return continue_ids


def logits_of(weir, tmp_path, ids):
    weir("score", MODEL, "--ids", "-", "--logits", tmp_path / "l.npy", stdin=json.dumps(ids))
    return np.load(tmp_path / "l.npy")


def test_greedy_follows_the_logits(weir, run, tmp_path):
    result = run(IDS[:10], *PLAIN, "-n", 70, "--ignore-eos")
    logits = logits_of(weir, tmp_path, IDS[:10] + result["ids"])
    assert result["ids"] == logits[9:-1].argmax(axis=1).tolist()
    assert result["text"] == Tokenizer.from_file(str(MODEL / "tokenizer.json")).decode(
        result["ids"]
    )
    counts = [result[key] for key in ("prompt_tokens", "cached_tokens", "finish_reason")]
    assert counts == [10, 0, "length"]
    assert result["passes"] + result["accepted"] == 69


def test_penalties(weir, run, tmp_path):
    options = ["--repetition-penalty", 1.3, "--presence-penalty", 0.4, "--frequency-penalty", -0.7]
    reply = run(IDS[:30], "--temperature", 0, "-n", 60, "--ignore-eos", *options)["ids"]
    for step, row in enumerate(logits_of(weir, tmp_path, IDS[:30] + reply)[29:-1]):
        seen = sorted({*IDS[:30], *reply[:step]})
        row[seen] = np.where(row[seen] > 0, row[seen] / 1.3, row[seen] * 1.3)
        counts = np.bincount(np.array(reply[:step], dtype=int), minlength=len(row))
        assert reply[step] == (row - 0.4 * (counts > 0) + 0.7 * counts).argmax()


def distribution(logits, temperature, top_k, top_p, min_p):
    weights = np.exp((logits - logits.max()) / temperature)
    order = np.argsort(-weights)
    weights[order[top_k or len(order) :]] = 0
    before = np.cumsum(weights[order]) - weights[order]
    weights[order[before >= top_p * weights.sum()]] = 0
    weights[weights < min_p] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(
    "settings", [(1, 0, 1, 0), (3, 5, 1, 0), (1.5, 0, 0.6, 0), (2, 0, 1, 0.4), (2, 40, 0.8, 0.2)]
)
def test_draws_follow_the_distribution(build, settings):
    n = 4000
    arguments = [MODEL, n, *settings, *IDS[:6]]
    out = subprocess.check_output([build / "tests" / "draw_tokens", *map(str, arguments)])
    counts = np.bincount([int(token) for token in out.split()], minlength=LOGITS.shape[1])
    expected = n * distribution(LOGITS[5], *settings)
    assert counts[expected == 0].sum() == 0
    assert (expected > 40).sum() > 1
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 3)


def test_a_seed_fixes_the_reply_on_every_path(run):
    def reply(seed, *options):
        return run(IDS[:9], "--temperature", 1, "--seed", seed, "-n", 30, "--ignore-eos", *options)

    assert reply(7)["ids"] == reply(7, "--chunk", 2, "--cpu-tier", "portable")["ids"]
    assert reply(7)["ids"] != reply(8)["ids"]


def test_the_models_own_settings_are_the_defaults(run, tmp_path):
    model = copy_model("qwen3", tmp_path)
    common = [IDS[:9], "--seed", 1, "-n", 30]
    greedy = run(*common, "--ignore-eos", *PLAIN)["ids"]
    settings = model / "generation_config.json"
    settings.write_text('{"do_sample": true, "temperature": 2.5, "top_k": 7, "top_p": 0.9}')
    drawn = run(*common, "--ignore-eos", model=model)["ids"]
    flags = ["--temperature", 2.5, "--top-k", 7, "--top-p", 0.9]
    assert drawn == run(*common, "--ignore-eos", *flags)["ids"] != greedy

    settings.write_text(json.dumps({"eos_token_id": [2, greedy[4]]}))
    ended = run(*common, model=model)
    assert ended["ids"] == greedy[: greedy.index(greedy[4]) + 1]
    assert ended["finish_reason"] == "stop"


def test_a_stop_string_ends_the_text(weir, run):
    options = ["--temperature", 2, "--seed", 3, "-n", 100, "--ignore-eos"]
    text = run(IDS[:9], *options)["text"]
    stop = next(s for i in range(20, len(text)) if (s := text[i : i + 3]).isprintable())
    stopped = run(IDS[:9], *options, "--stop", "never written", f"--stop={stop}")
    assert (stopped["text"], stopped["finish_reason"]) == (text[: text.index(stop)], "stop")
    streamed = weir("run", MODEL, "--ids", "-", *options, f"--stop={stop}", stdin=str(IDS[:9]))
    assert streamed.stdout.removesuffix("\n") == stopped["text"].removesuffix("\n")


def test_the_reply_ends_with_the_context(run):
    result = run(IDS[:10], "--context", 16, "--ignore-eos")
    assert (len(result["ids"]), result["finish_reason"]) == (6, "length")
    assert run(IDS[:10], "-n", 0)["ids"] == []


def test_a_spent_thinking_budget_closes_the_reasoning(run, tmp_path):
    model = copy_model("qwen3", tmp_path)
    file = model / "tokenizer.json"
    document = json.loads(file.read_text())
    vocabulary = document["model"]["vocab"]
    dropped = {token for token, number in vocabulary.items() if number >= 299}
    document["model"]["vocab"] = {t: n for t, n in vocabulary.items() if t not in dropped}
    document["model"]["merges"] = [
        m for m in document["model"]["merges"] if "".join(m) not in dropped
    ]
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_tokens([AddedToken("<think>"), AddedToken("</think>")])
    tokenizer.save(str(file))
    assert tokenizer.token_to_id("</think>") == 300

    options = [[5, 6, 299], *PLAIN, "-n", 8, "--ignore-eos"]
    free = run(*options, model=model)["ids"]
    limited = run(*options, "--think-budget", 3, model=model)
    assert 300 not in free
    assert limited["ids"][:4] == [*free[:3], 300]
    assert "</think>" in limited["text"]


def test_the_budget_holds_for_reasoning_that_opens_within_the_reply(weir_json, tmp_path):
    scripted.write(tmp_path, late=["So", "<think>", "a,", "b,", "c,", "</think>", "done"])
    reply = weir_json("run", tmp_path, "[late]", "--think-budget", 1, "--temperature", 0)
    assert reply["text"] == "So<think>a,</think>done"


def test_a_model_without_a_tokenizer_runs_on_ids(weir, run, tmp_path):
    model = copy_model("qwen3", tmp_path)
    (model / "tokenizer.json").unlink()
    edit_json(model / "config.json", eos_token_id=None)
    assert run(IDS[:9], *PLAIN, "-n", 5, model=model)["ids"] == run(IDS[:9], *PLAIN, "-n", 5)["ids"]
    assert "tokenizer.json" in weir("run", model, "hello", status=1).stderr


def test_the_example_program_writes_what_run_does(build, weir_json):
    text = subprocess.check_output([build / "ask", MODELS / "llama"]).decode()
    question = "What is the capital of France?"
    assert text == weir_json("run", MODELS / "llama", question, "-n", 64)["text"] + "\n"


@pytest.mark.real_models(SMOL)
def test_a_trained_model_answers(build, weir):
    assert "Paris" in weir("run", SMOL, "What is the capital of France?").stdout
    folder = weir("pull", SMOL).stdout.strip()
    assert "Paris" in subprocess.check_output([build / "ask", folder], text=True)
