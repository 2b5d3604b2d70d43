"""Turns that jinja2 writes are read back as they were, however they are cut into tokens."""

import json
import random

import jsonschema
import pytest
from text.conversations import assistant, call, user
from text.jinja_reference import reference_text
from text.reply_kit import (
    CALLS,
    REQUIRED,
    TEMPLATES,
    TOOLS,
    Reader,
    Reply,
    as_reply,
    joined,
    render_turn,
)

THOUGHT, ANSWER = "Is 1 </ 2?\n\nYes: é😀", "Let me <tool edit\n\nit."

# What each published template writes of a turn with calls, beside the calls.
PUBLISHED = {
    "kolibri1/chat_template": (THOUGHT, ANSWER),
    "qwen35/Qwen3.5.chat_template": (THOUGHT, ANSWER),
    "qwen35/Qwen3.6.chat_template": (THOUGHT, ANSWER),
    "qwen35/Qwen3.8.chat_template": (THOUGHT, ANSWER),
    "glm5/chat_template-5.2": (THOUGHT, ANSWER),
    "templates/GLM-4.6": (THOUGHT, ""),
    "templates/GLM-4.7-Flash": (THOUGHT, ANSWER),
    "templates/Kimi-K2-Instruct": ("", ANSWER),
    "templates/Kimi-K2-Thinking": (THOUGHT, ANSWER),
    "templates/Mistral-Small-3.2-24B-Instruct-2506": ("", ""),
    "templates/mistralai-Ministral-3-14B-Reasoning-2512": ("", ANSWER),
    "templates/mistralai-Mistral-Nemo-Instruct-2407": ("", ""),
    "templates/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": (THOUGHT, ANSWER),
    "templates/Qwen-Qwen2.5-7B-Instruct": ("", ANSWER),
    "templates/Qwen-Qwen3-0.6B": (THOUGHT, ANSWER),
    "templates/Qwen3-Coder": ("", ANSWER),
    "templates/deepseek-ai-DeepSeek-V3.2": (THOUGHT, ANSWER),
    "templates/meta-llama-Llama-3.1-8B-Instruct": ("", ""),
    "templates/meta-llama-Llama-3.2-3B-Instruct": ("", ""),
}


def cuttings(data):
    """In two at every point, byte by byte, and at random."""
    rng = random.Random(1)
    points = [[at] for at in range(1, len(data))] + [range(1, len(data))]
    points += [sorted(rng.sample(range(1, len(data)), len(data) // 6)) for _ in range(10)]
    return [[data[a:b] for a, b in zip([0, *at], [*at, len(data)], strict=True)] for at in points]


def assert_read_back(build, folder, source, expected):
    prompt, text = render_turn(source, expected)
    settings = {"template": source, "tools": TOOLS, "prompt": prompt}
    ways = cuttings(text.encode())
    with Reader(build, folder, [piece for way in ways for piece in way], markers=[]) as reader:
        results = reader.ask(*ways, **settings)
    assert as_reply(results[0]) == expected
    for result, way in zip(results, ways, strict=True):
        assert result["whole"] and result["may_end"] and joined(result) == joined(results[0]), way
    for special in (True, False):
        with Reader(build, folder, special=special) as reader:
            assert reader.read(text, **settings) == expected


@pytest.mark.parametrize("syntax", TEMPLATES)
def test_a_turn_is_read_back(build, tmp_path, syntax):
    turn = Reply(calls=CALLS[:1]) if syntax == "llama" else Reply(THOUGHT, ANSWER, CALLS)
    assert_read_back(build, tmp_path, TEMPLATES[syntax], turn)


def published(reference_data, name):
    source = (reference_data / f"{name}.jinja").read_text()
    # These copies of Kimi's change a list, which the sandbox forbids. It only labels results.
    return source.replace("tool_response_queue.ids.append(formatted_id)", "none")


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_turn_is_read_back(build, tmp_path, reference_data, name):
    turn = Reply(*PUBLISHED[name], CALLS[:1] if "Llama" in name else CALLS)
    assert_read_back(build, tmp_path, published(reference_data, name), turn)


def test_published_templates_that_do_not_write_a_whole_turn(build, tmp_path, reference_data):
    """Granite's prints no calls, and DeepSeek's earlier ones no tools."""
    expected = Reply(calls=CALLS)
    with Reader(build, tmp_path) as reader:
        for name, syntax, preface in [
            ("ibm-granite-granite-3.3-2B-Instruct", "granite", ""),
            ("deepseek-ai-DeepSeek-V3.1", "deepseek-v3.1", "{{ tools }}"),
            ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-v3", "{{ tools }}"),
        ]:
            source = published(reference_data, f"templates/{name}")
            text = render_turn(TEMPLATES[syntax], expected)[1]
            assert reader.read(text, template=preface + source, tools=TOOLS) == expected
        for name in ["MiniMax-M2", "openai-gpt-oss-120b", "deepseek-ai-DeepSeek-V4"]:
            source = published(reference_data, f"templates/{name}")
            assert "cannot call tools" in reader.ask("", template=source, tools=TOOLS)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("deepseek-ai-DeepSeek-V3.1", "does not show tools"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "does not show tools"),
        ("Kimi-K2-Instruct", "the method 'append'"),
        ("Kimi-K2-Thinking", "the method 'append'"),
    ],
)
def test_tools_are_refused_where_jinja2_hides_them_or_raises(
    build, tmp_path, reference_data, name, cause
):
    source = (reference_data / f"templates/{name}.jinja").read_text()
    request = {"messages": [user("Hi"), assistant("", tool_calls=[call("ed", {})])]}
    text = reference_text(source, {**request, "tools": TOOLS})
    assert text == reference_text(source, request) and (text is None) == ("append" in cause)
    with Reader(build, tmp_path) as reader:
        assert cause in reader.ask("", template=source, tools=TOOLS)


@pytest.mark.parametrize(
    ("model_type", "syntax"), [("glm_moe_dsa", "glm"), ("deepseek_v32", "deepseek-v3.2")]
)
def test_built_in_templates_are_recognised(build, tmp_path, model_type, syntax):
    expected = Reply(THOUGHT + "\n", ANSWER, CALLS)
    with Reader(build, tmp_path, config={"model_type": model_type}) as reader:
        assert reader.read(render_turn(TEMPLATES[syntax], expected)[1], tools=TOOLS) == expected


@pytest.mark.parametrize("syntax", [name for name in TEMPLATES if name != "llama"])
def test_newlines_that_the_template_does_not_write_are_kept(build, tmp_path, syntax):
    """So a reply that is sent back gives the same prompt."""
    expected = Reply("Hm.\n\n\n", "  So:\n\n\n", CALLS[1:2])
    with Reader(build, tmp_path) as reader:
        text = render_turn(TEMPLATES[syntax], expected)[1]
        assert reader.read(text, template=TEMPLATES[syntax], tools=TOOLS) == expected


WORDS = [
    *('"', '",', '":', '"}', "}", "]", "],", "}\n", ', "', "\n", "1,", "true", "None", "é", "\\n"),
    *("old", "digits", "mode", "line", "force", "note", "ranges", "extra", "any", "edit", "name"),
    *("</parameter>", "\n</parameter>\n", "<parameter=", "</｜DSML｜parameter>", "</", '">', "[["),
]


@pytest.mark.parametrize("syntax", TEMPLATES)
def test_random_walks_give_valid_calls(build, tmp_path, syntax):
    validators = {
        entry["function"]["name"]: jsonschema.Draft202012Validator(entry["function"]["parameters"])
        for entry in TOOLS
    }
    with Reader(build, tmp_path, [word.encode() for word in WORDS]) as reader:
        settings = {"template": TEMPLATES[syntax], "tools": TOOLS, "calls": REQUIRED}
        results = reader.ask(*["<think></think>"] * 16, **settings, walk=True)
    keys = set()
    for result in results:
        assert "fault" not in result and result["may_end"], joined(result)
        reply = joined(result)
        assert reply.calls and not reply.text
        for name, arguments in reply.calls:
            validators[name].validate(json.loads(arguments))
            keys |= set(json.loads(arguments))
    assert len(keys) >= 6
