"""The servers that the tests of the Messages and Responses APIs share. conftest.py exports them."""

import contextlib
import http.client
import json

import pytest
from server import scripted
from server.running import PATIENCE


@pytest.fixture(scope="session")
def small_server(serving, tmp_path_factory):
    grouped = scripted.call("sky__get_weather", {"city": "Paris"})
    again = [*scripted.call("get_weather", {"city": "Paris"}), "\n"]  # calls without end
    model = scripted.write(tmp_path_factory.mktemp("model"), grouped=grouped, again=again)
    with serving(model, "--context", 4096) as server:
        yield server


@pytest.fixture(scope="session")
def waiting_server(serving, tmp_path_factory):
    """Has a key and one slot, and is quick to send keep-alives."""
    context = 1 << 20
    model = scripted.write(tmp_path_factory.mktemp("model"), context)
    flags = ["--context", context, "--parallel", 1, "--keep-alive", 0.02, "--api-key", "secret"]
    with serving(model, *flags) as server:
        yield server


@pytest.fixture
def occupy(waiting_server):
    """`with occupy() as release` holds the slot with an endless reply."""

    @contextlib.contextmanager
    def hold():
        body = json.dumps({"input": "[endless]"})
        connection = http.client.HTTPConnection("127.0.0.1", waiting_server.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request("POST", "/v1/responses", body, {"x-api-key": "secret"})
            assert connection.sock.recv(1)  # a keep-alive, which comes once it has been accepted
            yield connection.close

    return hold
