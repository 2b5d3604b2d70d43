"""What a reply may hold, and what is given out of it."""

import json

import pytest
from text.conversations import tool
from text.reply_kit import (
    ARGUMENTS,
    CALLS,
    CLOSE_REASONING,
    NONE,
    REQUIRED,
    TEMPLATES,
    TEXT,
    TOOLS,
    Driver,
    Reader,
    Reply,
    as_reply,
    joined,
    render_turn,
)

from text import tokenizer_kit as kit

HERMES, XML, GLM, LLAMA, MISTRAL = (
    {"template": TEMPLATES[name], "tools": TOOLS}
    for name in ("hermes", "xml-python", "glm", "llama", "mistral")
)
PING = '<tool_call>\n{"name": "ed", "arguments": {}}\n</tool_call>'
EDITING = '<tool_call>\n{"name": "edit", "arguments": {'
XML_EDITING = "<tool_call>\n<function=edit>\n<parameter=old>\nx\n</parameter>\n"
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}


@pytest.fixture(scope="module")
def reader(build, tmp_path_factory):
    with Reader(build, tmp_path_factory.mktemp("reader"), [b"?\n", b"abc"]) as opened:
        yield opened


def xml_value(reader, key, text, settings=XML):
    start = XML_EDITING if key != "old" else "<tool_call>\n<function=edit>\n"
    reply = f"{start}<parameter={key}>{text}</parameter>\n</function>\n</tool_call>"
    return reader.read(reply, **settings).calls[0][1][key]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("old", "\n    x\n\n", "    x\n"),
        ("old", "\n\n", ""),
        ("old", "\n", ""),
        ("old", "x", "x"),
        ("old", "\n\n\n</param\n<\n", "\n\n</param\n<"),
        ("old", "\nTrue\n", "True"),
        ("digits", "\n42\n", "42"),
        ("line", "\n42\n", 42),
        ("force", "\nFalse\n", False),
        ("force", "\ntrue\n", True),
        ("note", "\nNone\n", None),
        ("note", "\nNo\n", "No"),
        ("note", "\nNone\n</p\n", "None\n</p"),
        ("note", "\nNone!\n", "None!"),
        ("note", "\n42\n", "42"),
        ("mode", '\nsay "x"\n\n', 'say "x"\n'),
        ("any", "\n[1, 2]\n", [1, 2]),
        ("any", "\n[1, 2\n", "[1, 2"),
        ("any", '\n"a"\n', '"a"'),
        ("any", '\n1,"line":2\n', '1,"line":2'),
    ],
)
def test_the_schema_types_a_parameter(reader, key, text, value):
    assert json.dumps(xml_value(reader, key, text)) == json.dumps(value)


def test_python_words_are_text_unless_the_template_prints_them(reader):
    assert xml_value(reader, "note", "\nNone\n", {**XML, "template": TEMPLATES["xml"]}) == "None"


@pytest.mark.parametrize("settings", [HERMES, XML, GLM])
def test_arguments_stream(reader, settings):
    text = render_turn(settings["template"], Reply(calls=[("edit", {"old": 'a"b#'})]))[1]
    result = reader.result(text[: text.index("#")], **settings)
    early = [piece for part, piece in result["pieces"][: result["early"]] if part == ARGUMENTS]
    assert "".join(early).replace(" ", "") == '{"old":"a\\"b'
    assert not result["may_end"]


@pytest.mark.parametrize(
    ("settings", "reply"),
    [
        (HERMES, '<tool_call>\n{"name": "x'),
        (HERMES, '<tool_call>\n{"name": "edi"'),
        (HERMES, EDITING + "}"),
        (HERMES, EDITING + '"line": "'),
        (HERMES, EDITING + '"old": "<s>'),
        (HERMES, EDITING + '"old": "</tool_call>'),
        (HERMES, "<tool_call>" + " " * 21),
        (HERMES, PING + "A"),
        ({**HERMES, "single_call": True}, PING + "\n<tool_call>"),
        ({**HERMES, "calls": NONE}, "Hi <tool_call>"),
        ({**HERMES, "calls": NONE}, [bytes([byte]) for byte in b"<tool_call>"]),
        ({**HERMES, "calls": REQUIRED}, "H"),
        ({**HERMES, "calls": REQUIRED}, "<s>"),
        ({**HERMES, "calls": REQUIRED}, "<think>Hm</think>\n\nH"),
        ({**HERMES, "calls": REQUIRED}, "<think></think><think>"),
        ({**HERMES, "calls": REQUIRED, "required_tool": "edit"}, '<tool_call>{"name": "ed"'),
        ({**HERMES, "calls": REQUIRED, "schema": POINT}, "{"),
        ({**HERMES, "calls": NONE, "schema": POINT}, "<tool_call>"),
        ({**HERMES, "schema": POINT}, '{"x": 1}<tool_call>'),
        ({**LLAMA, "calls": NONE}, '{"name": "ed", "parameters":'),
        (LLAMA, '{"name": "ed", "parameters": {}} {'),
        (XML, "<tool_call>\n<function=edit>\n</"),
        (XML, "<tool_call>\n<function=ed>\n<p"),
        (XML, XML_EDITING + "<parameter=z"),
        (XML, XML_EDITING + "<parameter=line>\nx"),
        (XML, XML_EDITING + "<parameter=line>\n1,"),
        (XML, XML_EDITING + "<parameter=line>\n1}"),
        (XML, XML_EDITING + "<parameter=force>\nTru\n"),
        (XML, XML_EDITING + "<parameter=mode>\nb"),
        (XML, XML_EDITING + "<parameter=digits>\n12345"),
        (GLM, "<tool_call>edit<arg_key>old</arg_key><arg_value>a<arg_key>"),
        ({"schema": POINT}, "H"),
        ({"schema": POINT}, '{"x": t'),
        ({"schema": {"type": "string"}}, '"<s>'),
        ({"schema": {"type": "integer"}}, "1 2"),
    ],
)
def test_the_last_token_is_refused(reader, settings, reply):
    assert reader.refuses_last(reply, **settings)


@pytest.mark.parametrize(
    ("settings", "reply", "may_end"),
    [
        (HERMES, "", True),
        (HERMES, "<think>Hm", True),
        (HERMES, "<tool_call>", False),
        (HERMES, PING.removesuffix("</tool_call>"), False),
        (HERMES, PING + "\n", True),
        ({**HERMES, "calls": REQUIRED}, "", False),
        ({**HERMES, "calls": REQUIRED}, "<think>Hm", False),
        ({**HERMES, "calls": REQUIRED}, "<think>Hm</think>" + PING, True),
        ({"schema": POINT}, "<think>Hm", False),
        ({"schema": POINT}, '{"x": 1', False),
        ({"schema": POINT}, '{"x": 1}\n', True),
    ],
)
def test_a_reply_ends_only_when_it_is_whole(reader, settings, reply, may_end):
    result = reader.result(reply, **settings)
    assert result["whole"] and result["may_end"] == may_end


def test_a_schema_holds_the_text_after_reasoning(reader):
    reply = '<think>\nFree text\n</think>\n\n{"x": 1}\n'
    assert reader.read(reply, **HERMES, schema=POINT) == Reply("Free text", '{"x": 1}')
    assert reader.read(PING, **HERMES, schema=POINT) == Reply(calls=[("ed", {})])


def test_a_value_may_begin_as_a_marker_does(build, tmp_path):
    with Reader(build, tmp_path, markers=[]) as reader:
        settings = {**MISTRAL, "schema": {"type": "array"}}
        assert reader.read("[true]", **settings) == Reply(text="[true]")
        settings["template"] += "[THINK]"
        assert reader.read("[THINK]a[/THINK][]", **settings) == Reply("a", "[]")
        assert reader.read("[TOOL_CALLS]ed[ARGS]{}", **settings) == Reply(calls=[("ed", {})])


@pytest.mark.parametrize("schema", [None, {"type": "object"}])
def test_json_that_is_no_call_is_an_answer(reader, schema):
    for text in ['{"name": "Ada"}', '{"name": "ed", "age": 3}']:
        assert reader.read(text, **LLAMA, schema=schema) == Reply(text=text)
    text = '{"type": "function", "name": "ed", "parameters": {}}'
    assert reader.read(text, **LLAMA, schema=schema) == Reply(calls=[("ed", {})])


def test_a_model_that_knows_no_reasoning_cannot_escape_into_it(build, tmp_path):
    with Reader(build, tmp_path, markers=[]) as reader:
        assert reader.refuses_last("<", **LLAMA, calls=REQUIRED)
        assert reader.refuses_last("<", template=LLAMA["template"], schema=POINT)
        assert reader.read('<think>a</think>{"x":1}', **HERMES, schema=POINT).reasoning == "a"


@pytest.mark.parametrize("opener", ["<|tool_call|>", "<tool_call>"])
def test_granite_has_two_openers(reader, opener):
    settings = {"template": TEMPLATES["granite"], "tools": TOOLS}
    calls = '[{"name": "ed", "arguments": {}}]'
    for written in (opener, [bytes([byte]) for byte in opener.encode()]):
        tokens = reader.tokens(written) + reader.tokens(calls)
        assert reader.read(tokens, **settings, calls=REQUIRED) == Reply(calls=[("ed", {})])
        assert reader.read([b"<", *tokens], **settings) == Reply(text="<", calls=[("ed", {})])


def test_other_control_tokens_give_no_text(reader):
    assert reader.read("<s>a<|python_tag|>b</tool_call>", **HERMES) == Reply(text="ab")
    assert reader.read("<think>a<s><tool_call>b</think>c", **HERMES) == Reply("ab", "c")
    text = '<|python_tag|>{"name": "ed", "parameters": {}}'
    assert reader.read(text, **LLAMA) == Reply(calls=[("ed", {})])


def test_without_tools_or_schema_all_is_text(build, tmp_path):
    with Reader(build, tmp_path, markers=[]) as reader:
        for text in [PING, "\n\n a <think>b</think>\n", " " * 50, "<thin", "[T"]:
            assert reader.read(text) == Reply(text=text)
        assert not any("fault" in result for result in reader.ask("", "<thi", walk=True))


@pytest.mark.parametrize("markers", [["<think>", "</think>", "[THINK]", "[/THINK]"], []])
def test_reasoning_is_opened_by_the_prompt_and_closed_on_demand(build, tmp_path, markers):
    with Reader(build, tmp_path, [b"</", b"think", b"thinking"], markers) as reader:
        assert reader.read("a\n</think>\n\n b", prompt="Hi<think>\n") == Reply("a", " b")
        assert reader.read("a[/THINK]b", prompt="Hi[THINK]") == Reply("a", "b")
        assert reader.read("a", prompt="Hi<think>\n\n</think>\n\n") == Reply(text="a")
        assert reader.result("<think>a", silent=True)["in_reasoning"]
        result = reader.result([b"a", *[CLOSE_REASONING] * 9], prompt="<think>")
        assert result["taken"] == (2 if markers else 4) and not result["in_reasoning"]
        assert joined(result) == Reply("a")


def test_only_the_last_turn_of_the_prompt_can_be_reasoning(reader):
    assert reader.read("a", prompt="<think>Begun") == Reply("a")
    assert reader.read("a", prompt="<think>Cut short</s>Hi") == Reply(text="a")


def test_stop_strings_apply_to_text_only(reader):
    result = reader.result([b"a", b"?\n", b"b"], stops=["\n"], template=TEMPLATES["hermes"])
    assert (joined(result), result["stop"], result["taken"]) == (Reply(text="a?"), "\n", 2)
    reply = "<think>\nx y\n</think>\n\nA\n" + EDITING + '"old": "x y"}}\n</tool_call>'
    expected = Reply("x y", "A", [("edit", {"old": "x y"})])
    assert reader.read(reply, **HERMES, stops=["x", "\n", "A."]) == expected
    for pieces in ([b"abc"], [b"a", b"b", b"c"]):
        assert joined(reader.result(pieces, stops=["abc", "b"])) == Reply(text="a")


def test_fragments_become_replacement_characters(reader):
    half = [bytes([byte]) for byte in "😀".encode()[:2]]
    pieces = [b"<think>", *half, b"</think>", b"\xff", b"a", *half]
    assert reader.read(pieces) == Reply("\ufffd", "\ufffda\ufffd")


def test_the_sink_can_cancel(reader):
    result = reader.result("abcdef", most_pieces=2)
    assert result["pieces"] == [[TEXT, "a"], [TEXT, "b"]] and result["taken"] == 2


def test_sentencepiece_drops_a_first_space_after_a_control_token(build, tmp_path):
    spec = kit.llama2()
    kit.write_folder(tmp_path, spec)
    space, letter, start = map(kit.load(spec).token_to_id, ["▁", "a", "<s>"])
    driver = Driver(build, tmp_path)
    for prompt, text in [([start], "a a"), ([start, letter], " a a")]:
        assert as_reply(driver.ask([[space, letter] * 2], prompt=prompt)[0]) == Reply(text=text)
    driver.close()


def test_many_large_tools_are_accepted(reader):
    text = {"type": "string", "maxLength": 65536, "description": "Long. " * 300}
    nested = {"type": "array", "items": {"type": "object", "properties": {"text": text}}}
    tools = [tool(f"tool_{i}", "", {"items": nested}, ["items"]) for i in range(60)]
    expected = Reply(calls=[("tool_5", {"items": [{"text": "x" * 5000}]})])
    reply = render_turn(TEMPLATES["xml"], expected, tools)[1]
    assert reader.read(reply, template=TEMPLATES["xml"], tools=tools) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "{{ messages }}"}, "does not show tools"),
        ({"template": "{{ tools }}{{ messages }}"}, "no known syntax"),
        ({"template": "{{ raise_exception('no tools here') }}"}, "no tools here"),
        ({"tools": "["}, "not valid JSON"),
        ({"tools": {}}, "must be an array"),
        ({"tools": [*TOOLS, 3]}, "tools[2]: a tool needs a name"),
        ({"tools": [{"name": "a b"}]}, "tools[0]: a name must be"),
        ({"tools": [{"name": "a", "parameters": []}]}, "the parameters of a"),
        ({"tools": TOOLS * 2}, "two tools are named ed"),
        ({"tools": [{"name": f"t{i}"} for i in range(1025)]}, "limit of 1024"),
        ({"tools": [], "calls": REQUIRED}, "give some tools"),
        ({"calls": REQUIRED, "required_tool": "absent"}, "a call of absent"),
        ({"schema": "{"}, "not valid JSON"),
        ({"schema": {"unevaluatedProperties": False}}, "unevaluatedProperties"),
    ],
)
def test_what_cannot_be_enforced_is_refused(reader, settings, message):
    assert message in reader.ask("", **{**HERMES, **settings})


def test_any_allocation_may_fail(reader):
    """A run that claims success must be right, and none may leak."""
    expected = Reply("Hm", "So", CALLS)
    results = reader.ask(render_turn(XML["template"], expected)[1], **XML, starve=True)
    assert isinstance(results, list) and results, results
    assert all(as_reply({**result, "whole": True}) == expected for result in results)
