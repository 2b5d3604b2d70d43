"""A `weir serve` process, and plain HTTP to it."""

import http.client
import json
import os
import socket
import subprocess
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

PATIENCE = 120  # seconds; only a failing test waits so long
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def events(self):
        """The data of each server-sent event, parsed unless it is [DONE]."""
        data = [line[6:] for line in self.text.split("\n") if line.startswith("data: ")]
        return [item if item == "[DONE]" else json.loads(item) for item in data]


def asking(text, **settings):
    """The body of a chat completion."""
    return {"model": "any", "messages": [{"role": "user", "content": text}], **settings}


def read_until(client, wanted):
    data = b""
    while wanted not in data:
        piece = client.recv(65536)
        assert piece, data[-500:]
        data += piece
    return data


def read_response(client):
    with client, http.client.HTTPResponse(client) as response:
        response.begin()
        return Response(response.status, response.headers, response.read().decode())


def encode(body):
    return json.dumps(body).encode() if isinstance(body, dict) else body


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, program, model, flags, env, folder):
        self.log_path = folder / "log"
        inherited = {name: value for name, value in os.environ.items() if name != "WEIR_API_KEY"}
        command = [program, "serve", model, "--port", 0, "--threads", 1, "--no-cache", *flags]
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=subprocess.PIPE, stderr=log, env=inherited | env
            )
        self.url = self.process.stdout.readline().decode().strip()  # http://127.0.0.1:PORT
        assert self.url, self.log()
        self.port = urlsplit(self.url).port

    def log(self):
        return self.log_path.read_text()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def request(self, method, path, body=None, headers=None):
        """`body` is a dict, bytes, or an iterator of bytes to send in chunks."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, encode(body), headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def send(self, path, body, receive_buffer=None):
        """Posts, and returns the socket with nothing read from it."""
        data = encode(body)
        client = socket.socket()
        client.settimeout(PATIENCE)
        if receive_buffer:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        client.connect(("127.0.0.1", self.port))
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        client.sendall(head.encode() + data)
        return client

    def metrics(self):
        lines = self.get("/metrics").text.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def wait_until_idle(self):
        wait_until(lambda: self.metrics()["weir_requests_in_flight"] == 0)
