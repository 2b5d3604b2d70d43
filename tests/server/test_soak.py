"""Mixed requests from twelve clients, some of them unkind. WEIR_TEST_SOAK is how many."""

import json
import os
import random
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from server import scripted
from server.running import CHAT, COMPLETIONS, asking, read_response, wait_until

COUNT = int(os.environ.get("WEIR_TEST_SOAK", 240))
CEILING_MIB = 96
ROUNDS = 4
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]
ODD_VALUES = [None, True, -1, 0, 2**70, 0.5, "", "\0", "\ud83d", [], [None], [[]], {}, {"a": {}}]
PATHS = [CHAT, COMPLETIONS, "/v1/messages", "/v1/messages/count_tokens", "/v1/responses"]


def filler(rng):
    return "".join(rng.choices("abc é\n", k=rng.randrange(600)))


def for_any_api(rng, script, **settings):
    """A path, and a body for it."""
    path, text = rng.choice(PATHS), f"{filler(rng)}[{script}]"
    bodies = {
        COMPLETIONS: {"prompt": text, "max_tokens": 300},
        "/v1/responses": {"model": "any", "input": text, "max_output_tokens": 300},
    }
    return path, bodies.get(path, asking(text, max_tokens=300)) | settings


def whole(server, rng):
    reply = server.post(CHAT, asking(filler(rng), n=rng.randint(1, 3), logprobs=True)).json()
    assert {choice["message"]["content"] for choice in reply["choices"]} == {"Hello from Weir."}


def streamed_call(server, rng):
    events = server.post(CHAT, asking(filler(rng) + "[weather]", tools=TOOLS, stream=True)).events()
    assert (events[-2]["choices"][0]["finish_reason"], events[-1]) == ("tool_calls", "[DONE]")


def constrained(server, rng):
    body = asking(filler(rng) + "[json]", response_format={"type": "json_object"})
    content = server.post(CHAT, body).json()["choices"][0]["message"]["content"]
    assert json.loads(content) == {"city": "Paris", "days": 3}


def scored(server, rng):
    prompts = [rng.choices(range(256), k=rng.randint(1, 100)) for _ in range(3)]
    body = {"prompt": prompts, "echo": True, "logprobs": 2, "max_tokens": 0}
    choices = server.post(COMPLETIONS, body).json()["choices"]
    assert [len(choice["logprobs"]["tokens"]) for choice in choices] == list(map(len, prompts))


def disconnecting(server, rng):
    stream = rng.random() < 0.5
    with server.send(*for_any_api(rng, "endless", stream=stream)) as client:
        if rng.random() < 0.5:
            client.recv(rng.randint(1, 999))
        else:
            time.sleep(rng.random() / 50)


def reading_slowly(server, rng):
    client = server.send(*for_any_api(rng, "endless", stream=True), receive_buffer=4096)
    time.sleep(rng.random() / 5)
    assert read_response(client).status == 200


def cut_off(server, rng):
    request = f"POST {CHAT} HTTP/1.1\r\nContent-Length: 900\r\n\r\n{' ' * 99}".encode()
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(request[: rng.randrange(len(request))])


def malformed(server, rng):
    path, body = for_any_api(rng, "plain")
    text = json.dumps(body).encode()
    assert server.post(path, text[: rng.randrange(len(text))]).status == 400


def mistyped(server, rng):
    def places(value):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    extras = {"tools": TOOLS, "tool_choice": "auto", "stop": ["x"], "logit_bias": {"1": 1}, "n": 1}
    path, body = for_any_api(rng, "plain", stream=False, seed=1)
    body |= json.loads(json.dumps(extras)) if path == CHAT else {}
    holder, key = rng.choice(list(places(body)))
    holder[key] = rng.choice(ODD_VALUES)
    assert server.post(path, body).status in (200, 400)


def oversized(server, rng):
    body = rng.choice([b" " * 1100000, iter([b" " * 110000] * 10), b"[" + b"[]," * 9000 + b"0]"])
    assert server.post(rng.choice(PATHS), body).status == 413


def watching(server, rng):
    assert server.get(rng.choice(["/", "/health", "/metrics", "/engine"])).status == 200


KINDS = [whole, streamed_call, constrained, scored, disconnecting, disconnecting, reading_slowly]
KINDS += [cut_off, malformed, mistyped, oversized, watching]


def memory_mib(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


@pytest.fixture
def sanitized(build):
    """The sanitizers' own memory is outside the ceiling."""
    return re.search("WEIR_SANITIZE.*=ON", (build / "CMakeCache.txt").read_text())


def test_soak(serving, scripted_model, sanitized):
    ceiling = "500M" if sanitized else f"{CEILING_MIB}M"
    flags = ("--memory", ceiling, "--context", 2048, "--parallel", 4, "--threads", 2)
    resident = []
    with serving(scripted_model, *flags) as server, ThreadPoolExecutor(12) as pool:
        for first in range(ROUNDS):
            numbers = range(first, COUNT, ROUNDS)
            kinds = [KINDS[number // ROUNDS % len(KINDS)] for number in numbers]
            list(pool.map(lambda kind, n: kind(server, random.Random(n)), kinds, numbers))
            server.wait_until_idle()
            resident.append(memory_mib(server, "VmRSS"))
        held = ["weir_jobs_running", "weir_jobs_waiting", "weir_request_memory_bytes"]
        wait_until(lambda: not any(map(server.metrics().get, held)))
        whole(server, random.Random(0))
        peak = memory_mib(server, "VmHWM")
    print(f"MiB resident after each round: {[round(r, 1) for r in resident]}; peak {peak:.1f}")
    if not sanitized:
        assert peak <= CEILING_MIB
        assert resident[-1] <= resident[1] + 4


def test_the_largest_bodies_at_once_stay_under_the_least_ceiling(
    serving, scripted_model, weir, sanitized
):
    if sanitized:
        pytest.skip("the sanitizers' own memory is outside the ceiling")
    flags = ("--context", 2048, "--threads", 1, "--no-cache", "--port", 0)
    refusal = weir("serve", scripted_model, *flags, "--memory", "1M", status=1).stderr
    least = int(re.search(r"--memory (\d+)M", refusal)[1])
    heavy = [
        asking("x" * 1000000),
        asking("Hi", padding=[{}] * 1750),
        asking("Hi", padding={str(key): 0 for key in range(6000)}),
        asking([{"type": "text", "text": ""}] * 1200),
        asking("Hi", padding="x" * 1000000),
    ]
    bodies = [json.dumps(body).encode() for body in heavy]
    with serving(scripted_model, *flags, "--memory", f"{least}M") as server:
        with ThreadPoolExecutor(40) as pool:
            statuses = set(pool.map(lambda body: server.post(CHAT, body).status, bodies * 8))
        assert statuses <= {200, 400, 413, 503}
        server.wait_until_idle()
        for body in bodies[1:]:
            assert server.post(CHAT, body).status == 200
            server.wait_until_idle()
        peak = memory_mib(server, "VmHWM")
    print(f"peak {peak:.1f} MiB of {least}")
    assert peak <= least


def test_the_memory_that_a_refusal_asks_for_is_enough(weir, serving, tmp_path, sanitized):
    """Past 512M, the server's share grows with the ceiling."""
    if sanitized:
        pytest.skip("the sanitizers' own memory differs between runs")
    model, flags = scripted.write(tmp_path / "model", 1 << 24), ("--context", 1 << 24)
    done = weir("serve", model, *flags, "--port", 0, "--threads", 1, "--memory", "1M", status=1)
    least = int(re.search(r"--memory (\d+)M", done.stderr)[1])
    assert least > 1024
    with serving(model, *flags, "--memory", f"{least}M") as server:
        assert server.post(CHAT, asking("Hi")).status == 200
    weir("serve", model, *flags, "--port", 0, "--memory", f"{least - 16}M", status=1)
