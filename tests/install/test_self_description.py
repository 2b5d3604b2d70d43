"""--version, the manual page, and the completions in their own shells."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from install import interface
from model_files import MODELS


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}, which `scripts/install-packages.sh shells` installs")


def test_version_names_the_tiers_that_run_and_the_plugins(build, weir, weir_json):
    version = weir_json("--version")
    text = weir("--version").stdout
    assert re.match(r"weir \d+\.\d+\.\d+\n", text) and text.split()[1] == version["version"]
    for tier in version["cpu_tiers"]:
        bench = ("bench", MODELS / "llama", "-p", 1, "-n", 0, "--repeat", 1)
        taken = weir_json(*bench, "--cpu-tier", tier["name"])["cpu_tier"]
        assert (taken == tier["name"]) == (tier["unusable"] is None)
        assert f"  {tier['name']} " in text
    paths = [plugin["path"] for plugin in version["plugins"]]
    assert paths == sorted(map(str, build.glob("libweir-*.so")))
    assert str(build / "libweir-emulated.so") in text


def test_generate_refuses_an_unknown_kind(weir):
    assert "man|bash|zsh|fish, not 'csh'" in weir("--generate", "csh", status=2).stderr


def test_the_manual_has_every_command_and_option(weir):
    require("groff")
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n"]
    page = weir("--generate", "man").stdout
    done = subprocess.run(groff, input=page, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    text = " ".join(done.stdout.split())
    for _, name, value in interface.options(weir):
        assert f"{name} {value}" in text
    for command in interface.commands(weir):
        usage, _, rest = weir(command, "--help").stdout.partition(" [OPTIONS]")
        assert usage.removeprefix("Usage: ") in text
        for paragraph in re.split(r"\n(?=  -|MODEL is)|Options:", rest):
            assert " ".join(paragraph.split()) in text


# What is typed before a tab, and the word that it completes to.
CASES = {
    "weir tok": "tokenize",
    "weir help ben": "bench",
    "weir --vers": "--version",
    "weir --generate z": "zsh",
    "weir run m --prec": "--precision",
    "weir run m hello --tempe": "--temperature",
    "weir run m --precision na": "native",
    "weir run m --kv-format=q": "--kv-format=q8_0",
    "weir run m --schema my": "my.json",
    "weir run m --top-k my": "my",
    "weir pull m --prec": "--prec",
    "weir serve my": "my.json",
    "weir chat acme/m": "acme/model",
    "weir chat acme/quants:Q8": "acme/quants:Q8_0",
}
STARTS = {
    "bash": (["bash", "--norc", "-i"], "source ../_weir"),
    "zsh": (["zsh", "-f"], "bindkey -e; fpath=(.. $fpath); autoload compinit; compinit -uD"),
}


def complete_on_a_terminal(shell, folder, env):
    command, setup = STARTS[shell]
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    env = {**env, "PS1": "PROMPT "}

    def await_text(pattern):
        shown = ""
        while not (found := re.search(pattern, shown, re.S)):
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096).decode(errors="replace")
        return found

    def enter(keys):
        """Waits for the next prompt too: keys may be lost while the terminal changes its mode."""
        os.write(ours, f"{keys}\n".encode())
        return await_text(r'<([^"\s]*)>\r.*PROMPT')[1]

    with subprocess.Popen(command, **streams, cwd=folder, env=env, start_new_session=True) as child:
        try:
            await_text("PROMPT")
            enter('last() { echo "<${@: -1}"">"; }; ' + f"{setup}; last ready")
            return [enter(f"{typed}\t\x01last ") for typed in CASES]
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def complete_in_fish(folder, env):
    script = "source ../_weir; for line in $argv; echo (complete -C $line | cut -f1); end"
    lines = interface.output_of("fish", "--no-config", "-c", script, *CASES, cwd=folder, env=env)
    return [
        line or typed.split()[-1] for line, typed in zip(lines.splitlines(), CASES, strict=True)
    ]


def new_snapshot(cache, name):
    repository, commit = cache / f"models--acme--{name}", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    return snapshot


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions(build, weir, tmp_path, shell):
    require(shell)
    (tmp_path / "_weir").write_text(weir("--generate", shell).stdout)
    (folder := tmp_path / "work").mkdir()
    (folder / "my.json").touch()
    model, quants = (new_snapshot(tmp_path / "hub", name) for name in ("model", "quants"))
    shutil.copytree(
        MODELS / "llama", model, ignore=shutil.ignore_patterns("gguf"), dirs_exist_ok=True
    )
    for quant in ("Q4_0", "Q8_0"):
        shutil.copy(MODELS / "llama" / "gguf" / "model.gguf", quants / f"model-{quant}.gguf")
    env = {"PATH": f"{build}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "vt100"}
    env["HF_HUB_CACHE"] = str(tmp_path / "hub")
    found = (
        complete_in_fish(folder, env)
        if shell == "fish"
        else complete_on_a_terminal(shell, folder, env)
    )
    assert dict(zip(CASES, (word.rstrip("=") for word in found), strict=True)) == CASES
