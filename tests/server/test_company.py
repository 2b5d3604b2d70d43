"""Requests that share the engine: with each other, and with clients that leave or stall."""

import contextlib
import json
import socket
import threading

import pytest
from model_files import MODELS
from server.running import CHAT, COMPLETIONS, asking, read_response, read_until, wait_until

TRAINED = MODELS.parent / "trained"
PROSE = json.loads((TRAINED / "prompts.json").read_text())["prose"]
SEEDED = asking(" ".join(PROSE[:3]), seed=11, temperature=1, max_tokens=24, ignore_eos=True)
SEEDED |= {"logprobs": True, "top_logprobs": 5}


def test_a_seeded_reply_is_the_same_alone_in_company_and_from_a_prefix(serving):
    with serving(TRAINED) as server:
        alone, again = (server.post(CHAT, SEEDED).json() for _ in range(2))
        other_seed = server.post(CHAT, SEEDED | {"seed": 12}).json()
    with serving(TRAINED) as server:
        endless = {"max_tokens": -1, "ignore_eos": True, "stream": True, "temperature": 1}
        others = [server.send(COMPLETIONS, {"prompt": text, **endless}) for text in PROSE[:7]]
        for client in others:
            read_until(client, b"data: ")
        in_company = server.post(CHAT, SEEDED).json()
        assert server.metrics()["weir_jobs_running"] == 7
        for client in others:
            client.close()

    assert len(alone["choices"][0]["logprobs"]["content"]) == 24
    assert alone["choices"] == again["choices"] == in_company["choices"] != other_seed["choices"]
    cached = [r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in (alone, again)]
    assert cached[0] == 0 and cached[1] > alone["usage"]["prompt_tokens"] / 2


def test_a_disconnect_stops_the_prefill_and_a_retry_resumes_it(serving):
    body = {"prompt": [3 + i * i % 499 for i in range(32000)], "max_tokens": 1}
    with serving(TRAINED, "--chunk", 256, "--context", 32768) as server:
        with server.send(COMPLETIONS, body):
            wait_until(lambda: server.metrics()["weir_prompt_tokens_total"] >= 512)
        server.wait_until_idle()
        done = server.metrics()["weir_prompt_tokens_total"]
        assert done < 32000
        with server.send(COMPLETIONS, body):
            assert wait_until(lambda: server.metrics()["weir_cached_tokens_total"]) >= done - 256


@pytest.fixture(scope="module")
def one_slot(serving, scripted_model):
    flags = ("--parallel", 1, "--keep-alive", 0.02, "--context", 4000000, "--memory", "500M")
    with serving(scripted_model, *flags) as server:
        yield server


def drain(client):
    with contextlib.suppress(ConnectionResetError):
        while client.recv(1 << 20):
            pass


@pytest.mark.parametrize("stream", [False, True])
def test_keep_alives_hold_a_client_until_a_disconnect_frees_the_slot(one_slot, stream):
    before = one_slot.metrics().get('weir_responses_total{status="499"}', 0)
    with one_slot.send(CHAT, asking("[endless]", stream=stream)) as hog:
        # Unread, its stream would soon lose the slot on a fast machine.
        (reader := threading.Thread(target=drain, args=[hog], daemon=True)).start()
        wait_until(lambda: one_slot.metrics()["weir_jobs_running"] == 1)
        with one_slot.send(CHAT, asking("Hi", stream=stream)) as impatient:
            read_until(impatient, b": keep-alive\n\n" if stream else b"\r\n\r\n1\r\n\n\r\n")
        waiting = one_slot.send(CHAT, asking("[plain]", stream=stream))
        waiting.recv(1, socket.MSG_PEEK)
        hog.shutdown(socket.SHUT_RDWR)
        reader.join()
        hog.close()
        response = read_response(waiting)
    if stream:
        deltas = [event["choices"][0]["delta"] for event in response.events()[:-1]]
        assert "".join(delta.get("content", "") for delta in deltas) == "No reasoning here."
    else:
        assert response.text.startswith("\n")
        assert response.json()["choices"][0]["message"]["content"] == "No reasoning here."
    one_slot.wait_until_idle()
    assert one_slot.metrics()['weir_responses_total{status="499"}'] == before + 2


def test_a_reader_that_stalls_loses_its_slot_and_holds_up_nobody(one_slot):
    body = asking("[endless]", stream=True, logprobs=True, top_logprobs=20)
    stalled = one_slot.send(CHAT, body, receive_buffer=4096)
    stalled.recv(1, socket.MSG_PEEK)
    other = one_slot.post(CHAT, asking("[plain]"))
    assert other.json()["choices"][0]["message"]["content"] == "No reasoning here."
    assert "read it as it arrives" in read_response(stalled).events()[-1]["error"]["message"]
