"""What later turns reuse on a hybrid model, whose recurrent state cannot be wound back."""

import json

import pytest
from model_files import MODELS
from server.running import CHAT

TRAINED = MODELS.parent / "trained"
PROSE = json.loads((TRAINED / "prompts.json").read_text())["prose"]
OPENING = 8  # at least the tokens of "<|im_start|>assistant\n"


def chat(server, *texts):
    """Gives the choices, and the counts of the prompt's tokens and of the cached ones."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
    body = {"messages": messages, "temperature": 0, "max_tokens": 8, "logprobs": True}
    reply = server.post(CHAT, body).json()
    usage = reply["usage"]
    return reply["choices"], usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("altered", [False, True])
def test_a_second_turn_reuses_a_short_first_and_equals_a_cold_run(serving, altered):
    with serving(TRAINED) as server:
        choices, first, _ = chat(server, "What is a list?")
        said = "Something else." if altered else choices[0]["message"]["content"]
        warm, _, cached = chat(server, "What is a list?", said, "And a set?")
    with serving(TRAINED) as server:
        cold, _, cold_cached = chat(server, "What is a list?", said, "And a set?")
    assert first < 64 and cached >= first - OPENING
    assert cold_cached == 0 and warm == cold


def test_all_before_an_altered_turn_is_reused(serving):
    turns = PROSE[:7]
    with serving(TRAINED) as server:
        counts = [chat(server, *turns[:n])[1] for n in (1, 3, 5, 7)]
        assert chat(server, *turns[:3], "Altered.", *turns[4:])[2] >= counts[1] - OPENING
