"""The command line itself, and `run`, `score` and `bench`."""

import json

import numpy as np
import pytest
from model_files import MODELS
from tokenizers import Tokenizer

MODEL = MODELS / "llama"
IDS = json.loads((MODEL / "ids.json").read_text())
COMMANDS = ["run", "chat", "pull", "list", "plan", "check", "score", "bench", "tokenize"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(weir, command):
    assert f"  {command} " in weir("--help").stdout
    text = weir(command, "--help").stdout
    assert text.startswith(f"Usage: weir {command}")
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["walk"], "walk"),
        (["--json", "list"], "options follow their command"),
        (["--generate=csh"], "not 'csh'"),
        (["run"], "MODEL"),
        (["run", MODEL, "--temp=0.5"], "--temp could be --template or --temperature"),
        (["run", MODEL, "--json=1"], "--json takes no value"),
        (["run", MODEL, "--help=1"], "--help takes no value"),
        (["run", MODEL, "-é"], "put -- before text"),
        (["run", MODEL, "two", "words"], "quotes"),
        (["run", MODEL, "--memory", "lots"], "lots"),
        (["run", MODEL, "--threads", "0"], "--threads"),
        (["run", MODEL, "--top-p", "nan"], "--top-p"),
        (["run", MODEL, "--precision", "f64"], "fast|f32"),
        (["run", MODEL, "--seed"], "needs a value"),
        (["run", MODEL, "--split", "3"], "--split"),
        (["run", MODEL, "hi", "--raw", "--system", "x"], "--raw"),
        (["score", MODEL], "--file"),
    ],
)
def test_wrong_usage(weir, arguments, phrase):
    assert phrase in weir(*arguments, status=2).stderr


def test_an_absent_device(weir):
    assert "cuda" in weir("run", MODEL, "hi", "--device", "cuda", status=1).stderr


def test_the_prompt_goes_through_the_template(weir_json):
    prompt = "<|im_start|>system\nbe brief<|im_end|>\n<|im_start|>user\na\nb<|im_end|>\n"
    prompt += "<|im_start|>assistant\n"
    ids = Tokenizer.from_file(str(MODEL / "tokenizer.json")).encode(prompt).ids
    options = ["run", MODEL, "-n", 12, "--temperature", 0]
    results = [
        weir_json(*options, "--ids", "-", stdin=json.dumps(ids)),
        weir_json(*options, "--raw", prompt),
        weir_json(*options, "--system", "be brief", "a\nb"),
        weir_json(*options, "--system", "be brief", stdin="\ufeffa\r\nb\r\n"),
    ]
    assert {(r["prompt_tokens"], *r["ids"]) for r in results} == {(len(ids), *results[0]["ids"])}


def test_think_reaches_the_template(weir, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ raise_exception(enable_thinking ~ '/' ~ reasoning_effort ~ '.') }}")
    for level, seen in {"off": "False/", "low": "True/low."}.items():
        done = weir("run", MODEL, "hi", "--template", template, "--think", level, status=1)
        assert seen in done.stderr


@pytest.mark.parametrize(
    ("ids", "phrase"),
    [
        ("[1, 301]", "301"),
        ("[]", "no ids"),
        ("[1, 2.5]", "2.5"),
        ("1 2 3", "JSON"),
        ("[1, -1]", "-1"),
    ],
)
@pytest.mark.parametrize("command", ["run", "score", "check"])
def test_bad_ids(weir, command, ids, phrase):
    assert phrase in weir(command, MODEL, "--ids", "-", stdin=ids, status=1).stderr


def log_probabilities(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_perplexity(weir_json):
    losses = -log_probabilities(np.load(MODEL / "logits.npy"))[range(len(IDS) - 1), IDS[1:]]
    result = weir_json("score", MODEL, "--ids", MODEL / "ids.json", "--precision", "f32")
    perplexity = np.exp(losses.mean())
    error = perplexity * losses.std(ddof=1) / np.sqrt(len(losses))
    assert result["tokens"] == len(IDS)
    assert [result["perplexity"], result["perplexity_error"]] == pytest.approx(
        [perplexity, error], rel=1e-4
    )


def test_each_window_starts_afresh(weir, tmp_path):
    def logits(ids, *options):
        weir("score", MODEL, "--ids", "-", "--logits", tmp_path / "l.npy", *options, stdin=str(ids))
        return np.load(tmp_path / "l.npy")

    expected = np.concatenate([logits(IDS[at : at + 30]) for at in range(0, len(IDS), 30)])
    assert np.array_equal(logits(IDS, "--context", 30), expected)


def test_against_a_model_or_its_saved_logits(weir_json, tmp_path):
    other, ids = MODELS / "mistral", json.dumps([i * 7 % 301 for i in range(400)])

    def score(model, *options, **how):
        return weir_json("score", model, "--ids", "-", "--context", 150, *options, stdin=ids, **how)

    score(other, "--logits", tmp_path / "other.npy")
    result = score(MODEL, "--against", other, "--logits", tmp_path / "own.npy")
    p, q = (log_probabilities(np.load(tmp_path / name)) for name in ("other.npy", "own.npy"))
    divergences = (np.exp(p) * (p - q)).sum(axis=1)
    assert result["kl_mean"] == pytest.approx(divergences.mean(), rel=1e-5)
    assert result["kl_p99"] == pytest.approx(np.sort(divergences)[395], rel=1e-5)
    assert result["top1_agreement"] == pytest.approx((p.argmax(1) == q.argmax(1)).mean())
    assert score(MODEL, "--against", tmp_path / "other.npy") == result
    assert score(other, "--against", other)["top1_agreement"] == 1


def test_a_failed_score_keeps_the_old_logits(weir, tmp_path):
    saved = tmp_path / "l.npy"
    saved.write_text("precious")
    options = ["--ids", MODEL / "ids.json", "--logits", saved]
    weir("score", MODEL, *options, "--memory", "1M", status=1)
    assert (
        "shape"
        in weir(
            "score",
            MODEL,
            "--ids",
            "-",
            "--against",
            MODEL / "logits.npy",
            stdin="[1, 2]",
            status=1,
        ).stderr
    )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_bench_counts_the_disk(weir_json):
    options = ["bench", MODELS / "qwen3-moe", "-p", 8, "-n", 8, "--depth", 70, "--repeat", 2]
    resident, streamed = weir_json(*options), weir_json(*options, "--expert-cache", 0)
    assert resident["prefill_tok_s"] > 0 < resident["decode_tok_s"]
    assert weir_json(*options, "--all-logits")["prefill_tok_s"] > 0
    assert (resident["disk_bytes_per_token"], resident["expert_hit_rate"]) == (0, 1)
    assert streamed["disk_bytes_per_token"] > 0 == streamed["expert_hit_rate"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("command", ["run", "chat"])
def test_a_prompt_in_another_encoding(weir, command, encoding):
    assert "not UTF-8" in weir(command, MODEL, stdin="café\n".encode(encoding), status=1).stderr


def test_standard_input_is_read_or_said_to_be_unread(weir):
    options = ["-n", 5, "--temperature", 0]
    given = weir("run", MODEL, "hello", *options)
    assert weir("run", MODEL, "-", *options, stdin="hello").stdout == given.stdout
    assert "not read" in weir("run", MODEL, "hello", *options, stdin="a document").stderr
    assert "not read" not in given.stderr


def test_high_effort_under_its_other_name(weir_json, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ 'a b' if reasoning_effort == 'xhigh' else raise_exception('no') }}")
    assert weir_json("run", MODEL, "hi", "--template", template, "--think", "high", "-n", 1)["ids"]
