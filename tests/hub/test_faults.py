"""Every kind of fault, at every kind of request: the result is right, or refused and then right."""

import json
import threading

import pytest
from hub.mock_hub import Fault

WEIGHTS = "model.safetensors"
AT_ONCE = {"Retry-After": 0}
PAGE = b"<html>Sign in to this network</html>" * 100
STARTED = b"HTTP/1.1 200 OK\r\nRetry-After: 0\r\n"
PLAN = ("plan", "acme/model", "--memory", "1G", "--threads", 1, "--no-probe", "--json")


def cut(count):
    return Fault(cut_after=count, headers=AT_ONCE)


def web_page(**headers):
    return Fault(body=PAGE, ignores_range=True, headers={"Content-Type": "text/html", **headers})


# Several in a row, but fewer than the attempts that Weir makes.
PASSING = {
    "cuts": [cut(0), cut(1), cut(7), cut(9), cut(30)],
    "cuts among the headers": [Fault(raw=STARTED), Fault(raw=STARTED + b"Content-Le")],
    "a cut chunk": [Fault(raw=STARTED + b"Transfer-Encoding: chunked\r\n\r\n1")],
    "busy": [Fault(status) for status in (408, 429, 500, 502, 503, 504)],
    "416": [Fault(416)],
    "ranges ignored": [cut(20), Fault(ignores_range=True, cut_after=9, headers=AT_ONCE)] * 2,
}
FINAL = {
    "400": (Fault(400), "HTTP 400"),
    "401": (Fault(401), "access denied|HTTP 401"),
    "403": (Fault(403), "access denied|HTTP 403"),
    "404": (Fault(404), "not found|HTTP 404"),
    "web page": (web_page(), "sign in"),
    "web page of no length": (web_page(**{"Content-Length": None}), "sign in"),
    "redirect to nowhere": (Fault(302), "HTTP 302"),
    "redirect to a file": (Fault(302, {"Location": "file:///absent"}), "not https"),
}
SUBJECTS = ["revision", "tree", "config.json", WEIGHTS]


@pytest.fixture
def model(hub, model_files):
    content = model_files("llama")
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS]
    needed = {name: content[name] for name in names}
    hub.publish("acme/model", needed | {"a.txt": b"", "b.txt": b""})  # so it takes two pages
    return needed


def content_of(snapshot):
    return {path.name: path.read_bytes() for path in snapshot.iterdir()}


def says(error, phrases):
    return any(phrase in error for phrase in phrases.split("|"))


def sizes(plan):
    figures = json.loads(plan.stdout)
    return [figures[key] for key in ("resident_bytes", "formats", "download_bytes")]


@pytest.mark.parametrize("kind", PASSING)
def test_passing_faults(hub, weir, pull, model, kind):
    def inject():
        hub.faults = {subject: list(PASSING[kind]) for subject in SUBJECTS}
        hub.faults["tree"] += [Fault(), *PASSING[kind]]

    clean = sizes(weir(*PLAN))
    inject()
    assert sizes(weir(*PLAN)) == clean and not any(hub.faults.values())
    inject()
    assert content_of(pull("acme/model")) == model and not any(hub.faults.values())


def test_a_file_cut_at_many_places(hub, pull, model):
    for first in (1, 8, 4095, 4096, 16384, 65537, len(model[WEIGHTS]) - 1):
        hub.faults[WEIGHTS] = [cut(first)]
        snapshot = pull("acme/model")
        assert content_of(snapshot) == model and hub.ranges(WEIGHTS) == [None, f"bytes={first}-"]
        (snapshot / WEIGHTS).resolve().unlink()
        hub.requests.clear()


@pytest.mark.parametrize("kind", FINAL)
def test_final_faults(hub, weir, pull, fails, cache, model, kind):
    fault, phrases = FINAL[kind]
    hub.faults = {WEIGHTS: [cut(100), fault]}
    assert says(fails(*PLAN), phrases) and list(cache.iterdir()) == []
    for subject, before in [
        ("revision", []),
        ("tree", []),
        ("tree", [Fault()]),
        ("config.json", []),
        (WEIGHTS, [cut(100)]),
    ]:
        hub.faults = {subject: [*before, fault]}
        assert says(fails("pull", "acme/model"), phrases), subject
        assert not list(cache.glob("*/refs/*")) and not list(cache.rglob(WEIGHTS))
    hub.requests.clear()
    assert content_of(pull("acme/model")) == model
    assert hub.ranges(WEIGHTS) == ["bytes=100-"]


@pytest.mark.parametrize(
    ("command", "subject"), [(PLAN, WEIGHTS), (("pull", "acme/model"), "tree")]
)
def test_a_stall(hub, weir, model, command, subject):
    hold = threading.Event()
    hub.faults[subject] = [Fault(cut_after=5, hold=hold, headers=AT_ONCE)]
    weir(*command, env={"HF_HUB_DOWNLOAD_TIMEOUT": "0.9"}, timeout=15)
    hold.set()
    assert not hub.faults[subject]


def test_relative_redirects(hub, pull, model):
    commit = hub.refs["acme/model"]["main"]
    hub.faults = {
        "revision": [Fault(302, {"Location": "main?again"})],
        "tree": [Fault(307, {"Location": f"../tree/{commit}"})],
        "config.json": [cut(5), Fault(308, {"Location": "./config.json"})],
        WEIGHTS: [Fault(301, {"Location": f"{hub.url[5:]}/acme/model/resolve/{commit}/{WEIGHTS}"})],
    }
    assert content_of(pull("acme/model")) == model and not any(hub.faults.values())


def test_a_trailer_is_not_taken_for_cut_headers(hub, pull, model):
    body = json.dumps({"sha": hub.refs["acme/model"]["main"]}).encode()
    chunks = b"%x\r\n%s\r\n0\r\nServer-Timing: total;dur=1\r\n\r\n" % (len(body), body)
    hub.faults["revision"] = [Fault(raw=STARTED + b"Transfer-Encoding: chunked\r\n\r\n" + chunks)]
    assert content_of(pull("acme/model")) == model
    assert len(hub.ranges("revision")) == 1
