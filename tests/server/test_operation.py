"""Starting and stopping, who may ask, the limits, the log and the metrics."""

import contextlib
import http.client
import json
import re
import socket

import pytest
from server.running import (
    CHAT,
    COMPLETIONS,
    PATIENCE,
    asking,
    read_response,
    read_until,
    wait_until,
)

MIB = 1 << 20


def refusal(response):
    return response.status, response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "LocalHost:1", 200),
        ("Host", "[::1]:8080", 200),
        ("Host", "127.0.0.1", 200),
        ("Host", "example.com", 403),
        ("Host", "localhost.example.com", 403),
        ("Host", "127.0.0.1.example.com:80", 403),
        ("Host", "localhost:80@example.com", 403),
        ("Origin", "http://localhost:3000", 200),
        ("Origin", "https://example.com", 403),
        ("Origin", "null", 403),
    ],
)
def test_other_sites_are_refused(limited_server, header, value, status):
    assert limited_server.get("/", {header: value}).status == status
    assert limited_server.post(CHAT, asking("Hi"), {header: value}).status == status


@pytest.mark.parametrize("source", ["flag", "variable"])
def test_the_key(serving, scripted_model, source):
    flags = ["--api-key", "sesame"] if source == "flag" else []
    with serving(scripted_model, *flags, env={"WEIR_API_KEY": "other" if flags else "sesame"}) as s:
        for wrong in (
            {},
            *({"Authorization": f"Bearer {k}"} for k in ("sesam", "sesame1", "other")),
        ):
            assert s.post(CHAT, asking("Hi"), wrong).json()["error"]["code"] == "invalid_api_key"
        for path in ("/v1/models", "/metrics", "/engine"):
            assert s.get(path).status == 401
            assert s.get(path, {"Authorization": "Bearer sesame"}).status == 200
            assert s.get(path, {"x-api-key": "sesame"}).status == 200
        assert s.get("/health").json() == {"status": "ok"}
        assert s.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "sesam" not in s.log()


def test_flags_are_defaults(serving, scripted_model):
    flags = ("--alias", 'my "model"', "-n", 2, "--think", "off", "--stop", "Weir")
    with serving(scripted_model, *flags) as server:

        def reply(**settings):
            return server.post(CHAT, asking("Hi", **settings)).json()["choices"][0]["message"]

        assert reply() == {"role": "assistant", "content": "Hello from", "refusal": None}
        assert reply(max_tokens=20)["content"] == "Hello from "
        thought = reply(max_tokens=20, stop=[], reasoning_effort="low")
        assert thought["content"] == "Hello from Weir." and thought["reasoning_content"]
        assert server.post(CHAT, asking("Hi")).json()["model"] == 'my "model"'


def test_a_port_in_use(weir, limited_server, scripted_model):
    done = weir("serve", scripted_model, "--port", limited_server.port, status=1)
    assert "Address already in use; choose another --port" in done.stderr


def test_paths_and_methods(limited_server):
    assert limited_server.post(CHAT + "?beta=true", asking("Hi")).status == 200
    assert limited_server.request("HEAD", "/health").status == 200
    status, message = refusal(limited_server.get("/v1/embeddings"))
    offered = re.findall(r"/v1[/\w]+", message.partition(";")[2])
    assert status == 404 and CHAT in offered
    assert {limited_server.get(path).status for path in offered} == {200, 405}
    assert refusal(limited_server.get("/%ff%0a"))[0] == 404
    assert refusal(limited_server.get(CHAT)) == (405, f"{CHAT} takes POST, not GET")
    assert limited_server.post("/health", {}).headers["Allow"] == "GET, HEAD"


BODIES = {
    "empty": (b"", 400, "empty"),
    "cut short": (b'{"messages": [', 400, "not valid JSON"),
    "an array": (b"[]", 400, "must be a JSON object"),
    "null": (b"null", 400, "must be a JSON object"),
    "Latin-1": (b'{"a": "\xe9"}', 400, "not UTF-8"),
    "deep": (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", 400, "deeper than the limit of 128"),
    "many values": (b"[" + b"{}," * 50000 + b"{}]", 413, "once parsed"),
    "many values, after a comment": (b'[/*"*/' + b"{}," * 50000 + b"{}]", 413, "once parsed"),
    "large": (b" " * (8 * MIB), 413, "over the limit of 1"),
}


@pytest.mark.parametrize("name", BODIES)
def test_bad_bodies(limited_server, name):
    body, status, message = BODIES[name]
    for sent in (body, iter([body])):  # with a length, and in chunks
        response = limited_server.post(CHAT, sent)
        assert response.status == status and message in refusal(response)[1]


def test_values_within_a_calls_arguments_count(limited_server):
    call = {"function": {"name": "f", "arguments": json.dumps({"a": [{}] * 50000})}}
    body = {"messages": [{"role": "assistant", "tool_calls": [call]}]}
    assert limited_server.post(CHAT, body).status == 413


def test_a_declared_length_is_refused_before_the_body(limited_server):
    assert limited_server.post(CHAT, b"", {"Content-Length": str(1 << 40)}).status == 413


def test_the_queue_and_the_connections_are_bounded(serving, scripted_model):
    def connect():
        return stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE))

    def is_answered():
        with contextlib.suppress(ConnectionError):
            client = connect()
            client.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return client.recv(12) == b"HTTP/1.1 200"

    with serving(scripted_model, "--memory", "500M") as server:
        with contextlib.ExitStack() as stack:
            for _ in range(48):
                connect().sendall(f"POST {CHAT} HTTP/1.0\r\nContent-Length: 9\r\n\r\n".encode())
            wait_until(lambda: server.metrics()["weir_requests_in_flight"] == 48)
            response = server.post(CHAT, asking("Hi"))
            assert (response.status, response.headers["Retry-After"]) == (429, "1")
            assert 1 <= sum(bool(is_answered()) for _ in range(30)) <= 64 - 48
        with contextlib.ExitStack() as stack:
            wait_until(is_answered)
        wait_until(lambda: server.log().count(" 499 ") == 48)
        server.wait_until_idle()
        assert server.post(CHAT, asking("Hi")).status == 200


def test_a_reply_too_large_to_hold_is_an_error(limited_server):
    body = {"prompt": [1] * 9000, "n": 8, "echo": True, "logprobs": 20, "max_tokens": 0}
    status, message = refusal(limited_server.post(COMPLETIONS, body))
    assert status == 503 and "ask for less" in message
    limited_server.wait_until_idle()
    assert limited_server.metrics()["weir_request_memory_bytes"] == 0


def test_the_log_and_the_metrics_count_each_request(serving, scripted_model):
    with serving(scripted_model) as server:
        usage = server.post(CHAT, asking("A secret")).json()["usage"]
        server.get("/a%0Ab%1B")
        server.get("/engine")
        server.wait_until_idle()
        metrics = wait_until(lambda: "404" in str([*(now := server.metrics())]) and now)
    assert metrics["weir_prompt_tokens_total"] == usage["prompt_tokens"]
    assert metrics["weir_generated_tokens_total"] == usage["completion_tokens"]
    assert metrics['weir_responses_total{status="404"}'] == 1
    assert metrics['weir_first_token_seconds_bucket{le="+Inf"}'] == 1
    lines = sorted(line[21:] for line in server.log().splitlines()[1:] if "/metrics" not in line)
    assert len(lines) == 2 and "secret" not in server.log()
    assert lines[0].startswith(r"GET /a\x0ab\x1b 404 ")
    counts = f"prompt={usage['prompt_tokens']} cached=0 reply=10"
    assert re.fullmatch(rf"POST {CHAT} 200 [\d.]+s id=\w+ {counts} first=[\d.]+s", lines[1])


def test_sigterm_lets_replies_finish_and_refuses_new_ones(serving, scripted_model):
    with serving(scripted_model, "--parallel", 1, "--context", 4000000) as server:
        with server.send(CHAT, asking("[endless]")):
            wait_until(lambda: server.metrics()["weir_jobs_running"] == 1)
            waiting = server.send(CHAT, asking("[plain]"))
            wait_until(lambda: server.metrics()["weir_jobs_waiting"] == 1)
            server.process.terminate()
            wait_until(lambda: server.get("/health").status == 503)
            assert refusal(server.post(CHAT, asking("Hi"))) == (503, "the server is stopping")
        reply = read_response(waiting).json()
        assert reply["choices"][0]["message"]["content"] == "No reasoning here."
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_ends_replies_with_an_error(serving, scripted_model):
    flags = ("--parallel", 1, "--context", 4000000, "--keep-alive", 0.01)
    with serving(scripted_model, *flags) as server:
        whole = server.send(CHAT, asking("[endless]"))
        whole.recv(1, socket.MSG_PEEK)
        with server.send(CHAT, asking("Hi", stream=True)) as streamed:
            read_until(streamed, b"keep-alive\n")
            server.process.terminate()
            wait_until(lambda: server.get("/health").status == 503)
            server.process.terminate()
            read_until(streamed, b'data: {"error":{"message":"the server stopped before')
        with pytest.raises(http.client.IncompleteRead):  # its status was 200 already
            read_response(whole)
        assert server.process.wait(PATIENCE) == 0
