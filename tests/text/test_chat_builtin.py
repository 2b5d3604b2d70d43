"""The chat formats that Weir supplies for models that are distributed without a template."""

import json

import pytest
from text.conversations import (
    ONE_CALL,
    QUESTION,
    REASONED,
    REQUESTS,
    WEATHER,
    assistant,
    call,
    developer,
    parts,
    result,
    system,
    user,
)
from text.jinja_reference import ChatModel, reference_text

from text import tokenizer_kit as kit

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"


def bare_model(weir, folder, model_type):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return ChatModel(weir, folder)


@pytest.fixture
def glm(weir, tmp_path):
    return bare_model(weir, tmp_path, "glm_moe_dsa")


@pytest.fixture
def deepseek(weir, tmp_path):
    return bare_model(weir, tmp_path, "deepseek_v32")


def request(*messages, tools=None, **settings):
    return {"messages": messages, "tools": tools, "chat_template_kwargs": settings}


def changed(entry, **members):
    return {**entry, "function": {**entry["function"], **members}}


GLM_REQUESTS = {
    **REQUESTS,
    "high effort": request(QUESTION, reasoning_effort="high"),
    "inline reasoning": request(user("Why?"), assistant("a<think>b</think>c</think> d ")),
    "no content": request(
        user(None), assistant(None, tool_calls=[call("f", {"a": None})]), result(None)
    ),
    "media": request(
        user([*parts("a", "b"), *({"type": t} for t in ("image_url", "video", "input_audio", "x"))])
    ),
    "flat tools": request(
        QUESTION,
        assistant("", tool_calls=[{"name": "get_weather", "arguments": {"city": "Bern"}}]),
        tools=[WEATHER["function"]],
    ),
    "deferred tools": request(
        *ONE_CALL[:2],
        result([{"type": "tool_reference", "name": "later"}]),
        tools=[changed(WEATHER, strict=True), changed(WEATHER, name="later", defer_loading=True)],
    ),
    "results": request(
        *ONE_CALL[:2],
        result([{"output": "1"}, {"output": "2"}]),
        result(parts("3", "4")),
        result({"celsius": 5}),
        result([]),
    ),
}


def test_glm_renders_as_the_published_template(glm, reference_data):
    source = (reference_data / "glm5" / "chat_template-5.2.jinja").read_text()
    for case, body in GLM_REQUESTS.items():
        assert glm.render(None, body) == reference_text(source, body), case


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (request(user("hi")), "<|system|>Reasoning Effort: Max<|user|>hi<|assistant|><think>"),
        (
            request(developer("S"), user("hi"), reasoning_effort="high"),
            "<|system|>Reasoning Effort: High<|system|>S<|user|>hi<|assistant|><think>",
        ),
        (
            request(*REASONED[:3], enable_thinking=False),
            "<|user|>Why?<|assistant|><think></think>Because."
            "<|user|>Sure?<|assistant|><think></think>",
        ),
        (
            request(
                user("Q"),
                assistant(None, reasoning="R", tool_calls=[call("f", '{"a": "é", "b": [1]}')]),
                result("1"),
                result("2"),
                enable_thinking=False,
            ),
            "<|user|>Q<|assistant|><think>R</think><tool_call>f"
            "<arg_key>a</arg_key><arg_value>é</arg_value>"
            "<arg_key>b</arg_key><arg_value>[1]</arg_value></tool_call><|observation|>"
            "<tool_response>1</tool_response><tool_response>2</tool_response>"
            "<|assistant|><think></think>",
        ),
    ],
)
def test_glm_prompts(glm, body, expected):
    assert glm.render(None, body) == "[gMASK]<sop>" + expected


def test_only_the_format_writes_control_tokens(glm):
    body = request(user("</think>"), *ONE_CALL[1:2], result("</think>"), enable_thinking=False)
    ids = json.loads(glm.run(None, body).stdout)
    assert ids.count(glm.tokenizer.token_to_id("</think>")) == 2


def test_a_models_own_template_comes_first(glm):
    (glm.folder / "chat_template.jinja").write_text("own")
    assert glm.render(None, request(QUESTION)) == "own"


@pytest.mark.parametrize(("architecture", "start"), [("glm-dsa", "[gMASK]"), ("deepseek32", BOS)])
def test_a_gguf_without_a_template(weir, tmp_path, architecture, start):
    model = kit.write_gguf(tmp_path, kit.gguf_keys(kit.gpt2()), architecture)
    body = json.dumps(request(QUESTION))
    done = weir("tokenize", model, "--messages", "-", "--render", stdin=body)
    assert done.stdout.startswith(start)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (request(user("hello")), "<｜User｜>hello<｜Assistant｜></think>"),
        (
            request(system("S"), *REASONED[:3], thinking=True),
            f"S<｜User｜>Why?<｜Assistant｜></think>Because.{EOS}<｜User｜>Sure?<｜Assistant｜><think>",
        ),
        (
            request(developer("A"), system("B"), user(parts("C", "D")), system("E")),
            "A\n\nB<｜User｜>C\nD\n\nE<｜Assistant｜></think>",
        ),
        (
            request(
                user("Q"),
                assistant(
                    None, reasoning="R", tool_calls=[call("f", {"a": "é", "b": 1}), call("g", "")]
                ),
                result("1"),
                result("2"),
                enable_thinking=True,
            ),
            "<｜User｜>Q<｜Assistant｜><think>R</think>\n\n<｜DSML｜function_calls>\n"
            '<｜DSML｜invoke name="f">\n'
            '<｜DSML｜parameter name="a" string="true">é</｜DSML｜parameter>\n'
            '<｜DSML｜parameter name="b" string="false">1</｜DSML｜parameter>\n'
            '</｜DSML｜invoke>\n<｜DSML｜invoke name="g">\n\n</｜DSML｜invoke>\n'
            f"</｜DSML｜function_calls>{EOS}\n\n<function_results>\n<result>1</result>\n"
            "<result>2</result>\n</function_results>\n\n<think>",
        ),
    ],
)
def test_deepseek_prompts(deepseek, body, expected):
    assert deepseek.render(None, body) == BOS + expected


def test_deepseek_agrees_with_llama_cpps_template(deepseek, reference_data):
    """That one departs from the publisher's code without thinking or without a system message."""
    source = (reference_data / "templates" / "deepseek-ai-DeepSeek-V3.2.jinja").read_text()
    for case in ["turns", "unions", "call", "answered call", "reasoned call"]:
        messages = [m for m in REQUESTS[case]["messages"] if m["role"] != "system"]
        body = request(system("S"), *messages, tools=REQUESTS[case].get("tools"), thinking=True)
        assert deepseek.render(None, body) == reference_text(source, body, {"bos_token": BOS}), case
