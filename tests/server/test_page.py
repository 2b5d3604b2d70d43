"""The page, in headless Chromium, against real servers."""

import json
import re
import shutil

import pytest
from model_files import MODELS
from playwright.sync_api import expect, sync_playwright
from server import scripted
from server.running import PATIENCE, wait_until

pytestmark = pytest.mark.xdist_group("page")  # so that there is one browser

DESKTOP, PHONE = {"width": 1200, "height": 700}, {"width": 360, "height": 640}


@pytest.fixture(scope="module")
def tab():
    names = ["chromium-headless-shell", "chromium", "chromium-browser"]
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium; scripts/install-packages.sh browser installs it")
    expect.set_options(timeout=PATIENCE * 1000)
    only_loopback = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND,EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*only_loopback, "--disable-gpu"]
        )
        context = browser.new_context(
            viewport=DESKTOP,
            permissions=["clipboard-read", "clipboard-write"],
            reduced_motion="reduce",
        )
        context.set_default_timeout(PATIENCE * 1000)
        yield context.new_page()
        browser.close()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its context is so long that an endless reply outlasts a slow browser."""
    return scripted.write(tmp_path_factory.mktemp("page") / "scripted", context=1 << 20)


@pytest.fixture(scope="module")
def server(serving, model):
    with serving(model) as running:
        yield running


@pytest.fixture
def watched(tab):
    """The tab. No script may fail, break the policy, or ask for anything but the page's own."""
    faults = []
    own = re.compile(r"http://127\.0\.0\.1:\d+/(\w+\.(js|css|svg)|engine|v1/chat/completions)?")
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda request: own.fullmatch(request.url) or faults.append(request.url),
        "console": lambda line: "Policy" in line.text and faults.append(line.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.unroute_all(behavior="ignoreErrors")
    assert not faults


@pytest.fixture
def page(watched, server):
    """An empty chat. Loading costs more than most tests, so the page is reused."""
    if not watched.url.startswith(server.url + "/"):
        watched.goto(server.url)
    expect(watched.locator("#model")).to_contain_text("scripted")
    watched.locator("#new-chat").dispatch_event("click")
    return watched


def send(page, text):
    """Returns the request's body."""
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/completions") as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def ask(page, text):
    body = send(page, text)
    expect(page.locator(".reply").last).to_have_attribute("aria-busy", "false")
    return body


def test_files_are_served_under_a_strict_policy(server):
    for path, kind in [("/", "text/html"), ("/main.js", "text/javascript")]:
        response = server.get(path)
        assert (response.status, response.headers.get_content_type()) == (200, kind)
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert server.get("/absent.js").status == 404


def test_a_conversation_by_keyboard(page):
    ask(page, "Hi")
    expect(page.locator(".markdown")).to_have_text("Hello from Weir.")
    expect(page.get_by_role("status")).to_contain_text("Hello from Weir.")
    reasoning = page.get_by_text("A greeting is due.")
    expect(reasoning).to_be_hidden()
    for key in ["Shift+Tab", "Shift+Tab", "Enter"]:  # past the button that copies
        page.keyboard.press(key)
    expect(reasoning).to_be_visible()

    first, reply, second = ask(page, "[plain]\nAgain")["messages"]
    assert (first["content"], second["content"]) == ("Hi", "[plain]\nAgain")
    assert (reply["role"], reply["content"]) == ("assistant", "Hello from Weir.")
    assert reply["reasoning_content"].strip() == "A greeting is due."
    expect(page.locator(".reasoning").last).to_be_hidden()

    page.get_by_role("button", name="New chat").press("Enter")
    expect(page.get_by_label("Message")).to_be_focused()
    assert len(ask(page, "Hi")["messages"]) == page.locator(".reply").count() == 1


def test_markup_shows_as_text(page):
    ask(page, "[markup] <b>mine</b>")
    expect(page.locator(".question p")).to_have_text("[markup] <b>mine</b>")
    expect(page.locator(".reasoning p")).to_have_text("Some <i>markup</i> follows.")
    expect(page.locator(".markdown > p").last).to_have_text(scripted.SCRIPTS["markup"][-1])
    assert page.locator("#turns").locator("script, img, b, i").count() == 0
    assert page.title() == "Weir"
    expect(page.get_by_role("heading", name="Title")).to_be_visible()
    page.get_by_role("button", name="Copy code").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "int main(void) { return 1 < 2; }"


# Link and code wrappers are cut down to what CommonMark's examples have.
RENDER = """async ([texts, streamed]) => {
    const { MarkdownView } = await import("./markdown.js");
    return texts.map((text) => {
        const view = new MarkdownView();
        for (let n = 0; streamed && n < text.length; n++) view.show(text.slice(0, n));
        view.show(text);
        for (const box of view.node.querySelectorAll(".code, .table"))
            box.replaceWith(box.lastChild);
        return view.node.innerHTML.replace(/ (title|target|rel|tabindex)="[^"]*"| class=""/g, "");
    });
}"""

URL = "https://a.invalid/b_(c)"
MARKDOWN = {
    "# a\n## b ##\nc\n===\n***": "<h3>a</h3><h4>b</h4><h3>c</h3><hr>",
    "*a* **b** ~~c~~": "<p><em>a</em> <strong>b</strong> <del>c</del></p>",
    "**a *b*** *c **d** e*": "<p><strong>a <em>b</em></strong> <em>c <strong>d</strong> e</em></p>",
    "a_b_c, 2 * 3 * 4, \\*d\\*, **open": "<p>a_b_c, 2 * 3 * 4, *d*, **open</p>",
    "`*a*` `` ` `` `b\nc": "<p><code>*a*</code> <code>`</code> `b<br>c</p>",
    "````md\n```\n\t<b>\n````\na": "<pre><code>```\n\t&lt;b&gt;</code></pre><p>a</p>",
    "```\n# open": "<pre><code># open</code></pre>",
    "    a\n\nb": "<pre><code>a</code></pre><p>b</p>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "3. a\n   - b\n\n4. c\n   ```\n   d\n   ```\n\ne": (
        '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li>'
        "<li><p>c</p><pre><code>d</code></pre></li></ol><p>e</p>"
    ),
    "a\n| b | c |\n|---|--:|\n| `d\\|e` | f |": (
        '<p>a</p><table><thead><tr><th>b</th><th class="right">c</th></tr></thead><tbody>'
        '<tr><td><code>d|e</code></td><td class="right">f</td></tr></tbody></table>'
    ),
    f"[*a*]({URL}) {URL}.": f'<p><a href="{URL}"><em>a</em></a> <a href="{URL}">{URL}</a>.</p>',
    f"![a]({URL})": f'<p><a href="{URL}">a</a></p>',
    **{
        f"[a]({target})": f"<p>[a]({target})</p>"
        for target in ["javascript:alert(1)", "JAVASCRIPT:a", "data:text/html,a", "/engine"]
    },
}


@pytest.mark.parametrize("streamed", [False, True])
def test_markdown(page, streamed):
    found = page.evaluate(RENDER, [list(MARKDOWN), streamed])
    assert dict(zip(MARKDOWN, found, strict=True)) == MARKDOWN


def test_markdown_survives_a_model_that_repeats_itself(page):
    texts = [mark * 10000 + "end" for mark in ["> ", "- ", "[", "*a ", "*", "a`", "[a]("]]
    for html in page.evaluate(RENDER, [texts, False]):
        assert "end" in html[-400:]


def test_stopping_keeps_the_reply_and_frees_the_server(page, server):
    send(page, "[endless]")
    page.get_by_text("On and on").wait_for(state="attached")
    page.get_by_role("button", name="Stop").dispatch_event("click")
    expect(page.locator(".reply footer")).to_contain_text("Stopped")
    server.wait_until_idle()
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def test_escape_before_any_reply_gives_the_message_back(page):
    page.route("**/completions", lambda route: None)
    send(page, "Hi")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Message")).to_have_value("Hi")
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
    assert page.locator("article").count() == 0


@pytest.mark.parametrize(
    ("ending", "message"),
    [("", "connection closed"), ('data: {"error": {"message": "No <b>disk"}}\n\n', "No <b>disk")],
)
def test_a_stream_that_fails_says_so(page, ending, message):
    body = ': alive\n\ndata: {"choices": [{"delta": {"content": "So far"}}]}\n\n' + ending
    page.route("**/completions", lambda route: route.fulfill(body=body))
    ask(page, "Hi")
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.locator(".markdown")).to_have_text("So far")


def test_a_phone_shows_the_chat_or_the_engine(page):
    page.set_viewport_size(PHONE)
    ask(page, "[markup] " + "x" * 100)
    for box in ["html", "#scroller"]:
        assert page.locator(box).evaluate("box => box.scrollWidth") <= PHONE["width"]
    expect(page.locator("#engine")).to_be_hidden()
    page.get_by_role("button", name="Engine").click()
    expect(page.get_by_role("img", name="Layers: 1 in memory")).to_be_visible()
    expect(page.get_by_text("Expert hits")).to_be_hidden()
    expect(page.locator("#write-speed")).to_have_text(re.compile(r"[1-9].* tokens/s"))
    page.set_viewport_size(DESKTOP)


def colour_at(page, across, down):
    return page.locator("#map").evaluate(
        """(map, [x, y]) => "#" + [...map.getContext("2d")
            .getImageData(x * map.width, y * map.height, 1, 1).data.slice(0, 3)]
            .map((byte) => byte.toString(16).padStart(2, "0")).join("")""",
        [across, down],
    )


def test_the_largest_map_with_its_rates_in_both_schemes(page, server):
    bands = {"m": "--in-memory", "g": "--on-device", "r": "--reading", "d": "--on-disk"}
    zeros = ["0" * 512] * 100
    state = server.get("/engine").json() | {"experts": 512, "layers": 100, "device": "Card"}
    state |= {"places": [p * 512 for p in bands for _ in range(25)], "uses": zeros, "reads": zeros}
    state |= {"running": 1, "unread_tokens": 1000}
    page.route("**/engine", lambda route: route.fulfill(body=json.dumps(state)))
    expect(page.locator("#activity")).to_have_text("1,000 tokens to read")
    growth = {"clock": 10, "disk_bytes": 300 << 20, "expert_lookups": 8, "expert_hits": 6}
    state |= {key: state[key] + more for key, more in growth.items()} | {"unread_tokens": 750}
    expect(page.locator("#disk-rate")).to_have_text("30.0 MiB/s")
    expect(page.locator("#hit-rate")).to_have_text("75 %")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.25")

    seen = set()
    for scheme in ["dark", "light"]:
        page.emulate_media(color_scheme=scheme)
        page.evaluate("new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))")
        for band, name in enumerate(bands.values()):
            wanted = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('{name}')")
            assert colour_at(page, 0.3, band / 4) == wanted
            seen.add(wanted)
    assert len(seen) == 8


def test_settings_reach_the_request_and_outlast_a_reload(page):
    assert not {"temperature", "reasoning_effort"} & set(ask(page, "Hi"))
    page.get_by_role("button", name="Settings").press("Enter")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Thinking").select_option("Off")
    page.get_by_label("Temperature").fill("0")
    page.keyboard.press("Enter")
    page.reload()
    body = ask(page, "Hi")
    page.evaluate("localStorage.clear()")
    assert body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (body["temperature"], body["reasoning_effort"]) == (0, "none")
    expect(page.locator(".markdown")).to_have_text("Hello from Weir.")
    expect(page.locator(".reasoning")).to_be_hidden()
    page.goto("about:blank")


def test_the_key_is_asked_for_and_errors_are_explained(watched, serving, model):
    page = watched
    with serving(model, "--api-key", "sesame", "--context", 64) as server:
        page.goto(server.url)
        page.get_by_role("button", name="Cancel").press("Enter")
        page.get_by_role("button", name="Enter the API key").press("Enter")
        for key, reason in [("wrong", "--api-key"), ("sesame", "refused that key")]:
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            page.get_by_role("textbox", name="API key").fill(key)
            page.keyboard.press("Enter")
        expect(page.locator("#activity")).to_have_text("Idle")
        send(page, "x" * 100)
        expect(page.get_by_role("alert")).to_contain_text("64")
        expect(page.get_by_label("Message")).to_have_value("x" * 100)
        assert len(ask(page, "[endless]")["messages"]) == 1
        expect(page.locator(".reply footer")).to_contain_text("context is full")
    send(page, "Hi")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#activity")).to_have_text("Not answering")


def test_a_streamed_model_shows_what_it_read(watched, serving):
    with serving(MODELS / "mixtral", "--expert-cache", 0, "--draft", "off") as server:
        assert server.post("/v1/completions", {"prompt": [5], "max_tokens": 1}).status == 200
        server.wait_until_idle()
        watched.goto(server.url)
        expect(watched.get_by_role("img", name="Experts: 16 on disk")).to_be_visible()
        expect(watched.locator("#hit-rate")).to_have_text("0 %")
        state = server.get("/engine").json()
        wait_until(lambda: server.get("/engine").json()["clock"] > state["clock"])  # though idle
    assert state["places"] == ["d" * 8] * 2  # its config has 2 layers, of 8 experts, and chooses 2
    assert sorted(state["uses"][0]) == sorted("00000022")  # 9 * sqrt(1 - 0.5 ** (1 / 16))
    chosen = [i for i, use in enumerate(state["uses"][0]) if use != "0"]
    assert all(state["reads"][0][i] == "1" for i in chosen)
