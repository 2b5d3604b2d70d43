"""Each test gets a mock hub and an empty cache, and cannot reach the user's own."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hub.mock_hub import MockHub

MODELS = Path(__file__).resolve().parent.parent / "fixtures" / "models"


@pytest.fixture(autouse=True)
def hub(request, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")):
            monkeypatch.delenv(name)
    server = MockHub()
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    if not request.node.get_closest_marker("real_models"):
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def files(hub):
    """The files of acme/model, which can be downloaded but not run."""
    content = {"config.json": b"{}", "model.safetensors": random.Random(1).randbytes(300_000)}
    hub.publish("acme/model", content)
    return content


@pytest.fixture
def pull(weir):
    """Pulls a model, and returns its path."""
    return lambda *arguments, **options: Path(weir("pull", *arguments, **options).stdout.strip())


@pytest.fixture
def fails(weir):
    """Runs a command that must fail, and returns its error, which is one or two lines."""

    def run(*arguments, **options):
        done = weir(*arguments, status=1, **options)
        error = done.stderr[done.stderr.index("weir: ") :]
        assert done.stdout == "" and error.count("\n") <= 2
        return error

    return run


@pytest.fixture
def model_files():
    """The files of a fixture model's folder, by name."""
    return lambda folder: {
        path.name: path.read_bytes() for path in (MODELS / folder).iterdir() if path.is_file()
    }


@pytest.fixture
def reference():
    """Evaluates an expression with huggingface_hub as `hf`.

    It runs in a process of its own, since that library reads the environment only on import.
    """

    def run(expression):
        script = f"import json, huggingface_hub as hf; print(json.dumps({expression}))"
        environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
