"""What a conversation computes again from turn to turn, on models whose state cannot go back."""

import json
import re

import pytest
from model_files import MODELS

SYSTEM = "Answer as briefly as you can, and say when you do not know. " * 4
SAMPLING = ["-n", 12, "--ignore-eos", "--temperature", 0]
# Drops each reply's opening and its text, as templates drop reasoning.
REWRITING = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ 'gone' if m.role == 'assistant' else m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
thinking:"""


@pytest.fixture
def template(tmp_path):
    (tmp_path / "chat.jinja").write_text(REWRITING)
    return ["--template", tmp_path / "chat.jinja"]


def common_length(a, b):
    return next((i for i, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), len(a))


@pytest.mark.parametrize("model", ["qwen35-moe-mtp", "kolibri-moe"])
def test_each_of_ten_turns_costs_only_itself(weir, template, model):
    questions = [f"Question {n}: " + "why? " * (20 + n) for n in range(10)]
    options = [MODELS / model, "--system", SYSTEM, *template, *SAMPLING]
    done = weir("chat", *options, "--no-cache", stdin="\n".join(questions), text=False)
    sizes = re.findall(r"prompt: (\d+) tokens(?: \((\d+))?", done.stderr)
    assert len(sizes) == 10

    messages, earlier, replies = [{"role": "system", "content": SYSTEM}], [], b""
    for question, (n_prompt, n_cached) in zip(questions, sizes, strict=True):
        messages.append({"role": "user", "content": question})
        request = json.dumps({"messages": messages})
        ids = json.loads(
            weir("tokenize", MODELS / model, "--messages", "-", *template, stdin=request).stdout
        )
        assert len(ids) == int(n_prompt)
        # The snapshot lies before the few tokens that end one message and open the next.
        assert 0 <= common_length(earlier, ids) - int(n_cached or 0) <= len("..\nassistant\n")
        cold = ["run", MODELS / model, "--ids", "-", *SAMPLING, "--no-cache", "--draft", "off"]
        replies += weir(*cold, stdin=json.dumps(ids), text=False).stdout
        messages.append({"role": "assistant", "content": ""})
        earlier = ids
    assert done.stdout == replies


@pytest.mark.parametrize("model", ["qwen35", "mistral"])
def test_a_new_question_starts_after_the_system_prompt(weir, weir_json, template, model):
    options = ["--system", SYSTEM, *template, *SAMPLING]
    weir_json("run", MODELS / model, "why? " * 50, *options)
    found = weir_json("run", MODELS / model, "how?", *options)
    opening = weir("tokenize", MODELS / model, "--file", "-", stdin=f"<|im_start|>system\n{SYSTEM}")
    assert found["cached_tokens"] >= len(json.loads(opening.stdout))
    assert found["ids"] == weir_json("run", MODELS / model, "how?", *options, "--no-cache")["ids"]
