"""Inputs as shells and editors really give them."""

import json
import os
import subprocess

import pytest
from model_files import MODELS

MODEL = MODELS / "llama"
REQUEST = '{"messages": [{"role": "user", "content": "café"}]}'
INPUTS = {
    "--file": (["tokenize", MODEL], "café"),
    "--messages": (["tokenize", MODEL], REQUEST),
    "--ids": (["score", MODEL, "--threads", 1], "[1,\n 20,\n 33]\n"),
}


@pytest.fixture
def shell(build, tmp_path):
    """Runs a line of bash, in which $0 is the program and $1 the model."""
    return lambda line: subprocess.run(
        ["bash", "-c", line, build / "weir", MODEL],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


@pytest.mark.parametrize("option", INPUTS)
def test_a_file_from_windows_behind_a_link(weir, tmp_path, option):
    command, text = INPUTS[option]
    saved, link = tmp_path / "my input", tmp_path / "a link"
    link.symlink_to(saved.name)
    saved.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert weir(*command, option, link).stdout == weir(*command, option, "-", stdin=text).stdout
    saved.write_text(text, encoding="utf-16")
    error = weir(*command, option, link, status=1).stderr
    assert "a link" in error and "UTF-8" in error


def test_saved_logits_through_a_pipe(shell):
    score = '"$0" score "$1" --threads 1 --json --ids <(echo [1, 20, 33])'
    done = shell(f"{score} --logits saved >/dev/null && {score} --against <(cat saved)")
    assert json.loads(done.stdout)["kl_mean"] == 0


def test_standard_input_serves_one_input(weir):
    template = "{{ messages[0].content }}"
    assert "two inputs" in weir("run", MODEL, "--template", "-", stdin=template, status=1).stderr
    assert "needs a file" in weir("chat", MODEL, "--template", "-", status=2).stderr


def test_check_reads_a_dash_as_run_does(weir, weir_json):
    text = "a few words"
    n_tokens = len(json.loads(weir("tokenize", MODEL, "--file", "-", stdin=text).stdout))
    assert weir_json("check", MODEL, "-", "--threads", 1, stdin=text)["tokens"] == n_tokens


def test_a_system_message_in_another_encoding(weir):
    done = weir("run", MODEL, "hi", "--system", os.fsdecode(b"caf\xe9"), status=1)
    assert "--system: not UTF-8 text at byte 3" in done.stderr


@pytest.mark.parametrize(
    ("source", "phrase"),
    [(".", "cannot read it"), ("<(head -c 65M /dev/zero)", "limit of 64.0 MiB")],
)
def test_chat_reports_input_that_it_cannot_read(shell, source, phrase):
    done = shell(f'"$0" chat "$1" < {source}')
    assert done.returncode == 1 and phrase in done.stderr


def test_a_reader_that_has_left_ends_the_reply(build):
    reader, writer = os.pipe()
    os.close(reader)
    command = [build / "weir", "run", MODEL, "hi", "--ignore-eos"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, restore_signals=False)
    os.close(writer)
    assert done.returncode == 1 and b"cannot write to standard output" in done.stderr


def test_a_closed_standard_input_is_not_a_file_of_the_models(shell):
    done = shell('"$0" chat "$1" <&-')
    assert done.returncode == 1
    assert "Bad file descriptor" in done.stderr


def test_a_tilde_that_the_shell_left_is_the_home_folder(shell, tmp_path):
    ids = json.dumps(list(range(1, 200)))
    done = shell(f'echo {ids} | HOME=$PWD/home "$0" run "$1" --ids - -n 1 --cache-dir=~/kept')
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "home/kept").is_dir()
    assert not (tmp_path / "~").exists()


def test_a_text_as_an_operand_is_pointed_to_its_option(weir):
    assert "--file" in weir("tokenize", MODEL, "hello", status=2).stderr
