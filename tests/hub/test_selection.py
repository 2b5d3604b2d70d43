"""What MODEL means, and which files it fetches."""

import json

import pytest

SETTINGS = [
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "tiktoken.model",
    "tokenizer.json",
]
CLUTTER = [
    "README.md",
    "consolidated.safetensors",
    "pytorch_model.bin",
    "onnx/config.json",
    "original/model.safetensors",
    "model-Q4_K_M.gguf",
]
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
COLIBRI = [f"out-{part}.safetensors" for part in ("00000", "00001", "idx-00000", "mtp-00000")]
INDEX = "model.safetensors.index.json"
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
QUANTS = [
    *SPLIT,
    "config.json",
    "imatrix.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-IQ4_XS.gguf",
    "m-Q4_K_M.gguf",
    "m-Q4_K_XL.gguf",
    "m-UD-Q4_K_M.gguf",
    "m.q5_0.gguf",
    "mmproj-F16.gguf",
    "mmproj-F32.gguf",
]


def named(*names):
    return {name: name.encode() for name in names}


def index_of(shards):
    return {INDEX: json.dumps({"weight_map": dict(enumerate(shards))}).encode()}


@pytest.mark.parametrize(
    ("weights", "ignored"),
    [
        (named("model.safetensors"), named(*SHARDS) | index_of(SHARDS)),
        (named(*SHARDS) | index_of(SHARDS), named("model-00001-of-00009.safetensors")),
        (named(*SHARDS), {}),
        (named(*COLIBRI), named(".coli_usage", "out-00002.safetensors.part")),
    ],
    ids=["single", "indexed", "unindexed", "colibri"],
)
def test_only_the_needed_safetensors(hub, pull, weights, ignored):
    needed = named(*SETTINGS) | weights
    hub.publish("acme/model", needed | ignored | named(*CLUTTER))
    snapshot = pull("acme/model")
    assert hub.fetched() == sorted(needed)
    assert {name: (snapshot / name).read_bytes() for name in needed} == needed


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":q4_k_m", ["m-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (":Q4_K_XL", ["m-Q4_K_XL.gguf"]),
        (":F16", ["m-F16.gguf"]),
        (":Q5_0", ["m.q5_0.gguf"]),
        (":Q8_0", SPLIT),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
    ],
)
def test_quant(hub, pull, cache, quant, expected):
    commit = hub.publish("acme/quants", named(*QUANTS))
    path = pull("acme/quants" + quant)
    assert hub.fetched() == expected
    assert path == cache / "models--acme--quants" / "snapshots" / commit / expected[0]
    assert path.read_text() == expected[0]


@pytest.mark.parametrize("quant", ["Q4_K", "Q4_XS", "F32"])
def test_unknown_quant_lists_the_choices(hub, fails, cache, quant):
    hub.publish("acme/quants", named(*QUANTS))
    problem, choices = fails("pull", f"acme/quants:{quant}").splitlines()
    assert f"acme/quants:{quant}: no such quant" in problem
    assert choices == "Q8_0, BF16, F16, IQ4_XS, Q4_K_M, Q4_K_XL, UD-Q4_K_M, q5_0"
    assert not cache.exists()


def test_default_quant(hub, pull, fails):
    hub.publish("acme/one", named("a model #1.gguf", "mmproj-F16.gguf"))
    assert pull("acme/one").read_text() == "a model #1.gguf"
    hub.publish("acme/two", named("m-Q8_0.gguf", "m-UD-Q4_K_M.gguf"))
    assert fails("pull", "acme/two").endswith("\nQ8_0, UD-Q4_K_M\n")


def test_an_mtp_head_is_fetched_only_by_its_name(hub, pull):
    hub.publish("acme/heads", named("m-Q8_0.gguf", "MTP/mtp-m-Q8_0.gguf", "mtp-m-Q4_K_M.gguf"))
    assert pull("acme/heads").name == pull("acme/heads:Q8_0").name == "m-Q8_0.gguf"
    assert pull("acme/heads:mtp-m-Q4_K_M").name == "mtp-m-Q4_K_M.gguf"
    hub.publish("acme/alone", named("mtp-m-Q8_0.gguf"))
    assert pull("acme/alone:Q8_0").name == "mtp-m-Q8_0.gguf"


def test_models_that_share_a_quant_go_by_their_paths(hub, pull, fails):
    hub.publish("acme/sizes", named("large/m-Q4_0.gguf", "small/m-Q4_0.gguf"))
    assert fails("pull", "acme/sizes:Q4_0").endswith("\nlarge/m-Q4_0, small/m-Q4_0\n")
    assert pull("acme/sizes:small/m-Q4_0").read_text() == "small/m-Q4_0.gguf"


@pytest.mark.parametrize(
    ("content", "quant", "cause"),
    [
        (named("config.json", "pytorch_model.bin"), "", "neither safetensors"),
        (named("config.json", "model.q4nx"), "", "in Q4NX"),
        (named("config.json", "model.safetensors"), ":Q4_0", "no GGUF"),
        (named(SPLIT[0]), "", f"{SPLIT[1]} is missing"),
        (named("config.json", SHARDS[0]) | index_of(SHARDS), "", f"{SHARDS[1]} is missing"),
        (named("config.json", *SHARDS) | {INDEX: b"{}"}, "", "no weight_map"),
    ],
)
def test_repository_without_a_whole_model(hub, fails, content, quant, cause):
    hub.publish("acme/model", content)
    assert cause in fails("pull", "acme/model" + quant)


def test_existing_path_stands_for_itself(hub, weir, files, tmp_path):
    (tmp_path / "acme" / "model").mkdir(parents=True)
    assert weir("pull", "acme/model").stdout == "acme/model\n"
    assert not hub.requests


@pytest.mark.parametrize(
    "path", ["/absent", "./x", "../x", "~/x", "x", "a/b/c", "here/x.gguf", "gone/x.gguf"]
)
def test_missing_path_is_not_sent_to_the_hub(hub, fails, tmp_path, path):
    (tmp_path / "here").mkdir()
    assert f"{path}: no such file or folder; " in fails("pull", path)


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("https://huggingface.co/acme/model", "acme/model"),
        ("https://huggingface.co/acme/model.git", "acme/model"),
        ("https://huggingface.co/acme/model/?library=x", "acme/model"),
        ("huggingface.co/acme/model/tree/v2/sub", "acme/model --revision v2"),
        ("https://hf.co/acme/model/resolve/main/s/m.gguf?download=true", "acme/model:s/m.gguf"),
        ("hf.co/acme/model:Q4_K_M", "acme/model:Q4_K_M"),
        ("hf://models/acme/model", "acme/model"),
        ("https://huggingface.co", "owner/name"),
    ],
)
def test_a_pasted_address_is_answered_with_the_name(hub, fails, address, name):
    assert fails("pull", address).endswith(f"; write {name}\n") and hub.requests == []


def test_slips_in_a_path_are_explained(weir, fails, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "link").symlink_to("unplugged")
    assert "is no file or folder here" in fails("pull", "models/lama")
    assert "a symlink that leads to no file" in fails("pull", "models/link")
    assert "outside quotes" in fails("pull", "~/model")
    assert "--revision" in fails("pull", "acme/model@v2")
    assert "--revision is not used" in weir("pull", "models", "--revision", "v2").stderr


@pytest.mark.parametrize("name", ["a--b/c", "a/b c", "a/..", "a/", "a/b:", "a/" + "b" * 300])
def test_invalid_name(fails, name):
    assert "not a valid name" in fails("pull", name)


@pytest.mark.parametrize("revision", ["../../x", "/x"])
def test_invalid_revision(fails, files, revision):
    assert "not a valid revision" in fails("pull", "acme/model", "--revision", revision)
