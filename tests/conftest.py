"""What every Python test shares: the built program, and the reasons to skip."""

import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from served_models import TRAINED, is_served

ROOT = Path(__file__).resolve().parent.parent

# `auto` would take a card. scripts/test-device.sh is what tests one.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("WEIR_TEST_DEVICE", None)

# A background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_cache_folder(monkeypatch, tmp_path_factory):
    """Keeps what Weir remembers between runs apart for each test, but shares the downloads."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(usual / "huggingface")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / uuid.uuid4().hex))


@pytest.fixture(scope="session")
def build():
    """The build folder under test."""
    return Path(os.environ.get("WEIR_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def weir(build):
    """Runs the program, asserts its exit status, and returns the finished process."""

    def run(*arguments, status=0, stdin="", env=None, text=True, timeout=600):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        done = subprocess.run(
            [build / "weir", *map(str, arguments)],
            input=data,
            capture_output=True,
            env={**os.environ, **(env or {})},
            timeout=timeout,
        )
        done.stderr = done.stderr.decode(errors="replace")
        assert done.returncode in (status if isinstance(status, tuple) else [status]), done.stderr
        if text:
            done.stdout = done.stdout.decode()
        return done

    return run


@pytest.fixture(scope="session")
def weir_json(weir):
    """Runs the program with --json, and returns the object that it prints."""
    return lambda *arguments, **how: json.loads(weir(*arguments, "--json", **how).stdout)


@pytest.fixture(scope="session")
def measured(build):
    """Runs the program, and returns its JSON result and its peak resident bytes."""
    if "WEIR_SANITIZE:BOOL=ON" in (build / "CMakeCache.txt").read_text():
        pytest.skip("the sanitizers' own memory is outside the ceiling")

    def run(*arguments):
        done = subprocess.run(
            ["time", "-f", "%M", build / "weir", *map(str, arguments), "--json"],
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), int(done.stderr.split()[-1]) << 10

    return run


@pytest.fixture(scope="session")
def reference_data():
    """The folder of other people's vocabularies and templates, which the project does not ship."""
    folder = os.environ.get("WEIR_TEST_DATA")
    if not folder:
        pytest.skip("WEIR_TEST_DATA does not name a folder of reference data")
    return Path(folder)


def pytest_runtest_setup(item):
    if not (marker := item.get_closest_marker("real_models")):
        return
    if os.environ.get("WEIR_TEST_REAL_MODELS") != "1":
        pytest.skip("downloads trained models; set WEIR_TEST_REAL_MODELS=1")
    in_parameters = [name for name in TRAINED if name.split("/")[1].lower() in item.name.lower()]
    assert marker.args or in_parameters, "the marker must name the model"
    for name in marker.args or in_parameters:
        if not is_served(name):
            pytest.skip(f"the hub does not serve {name}")


def pytest_unconfigure(config):
    """Ends the output with one line of totals."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        passed, failed, errors, skipped = (
            len(reporter.stats.get(kind, ())) for kind in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
