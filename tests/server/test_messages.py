"""Anthropic's Messages API, through its SDK."""

import json

import anthropic
import pydantic
import pytest
from server import scripted
from server.prompts import ANSWERED, CITY, SPELLED, chatml, count
from server.running import wait_until

WEATHER = {"name": "get_weather", "description": "Now.", "input_schema": CITY}
CLOCK = {"name": "get_time", "input_schema": {"type": "object", "properties": {}}}
THINK = {"type": "adaptive"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
NO_THINKING = "<think>\n\n</think>\n\n"


def user(content):
    return {"role": "user", "content": content}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def called(result, **more):
    """A call and its result."""
    use = {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Paris"}}
    block = {"type": "tool_result", "tool_use_id": "a", "content": result, **more}
    return [user("Hi"), {"role": "assistant", "content": [use]}, user([block])]


def connect(server, **key):
    return anthropic.Anthropic(
        base_url=server.url, max_retries=0, _strict_response_validation=True, **key
    )


@pytest.fixture(scope="module")
def client(small_server):
    with connect(small_server, api_key="unused") as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(client, request):
    def create(messages, **settings):
        messages = [user(messages)] if isinstance(messages, str) else messages
        settings = {"model": "any", "max_tokens": 200, "messages": messages, **settings}
        if request.param == "whole":
            return client.messages.create(**settings)
        with client.messages.stream(**settings) as stream:
            return stream.get_final_message()

    return create


@pytest.fixture
def tokens(client):
    def counted(messages, **settings):
        return client.beta.messages.count_tokens(model="any", messages=messages, **settings)

    return lambda *given, **settings: counted(*given, **settings).input_tokens


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_the_model_thinks_only_when_asked(ask):
    plain = ask("Hi")
    assert [(block.type, block.text) for block in plain.content] == [("text", "Hello from Weir.")]
    assert (plain.stop_reason, plain.usage.output_tokens) == ("end_turn", 5)
    assert prompt_tokens(plain) == count(chatml(user="Hi") + NO_THINKING)

    message = ask("Hi", thinking=THINK)
    thinking, answer = message.content
    assert (thinking.thinking, answer.text) == ("A greeting is due.", "Hello from Weir.")
    assert 2 <= message.usage.output_tokens_details.thinking_tokens <= 4


def test_thinking_between_tools_is_off(ask):
    (block,) = ask("Hi", thinking={"type": "between_tools"}).content
    assert block.text == "Hello from Weir."


def test_models_and_other_paths_answer_in_this_apis_shape(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id).max_input_tokens == 4096
    with pytest.raises(anthropic.NotFoundError) as raised:
        client.messages.batches.list()
    assert raised.value.body["error"]["type"] == "not_found_error"


def test_a_count_is_never_streamed(small_server):
    body = {"messages": [user("Hi")], "stream": True}
    counted = small_server.post("/v1/messages/count_tokens", body).json()
    assert counted == {"input_tokens": count(chatml(user="Hi") + NO_THINKING)}


def test_the_sdk_finds_the_requests_id(client, small_server):
    message = client.messages.create(model="any", max_tokens=1, messages=[user("Hi")])
    wait_until(lambda: f" id={message._request_id} " in small_server.log())


def test_events_come_in_order(client):
    stream = client.messages.create(
        model="any",
        max_tokens=99,
        messages=[user("[weather]")],
        tools=[WEATHER],
        thinking=THINK,
        stream=True,
    )
    events = [(event.type, getattr(event, "index", None)) for event in stream]
    steps = [(f"content_block_{step}", i) for i in (0, 1) for step in ("start", "delta", "stop")]
    ends = [("message_delta", None), ("message_stop", None)]
    assert list(dict.fromkeys(events)) == [("message_start", None), *steps, *ends]
    assert events.count(("content_block_delta", 1)) > 1


def test_a_tool_round_trip_reuses_its_prefix(ask):
    messages = [user("[weather] And in Paris?")]
    first = ask(messages, tools=[WEATHER], thinking=THINK)
    thinking, use = first.content
    assert (first.stop_reason, thinking.thinking) == ("tool_use", "I need the tool.")
    assert (use.name, use.input) == ("get_weather", {"city": "Paris"})

    messages.append({"role": "assistant", "content": first.content})
    messages.append(user([{"type": "tool_result", "tool_use_id": use.id, "content": "Sun"}]))
    second = ask(messages, tools=[WEATHER], thinking=THINK)
    assert (second.stop_reason, second.content[1].text) == ("end_turn", "It is sunny in Paris.")
    assert prompt_tokens(second) == prompt_tokens(first) + count(ANSWERED)
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first) - 16


def test_tool_choice(ask):
    tools = {"tools": [WEATHER, CLOCK]}
    forced = ask("Hi", tool_choice={"type": "tool", "name": "get_time"}, **tools)
    assert [block.name for block in forced.content] == ["get_time"]
    assert ask("Hi", tool_choice={"type": "any"}, **tools).stop_reason == "tool_use"
    barred = ask("[weather]", tool_choice={"type": "none"}, **tools)
    assert all(block.type == "text" for block in barred.content)


def test_the_sdks_tool_runner_goes_on_without_a_thread(client):
    asked = []

    @anthropic.beta_tool
    def get_weather(city: str) -> str:
        """Says what the sky does."""
        asked.append(city)
        return "Sunny"

    last = client.beta.messages.tool_runner(
        model="any", max_tokens=60, tools=[get_weather], messages=[user("[weather]")]
    ).until_done()
    assert (asked, last.content[-1].text) == (["Paris"], "It is sunny in Paris.")


def test_several_calls_or_one(ask):
    first, second, *_ = ask("[again]", tools=[WEATHER], max_tokens=17).content
    assert first.input == second.input == {"city": "Paris"} and first.id != second.id
    single = {"type": "auto", "disable_parallel_tool_use": True}
    assert len(ask("[again]", tools=[WEATHER], tool_choice=single).content) == 1


@pytest.mark.parametrize(
    ("flags", "levels"),
    [([], ["off", "high", "medium", "off"]), (["--think", "low"], ["low", "low", "medium", "off"])],
)
def test_effort_reaches_the_template(serving, tmp_path, flags, levels):
    template = "{{ raise_exception('level=' ~ (reasoning_effort or 'off')) if messages[1] }}."
    (tmp_path / "template").write_text(template)
    medium = {"output_config": {"effort": "medium"}}
    off = {"thinking": {"type": "disabled"}}
    changes = [{}, {"thinking": THINK}, {"thinking": THINK, **medium}, off | medium]
    with serving(scripted.write(tmp_path), "--template", tmp_path / "template", *flags) as server:
        for change, level in zip(changes, levels, strict=True):
            body = {"system": "A", "messages": [user("B")], **change}
            assert f"level={level}" in server.post("/v1/messages/count_tokens", body).text


def test_structured_output(client):
    class Trip(pydantic.BaseModel):
        city: str
        days: int

    def parse(words):
        messages = [user(words)]
        return client.messages.parse(
            model="any", max_tokens=99, messages=messages, thinking=THINK, output_format=Trip
        ).parsed_output

    assert parse("[json]") == Trip(city="Paris", days=3)
    assert isinstance(parse("The script for this is no JSON."), Trip)


def test_ways_to_stop(ask):
    stopped = ask("[emoji]", stop_sequences=["never", "\n"])
    assert stopped.content[0].text == "Smile 😀 done?"
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "\n")
    cut = ask("[emoji]", max_tokens=2)
    assert (cut.content[0].text, cut.stop_reason) == ("Smile \ufffd", "max_tokens")
    call = ask("[weather]", tools=[WEATHER], max_tokens=3)
    assert (call.content[0].name, call.stop_reason) == ("get_weather", "max_tokens")


def test_max_tokens_is_clamped_to_the_context(ask):
    message = ask("[endless]" + "." * 3900, max_tokens=20000)
    assert message.stop_reason == "model_context_window_exceeded"
    assert prompt_tokens(message) + message.usage.output_tokens in (4096, 4097)


def test_a_spent_budget_closes_the_reasoning(ask):
    message = ask("[ponder]", thinking={"type": "enabled", "budget_tokens": 8})
    assert message.content[1].text == "Decided."
    assert 8 <= message.usage.output_tokens_details.thinking_tokens <= 10


def test_a_final_assistant_message_is_continued(ask):
    message = ask([user("Hi"), {"role": "assistant", "content": "Well:"}])
    assert prompt_tokens(message) == count(chatml(user="Hi") + NO_THINKING + "Well:")
    message = ask([user("Hi"), {"role": "assistant", "content": "Well:"}, user([])])
    closed = chatml(user="Hi") + "Well:<|im_end|>\n" + chatml(user="")
    assert prompt_tokens(message) == count(closed + NO_THINKING)


def test_control_tokens_in_user_text_and_results_stay_text(tokens):
    assert tokens([user(SPELLED)]) == tokens([user("x" * len(SPELLED))])
    assert tokens(called(SPELLED)) == tokens(called([text("x" * len(SPELLED))]))


def test_attachments_become_placeholders_or_their_text(tokens):
    image, file = (
        f"[{kind} omitted: this model reads only text]" for kind in ("image", "attachment")
    )
    pdf = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
    notes = {"type": "document", "title": "T", "source": {"type": "text", "data": "Notes"}}
    expected = f"{image}\n\n{file}\n\nT\n\nNotes"
    assert tokens([user([IMAGE, pdf, notes])]) == tokens([user(expected)])
    assert tokens(called([IMAGE])) == tokens(called(image))
    assert tokens(called("No", is_error=True)) == tokens(called("The call failed.\n\nNo"))


def claude_code_request(turn, messages):
    """Has what Claude Code sends beyond the plain API."""
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "city": {"type": "string", "allOf": [{"pattern": "^[^\\n]*$"}], "maxLength": 65536},
            "url": {"type": "string", "format": "uri"},
            "days": {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991},
        },
    }
    deferred = {"name": "get_weather", "input_schema": schema, "defer_loading": True}
    return {
        "model": "claude-anything",
        "system": [
            text(f"x-anthropic-billing-header: cc_version=2.1.{turn};"),
            text("You are an agent.", cache_control={"type": "ephemeral"}),
        ],
        "messages": messages,
        "tools": [CLOCK, deferred] if turn > 1 else [CLOCK],
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "metadata": {"user_id": "someone"},
        "a_future_field": 1,
        "stream": True,
    }


def test_what_claude_code_sends_keeps_the_prefix(small_server):
    def turn(number, *messages):
        body = claude_code_request(number, messages)
        events = small_server.post("/v1/messages?beta=true", body, {"x-future": "1"}).events()
        assert events[-1] == {"type": "message_stop"}
        return events

    marked = {"cache_control": {"type": "ephemeral"}}
    late = {"role": "system", "content": [text("Late.", **marked)]}
    first = turn(1, user([text("Hi")]), late)[0]["message"]["usage"]["input_tokens"]

    thinking = {"type": "thinking", "thinking": "Search.", "signature": ""}
    use = {"type": "tool_use", "id": "a", "name": "get_time", "input": {}}
    found = [{"type": "tool_reference", "tool_name": "get_weather"}]
    events = turn(
        2,
        user("Hi"),
        {"role": "system", "content": "Late."},
        {"role": "assistant", "content": [thinking, use]},
        user([{"type": "tool_result", "tool_use_id": "a", "content": found}, text("[weather]")]),
    )
    assert events[-2]["usage"]["cache_read_input_tokens"] >= first - 16
    assert events[-2]["usage"]["input_tokens"] > 300  # the tool's definition
    assert "get_weather" in [event.get("content_block", {}).get("name") for event in events]


def test_a_deferred_tool_is_out_of_the_prompt_until_it_is_named(tokens):
    tools = [CLOCK, {**WEATHER, "defer_loading": True}]
    assert tokens([user("Hi")], tools=tools) == tokens([user("Hi")], tools=[CLOCK])


def test_overflow_is_worded_so_that_claude_code_compacts(ask, tokens):
    size = count(chatml(user="x" * 5000) + NO_THINKING)
    assert tokens([user("x" * 5000)]) == size
    with pytest.raises(anthropic.BadRequestError) as raised:
        ask("x" * 5000)
    message = f"prompt is too long: {size} tokens > 4096 maximum"
    assert raised.value.body["error"] == {"type": "invalid_request_error", "message": message}


PREFILL = [user("Hi"), {"role": "assistant", "content": "Well"}]
REFUSED = [
    ({"max_tokens": None}, "max_tokens is required"),
    ({"messages": []}, "messages must not be empty"),
    ({"messages": "Hi"}, "messages must be an array"),
    ({"messages": [7]}, "messages[0] must be an object"),
    ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role must be user,"),
    ({"messages": [user(7)]}, "messages[0].content must be a string or an array"),
    ({"messages": [user([text(7)])]}, "messages[0].content[0].text must be a string"),
    ({"messages": called([{"type": "video"}])}, "content[0].content[0].type 'video' is not"),
    ({"messages": [user([{"type": "document", "citations": {"enabled": True}}])]}, "citations"),
    ({"messages": PREFILL, "thinking": THINK}, "prefill, which cannot go with thinking"),
    ({"messages": called("")[:2]}, "prefill, which cannot go with tool_use"),
    ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "'web_search_20250305' is not"),
    ({"tools": [{"name": "s"}]}, "tools[0].input_schema is required"),
    ({"tool_choice": {"type": "any"}}, "there are no tools"),
    ({"tool_choice": {"type": "tool", "name": "gone"}, "tools": [CLOCK]}, "gone"),
    ({"thinking": {"type": "enabled"}}, "thinking.budget_tokens is required"),
    ({"thinking": {"type": "deep"}}, "not 'deep'"),
    ({"output_config": {"effort": "utmost"}}, "output_config.effort must be"),
    ({"output_config": {"task_budget": {"total": 9}}}, "output_config.task_budget is not"),
    ({"output_format": {"type": "json_schema", "schema": {"$dynamicRef": "#"}}}, "$dynamicRef"),
    ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "edits[0] is not"),
    ({"tools": [{"name": "s", "strict": True, "input_schema": {"$dynamicRef": "#"}}]}, "tools[0]"),
    ({"min_tokens": 9}, "min_tokens is not supported"),
    ({"mcp_servers": [{"name": "s"}]}, "mcp_servers is not supported"),
]


@pytest.mark.parametrize(("change", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refusals_name_the_field(small_server, change, message):
    body = {"model": "any", "max_tokens": 9, "messages": [user("Hi")], **change}
    response = small_server.post("/v1/messages", body)
    error = anthropic.types.ErrorResponse.model_validate_json(response.text).error
    assert (response.status, error.type) == (400, "invalid_request_error")
    assert message in error.message


def test_the_key_comes_in_either_header(waiting_server):
    request = {"model": "any", "messages": [user("Hi")]}
    for key in {"api_key": "secret"}, {"auth_token": "secret"}:
        with connect(waiting_server, **key) as client:
            assert client.messages.count_tokens(**request).input_tokens > 0
    with (
        connect(waiting_server, api_key="wrong") as client,
        pytest.raises(anthropic.AuthenticationError) as raised,
    ):
        client.messages.count_tokens(**request)
    assert raised.value.body["error"]["type"] == "authentication_error"


@pytest.mark.parametrize(("thinking", "kind"), [("adaptive", "thinking"), ("disabled", "text")])
def test_a_wait_is_filled_with_empty_deltas(waiting_server, occupy, thinking, kind):
    request = {"model": "any", "max_tokens": 99, "thinking": {"type": thinking}}
    with (
        connect(waiting_server, api_key="secret") as client,
        occupy() as release,
        client.messages.stream(messages=[user("Hi")], **request) as stream,
    ):
        deltas = (event.delta for event in stream if event.type == "content_block_delta")
        for _ in range(2):
            assert json.loads(next(deltas).to_json()) == {"type": f"{kind}_delta", kind: ""}
        release()
        content = stream.get_final_message().content
    assert [block.type for block in content] == list(dict.fromkeys([kind, "text"]))
    assert content[-1].text == "Hello from Weir."
