"""`weir plan`, against sums taken from the files' own headers."""

import json
import re
import struct
import subprocess
from collections import Counter
from itertools import pairwise

import gguf
import pytest
from model_files import MODELS, copy_model, edit_json, read_safetensors, write_safetensors

MOE = MODELS / "kolibri-moe"
MIB = 1 << 20
QUICK = ("--threads", 1, "--context", 4)  # for the probe


def read_tensors(model):
    """Gives name -> (format, shape, bytes)."""
    if model.name == "gguf":
        tensors = gguf.GGUFReader(model / "model.gguf").tensors
        return {t.name: (t.tensor_type.name, list(t.shape), int(t.n_bytes)) for t in tensors}
    tensors = read_safetensors(model / "model.safetensors")
    return {name: (dtype, shape, len(data)) for name, (dtype, shape, data) in tensors.items()}


def is_routed(name):
    return ".experts." in name or "_exps." in name


def resident_bytes(tensors):
    """Vectors are widened to f32, and each tensor starts a line of 64 bytes."""
    tied = not {"lm_head.weight", "output.weight"} & tensors.keys()
    sizes = [
        4 * int(shape[0]) if len(shape) == 1 else size
        for name, (_, shape, size) in tensors.items()
        if not is_routed(name) and (tied or not re.search("embed_tokens|token_embd", name))
    ]
    return sum(-(-size // 64) * 64 for size in sizes)


@pytest.mark.parametrize("name", ["kolibri-moe", "kolibri-moe-fp8", "quantised-moe/gguf", "llama"])
def test_bytes_are_the_files_own(weir_json, name):
    """So a format that has no scales is charged for none."""
    tensors = read_tensors(MODELS / name)
    plan = weir_json("plan", MODELS / name, "--no-probe")

    routed = sum(size for tensor, (_, _, size) in tensors.items() if is_routed(tensor))
    assert plan["routed_bytes"] == routed
    assert plan["resident_bytes"] == plan["resident_bytes_per_token"] == resident_bytes(tensors)
    formats = Counter()
    for tensor, (_, _, size) in tensors.items():
        formats[tensors[tensor.removesuffix("_scale_inv")][0]] += size
    assert [(f["name"], f["bytes"]) for f in plan["formats"]] == formats.most_common()


def test_describes_the_model(weir, weir_json):
    config = json.loads((MOE / "config.json").read_text())
    plan = weir_json("plan", MOE, "--no-probe")
    chosen, experts = config["num_experts_per_tok"], config["num_experts"]
    assert (plan["chosen_experts"], plan["experts"]) == (chosen, experts)
    assert plan["layers"] == config["num_hidden_layers"]
    assert plan["routed_bytes_per_token"] * experts == plan["routed_bytes"] * chosen
    assert (plan["skipped"], plan["streams_experts"]) == ([], False)
    text = weir("plan", MOE, "--no-probe").stdout
    assert plan["family"] in text and f"{chosen} of {experts} experts" in text


def test_lists_what_is_skipped(weir, weir_json, tmp_path):
    model = copy_model("qwen35", tmp_path)
    extra = {
        name: ("BF16", [size // 2], bytes(size))
        for name, size in [("model.visual.a", 64), ("model.visual.b", 32), ("mtp.fc.weight", 128)]
    }
    file = model / "model.safetensors"
    write_safetensors(file, read_safetensors(file) | extra)
    vision, head = weir_json("plan", model, "--no-probe")["skipped"]
    assert vision == {"what": "the vision tower", "tensors": 2, "bytes": 96}
    assert "MTP" in head["what"] and (head["tensors"], head["bytes"]) == (1, 128)
    assert (
        "skipped: the vision tower (2 tensors, 96 bytes)"
        in weir("plan", model, "--no-probe").stdout
    )


def test_notes_a_missing_indexer(weir, tmp_path):
    model = copy_model("glm-moe", tmp_path)
    assert "lack" not in weir("plan", model, "--no-probe").stdout
    file = model / "model.safetensors"
    write_safetensors(file, {n: t for n, t in read_safetensors(file).items() if "indexer" not in n})
    top_k = json.loads((model / "config.json").read_text())["index_topk"]
    text = weir("plan", model, "--no-probe").stdout
    assert f"first {top_k} positions" in text and "--dense-attention" in text


def test_a_small_ceiling_is_refused_with_one_that_works(weir, weir_json):
    done = weir("plan", MOE, "--memory", "1M", status=1)
    assert "layers" in done.stdout
    figure = re.search(r"--memory (\d+M)", done.stderr)[1]
    assert weir_json("plan", MOE, "--memory", figure, "--no-probe")["context"] > 0
    refused = weir_json("plan", MOE, "--memory", "1M", status=1)
    assert refused["minimum_memory_bytes"] > refused["memory_bytes"] == MIB
    assert "context" not in refused


def test_slots_give_way_to_the_context(weir, weir_json, tmp_path):
    model = copy_model("kolibri-moe", tmp_path)
    edit_json(model / "config.json", max_position_embeddings=1 << 24)
    cache = weir_json("plan", model, "--no-probe")["routed_bytes"] // 2
    options = ("plan", model, "--memory", "200M", "--expert-cache", cache, "--no-probe")
    plan = weir_json(*options)
    empty, full = plan["empty_context"], plan["full_context"]
    assert plan["streams_experts"] and empty["expert_bytes"] == plan["expert_cache_bytes"] == cache
    assert full["expert_bytes"] < cache and full["state_bytes"] > empty["state_bytes"]
    assert 199 * MIB < plan["resident_bytes"] + sum(full.values()) <= 200 * MIB
    text = weir(*options).stdout
    assert "as the context fills" in text
    assert [len(bar) for bar in re.findall(r"\[(\S+)\]", text)] == [60, 60]


def test_a_missing_model_prints_no_plan(weir, tmp_path):
    done = weir("plan", tmp_path, status=1)
    assert done.stdout == "" and str(tmp_path) in done.stderr


def streamed(weir_json, share, *options):
    cache = int(weir_json("plan", MOE, "--no-probe")["routed_bytes"] * share)
    return weir_json("plan", MOE, "--expert-cache", cache, *QUICK, *options)


@pytest.mark.parametrize("name", ["llama", "qwen35-moe", "glm-moe-fp8", "quantised-glm-moe/gguf"])
def test_every_kind_of_block_is_timed(weir_json, name):
    plan = weir_json("plan", MODELS / name, "--threads", 1)
    assert plan["expected_decode_tok_s"] > 0 and plan["expected_prefill_tok_s"] > 0
    assert (plan["expected_hit_rate"], plan["disk_bytes_per_token"]) == (1, 0)
    assert (plan["disk_bytes_per_second"], plan["more_memory"]) == (None, [])


def test_the_hit_rate_is_an_assumption(weir, weir_json):
    plan = streamed(weir_json, 0.25)
    assert plan["expected_hit_rate"] == pytest.approx(0.25**0.45)
    plan = streamed(weir_json, 0.25, "--hit-rate", 0.75)
    assert plan["expected_hit_rate"] == 0.75
    assert plan["disk_bytes_per_token"] == plan["routed_bytes_per_token"] // 4
    if plan["disk_bytes_per_second"]:  # which needs a file system with direct reads
        limit = plan["disk_bytes_per_second"] / plan["disk_bytes_per_token"]
        assert 0 < plan["expected_decode_tok_s"] < limit
    assert "assuming a hit rate of 0%" in weir("plan", MOE, "--expert-cache", 0, *QUICK).stdout
    assert "from 0 to 1" in weir("plan", MOE, "--hit-rate", 75, status=2).stderr


@pytest.fixture
def wide_model(tmp_path):
    """A Mixtral with 192 MiB of experts, in a file that is all holes."""
    model = copy_model("mixtral", tmp_path)
    file = model / "model.safetensors"
    tensors = read_safetensors(file)
    width = json.loads((model / "config.json").read_text())["intermediate_size"]
    factor = 192 * MIB // sum(len(t[2]) for name, t in tensors.items() if is_routed(name))
    edit_json(model / "config.json", intermediate_size=width * factor)
    header, at = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        size = len(data)
        if is_routed(name):
            shape[".w2." in name] *= factor
            size *= factor
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [at, at + size]}
        at += size
    text = json.dumps(header).encode()
    with file.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        out.truncate(8 + len(text) + at)
    return model


def test_more_memory_ends_where_everything_fits(weir_json, measured, wide_model):
    names = sorted(wide_model.iterdir())
    plan, peak = measured("plan", wide_model, "--memory", "100M", *QUICK)
    assert plan["streams_experts"] and peak <= 100 * MIB
    assert sorted(wide_model.iterdir()) == names  # the disk's stand-in is gone

    rows = [plan, *plan["more_memory"]]
    assert len(rows) > 2 and rows[-1]["cached_share"] == rows[-1]["expected_hit_rate"] == 1
    for key in ("memory_bytes", "cached_share", "expected_hit_rate"):
        assert all(low[key] < high[key] for low, high in pairwise(rows))
    largest = weir_json("plan", wide_model, "--memory", rows[-1]["memory_bytes"], *QUICK)
    assert not largest["streams_experts"]


def test_the_probe_fits_the_least_ceiling(weir_json, measured, wide_model):
    options = ("plan", wide_model, *QUICK)
    least = weir_json(*options, "--memory", "1M", status=1)["minimum_memory_bytes"]
    assert measured(*options, "--memory", least)[1] <= least


def test_says_when_the_disk_cannot_be_measured(build, wide_model):
    def plan(*options):
        """A limit on file sizes makes writing the stand-in fail."""
        script = 'trap "" XFSZ; ulimit -f 0; exec "$@"'
        arguments = [build / "weir", "plan", wide_model, "--memory", "100M", *QUICK, *options]
        return subprocess.check_output(["sh", "-c", script, "sh", *map(str, arguments)], text=True)

    assert re.search("at most.*The disk could not be measured", plan(), re.DOTALL)
    result = json.loads(plan("--json"))
    assert result["expected_decode_tok_s"] is result["expected_prefill_tok_s"] is None
    assert result["more_memory"][-1]["expected_decode_tok_s"] > 0


def test_it_warns_of_a_ceiling_above_the_machines_memory(weir):
    assert weir("plan", MOE, "--no-probe", "--memory", "900M").stderr == ""
    assert "is available here" in weir("plan", MOE, "--no-probe", "--memory", "900T").stderr


def test_it_warns_of_a_mirror_that_would_be_dropped(weir, tmp_path):
    plan = ("plan", MOE, "--no-probe", "--mirror", tmp_path)
    assert "it has no model.safetensors" in weir(*plan).stderr
    (tmp_path / "model.safetensors").write_bytes((MOE / "model.safetensors").read_bytes())
    assert weir(*plan).stderr == ""


def test_a_refusal_gives_the_weights_as_the_plan_does(weir):
    done = weir("plan", MOE, "--memory", "1M", status=1)
    size = re.search(r"weights: (\S+ \S+) resident", done.stdout)[1]
    assert f"resident weights take {size};" in done.stderr
