"""Runs Claude Code or Codex for two turns against a server, and prints what passed between them.

    python -m server.agents WEIR MODEL FOLDER PROGRAM

It refuses to run unless loopback is the only network interface.
"""

import email
import fcntl
import json
import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from pathlib import Path

from server.running import PATIENCE, Server

NOTE = "The weir holds."
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class Recorder(socketserver.StreamRequestHandler):
    """Passes a connection on, byte for byte, and keeps its requests."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.weir_port)) as weir:
            threading.Thread(target=self.relay, args=[weir], daemon=True).start()
            while head := b"".join(iter(lambda: self.rfile.readline().lstrip(b"\r\n"), b"")):
                line, headers = head.split(b"\n", 1)
                length = email.message_from_bytes(headers).get("content-length", 0)
                body = self.rfile.read(int(length))
                if body:
                    self.server.requests.append([line.split()[1].decode(), json.loads(body)])
                weir.sendall(head + b"\r\n" + body)

    def relay(self, weir):
        while data := weir.recv(65536):
            self.wfile.write(data)


def claude_code(program, url):
    settings = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "dummy",
        "ANTHROPIC_MODEL": "local",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": "local",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "131072",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    for words in ["[bash]"], ["[search]", "--continue"]:
        result = json.loads(run([program, "--output-format", "json", "-p", *words], settings))
        assert result["modelUsage"]["local"]["contextWindow"] == 131072
        yield result["result"]


CODEX_SETTINGS = """
model = "local"
model_provider = "weir"
model_context_window = 131072
show_raw_agent_reasoning = true

[model_providers.weir]
name = "Weir"
base_url = "URL/v1"
env_key = "WEIR_API_KEY"
"""


def codex(program, url):
    Path(".codex").mkdir()
    Path(".codex/config.toml").write_text(CODEX_SETTINGS.replace("URL", url))
    for words in ["[exec]"], ["resume", "--last", "[grouped]"]:
        command = [program, "exec", "--json", "--skip-git-repo-check", *words]
        *_, answer, end = map(json.loads, run(command, {"WEIR_API_KEY": "dummy"}).splitlines())
        assert end["type"] == "turn.completed"
        yield answer["item"]["text"]


def run(command, settings):
    environment = {"HOME": str(Path.cwd()), "PATH": "/usr/bin:/bin", **settings}
    done = subprocess.run(
        command, env=environment, input="", capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def main(weir, model, folder, program):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use a network namespace"
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    home = Path(folder, "home")
    home.mkdir()
    (home / "note.txt").write_text(NOTE)
    os.chdir(home)
    server = Server(weir, model, ["--api-key", "dummy", "--keep-alive", 0.05], {}, Path(folder))
    try:
        recorder = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder)
        recorder.daemon_threads, recorder.weir_port, recorder.requests = True, server.port, []
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        client = codex if Path(program).name == "codex" else claude_code
        answers = list(client(program, f"http://127.0.0.1:{recorder.server_address[1]}"))
    finally:
        assert server.stop() == 0, server.log()
    print(json.dumps({"answers": answers, "requests": recorder.requests, "log": server.log()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
