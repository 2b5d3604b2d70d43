"""`weir chat`, through a pipe and at a terminal."""

import os
import pty
import re
import select
import time

import pytest
from model_files import MODELS

MODEL = MODELS / "llama"
OPTIONS = ["--temperature", "0", "-n", "6", "--ignore-eos"]


def prompt_sizes(log):
    return [(int(n), int(c or 0)) for n, c in re.findall(r"prompt: (\d+) tokens(?: \((\d+))?", log)]


def test_a_second_turn_reuses_the_first_and_equals_a_cold_run(weir, weir_json):
    first = weir_json("run", MODEL, "one", *OPTIONS)
    prompt = f"<|im_start|>user\none<|im_end|>\n<|im_start|>assistant\n{first['text']}<|im_end|>\n"
    prompt += "<|im_start|>user\ntwo\nlines<|im_end|>\n<|im_start|>assistant\n"
    second = weir("run", MODEL, "--raw", prompt, *OPTIONS).stdout
    done = weir("chat", MODEL, *OPTIONS, stdin="one\r\n\ntwo\\\nlines\n/clear\none\n/exit\nmore\n")
    opening = weir("run", MODEL, "one", *OPTIONS).stdout
    assert done.stdout == opening + second + opening
    assert prompt_sizes(done.stderr)[1][1] >= first["prompt_tokens"]


def test_old_turns_make_room(weir):
    done = weir("chat", MODEL, *OPTIONS, "--context", 120, stdin="hello\n" * 12)
    assert len(prompt_sizes(done.stderr)) == 12
    assert "dropped the oldest" in done.stderr


class Terminal:
    def __init__(self, *arguments):
        self.pid, self.descriptor = pty.fork()
        if self.pid == 0:
            os.execve(arguments[0], arguments, {**os.environ, "TERM": "xterm"})

    def type(self, keys, until):
        os.write(self.descriptor, keys.encode())
        seen = b""
        while not re.search(until.encode(), seen, re.DOTALL):
            assert select.select([self.descriptor], [], [], 60)[0], seen
            seen += os.read(self.descriptor, 65536)
        return seen.decode(errors="replace")


@pytest.fixture
def terminal(build):
    started = []

    def start(*options):
        started.append(Terminal(build / "weir", "chat", MODEL, *options))
        started[0].type("", "> ")
        return started[0]

    yield start
    os.write(started[0].descriptor, b"\x04")
    assert os.waitpid(started[0].pid, 0)[1] == 0
    os.close(started[0].descriptor)


def test_editing_and_history(weir_json, terminal):
    expected = [(weir_json("run", MODEL, "héllo", *OPTIONS)["prompt_tokens"])]
    chat = terminal(*OPTIONS)
    assert [n for n, _ in prompt_sizes(chat.type("éllo\x01h\r", r"speed\].*> "))] == expected
    chat.type("/clear\r", "> ")
    assert [n for n, _ in prompt_sizes(chat.type("\x1b[A\x1b[A\r", r"speed\].*> "))] == expected


def test_pasted_lines_and_tabs_make_one_message(weir_json, terminal):
    expected = weir_json("run", MODEL, "if x:\n\ty", *OPTIONS)["prompt_tokens"]
    assert prompt_sizes(terminal(*OPTIONS).type("if x:\r\ty\r", r"speed\].*> ")) == [(expected, 0)]


def test_ctrl_c_stops_only_the_reply(terminal):
    chat = terminal("--ignore-eos", "--context", "1000000", "--temperature", "2")
    for _ in range(2):
        chat.type("hello\r", ".{200}")
        chat.type("\x03", r"\[stopped\].*> ")
    chat.type("half a thought", "thought")
    time.sleep(0.5)  # only a signal that finds the editor waiting for a key interrupts it
    chat.type("\x03", "> ")
