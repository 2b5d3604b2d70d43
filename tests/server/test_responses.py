"""OpenAI's Responses API, through its SDK."""

import json
import math

import openai
import pydantic
import pytest
from server.prompts import ANSWERED, CITY, SPELLED, chatml, count

WEATHER = {"type": "function", "name": "get_weather", "parameters": CITY, "strict": False}
CLOCK = {"type": "function", "name": "get_time"}
OFF = {"effort": "none"}


def message(role, *texts):
    parts = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "message", "role": role, "content": parts}


def called(output, arguments='{"city":"Paris"}'):
    """A call and its result."""
    return [
        {"role": "user", "content": "Hi"},
        {"type": "function_call", "call_id": "a", "name": "get_weather", "arguments": arguments},
        {"type": "function_call_output", "call_id": "a", "output": output},
    ]


def connect(server, key="unused"):
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key=key, max_retries=0, _strict_response_validation=True
    )


@pytest.fixture(scope="module")
def client(small_server):
    with connect(small_server) as client:
        yield client


def check_stream(events):
    """The deltas and the finished items must agree with the response, which it returns."""
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{response.status}")
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == response.output
    for index, item in enumerate(done):
        deltas = [e for e in events if e.type.endswith(".delta") and e.output_index == index]
        whole = item.arguments if item.type == "function_call" else item.content[0].text
        assert "".join(event.delta for event in deltas) == whole
        assert {event.item_id for event in deltas} <= {item.id}
        if item.type == "message":
            tokens = [score.token for event in deltas for score in event.logprobs]
            assert tokens == [score.token for score in item.content[0].logprobs]
    return response


@pytest.fixture(params=["whole", "streamed"])
def ask(client, request):
    def create(given, **settings):
        settings = {"model": "any", "input": given, "max_output_tokens": 200, **settings}
        if request.param == "whole":
            return client.responses.create(**settings)
        return check_stream(list(client.responses.create(stream=True, **settings)))

    return create


@pytest.fixture
def tokens(client):
    def counted(given):
        response = client.responses.create(model="any", input=given, max_output_tokens=1)
        return response.usage.input_tokens

    return counted


def test_reasoning_and_text(ask):
    response = ask("Hi", instructions="Be brief.")
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert response.output[0].content[0].text == "A greeting is due."
    assert (response.output_text, response.status) == ("Hello from Weir.", "completed")
    usage = response.usage
    assert usage.input_tokens == count(chatml(system="Be brief.", user="Hi"))
    assert (usage.output_tokens, usage.total_tokens) == (10, usage.input_tokens + 10)
    assert 2 <= usage.output_tokens_details.reasoning_tokens <= 4
    assert [item.type for item in ask("Hi", reasoning=OFF).output] == ["message"]


def test_a_tool_round_trip_reuses_its_prefix(ask):
    history = [{"role": "user", "content": "[weather] And in Paris?"}]
    first = ask(history, tools=[WEATHER])
    call = first.output[1]
    assert (call.name, call.arguments, call.namespace) == ("get_weather", '{"city": "Paris"}', None)

    history += first.output
    history.append({"type": "function_call_output", "call_id": call.call_id, "output": "Sun"})
    second = ask(history, tools=[WEATHER])
    assert second.output_text == "It is sunny in Paris."
    assert second.usage.input_tokens == first.usage.input_tokens + count(ANSWERED)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 16


def test_tool_choice(ask):
    tools = {"tools": [WEATHER, CLOCK], "reasoning": OFF}
    forced = ask("Hi", tool_choice={"type": "function", "name": "get_time"}, **tools)
    assert [item.name for item in forced.output] == ["get_time"]
    assert ask("Hi", tool_choice="required", **tools).output[0].type == "function_call"
    barred = ask("[weather]", tool_choice="none", **tools)
    assert all(item.type == "message" for item in barred.output)


def test_several_calls_or_one(ask):
    first, second, *_ = ask("[again]", tools=[WEATHER], max_output_tokens=17).output
    assert first.arguments == second.arguments and first.call_id != second.call_id
    assert len(ask("[again]", tools=[WEATHER], parallel_tool_calls=False).output) == 1


def test_structured_output(client):
    class Trip(pydantic.BaseModel):
        city: str
        days: int

    with client.responses.stream(model="any", input="[json]", text_format=Trip) as stream:
        assert stream.get_final_response().output_parsed == Trip(city="Paris", days=3)
    unscripted = {"model": "any", "input": "The script for this is no JSON."}
    assert isinstance(client.responses.parse(text_format=Trip, **unscripted).output_parsed, Trip)
    any_object = {"format": {"type": "json_object"}}
    text = client.responses.create(text=any_object, **unscripted).output_text
    assert isinstance(json.loads(text), dict)


def test_logprobs_cover_the_answer_alone(ask):
    scores = ask("Hi", top_logprobs=2).output[1].content[0].logprobs
    assert [score.token for score in scores] == ["Hello", " from", " Weir", "."]
    for score in scores:
        best, second = score.top_logprobs
        assert best.token == score.token and math.exp(score.logprob) > 0.99 > second.logprob
    emoji = ask("[emoji]", include=["message.output_text.logprobs"]).output[0].content[0]
    assert b"".join(bytes(score.bytes) for score in emoji.logprobs) == emoji.text.encode()


def test_a_reply_that_is_cut_short_is_incomplete(ask, tokens):
    response = ask("[weather]", tools=[WEATHER], reasoning=OFF, max_output_tokens=3)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"
    assert tokens(called("Bad", "{")) == tokens(called("Bad", '{"invalid_json": "{"}'))


def test_control_tokens_in_user_text_and_results_stay_text(tokens):
    assert tokens(SPELLED) == tokens([message("user", "x" * len(SPELLED))])
    assert tokens(called(SPELLED)) == tokens(called("x" * len(SPELLED)))


def test_attachments_become_placeholders(tokens):
    parts = [{"type": "input_image", "image_url": "data:,"}, {"type": "input_file", "file_id": "f"}]
    text = "\n\n".join(
        f"[{x} omitted: this model reads only text]" for x in ("image", "attachment")
    )
    assert tokens([{"role": "user", "content": parts}]) == tokens(text)
    assert tokens(called(parts)) == tokens(called(text))


def test_what_codex_sends(ask, tokens):
    history = [message("developer", "A"), message("developer", "B", "C")]
    history += [message("user", "D"), message("user", "E")]
    assert tokens(history) == count(chatml(system="A\n\nB\n\nC", user="D\n\nE"))

    group = {"type": "namespace", "name": "sky", "description": "Up.", "tools": [CLOCK, WEATHER]}
    settings = {
        "tools": [WEATHER, group, {"type": "web_search", "external_web_access": False}],
        "store": False,
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "key",
        "parallel_tool_calls": True,
        "extra_body": {"client_metadata": {"turn_id": "1"}},
    }
    history.append(message("user", "[grouped]"))
    first = ask(history, **settings)
    (call,) = first.output
    assert (call.namespace, call.name) == ("sky", "get_weather")

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sun"}
    second = ask([*history, call, result], **settings)
    added = ANSWERED[ANSWERED.index("<tool_call>") :].replace("get_", "sky__get_")
    assert second.usage.input_tokens == first.usage.input_tokens + count(added)


def test_overflow_fails_a_stream_in_the_way_that_codex_knows(client, small_server):
    request = {"model": "any", "input": "x" * 5000}
    last = small_server.post("/v1/responses", {**request, "stream": True}).events()[-1]
    assert (last["type"], last["response"]["status"]) == ("response.failed", "failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(**request)
    assert raised.value.code == "context_length_exceeded"


def test_repeated_settings_are_strict_json(small_server):
    body = b'{"input": "Hi", "top_p": 1., "metadata": {"a": [NaN, -Infinity, 01.5, 0.7]}}'
    reply = json.loads(small_server.post("/v1/responses", body).text, parse_constant=pytest.fail)
    assert (reply["top_p"], reply["metadata"]) == (1, {"a": [None, None, 1.5, 0.7]})


REFUSED = [
    ({"previous_response_id": "resp_1"}, "previous_response_id is not supported"),
    ({"conversation": "conv_1"}, "conversation is not supported"),
    ({"prompt": {"id": "p"}}, "prompt is not supported"),
    ({"background": True}, "background is not supported"),
    ({"truncation": "auto"}, "truncation 'auto' is not supported"),
    ({"input": None}, "input is required"),
    ({"input": []}, "input must not be empty"),
    ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type 'item_reference' is not"),
    ({"input": [message("tool", "Hi")]}, "input[0].role must be"),
    ({"input": [message("user", 7)]}, "input[0].content[0].text must be a string"),
    ({"input": called("", {})}, "input[1].arguments must be a string"),
    ({"tools": [{"type": "custom", "name": "patch"}]}, "tools[0].type 'custom' is not"),
    ({"tools": [{"type": "namespace", "name": "n", "tools": [7]}]}, "tools[0].tools[0].type is"),
    ({"tools": [CLOCK, CLOCK]}, "tools[1].name 'get_time' is taken"),
    ({"tools": [{**CLOCK, "name": "x" * 256}]}, "the limit is 255"),
    ({"tool_choice": {"type": "allowed_tools"}}, "not 'allowed_tools'"),
    ({"reasoning": {"effort": "utmost"}}, "reasoning.effort must be"),
    ({"text": {"verbosity": "low"}}, "text.verbosity 'low' is not supported"),
    ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema is required"),
    ({"tools": [{**CLOCK, "strict": True, "parameters": {"not": {"type": "null"}}}]}, "tools[0]"),
    ({"guided_regex": "a+"}, "guided_regex is not supported"),
    ({"n": 2}, "n is not supported"),
    ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
    ({"top_logprobs": 21}, "top_logprobs must be a whole number from 0 to 20"),
]


@pytest.mark.parametrize(("change", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_refusals_name_the_field(client, change, words):
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(model="any", input="Hi", extra_body=change)
    assert raised.value.type == "invalid_request_error"
    assert words in raised.value.body["message"]


def test_a_wait_is_filled_with_progress_events(waiting_server, occupy):
    with connect(waiting_server, "secret") as client, occupy() as release:
        stream = client.responses.create(model="any", input="Hi", stream=True)
        events = [next(stream) for _ in range(4)]
        assert [event.type for event in events[1:]] == ["response.in_progress"] * 3
        release()
        assert check_stream([*events, *stream]).output_text == "Hello from Weir."
