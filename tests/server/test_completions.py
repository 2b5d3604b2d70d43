"""/v1/completions, with transformers' logits as the reference."""

import json

import numpy as np
import openai
import pytest
from model.logits import TOLERANCE
from model_files import MODELS
from server.running import COMPLETIONS
from tokenizers import Tokenizer

MODEL = MODELS / "llama"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK's, of this API
IDS = json.loads((MODEL / "ids.json").read_text())


@pytest.fixture(scope="module")
def server(serving):
    with serving(MODEL, "--precision", "f32", "--context", 256) as server:
        yield server


@pytest.fixture(scope="module")
def complete(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield lambda prompt, **how: client.completions.create(model="any", prompt=prompt, **how)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echoed_logprobs_are_transformers(complete, max_tokens):
    logits = np.load(MODEL / "logits.npy").astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    allowed = 2 * TOLERANCE * np.abs(logits).max()  # a logit's error, and the normaliser's
    prompts = [IDS, IDS[:9], IDS[:1]]
    reply = complete(prompts, echo=True, logprobs=1, max_tokens=max_tokens, temperature=0)
    assert reply.usage.prompt_tokens == sum(map(len, prompts))
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        scores = choice.logprobs
        tokens = prompt[1:] + [expected[len(prompt) - 1].argmax()] * max_tokens
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        wanted = [expected[at, token] for at, token in enumerate(tokens)]
        assert scores.token_logprobs[1:] == pytest.approx(wanted, abs=allowed)
        best = [max(top.values()) for top in scores.top_logprobs[1:]]
        assert best == pytest.approx(list(expected[: len(tokens)].max(axis=1)), abs=allowed)


def test_an_end_token_has_its_score(complete):
    choice = complete([5, 6], echo=True, logprobs=0, logit_bias={"2": 100}).choices[0]
    assert (choice.finish_reason, len(choice.logprobs.token_logprobs)) == ("stop", 3)


def test_offsets_count_characters_of_the_echoed_text(complete):
    text = "Où est the cat?"
    choice = complete(text, echo=True, logprobs=0, max_tokens=0).choices[0]
    assert choice.text == text
    assert "bytes:\\xc3" in choice.logprobs.tokens
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert token.startswith(("bytes:", "<|")) or text[offset:].startswith(token)


def test_text_and_ids_are_one_prompt_streamed_or_not(complete):
    text, how = "Once upon a time", {"seed": 3, "temperature": 1, "logprobs": 2, "echo": True}
    how["extra_body"] = {"ignore_eos": True}
    ids = Tokenizer.from_file(str(MODEL / "tokenizer.json")).encode(text).ids
    whole = complete(text, **how)
    assert whole.usage.completion_tokens == 16  # the API's default
    assert complete(ids, **how).choices[0].logprobs == whole.choices[0].logprobs
    pieces = [chunk.choices[0] for chunk in complete([text], stream=True, **how)]
    assert "".join(piece.text for piece in pieces) == whole.choices[0].text
    scores = [score for piece in pieces for score in piece.logprobs.token_logprobs]
    assert scores == whole.choices[0].logprobs.token_logprobs
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]


def test_seeds(complete):
    def texts(**how):
        reply = complete("a", temperature=100, extra_body={"ignore_eos": True}, **how)
        return [choice.text for choice in reply.choices]

    assert texts(seed=7, n=2) == texts(seed=7) + texts(seed=8)
    assert len({*texts(n=2), *texts(), *texts(seed=-1), *texts(seed=2**64 - 2)}) == 5


def test_max_tokens_is_held_to_the_context(complete):
    reply = complete([5] * 250, max_tokens=32000, extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (6, "length")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "prompt is required"),
        ({"prompt": []}, "prompt must be"),
        ({"prompt": [1, "a"]}, "item 1 of a prompt"),
        ({"prompt": [301]}, "from 0 to 300"),
        ({"prompt": [[1], [1] * 257]}, "257 tokens > 256"),
        ({"prompt": ["a"] * 129, "n": 2}, "258 choices"),
        ({"prompt": "a", "suffix": "b"}, "suffix is not supported"),
        ({"prompt": "a", "best_of": 2}, "best_of is not supported"),
    ],
)
def test_refusals(server, body, message):
    response = server.post(COMPLETIONS, body)
    assert response.status == 400
    assert message in response.json()["error"]["message"]
