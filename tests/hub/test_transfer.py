"""Downloads over a network that fails, from a hub that refuses or lies."""

import fcntl
import json
import os
import pty
import resource
import shutil
import socket
import ssl
import subprocess
import threading
import time

import pytest
from hub.mock_hub import Fault, blob_name, git_hash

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
    assert "has 600000 bytes for it, but the hub lists 300000" in fails("pull", "acme/model")
    hub.faults[WEIGHTS] = [Fault(body=files[WEIGHTS] * 2, headers={"Content-Length": None})]
    assert "sent more than" in fails("pull", "acme/model")


@pytest.mark.parametrize("stated", ["bytes 20-299999/300000", None])
def test_wrong_range_is_refused(hub, fails, files, partial, stated):
    partial.write_bytes(files[WEIGHTS][:10])
    hub.faults[WEIGHTS] = [Fault(headers={"Content-Range": stated})]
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


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": 7}, 7),
        ({"Retry-After": 10**30}, 300),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "Fri, 31 Dec 2900 23:59:59 GMT"}, 300),
        ({"Retry-After": "soon"}, 0.25),
        ({"RateLimit": '"resolvers"; r = 0; t = 55'}, 55),
        ({"RateLimit": '"api";r=10;t=55'}, 0.25),
    ],
)
def test_the_pause_is_the_one_asked_for(hub, files, start_pull, headers, seconds):
    hub.faults["revision"] = [Fault(429, headers)]
    notice = start_pull().stderr.readline().decode()
    assert notice == f"asking the hub: HTTP 429; retrying in {seconds} s\n"


def test_a_very_large_file_is_asked_for_in_ranges(hub, fails):
    """The hub's storage answers 400 to a request for the whole of one."""
    hub.publish("acme/model", {"m.gguf": b"weights"})
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "0" * 64, "size": (1 << 30) + 1}}
    fails("pull", "acme/model")
    assert hub.ranges("m.gguf") == [f"bytes=0-{(1 << 30) - 1}"]


def test_one_range_follows_another(hub, weir, files, partial):
    partial.write_bytes(files[WEIGHTS][:10])
    hub.longest_range = 20_000
    assert "retrying" not in weir("pull", "acme/model").stderr
    assert hub.ranges(WEIGHTS) == [f"bytes={start}-" for start in range(10, 300_000, 20_000)]
    assert partial.with_suffix("").read_bytes() == files[WEIGHTS]


@pytest.mark.parametrize(
    "link",
    [
        "<{}>;rel=next",
        '</a?b=1,2>; rel="prev", <{}>; title="x"; REL = "next", </z>; rel="last"',
        "<{}&padding=" + "x" * 9000 + '>; rel="next"',
    ],
    ids=["bare", "among others", "long"],
)
@pytest.mark.parametrize("relative", [False, True])
def test_no_page_of_a_listing_is_missed(hub, pull, link, relative):
    """With no index, only the listing says how many files make the model."""
    names = ["config.json", *(f"out-{i:05}.safetensors" for i in range(7))]
    hub.publish("acme/model", dict(zip(names, map(str.encode, names), strict=True)))
    hub.link, hub.next_page_url = link, "" if relative else hub.url
    pull("acme/model")
    assert hub.fetched() == names


def test_a_repository_whose_git_hashes_are_sha256(hub, pull, files):
    commit = hub.publish("acme/model", files, algorithm="sha256")
    hub.edit_entry = lambda entry: entry | {"oid": git_hash(files[entry["path"]], "sha256")}
    snapshot = pull("acme/model")
    assert snapshot.name == commit and (snapshot / "config.json").read_bytes() == b"{}"
    assert (snapshot.parents[1] / "trees" / f"{commit}.weir.json").exists()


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


def test_two_pulls_lose_nothing_where_locks_do_nothing(
    hub, pull, cache, files, partial, start_pull
):
    """The first writer is still waiting for bytes when the second has finished their one file."""
    hold = threading.Event()
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, hold=hold, headers={"Retry-After": 0})]
    first = start_pull()
    wait_until(lambda: partial.exists() and partial.stat().st_size == 1000)
    for lock in cache.glob(".locks/*/*.lock"):
        lock.unlink()
    snapshot = pull("acme/model")
    hold.set()
    assert first.wait() == 0
    assert (snapshot / WEIGHTS).read_bytes() == files[WEIGHTS]


def test_another_writers_partial_file_is_not_published(hub, files, partial, start_pull):
    hold = threading.Event()
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, hold=hold, headers={"Retry-After": 0})]
    process = start_pull()
    wait_until(lambda: partial.exists() and partial.stat().st_size == 1000)
    partial.unlink()
    partial.write_bytes(bytes(len(files[WEIGHTS])))
    hold.set()
    assert process.wait() == 1 and not partial.with_suffix("").exists()


@pytest.mark.parametrize("room", [0, 30, 4096, 299_999])
def test_a_full_disk_loses_nothing(build, hub, pull, cache, files, room):
    done = subprocess.run(
        [build / "weir", "pull", "acme/model"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert done.returncode == 1 and b"cannot write" in done.stderr
    assert not [*cache.glob("*/refs/*"), *cache.rglob(WEIGHTS), *cache.rglob("*.tmp")]
    hub.requests.clear()
    assert (pull("acme/model") / WEIGHTS).read_bytes() == files[WEIGHTS]
    assert hub.ranges(WEIGHTS) == [f"bytes={room}-" if room >= 4096 else None]


@pytest.mark.parametrize("kind", ["partial", "lock"])
def test_a_planted_symlink_is_not_written_through(fails, cache, partial, tmp_path, kind):
    lock = cache / ".locks" / "models--acme--model" / (partial.stem + ".lock")
    lock.parent.mkdir(parents=True)
    {"partial": partial, "lock": lock}[kind].symlink_to(tmp_path / "outside")
    assert "cannot write" in fails("pull", "acme/model")
    assert not (tmp_path / "outside").exists()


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


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_token_follows_no_redirect_to_another_origin(hub, pull, files, host, status):
    """One differs from the hub only in its port, and the other only in its host."""
    _, elsewhere = hub.start_server(host, 0 if host == "127.0.0.1" else hub.front.server_port)
    target = f"{elsewhere}/api/models/acme/model/revision/main"
    hub.faults["revision"] = [Fault(status, {"Location": target})]
    pull("acme/model", env={"HF_TOKEN": "hf_secret"})
    sent = [seen.authorization for seen in hub.requests if seen.subject == "revision"]
    assert sent == ["Bearer hf_secret", None]


@pytest.mark.parametrize(
    ("saved", "sent"),
    [
        (b"\xef\xbb\xbfhf_secret\r\n", "Bearer hf_secret"),
        (b"  hf_secret \n\n", "Bearer hf_secret"),
        (b"", None),
        ("hf_secret\r\n".encode("utf-16"), ValueError),
        ("hf_secret".encode("utf-16-le"), ValueError),
        (b"hf_secret # mine\n", ValueError),
    ],
    ids=["notepad", "blanks", "empty", "powershell", "no mark", "comment"],
)
def test_token_files_as_people_save_them(hub, pull, fails, files, tmp_path, saved, sent):
    (tmp_path / "my token").write_bytes(saved)
    env = {"HF_TOKEN_PATH": "~/my token", "HOME": str(tmp_path), "HF_TOKEN": "\r"}
    if sent is ValueError:
        assert "my token: not an access token" in fails("pull", "acme/model", env=env)
        assert hub.requests == []
    else:
        pull("acme/model", env=env)
        assert hub.requests[0].authorization == sent


def test_the_hubs_own_reason_is_given(hub, fails, files):
    reason = "Invalid credentials in Authorization header"
    hub.faults["revision"] = [Fault(401, {"X-Error-Message": reason + "\x1b[2J"})]
    error = fails("pull", "acme/model", env={"HF_TOKEN": "hf_expired"})
    assert reason in error and "gated" not in error and "\x1b" not in error
    hub.faults["revision"] = [Fault(401, {"X-Error-Message": "Invalid username or password."})]
    assert "its name is wrong" in fails("pull", "acme/model")


def test_a_proxys_refusal_is_named_and_final(hub, fails):
    env = {"HF_ENDPOINT": hub.storage_url.replace("http:", "https:"), "HF_TOKEN": "hf_secret"}
    error = fails("pull", "a/b", env=env | {"https_proxy": hub.url, "no_proxy": "", "NO_PROXY": ""})
    assert "407" in error and "https_proxy" in error
    assert [(seen.subject, seen.authorization) for seen in hub.requests] == [("proxy", None)]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_secure_hub(hub, pull, fails, files):
    subprocess.run(
        "mkdir trusted && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        "-subj /CN=hub -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out trusted/hub.pem "
        "&& openssl rehash trusted",
        shell=True,
        check=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("trusted/hub.pem", "key.pem")
    env = {"HF_ENDPOINT": hub.start_server(tls=tls)[1]}
    assert "set SSL_CERT_FILE" in fails("pull", "acme/model", env=env) and hub.requests == []
    trusting = env | {"SSL_CERT_FILE": "trusted/hub.pem"}
    assert "not https" in fails("pull", "acme/model", env=trusting)  # its storage is not secure
    assert hub.fetched() == ["config.json"]
    hub.storage, hub.storage_url = hub.start_server(tls=tls)
    snapshot = pull("acme/model", env=env | {"SSL_CERT_DIR": "trusted"})
    assert (snapshot / WEIGHTS).read_bytes() == files[WEIGHTS]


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
        (lambda outside: {"path": "a//m.gguf"}, "unsafe file name"),
        (lambda outside: {"path": "./m.gguf"}, "unsafe file name"),
        (lambda outside: {"path": "..\0/m.gguf"}, "unsafe file name"),
        (lambda outside: {"path": "a/" * 600 + "m.gguf"}, "unsafe file name"),
        (lambda outside: {"lfs": None, "oid": "../" * 13 + "a"}, "no valid hash"),
        (lambda outside: {"lfs": {"size": 1}}, "no valid hash"),
        (lambda outside: {"lfs": {"oid": "a" * 64, "size": -1}}, "no valid size"),
    ],
)
def test_bad_listing_writes_nothing(hub, fails, tmp_path, change, cause):
    hub.publish("acme/model", {"m.gguf": b"weights"})
    hub.edit_entry = lambda entry: entry | change(tmp_path)
    assert cause in fails("pull", "acme/model")
    assert not list(tmp_path.iterdir())


def test_a_listing_cannot_write_through_its_own_links(hub, fails, cache, tmp_path):
    """The first name becomes a symlink, and the second would lie below it."""
    parts = {"m.gguf": b"same", "m.gguf/a/b/c/x": b"same"}
    hub.publish("acme/model", parts)
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": blob_name("m.gguf", b"same"), "size": 4}}
    blobs = cache / "models--acme--model" / "blobs"
    blobs.mkdir(parents=True)
    (blobs / blob_name("m.gguf", b"same")).write_bytes(b"same")
    assert "cannot write" in fails("pull", "acme/model")
    assert not list(tmp_path.rglob("x")) and len(list(blobs.iterdir())) == 1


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
