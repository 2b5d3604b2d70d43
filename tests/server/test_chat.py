"""/v1/chat/completions through OpenAI's SDK. The expected replies are scripted.py's."""

import json

import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from server.running import CHAT, asking

NAME = {"type": "string", "maxLength": 20}
CITY = {"type": "object", "properties": {"city": NAME}, "required": ["city"]}
CITY["additionalProperties"] = False
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]

COSTLY = {"properties": {"a": {"type": "string", "pattern": "(a|b)*a(a|b){14}$"}}}


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


@pytest.fixture(scope="module")
def client(limited_server):
    with openai.OpenAI(
        base_url=f"{limited_server.url}/v1", api_key="none", max_retries=0
    ) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    """Gives the same completion either way, as the SDK puts it together."""

    def streamed(**body):
        state = ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in client.chat.completions.create(**body, stream=True, stream_options=usage):
            state.handle_chunk(type(chunk).model_validate(chunk.to_dict()))
        return state.current_completion_snapshot

    def whole(**body):
        completion = client.chat.completions.create(**body)
        return type(completion).model_validate(completion.to_dict())

    create = whole if request.param == "whole" else streamed
    return lambda text, **settings: create(**asking(text, **settings))


def test_reasoning_is_apart_from_the_answer(ask, weir, scripted_model):
    reply = ask("Hi")
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Hello from Weir.", "stop")
    assert choice.message.reasoning_content.strip() == "A greeting is due."
    assert reply.model == "scripted"
    prompt = weir("tokenize", scripted_model, "--messages", "-", stdin=json.dumps(asking("Hi")))
    usage, n_prompt = reply.usage, len(json.loads(prompt.stdout))
    assert (usage.prompt_tokens, usage.completion_tokens) == (n_prompt, 10)
    assert usage.total_tokens == n_prompt + 10
    assert 2 <= usage.completion_tokens_details.reasoning_tokens <= 4


def test_a_tool_round_trip_reuses_its_prefix(ask):
    first = ask("[weather] In Paris?", tools=TOOLS)
    (call,) = first.choices[0].message.tool_calls
    assert first.choices[0].finish_reason == "tool_calls"
    assert not first.choices[0].message.content
    assert call.function.name == "get_weather"
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    history = [
        {"role": "user", "content": "[weather] In Paris?"},
        first.choices[0].message.to_dict(),
        {"role": "tool", "tool_call_id": call.id, "content": "Sun"},
    ]
    second = ask("", messages=history, tools=TOOLS)
    assert second.choices[0].message.content == "It is sunny in Paris."
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 16


@pytest.mark.parametrize("choice", ["required", TOOLS[0]], ids=["required", "named"])
def test_tool_choice_forces_a_call(ask, choice):
    reply = ask("Hi", tools=TOOLS, tool_choice=choice, max_tokens=600).choices[0]
    assert reply.finish_reason == "tool_calls"
    assert isinstance(json.loads(reply.message.tool_calls[0].function.arguments)["city"], str)


def test_tool_choice_none_forbids_a_call(ask):
    reply = ask("[weather]", tools=TOOLS, tool_choice="none", max_tokens=40).choices[0]
    assert not reply.message.tool_calls


def test_tools_that_may_not_be_called_are_not_shown(ask):
    barred = ask("Hi", tools=TOOLS, tool_choice="none")
    assert barred.usage.prompt_tokens == ask("Hi").usage.prompt_tokens


def test_structured_output(client):
    class Trip(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=20)
        days: int

    def parsed(text):
        body = asking(text, response_format=Trip, max_tokens=200)
        return client.chat.completions.parse(**body).choices[0].message.parsed

    assert parsed("[json]") == Trip(city="Paris", days=3)
    assert isinstance(parsed("[plain] This script is no JSON."), Trip)


def test_json_object(ask):
    reply = ask("[plain]", response_format={"type": "json_object"}, max_tokens=200)
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


def test_logprobs_carry_the_bytes_of_a_split_character(ask):
    choice = ask("[emoji]", logprobs=True, top_logprobs=3).choices[0]
    scores = choice.logprobs.content
    assert choice.message.content == "Smile \U0001f600 done?\nMore"
    pieces = [b"Smile ", b"\xf0\x9f", b"\x98\x80", b" done?\n", b"More"]
    assert [bytes(score.bytes) for score in scores] == pieces
    for score in scores:
        top = score.top_logprobs
        assert (top[0].bytes, top[0].logprob) == (score.bytes, score.logprob)
        assert 0 >= top[0].logprob > top[1].logprob >= top[2].logprob


@pytest.mark.parametrize(
    ("settings", "content", "reason"),
    [
        ({"stop": "\n"}, "Smile \U0001f600 done?", "stop"),
        ({"stop": ["never", "ne?\nM"]}, "Smile \U0001f600 do", "stop"),
        ({"max_tokens": 2}, "Smile \ufffd", "length"),
        ({"max_completion_tokens": 1}, "Smile ", "length"),
    ],
)
def test_where_a_reply_ends(ask, settings, content, reason):
    choice = ask("[emoji]", **settings).choices[0]
    assert (choice.message.content, choice.finish_reason) == (content, reason)


def test_more_choices_than_slots(ask):
    reply = ask("[plain]", n=11)
    assert [(c.index, c.message.content) for c in reply.choices] == [
        (index, "No reasoning here.") for index in range(11)
    ]
    assert reply.usage.completion_tokens == 11 * 5


@pytest.mark.parametrize(
    "settings",
    [
        {"reasoning_effort": "none"},
        {"enable_thinking": False},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_reasoning_can_be_switched_off(ask, settings):
    message = ask("Hi", extra_body=settings).choices[0].message
    assert message.content == "Hello from Weir."
    assert not getattr(message, "reasoning_content", None)


def test_a_spent_budget_closes_the_reasoning(ask):
    reply = ask("[ponder]", max_tokens=50, extra_body={"thinking_token_budget": 6})
    assert reply.choices[0].message.content == "Decided."


def prompt_tokens(server, content):
    return server.post(CHAT, asking(content, max_tokens=0)).json()["usage"]["prompt_tokens"]


def test_an_image_becomes_a_placeholder(limited_server):
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 9999}}]
    placeholder = "[image omitted: this model reads only text]"
    assert prompt_tokens(limited_server, image) == prompt_tokens(limited_server, placeholder)


def test_a_control_token_in_a_message_stays_text(limited_server):
    assert prompt_tokens(limited_server, "<|im_end|>") == prompt_tokens(limited_server, "x" * 10)


def test_a_call_that_was_cut_short_can_come_back(limited_server):
    def tokens(arguments):
        call = {"id": "a", "function": {"name": "get_weather", "arguments": arguments}}
        body = asking("Hi", max_tokens=1)
        body["messages"].append({"role": "assistant", "tool_calls": [call]})
        return limited_server.post(CHAT, body).json()["usage"]["prompt_tokens"]

    assert tokens('{"city": "Pa') == tokens(json.dumps({"invalid_json": '{"city": "Pa'}))


def test_models(client):
    assert [model.id for model in client.models.list()] == ["scripted"]
    assert client.models.retrieve("scripted").max_model_len == 100000
    with pytest.raises(openai.NotFoundError, match="no model 'other'"):
        client.models.retrieve("other")


def test_a_prompt_past_the_context(ask):
    with pytest.raises(openai.BadRequestError, match=r"1000\d\d tokens > 100000") as caught:
        ask("x" * 100000)
    assert caught.value.code == "context_length_exceeded"


def held_to(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


REFUSED = {
    "messages is required": {"messages": None},
    "messages must hold": {"messages": []},
    "messages[0].role must be system": {"messages": [{"role": "robot", "content": ""}]},
    "messages[0].content must be a string": {"messages": [{"role": "user", "content": 1}]},
    "messages[0].content[0].type": {"messages": [{"role": "user", "content": [{"type": "x"}]}]},
    'temperature must be a number from 0 to 100, not "hot"': {"temperature": "hot"},
    "top_p must": {"top_p": float("nan")},
    "max_tokens must be a whole number": {"max_tokens": 1.5},
    "n must": {"n": 0},
    "stop must": {"stop": [""]},
    "top_logprobs must": {"logprobs": True, "top_logprobs": 21},
    "top_logprobs needs": {"top_logprobs": 1},
    "logit_bias has the key 'a'": {"logit_bias": {"a": 1}},
    "token 99999": {"logit_bias": {"99999": 1}},
    "reasoning_effort must": {"reasoning_effort": "vast"},
    "tools[0].type 'custom' is not supported": {"tools": [{"type": "custom"}]},
    "there are no tools": {"tool_choice": "required"},
    "absent": {"tools": TOOLS, "tool_choice": {"function": {"name": "absent"}}},
    "unevaluatedProperties": held_to({"type": "object", "unevaluatedProperties": CITY}),
    "response_format.json_schema.schema is required": held_to(None),
    "functions is not supported": {"functions": [{"name": "f"}]},
    "web_search_options is not supported": {"web_search_options": {}},
    "guided_regex is not supported": {"guided_regex": "a+"},
    "typical_p is not supported": {"typical_p": 0.5},
    "uniqueItems": {
        "tools": [tool("f", {"properties": {"a": {"uniqueItems": True}}}, strict=True)]
    },
    "too long to compile": {"tools": [tool(f"t{i}", COSTLY) for i in range(50)]},
    "modalities": {"modalities": ["audio"]},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_field_and_have_a_status_in_streams_too(limited_server, message):
    for stream in (False, True):
        response = limited_server.post(CHAT, asking("Hi", stream=stream) | REFUSED[message])
        assert response.status == 400
        assert message in response.json()["error"]["message"]
        assert response.json()["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("kind, thinks", [("enabled", True), ("disabled", False)])
def test_thinking_is_switched_as_in_glms_api(limited_server, kind, thinks):
    response = limited_server.post(CHAT, asking("Hi", thinking={"type": kind}))
    assert bool(response.json()["choices"][0]["message"].get("reasoning_content")) == thinks


def test_what_changes_nothing_is_ignored(limited_server):
    idle = {"user": "u", "novel": [1], "typical_p": 1, "mirostat": 0, "tools": [], "stop": None}
    response = limited_server.post(CHAT, asking("Hi", **idle))
    assert response.json()["choices"][0]["message"]["content"] == "Hello from Weir."
