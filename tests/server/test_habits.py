"""Requests as people's tools really send them."""

import codecs
import json
import socket

import pytest
from server.running import CHAT, PATIENCE, asking, read_response, read_until

BODY = asking("[plain] Café \N{GRINNING FACE}\n'<a>'")
TEXT = json.dumps(BODY, ensure_ascii=False, indent=4)


def answer(response):
    assert response.status == 200, response.text
    reply = response.json()
    return reply["choices"], reply["usage"]["prompt_tokens"]


@pytest.fixture(scope="module")
def expected(limited_server):
    return answer(limited_server.post(CHAT, BODY))


def begin(server, version, *headers):
    client = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    client.sendall(
        "\r\n".join([f"POST {CHAT} HTTP/{version}", "Host: localhost", *headers, "", ""]).encode()
    )
    return client


SENT = {
    "curl's default type": (TEXT.encode(), {"Content-Type": "application/x-www-form-urlencoded"}),
    "a byte-order mark": (TEXT.encode("utf-8-sig"), {}),
    "Windows line ends": (f"{TEXT}\n\n".replace("\n", "\r\n").encode(), {}),
    "PowerShell's escapes": (TEXT.replace("'", r"\u0027").replace("<", r"\u003c").encode(), {}),
    "a byte in each chunk": (tuple(bytes([byte]) for byte in TEXT.encode("utf-8-sig")), {}),
}


@pytest.mark.parametrize("name", SENT)
def test_the_same_body(limited_server, expected, name):
    assert answer(limited_server.post(CHAT, *SENT[name])) == expected


@pytest.mark.parametrize(
    "body", [codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"), TEXT.encode("latin-1", "replace")]
)
def test_powershells_encodings_get_the_remedy(limited_server, body):
    response = limited_server.post(CHAT, body)
    assert response.status == 400 and "charset=utf-8" in response.json()["error"]["message"]


@pytest.mark.parametrize("path", [f"{CHAT}/", f"/{CHAT}", "/v1//chat/completions/?a=b"])
def test_spare_slashes(limited_server, expected, path):
    assert answer(limited_server.post(path, BODY)) == expected


def test_slashes_around_models(limited_server):
    assert limited_server.get("/v1/models/").json()["object"] == "list"
    assert limited_server.get("/v1//models/scripted").json()["id"] == "scripted"
    for path in ("/v1/modelsscripted", "/health/x", "/healthy"):
        assert limited_server.get(path).status == 404


def test_whole_numbers_may_have_a_point(limited_server):
    def sampled(kind, seed):
        numbers = {"seed": seed, "max_tokens": 8, "top_k": 200, "n": 1, "temperature": 100}
        body = BODY | {key: kind(value) for key, value in numbers.items()}
        return answer(limited_server.post(CHAT, body))

    assert sampled(float, -7) == sampled(int, -7) != sampled(float, 7) == sampled(int, 7)


def test_expect_continue(limited_server, expected):
    data = TEXT.encode()
    client = begin(limited_server, "1.1", "Expect: 100-continue", f"Content-Length: {len(data)}")
    assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100 ")
    client.sendall(data)
    assert answer(read_response(client)) == expected
    with begin(limited_server, "1.1", "Expect: 100-continue", "Content-Length: 99999999") as client:
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 413 ")


def test_a_stream_over_http_1_0_ends_with_its_connection(limited_server):
    """nginx speaks that version to the servers behind it, unless it is told otherwise."""
    data = json.dumps(BODY | {"stream": True}).encode()
    client = begin(limited_server, "1.0", f"Content-Length: {len(data)}")
    client.sendall(data)
    response = read_response(client)
    *chunks, last = response.events()
    assert "Transfer-Encoding" not in response.headers and last == "[DONE]"
    assert (
        "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == "No reasoning here."
    )


@pytest.mark.parametrize("header", ["Transfer-Encoding: gzip, chunked", "Content-Encoding: gzip"])
def test_a_compressed_body_is_refused_at_once(limited_server, header):
    response = read_response(begin(limited_server, "1.1", header))
    assert response.status in (400, 501)  # the second is libmicrohttpd's own, in later versions
    assert header.split(":")[0] in response.text


def test_a_key_from_a_file_with_windows_line_ends(weir, scripted_model):
    done = weir("serve", scripted_model, "--port", 0, "--api-key", "sesame\r", status=2)
    assert "carriage return" in done.stderr
