"""Real servers on ports of their own."""

import contextlib

import pytest
from server import scripted
from server.running import Server
from server.sdk_servers import occupy, small_server, waiting_server  # noqa: F401


@pytest.fixture(scope="session")
def serving(build, tmp_path_factory):
    """`with serving(model, *flags, env={}) as server`. It must stop cleanly at the end."""

    @contextlib.contextmanager
    def start(model, *flags, env=None):
        server = Server(build / "weir", model, flags, env or {}, tmp_path_factory.mktemp("server"))
        try:
            yield server
            assert server.stop() == 0, server.log()
        finally:
            server.process.kill()
            server.process.communicate()

    return start


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("models") / "scripted")


@pytest.fixture(scope="session")
def limited_server(serving, scripted_model):
    """With the least limits there are: bodies of 1 MiB, 48 requests and 64 connections."""
    with serving(scripted_model, "--memory", "500M", "--context", 100000) as server:
        yield server
