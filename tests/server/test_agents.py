"""The real Claude Code and Codex, each in a network namespace that has only loopback."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from server import scripted
from server.agents import NOTE

PROGRAMS = {"claude": "claude_agent_sdk/_bundled/claude", "codex": "codex_cli_bin/bin/codex"}
TEMPLATES = [
    "qwen35/Qwen3.5.chat_template.jinja",
    "kolibri1/chat_template.jinja",
    "glm5/chat_template-5.2.jinja",
]
CALLS = {
    "bash": ("Bash", {"command": "cat note.txt"}),
    "search": ("ToolSearch", {"query": "select:NotebookEdit"}),
    "exec": ("exec_command", {"cmd": "cat note.txt"}),
    "grouped": ("multi_agent_v1__close_agent", {"target": "nobody"}),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    reasoning = scripted.thought("I need", " the tool.")
    scripts = {name: reasoning + scripted.call(*call) for name, call in CALLS.items()}
    return scripted.write(tmp_path_factory.mktemp("model"), **scripts)


@pytest.fixture(scope="module", params=PROGRAMS)
def session(request, build, model, tmp_path_factory):
    """Two turns, each of a call and an answer."""
    packages = os.environ.get("WEIR_TEST_AGENTS")
    if not packages:
        pytest.skip("WEIR_TEST_AGENTS does not name a folder with Claude Code and Codex")
    program = Path(packages, PROGRAMS[request.param]).resolve()
    driver = [
        "-m",
        "server.agents",
        build / "weir",
        model,
        tmp_path_factory.mktemp("agent"),
        program,
    ]
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", sys.executable, *driver],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def logged_tokens(log):
    return ([int(n) for n in re.findall(rf" {name}=(\d+)", log)] for name in ("prompt", "cached"))


def test_each_turn_calls_a_tool_and_reuses_the_prefix(session):
    assert session["answers"] == ["It is sunny in Paris."] * 2
    sizes, cached = logged_tokens(session["log"])
    assert len(sizes) == 4 and sizes[0] > 30000
    assert all(cached[i + 1] >= sizes[i] - 16 for i in range(3)), (sizes, cached)

    bodies = [json.dumps(body) for _, body in session["requests"]]
    assert [NOTE in body for body in bodies] == [False, True, True, True]
    assert "I need the tool." in bodies[1]
    assert '"tool_reference"' in bodies[3] or '"namespace": "multi_agent_v1"' in bodies[3]
    assert "unsupported call" not in bodies[3]


@pytest.mark.parametrize("template", TEMPLATES)
def test_their_requests_keep_the_prefix_in_published_templates(
    session, serving, model, reference_data, template
):
    brief = {"stream": False, "max_tokens": 1, "max_output_tokens": 1}
    with serving(model, "--template", reference_data / template) as server:
        replies = [server.post(path, body | brief) for path, body in session["requests"]]
    assert [reply.status for reply in replies] == [200] * 4, [reply.text for reply in replies]
    sizes, cached = logged_tokens(server.log())
    assert cached[1] >= sizes[0] - 1
    assert cached[2] >= sizes[0] - 32  # a new question makes a template drop the old reasoning
    assert cached[3] >= sizes[2] - 1
