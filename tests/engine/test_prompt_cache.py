"""Prompts' state on disk. The expected reply is always that of a run with --no-cache."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from model_files import MODELS, copy_model, edit_json

STORED = Path(__file__).parent.parent / "fixtures" / "prompt-state-v1"
SAMPLING = ["-n", 12, "--ignore-eos", "--temperature", 1, "--seed", 3]
PLAIN = ["--no-cache", "--draft", "off", "--device", "cpu"]
KEY = slice(24, 40)  # of an entry's header


def random_ids(count, seed=0):
    return random.Random(seed).choices(range(10, 256), k=count)  # none is a control token


IDS = random_ids(300)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "my cache"


@pytest.fixture
def run(weir, cache):
    """Runs with the cache, checks the reply, and returns how many tokens were cached."""
    expected = {}

    def checked(model, ids=IDS, *options, warns=None):
        command = ["run", MODELS / model, "--ids", "-", "--json", *SAMPLING, *options]
        key = json.dumps([ids, list(map(str, command))])
        if key not in expected:
            done = weir(*command, *PLAIN, stdin=json.dumps(ids))
            expected[key] = json.loads(done.stdout)["ids"]
        done = weir(*command, "--cache-dir", cache, stdin=json.dumps(ids))
        assert done.stderr.count(warns) == 1 if warns else done.stderr == ""
        result = json.loads(done.stdout)
        assert result["ids"] == expected[key]
        return result["cached_tokens"]

    return checked


def entries(cache, pattern="*-*-*"):
    return sorted(cache.glob(f"prompt-state/*/{pattern}"))


def total_bytes(cache):
    return sum(path.stat().st_size for path in entries(cache))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen3", []),
        ("qwen3", ["--kv-format", "q8_0"]),
        ("mistral", []),
        ("kolibri-moe", ["--precision", "f32"]),
        ("qwen35", []),
        ("qwen35-moe-mtp/gguf", ["--expert-cache", 0]),
        ("glm-moe", []),
    ],
)
def test_a_restart_keeps_the_prompt(run, model, options):
    assert run(model, IDS, *options) == 0
    assert run(model, IDS, *options) == len(IDS) - 1
    assert run(model, IDS + random_ids(100, 1), *options) >= len(IDS) - 1


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen35-mtp", []),
        ("kolibri-moe", ["--kv-format", "q8_0"]),
        ("glm-moe", []),
        ("glm-moe", ["--precision", "f32"]),
    ],
)
def test_the_cpu_and_a_device_read_each_others_state(run, model, options):
    for seed, devices in enumerate([("cpu", "emulated"), ("emulated", "cpu")]):
        ids = random_ids(66, seed)
        assert [run(model, ids, *options, "-n", 3, "--device", name) for name in devices] == [0, 65]


def test_a_shorter_prefix_falls_back_to_an_earlier_snapshot(run):
    ids = random_ids(1500)
    assert run("qwen35", ids) == 0
    assert run("qwen35", ids[:1400]) == 1500 - 256
    assert run("qwen35", ids[:1000] + IDS) == 0
    assert run("qwen35", ids[:1000] + random_ids(200, 2)) == 960  # where the last one branched


def test_a_turn_writes_only_what_is_new(run, cache):
    run("qwen3", random_ids(2000))
    before = {path: path.stat().st_ino for path in entries(cache)}
    run("qwen3", random_ids(2000) + random_ids(30, 1))
    assert all(path.stat().st_ino == inode for path, inode in before.items())
    assert len(entries(cache)) - len(before) == 2  # the ends of the prompt and of the reply


def test_whatever_changes_the_bits_has_its_own_state(run, tmp_path):
    model = copy_model("qwen3", tmp_path)
    assert run(model) == 0
    for options in (["--precision", "f32"], ["--kv-format", "q8_0"], ["--resident-format", "q8_0"]):
        assert run(model, IDS, *options) == 0
    for options in (
        ["--threads", 1],
        ["--chunk", 7],
        ["--context", 999],
        ["--cpu-tier", "portable"],
    ):
        assert run(model, IDS, *options) == len(IDS) - 1
    edit_json(model / "config.json", rms_norm_eps=0.01)
    assert run(model, IDS, "--threads", 2) == 0
    weights = model / "model.safetensors"
    times = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-2000] + bytes(2000))
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run(model, IDS, "--threads", 3) == 0


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "bit": lambda path: flip_bit(path, 100),
    "version": lambda path: flip_bit(path, 9),
    "key": lambda path: flip_bit(path, KEY.start),
    "short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "empty": lambda path: path.write_bytes(b""),
    "pipe": replace_with_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["pages-128-*", "state-299-*", "*-*-*"])
def test_a_damaged_file_is_recomputed_and_replaced(run, cache, damage, pattern):
    run("qwen35")
    for path in entries(cache, pattern):
        DAMAGE[damage](path)
    assert run("qwen35") == 0
    assert run("qwen35") == len(IDS) - 1


def test_a_file_under_another_name_is_not_believed(run, cache):
    run("qwen3")
    shutil.copy(entries(cache, "pages-64-*")[0], entries(cache, "pages-192-*")[0])
    assert run("qwen3") == 128


def test_it_is_private(run, cache):
    run("qwen35")
    root = cache / "prompt-state"
    assert all(path.stat().st_mode & 0o077 == 0 for path in [root, *root.rglob("*")])
    root.chmod(0o775)
    assert run("qwen35", random_ids(400), warns="give it mode 700") == 0
    assert root.stat().st_mode & 0o777 == 0o775


def test_the_oldest_prompts_make_room(run, cache):
    run("qwen3")
    size = ["--cache-size", int(3.2 * total_bytes(cache))]
    for seed in (1, 0, 2, 0, 3, 0, 4):
        assert (run("qwen3", random_ids(300, seed), *size) > 0) == (seed == 0)
        assert total_bytes(cache) <= size[1]
    assert run("qwen3", random_ids(300, 1), *size) == 0
    assert run("qwen3", random_ids(2000, 5), *size, warns="raise --cache-size") == 0
    assert run("qwen3", random_ids(2000, 5), *size, warns="raise --cache-size") > 600
    assert total_bytes(cache) <= size[1]


def test_a_state_that_cannot_fit_evicts_nothing(run, cache):
    run("qwen35")
    size = ["--cache-size", 2 * total_bytes(cache)]
    assert run("qwen35-mtp", random_ids(2000, 1), *size, warns="raise --cache-size") == 0
    assert run("qwen35") == len(IDS) - 1


def test_files_from_the_future_make_room(run, cache):
    run("qwen3")
    size = ["--cache-size", int(1.6 * total_bytes(cache))]
    for path in entries(cache):
        os.utime(path, (1 << 32, 1 << 32))
    assert [run("qwen3", random_ids(300, 1), *size) for _ in range(2)] == [0, len(IDS) - 1]


def test_size_zero_keeps_nothing(run, cache):
    assert [run("qwen3", IDS, "--cache-size", 0) for _ in range(2)] == [0, 0]
    assert not cache.exists()


def run_with_file_limit(limit, *command, stdin=""):
    def prepare():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    return subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, preexec_fn=prepare
    )


@pytest.mark.parametrize("pattern", ["pages-*", "state-*"])
def test_death_within_a_write_loses_nothing(build, run, cache, pattern):
    run("qwen35")
    limit, longer = entries(cache, pattern)[0].stat().st_size - 1, IDS + random_ids(200, 1)
    saver = build / "tests" / "save_prompt"
    done = run_with_file_limit(limit, saver, MODELS / "qwen35", cache, *longer)
    assert done.returncode == -signal.SIGXFSZ
    (partial,) = entries(cache, "partial-*")
    assert partial.parent == entries(cache, "state-*")[0].parent
    os.utime(partial, (0, 0))
    assert run("qwen35", longer) == len(IDS) - 1
    assert not partial.exists()


def test_a_failed_write_is_one_warning(build, run, cache):
    run("qwen35")
    longer = IDS + random_ids(200, 1)
    command = ["run", MODELS / "qwen35", "--ids", "-", "--json", *SAMPLING, "--cache-dir", cache]
    done = run_with_file_limit(5000, build / "weir", *command, stdin=json.dumps(longer))
    assert done.returncode == 0 and done.stderr.count("warning") == 1
    assert not entries(cache, "partial-*")
    assert run("qwen35", longer) == len(IDS) - 1


def test_a_full_disk(run, cache):
    cache.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", cache]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a small file system")
    try:
        run("qwen35")
        with pytest.raises(OSError):
            (cache / "filler").write_bytes(bytes(1 << 20))
        assert run("qwen35") == len(IDS) - 1
        assert run("qwen3", warns="No space left on device") == 0
        (cache / "filler").unlink()
        assert run("qwen35") == len(IDS) - 1
        assert [run("qwen3") for _ in range(2)] == [0, len(IDS) - 1]
    finally:
        subprocess.run(["umount", cache], check=True)


def test_a_cache_folder_that_is_a_file(run, cache):
    cache.write_text("mine")
    assert run("qwen35", warns="use another --cache-dir") == 0
    assert cache.read_text() == "mine"


def test_processes_share_a_folder(run):
    prompts = [IDS + random_ids(150, seed % 3) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda ids: run("qwen35", ids, "--threads", 1), prompts))
    assert all(run("qwen35", ids, "--threads", 1) == len(ids) - 1 for ids in prompts[:3])


def test_listing_and_clearing(weir, weir_json, run, cache):
    assert weir_json("cache", "--cache-dir", cache) == {"models": []}
    run("qwen35")
    run("qwen3", IDS[:100])
    listed = weir_json("cache", "--cache-dir", cache)["models"]
    assert {(Path(m["model"]).name, m["longest_tokens"]) for m in listed} == {
        ("qwen35", 311),
        ("qwen3", 111),
    }
    assert sum(m["files"] for m in listed) == len(entries(cache))
    assert 1 <= sum(m["bytes"] for m in listed) / total_bytes(cache) < 1.5
    assert "qwen35" in weir("cache", "--cache-dir", cache).stdout
    own = Path(listed[0]["folder"]) / "notes.txt"
    own.write_text("mine")
    weir("cache", "--cache-dir", cache, "--clear")
    assert [path for path in cache.rglob("*") if path.is_file()] == [own]
    assert run("qwen35") == 0


@pytest.mark.parametrize("model", ["qwen35-mtp", "kolibri-moe"])
def test_version_1_still_opens(run, cache, model):
    """The key names the very files of a model, so the stored entries are given this copy's."""
    run(model, IDS[:100])
    folder, key = entries(cache)[0].parent, entries(cache)[0].read_bytes()[KEY]
    for path in entries(cache):
        path.unlink()
    for path in (STORED / model).iterdir():
        data = bytearray(path.read_bytes())
        data[KEY] = key
        (folder / path.name).write_bytes(data)
    assert run(model, IDS[:100]) == 99


def test_a_label_that_is_a_pipe_is_not_waited_for(weir_json, run, cache):
    run("qwen3", IDS[:100])
    replace_with_pipe(entries(cache, "model")[0])
    (listed,) = weir_json("cache", "--cache-dir", cache, timeout=120)["models"]
    assert listed["model"] == "" and listed["files"] == len(entries(cache))
