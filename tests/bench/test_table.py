"""The table of targets: its counts, its verdicts, and its use of a peer. Nothing is timed."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import engines
import peers
import pytest
import table_rows
import weights
from model_files import MODELS

TABLE = Path(table_rows.__file__).with_name("table.py")
SETUP = {
    "cpu": "A & B",
    "threads": 2,
    "layers": None,
    "prompt": 512,
    "decode": 64,
    "long_prompt": 16384,
}

# Prints results as llama-bench does. Repacking suits its prefill, and flash attention its decode.
FAKE_PEER = """
import itertools, json, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
sizes = [(int(p), 0) for p in flags["-p"].split(",")] + [(0, int(flags["-n"]))]
rows = []
for fa, (p, n) in itertools.product(map(int, flags["-fa"].split(",")), sizes):
    rtr = int(flags["-rtr"])
    rate = 10 + fa - rtr if n else 100 + 50 * rtr - fa if p == 512 else 999
    if p or n:
        rows.append(dict(flash_attn=bool(fa), n_prompt=p, n_gen=n, avg_ts=rate, samples_ts=0))
print("a log line")
print(json.dumps(rows, indent=2))
"""


def test_a_peer_gets_its_best_settings_for_each_part(tmp_path):
    program = tmp_path / "llama-bench"
    program.write_text(f"#!{sys.executable}{FAKE_PEER}")
    program.chmod(0o755)
    peer, test = peers.Peer(peers.IK, program, 2), engines.Test(tmp_path, 512, 64)
    settings, rates = peer.search(test, peers.SHORT_SEARCHES[peers.IK])
    assert settings == {"prefill": "-rtr 1 -fa 0", "decode": "-rtr 0 -fa 1"}
    assert rates == peer.time(test, settings) == {"prefill": 150, "decode": 11}


@pytest.mark.parametrize("model", ["qwen3-moe", "qwen3-moe/gguf/model-00001-of-00003.gguf"])
def test_macs_agree_with_the_config(model):
    config = json.loads((MODELS / "qwen3-moe" / "config.json").read_text())
    experts = config.get("num_experts") or config["num_local_experts"]
    keys_and_values = 2 * config["num_key_value_heads"] * config["head_dim"]
    queries_and_output = 2 * config["num_attention_heads"] * config["head_dim"]
    ffn = experts + 3 * config["num_experts_per_tok"] * config["moe_intermediate_size"]
    layers = config["num_hidden_layers"]
    rows = layers * keys_and_values + (layers - 1) * (queries_and_output + ffn)
    assert weights.prompt_macs(MODELS / model) == pytest.approx(rows * config["hidden_size"])


def speeds(prefill, decode):
    return {"prefill": prefill, "decode": decode}


def test_saved_results_become_verdicts_and_a_chart(tmp_path):
    sizes = {"layers": 8, "file_bytes": 3e9, "token_bytes": 0.5e9, "prompt_macs": 0.4e9}
    rounds = [
        {
            "limit": speeds(100 * pace, 20 * pace),
            "Weir": speeds(200 * pace, 35 * pace),
            "llama.cpp": speeds(100 * pace, 20 * pace),
            "ik_llama.cpp": speeds(125 * pace, 34 * pace),
        }
        for pace in (1, 2, 0.5)
    ]
    start = [{"Weir": {"seconds": 3}, "llama.cpp": {"seconds": 2}}]
    models = {
        "qwen3moe-q4_k_m": {**sizes, "speed": rounds, "start": start},
        "kolibri-fp8": {**sizes, "speed": rounds},
        "dense": {**sizes, "rows": [{"Weir": {"several": 0.065, "one": 0.05}}]},
    }
    (tmp_path / "results.json").write_text(json.dumps({"setup": SETUP, "models": models}))
    out = subprocess.check_output([sys.executable, TABLE, tmp_path, "--report-only"], text=True)

    lines = [line.strip("| ").split(" | ") for line in out.splitlines()]
    assert [(cells[0], *cells[4:]) for cells in lines if cells[-1] in ("yes", "**no**")] == [
        ("decode, over read bandwidth", "0.88", "≥ 0.85", "yes"),
        ("decode, over read bandwidth", "0.88", "≥ 0.85", "yes"),
        ("decode, over llama.cpp", "1.75", "≥ 1.40", "yes"),
        ("decode, over ik_llama.cpp", "1.03", "≥ 1.00", "yes"),  # it is at the bandwidth target
        ("prefill of 512, over llama.cpp", "2.00", "≥ 2.50", "**no**"),
        ("prefill of 512, over ik_llama.cpp", "1.60", "≥ 1.40", "yes"),
        ("prefill of 512, over the f32 peak", "0.80", "≥ 0.70", "yes"),
        ("a pass of 4 rows, over one of 1", "1.30", "≤ 1.40", "yes"),
        ("start to first token, over llama.cpp", "1.50", "≤ 1.00", "**no**"),
    ]
    assert out.count("not measured") == 30
    colours = [shape.get("fill") for shape in ElementTree.parse(tmp_path / "results.svg").getroot()]
    assert (colours.count("#2b7bba"), colours.count("#e08a1e")) == (7, 2)


def test_results_from_another_machine_do_not_add_up(build, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"setup": SETUP, "models": {}}))
    done = subprocess.run(
        [sys.executable, TABLE, tmp_path, "--weir", build / "weir"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "another cpu" in done.stderr
