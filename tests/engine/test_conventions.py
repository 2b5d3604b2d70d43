"""What a family needs and its files do not say: an opening, end tokens, padding and effort."""

import json

import gguf
import numpy as np
import pytest
from model_files import MODELS, copy_model, edit_json
from text.jinja_reference import reference_text
from tokenizers import Tokenizer

from text import tokenizer_kit as kit

GLM = ["[gMASK]", "<sop>", "<|user|>", "<|observation|>", "<think>", "</think>"]
BOS = "<｜begin▁of▁sentence｜>"
PLAIN = ["--temperature", 0, "--repetition-penalty", 1]
PROMPT = [5, 6, 7]


def with_tokens(tmp_path, names, size=301, fixture="qwen3"):
    """A copy of a fixture whose vocabulary has `size` tokens, and ends with these."""
    model = copy_model(fixture, tmp_path)
    document = json.loads((model / "tokenizer.json").read_text())
    bpe = document["model"]
    kept = bpe["vocab"] = {t: n for t, n in bpe["vocab"].items() if n < size - len(names)}
    bpe["merges"] = [pair for pair in bpe["merges"] if "".join(pair) in kept]
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens(names)
    tokenizer.save(str(model / "tokenizer.json"))
    return model, tokenizer


@pytest.fixture
def run(weir_json):
    def continue_ids(model, ids, *options):
        return weir_json("run", model, "--ids", "-", *options, stdin=json.dumps(ids))

    return continue_ids


@pytest.fixture
def logits_of(weir, tmp_path):
    def score(model, ids):
        weir("score", model, "--ids", "-", "--logits", tmp_path / "l.npy", stdin=json.dumps(ids))
        return np.load(tmp_path / "l.npy")

    return score


@pytest.mark.parametrize(("names", "opening"), [(GLM, "[gMASK]<sop>"), ([BOS], BOS)])
def test_text_gets_the_opening_once(weir, weir_json, run, tmp_path, names, opening):
    model, tokenizer = with_tokens(tmp_path, names)
    ids = tokenizer.encode(opening + "the river").ids
    options = [*PLAIN, "-n", 4, "--ignore-eos"]
    expected = run(model, ids, *options)
    scored = weir_json("score", model, "--ids", "-", stdin=json.dumps(ids))
    for text in ["the river", names[0] + "the river", opening + "the river"]:
        raw = weir_json("run", model, "--raw", text, *options)
        assert (raw["prompt_tokens"], raw["ids"]) == (len(ids), expected["ids"])
        from_file = weir_json("score", model, "--file", "-", stdin=text)
        assert from_file["logits_hash"] == scored["logits_hash"]
        encoded = weir("tokenize", model, "--file", "-", stdin=text).stdout
        assert json.loads(encoded) == tokenizer.encode(text).ids
    assert weir_json("check", model, "the river")["tokens"] == len(ids)
    assert run(model, PROMPT, *options)["prompt_tokens"] == len(PROMPT)


@pytest.mark.parametrize("fixture", ["qwen3", "qwen35"])
def test_each_scored_window_has_the_opening(weir, weir_json, logits_of, tmp_path, fixture):
    model, tokenizer = with_tokens(tmp_path, GLM, fixture=fixture)
    text = "A weir is a low wall across a river."
    opening, ids = tokenizer.encode("[gMASK]<sop>").ids, tokenizer.encode(text).ids
    windows = [logits_of(model, opening + ids[at : at + 8]) for at in range(0, len(ids), 8)]
    expected = np.concatenate([windows[0][:2], *(rows[2:] for rows in windows)])
    options = ["--file", "-", "--context", 10, "--logits", tmp_path / "all.npy"]
    scored = weir_json("score", model, *options, "--against", model, stdin=text)
    assert len(windows) > 2 and np.array_equal(np.load(tmp_path / "all.npy"), expected)
    rows = expected[1:-1].astype(np.float64)
    losses = np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(ids)), ids]
    assert scored["perplexity"] == pytest.approx(np.exp(losses.mean()), rel=1e-4)
    assert scored["kl_mean"] == 0
    assert "opening" in weir("score", model, "--file", "-", status=1).stderr


@pytest.mark.parametrize("as_gguf", [False, True])
@pytest.mark.parametrize("names", [GLM[:4], GLM[2:4]], ids=["glm", "other"])
def test_glms_turns_end_at_the_next_speaker(build, tmp_path, names, as_gguf):
    spec = kit.gpt2()
    spec["added_tokens"] += [kit.added(name, special=True) for name in names]
    keys = kit.gguf_keys(spec, pre="glm4")
    model = kit.write_gguf(tmp_path, keys) if as_gguf else kit.write_folder(tmp_path, spec)
    ends = set(map(kit.load(spec).id_to_token, kit.probe(build, model, "describe")["end"]))
    assert "<|endoftext|>" in ends
    assert ends & set(GLM) == (set(GLM[2:4]) if "[gMASK]" in names else set())


def assert_draws_only(run, logits_of, model, allowed):
    reply = run(model, PROMPT, *PLAIN, "-n", 100, "--ignore-eos")["ids"]
    logits = logits_of(model, PROMPT + reply)[2:-1]
    assert reply != logits.argmax(axis=1).tolist()
    assert reply == [allowed[best] for best in logits[:, allowed].argmax(axis=1)]
    for narrowing in (["--top-k", 0], ["--top-k", 290], ["--top-p", 0.99, "--presence-penalty", 1]):
        options = ["--temperature", 100, "--seed", 1, "-n", 200, "--ignore-eos", *narrowing]
        assert set(run(model, [300], *options)["ids"]) <= set(allowed)


def test_rows_past_the_last_token_are_never_drawn(run, logits_of, tmp_path):
    model, _ = with_tokens(tmp_path, [], size=150)
    assert_draws_only(run, logits_of, model, list(range(150)))


def test_a_ggufs_unused_tokens_are_never_drawn(run, logits_of, tmp_path):
    model = copy_model("qwen3", tmp_path) / "gguf" / "model.gguf"
    file = gguf.GGUFReader(model, "r+")
    used = {
        part for pair in file.fields["tokenizer.ggml.merges"].contents() for part in pair.split()
    }
    used |= {pair.replace(" ", "") for pair in file.fields["tokenizer.ggml.merges"].contents()}
    tokens = file.fields["tokenizer.ggml.tokens"].contents()
    allowed = [i for i, token in enumerate(tokens) if i < 3 or token in used]
    types = file.fields["tokenizer.ggml.token_type"]
    for i in set(range(len(tokens))) - set(allowed):
        types.parts[types.data[i]][0] = gguf.TokenType.UNUSED
    file.data.flush()
    assert_draws_only(run, logits_of, model, allowed)


def test_early_converters_padding_is_no_token(build, tmp_path):
    keys = {"model": "gpt2", "tokens": ["a", "aa", "[PAD2]", "[PAD]"], "merges": ["a a"]}
    model = kit.write_gguf(tmp_path, {**keys, "token_type": [1, 1, 4, 4]})
    found = [kit.probe(build, model, "describe", name)["found"] for name in keys["tokens"][2:]]
    assert found == [-1, 3]


def assert_default_sampling(run, model, temperature, top_p, top_k):
    common = [model, PROMPT, "--seed", 1, "-n", 60, "--ignore-eos"]
    flags = ["--temperature", temperature, "--top-p", top_p, "--top-k", top_k]
    assert run(*common)["ids"] == run(*common, *flags)["ids"]


@pytest.mark.parametrize("file_type", ["", "gguf"])
@pytest.mark.parametrize(
    ("fixture", "settings"),
    [
        ("glm-moe", (1, 0.95, 0)),
        ("deepseek-v3-moe", (0.6, 0.95, 0)),
        ("deepseek-v32-moe", (1, 0.95, 0)),
        ("kolibri-moe", (1, 0.97, 128)),
        ("qwen35-moe", (1, 0.95, 20)),
        ("qwen3", (0, 1, 0)),
    ],
)
def test_a_familys_sampling_fills_in(run, fixture, file_type, settings):
    assert_default_sampling(run, MODELS / fixture / file_type, *settings)


@pytest.mark.parametrize(
    ("fixture", "pre", "settings"),
    [("glm4-moe-lite", "glm4", (1, 0.95, 0)), ("kimi-k2-moe", "kimi-k2", (0.6, 1, 0))],
)
def test_families_that_share_deepseeks_architecture(run, tmp_path, fixture, pre, settings):
    model = copy_model(fixture, tmp_path)
    assert_default_sampling(run, model, *settings)
    file = model / "gguf" / "model.gguf"
    data = file.read_bytes()
    # An unused key gives or takes the difference in length, so that the tensors stay in place.
    spare = "tokenizer.chat_template"
    for texts in [("gpt-2", pre), (spare, "x" * (len(spare) + len("gpt-2") - len(pre)))]:
        old, new = (len(text).to_bytes(8, "little") + text.encode() for text in texts)
        assert data.count(old) == 1
        data = data.replace(old, new)
    file.write_bytes(data)
    assert_default_sampling(run, file, *settings)


def test_the_files_sampling_comes_before_the_familys(run, tmp_path):
    model = copy_model("kolibri-moe", tmp_path)
    common = [model, PROMPT, "--seed", 1, "-n", 60, "--ignore-eos"]
    expected = run(*common, "--temperature", 3, "--top-p", 0.97, "--top-k", 128)["ids"]
    edit_json(model / "generation_config.json", temperature=3)
    assert run(*common)["ids"] == expected
    edit_json(model / "generation_config.json", do_sample=False)
    assert run(*common)["ids"] == run(*common, *PLAIN)["ids"] != expected


@pytest.fixture
def assert_efforts(weir_json, run, tmp_path):
    """Each level of --think gives the reply that follows jinja2's prompt for the expected one."""
    model, tokenizer = with_tokens(tmp_path, GLM)
    options = [*PLAIN, "-n", 6, "--ignore-eos", "--context", 1024]

    def check(source, efforts):
        (model / "chat_template.jinja").write_text(source)
        for level, effort in zip(["low", "medium", "high"], efforts.split(), strict=True):
            settings = {"enable_thinking": True, "reasoning_effort": effort}
            body = {
                "messages": [{"role": "user", "content": "Q"}],
                "chat_template_kwargs": settings,
            }
            ids = tokenizer.encode(reference_text(source, body)).ids
            reply = weir_json("run", model, "Q", "--think", level, *options)
            assert reply["prompt_tokens"] == len(ids)
            assert reply["ids"] == run(model, ids, *options)["ids"]

    return check


def test_a_missing_effort_becomes_the_next_higher(assert_efforts):
    named = "{{ reasoning_effort if reasoning_effort in %s else %s }}"
    assert_efforts(named % ("['high']", "'Max'"), "high high high")
    assert_efforts(named % ("['low', 'high']", "'Max'"), "low high high")
    assert_efforts(named % ("['low', 'xhigh']", "raise_exception('no')"), "low xhigh xhigh")
    assert_efforts("MiniMax {{ reasoning_effort }}", "low medium high")


@pytest.mark.parametrize(
    ("name", "efforts"),
    [
        ("glm5/chat_template-5.2.jinja", "high high high"),
        ("kolibri1/chat_template.jinja", "low medium high"),
        ("qwen35/Qwen3.8.chat_template.jinja", "low medium xhigh"),
    ],
)
def test_published_templates_get_an_effort_that_they_have(
    assert_efforts, reference_data, name, efforts
):
    assert_efforts((reference_data / name).read_text(), efforts)


def test_reasoning_that_the_prompt_opens(weir, weir_json, tmp_path):
    model, tokenizer = with_tokens(tmp_path, GLM)
    (model / "chat_template.jinja").write_text(
        "{{ raise_exception(messages[1] | tojson) if messages[1:] }}<|user|>Q<think>"
    )
    options, close = [*PLAIN, "-n", 8, "--ignore-eos"], tokenizer.token_to_id("</think>")
    assert weir_json("run", model, "Q", "--think", "off", *options)["ids"][0] == close
    reply = weir_json("run", model, "Q", "--think-budget", 3, *options)
    assert reply["ids"].index(close) == 3

    error = weir("chat", model, "--think-budget", 3, *options, stdin="Q\nR\n", status=1).stderr
    history, _ = json.JSONDecoder().raw_decode(error[error.index("{") :])
    reasoning, answer = reply["text"].split("</think>", 1)
    assert (history["reasoning_content"], history["content"]) == (reasoning, answer)
