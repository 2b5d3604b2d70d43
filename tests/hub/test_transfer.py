"""Downloads over a network that fails, from a hub that refuses or lies."""

import fcntl
import json
import os
import pty
import socket
import subprocess
import threading
import time

import pytest
from hub.mock_hub import Fault, blob_name

WEIGHTS = "model.safetensors"


@pytest.fixture
def partial(cache, files):
    """Where the weights of acme/model are kept on their way."""
    blobs = cache / "models--acme--model" / "blobs"
    blobs.mkdir(parents=True)
    return blobs / (blob_name(WEIGHTS, files[WEIGHTS]) + ".incomplete")


@pytest.fixture
def start_pull(build):
    processes = []

    def start(stderr=subprocess.PIPE):
        command = [build / "weir", "pull", "acme/model"]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_report(hub, weir, cache, files):
    commit = hub.refs["acme/model"]["main"]
    size = sum(map(len, files.values()))
    done = weir("pull", "acme/model", "--json")
    assert json.loads(done.stdout) == {
        "name": "acme/model",
        "path": str(cache / "models--acme--model" / "snapshots" / commit),
        "commit": commit,
        "bytes": size,
        "downloaded_bytes": size,
    }
    assert done.stderr.splitlines() == [
        "downloading config.json (2 bytes)",
        "downloading model.safetensors (293.0 KiB)",
    ]
    again = weir("pull", "acme/model", "--json")
    assert json.loads(again.stdout)["downloaded_bytes"] == 0 and again.stderr == ""


def test_bar_on_a_terminal(hub, files, start_pull):
    screen, terminal = pty.openpty()
    hub.faults[WEIGHTS] = [Fault(pause_after=1000)]
    assert start_pull(stderr=terminal).wait() == 0
    os.close(terminal)
    drawn = os.read(screen, 4096).decode()
    os.close(screen)
    assert "\rmodel.safetensors [" in drawn and "/293.0 KiB " in drawn and "/s" in drawn
    assert "downloading" not in drawn and drawn.endswith("\r\033[K")


@pytest.mark.parametrize("honours_range", [True, False])
def test_cut_connection_resumes(hub, pull, files, honours_range):
    hub.honours_range = honours_range
    hub.faults[WEIGHTS] = [Fault(cut_after=100_000)]
    assert (pull("acme/model") / WEIGHTS).read_bytes() == files[WEIGHTS]
    assert hub.ranges(WEIGHTS) == [None, "bytes=100000-"]


def test_killed_download_resumes(hub, pull, files, partial, start_pull):
    hold = threading.Event()
    hub.faults[WEIGHTS] = [Fault(cut_after=100_000, hold=hold)]
    process = start_pull()
    wait_until(lambda: partial.exists() and partial.stat().st_size == 100_000)
    process.kill()
    process.wait()
    hold.set()
    assert (pull("acme/model") / WEIGHTS).read_bytes() == files[WEIGHTS]
    assert hub.ranges(WEIGHTS) == [None, "bytes=100000-"]
    assert not partial.exists()


@pytest.mark.parametrize(
    ("left", "ranges"),
    [
        (lambda data: data, []),
        (lambda data: b"damaged", ["bytes=7-", None]),
        (lambda data: data + b"more", [None]),
    ],
    ids=["whole", "damaged", "too long"],
)
def test_unusual_partial_file(hub, pull, files, partial, left, ranges):
    partial.write_bytes(left(files[WEIGHTS]))
    assert (pull("acme/model") / WEIGHTS).read_bytes() == files[WEIGHTS]
    assert hub.ranges(WEIGHTS) == ranges


def test_stall_times_out(hub, weir, files):
    hold = threading.Event()
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, hold=hold)]
    done = weir("pull", "acme/model", env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"}, timeout=10)
    hold.set()
    assert "stalled for 1 s" in done.stderr


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_wrong_content_is_discarded(hub, fails, cache, files, name):
    hub.faults[name] = [Fault(body=files[name][:-1] + b"?")]
    assert f"{name}: the download does not match its hash" in fails("pull", "acme/model")
    assert not list(cache.glob(f"*/blobs/{blob_name(name, files[name])}*"))
    assert not list(cache.glob("*/refs/*"))


def test_surplus_content_is_refused(hub, fails, files):
    hub.faults[WEIGHTS] = [Fault(body=files[WEIGHTS] * 2)]
    assert "sent more than" in fails("pull", "acme/model")


def test_wrong_range_is_refused(hub, fails, files, partial):
    partial.write_bytes(files[WEIGHTS][:10])
    hub.faults[WEIGHTS] = [Fault(headers={"Content-Range": "bytes 20-299999/300000"})]
    assert "wrong part" in fails("pull", "acme/model")


def test_passing_failures_are_retried(hub, pull, files):
    hub.faults = {
        "revision": [Fault(429), Fault(502)],
        "tree": [Fault(cut_after=10)],
        WEIGHTS: [Fault(500), Fault(503)],
    }
    assert (pull("acme/model") / WEIGHTS).read_bytes() == files[WEIGHTS]
    assert not any(hub.faults.values())


def test_rate_limit_is_waited_out(hub, pull, files):
    hub.faults["revision"] = [Fault(429, {"RateLimit": '"api";r=0;t=1'})]
    started = time.monotonic()
    pull("acme/model")
    assert time.monotonic() - started >= 1


def test_retries_are_bounded(hub, fails, files):
    hub.faults[WEIGHTS] = [Fault(503)] * 100
    assert "failed 7 times (HTTP 503)" in fails("pull", "acme/model")
    assert len(hub.ranges(WEIGHTS)) == 7


def test_progress_earns_more_retries(hub, pull):
    weights = bytes(10 << 20)
    hub.publish("acme/model", {"config.json": b"{}", WEIGHTS: weights})
    hub.faults[WEIGHTS] = [Fault(cut_after=1 << 20, headers={"Retry-After": 0})] * 9
    assert (pull("acme/model") / WEIGHTS).read_bytes() == weights


def test_waits_for_the_process_that_has_the_lock(hub, cache, files, partial, start_pull):
    path = cache / ".locks" / "models--acme--model" / (partial.stem + ".lock")
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start_pull()
        assert any(b"waiting for another process" in line for line in process.stderr)
        partial.with_suffix("").write_bytes(files[WEIGHTS])
    assert process.wait() == 0
    assert hub.fetched() == ["config.json"]


def test_simultaneous_pulls_fetch_once(hub, files, start_pull):
    hub.faults[WEIGHTS] = [Fault(pause_after=1000)]
    processes = [start_pull() for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert hub.ranges(WEIGHTS) == [None]


def test_disk_is_checked_first(hub, fails, files):
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "0" * 64, "size": 80 << 40}}
    assert "needs 160.0 TiB, but only" in fails("pull", "acme/model")
    assert hub.fetched() == []


def test_unwritable_cache(fails, files, tmp_path):
    (tmp_path / "home").write_text("a file")
    assert f"cannot write {tmp_path}/home" in fails("pull", "acme/model")


def test_token_stays_with_the_hub(hub, pull, files):
    hub.token = "hf_secret"
    hub.renamed["acme/old"] = "acme/model"
    hub.next_page_url = hub.storage_url
    hub.publish("acme/model", files | {f"extra{i}.txt": b"" for i in range(5)})
    pull("acme/old", env={"HF_TOKEN": hub.token})
    assert {(seen.subject, seen.on_storage, seen.authorization) for seen in hub.requests} == {
        ("revision", False, "Bearer hf_secret"),
        ("tree", False, "Bearer hf_secret"),
        ("tree", True, None),
        ("config.json", False, "Bearer hf_secret"),
        (WEIGHTS, True, None),
    }


def test_tokens(hub, pull, fails, files, tmp_path):
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in fails("pull", "acme/model")
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("hf_secret\n")
    pull("acme/model")
    refused = fails("pull", "acme/model", env={"HF_TOKEN": "hf_other"})
    assert "check that your token" in refused and "hf_other" not in refused
    assert "not an access token" in fails("pull", "acme/model", env={"HF_TOKEN": "a\r\nB: c"})


def test_masked_hashes_mean_a_gated_model(hub, fails, files):
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "*" * 64, "size": 1}}
    assert "gated" in fails("pull", "acme/model")


def test_not_found(hub, fails, cache, files):
    assert "acme/absent: not found" in fails("pull", "acme/absent")
    assert "at v9: no such revision" in fails("pull", "acme/model", "--revision", "v9")
    assert not cache.exists()
    hub.faults[WEIGHTS] = [Fault(403)]
    assert f"{hub.storage_url}, where the hub sent" in fails("pull", "acme/model")


def test_unreachable_hub(fails):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"cannot reach {endpoint}" in fails("pull", "a/b", env={"HF_ENDPOINT": endpoint})
    assert "HF_ENDPOINT is 'nonsense'" in fails("pull", "a/b", env={"HF_ENDPOINT": "nonsense"})


def test_bad_redirects(hub, fails, files, tmp_path):
    (tmp_path / "local").write_bytes(files["config.json"])
    hub.faults["config.json"] = [Fault(302, {"Location": (tmp_path / "local").as_uri()})]
    assert "not https" in fails("pull", "acme/model")
    hub.renamed["acme/model"] = "acme/model"
    assert "redirects" in fails("pull", "acme/model")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda outside: {"path": "../../../../../m.gguf"}, "unsafe file name"),
        (lambda outside: {"path": "a/../../m.gguf"}, "unsafe file name"),
        (lambda outside: {"path": f"{outside}/m.gguf"}, "unsafe file name"),
        (lambda outside: {"lfs": {"oid": "../../../../" + "a" * 52, "size": 1}}, "no valid hash"),
        (lambda outside: {"lfs": {"size": 1}}, "no valid hash"),
        (lambda outside: {"lfs": {"oid": "a" * 64, "size": -1}}, "no valid size"),
    ],
)
def test_bad_listing_writes_nothing(hub, fails, tmp_path, change, cause):
    hub.publish("acme/model", {"m.gguf": b"weights"})
    hub.edit_entry = lambda entry: entry | change(tmp_path)
    assert cause in fails("pull", "acme/model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("revision", b'{"sha": "../../../../aaaaaaaaaaaaaaaaaaaaaaaaaaaa"}', "no valid commit"),
        ("revision", b"<html>Sign in to this network</html>", "not JSON"),
        ("revision", b"", "not JSON"),
        ("tree", b"{}", "not a list"),
    ],
)
def test_bad_answer_writes_nothing(hub, fails, files, tmp_path, route, body, cause):
    hub.faults[route] = [Fault(body=body)]
    assert cause in fails("pull", "acme/model")
    assert not list(tmp_path.iterdir())
