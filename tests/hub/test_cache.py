"""The cache: sharing it with huggingface_hub, and using it with no network."""

import json
import os
from pathlib import Path

import pytest
from hub.mock_hub import Fault

OFFLINE = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture
def tokenize(weir):
    """Resolves a model as every command but `pull` does."""

    def run(model, *arguments, **options):
        return json.loads(
            weir("tokenize", model, "--file", "-", *arguments, stdin="Hello", **options).stdout
        )

    return run


def layout(folder):
    """Each symlink's target and each file's content, apart from the kept listings."""
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if not path.is_dir() and path.parent.name != "trees"
    }


def test_layout_equals_the_reference(hub, pull, reference, cache, files, tmp_path):
    content = files | {"Q8_0/m-Q8_0.gguf": b"quant", "generation_config.json": b""}
    commit = hub.publish("acme/model", content, revision="refs/pr/1")
    snapshot = pull("acme/model", "--revision", "refs/pr/1")
    pull("acme/model:Q8_0", "--revision", "refs/pr/1")
    _, found, warnings, revisions = reference(
        """[
        hf.snapshot_download("acme/model", revision="refs/pr/1", cache_dir="theirs"),
        hf.snapshot_download("acme/model", revision="refs/pr/1", local_files_only=True),
        [str(warning) for warning in hf.scan_cache_dir().warnings],
        [[repo.repo_id, revision.commit_hash, list(revision.refs), revision.nb_files]
         for repo in hf.scan_cache_dir().repos for revision in repo.revisions],
        ]"""
    )
    assert Path(found) == snapshot and warnings == []
    assert revisions == [["acme/model", commit, ["refs/pr/1"], len(content)]]
    folder = "models--acme--model"
    assert layout(cache / folder) == layout(tmp_path / "theirs" / folder)
    signatures = [
        (root / "CACHEDIR.TAG").read_bytes()[:43] for root in (cache, tmp_path / "theirs")
    ]
    assert signatures[0] == signatures[1]
    # That library gives its locks this mode, so that a group can share a cache.
    assert {lock.stat().st_mode & 0o777 for lock in cache.glob(".locks/*/*")} == {0o664}


def test_a_blob_in_the_shared_store_is_used(hub, pull, cache, files):
    """huggingface_hub may keep a Xet file once for all repositories, and link to it."""
    snapshot = pull("acme/model")
    blob = (snapshot / "model.safetensors").resolve()
    (cache / "blobs" / "ab").mkdir(parents=True)
    blob.rename(cache / "blobs" / "ab" / ("ab" * 32))
    blob.symlink_to("../../blobs/ab/" + "ab" * 32)
    hub.requests.clear()
    hub.publish("acme/model", files)
    assert (pull("acme/model") / "model.safetensors").read_bytes() == files["model.safetensors"]
    assert hub.fetched() == []


def test_what_the_reference_downloaded_is_used(hub, pull, reference, tokenize, model_files):
    content = model_files("llama")
    for name in ("whole", "half", "single", "single-half"):
        hub.publish(f"acme/{name}", content | {"chat_template.jinja": b"{{ messages }}"})
    # snapshot_download keeps the listing; hf_hub_download, which transformers uses, does not.
    reference(
        """[
        hf.snapshot_download("acme/whole"),
        hf.snapshot_download("acme/half", ignore_patterns="*.jinja"),
        [hf.hf_hub_download("acme/single", name)
         for name in ("config.json", "tokenizer.json", "tokenizer_config.json")],
        [hf.hf_hub_download("acme/single-half", name)
         for name in ("config.json", "tokenizer.json")],
        ]"""
    )
    hub.requests.clear()
    assert tokenize("acme/whole") == tokenize("acme/single")
    assert hub.requests == []
    pull("acme/whole")
    assert hub.fetched() == []
    tokenize("acme/half")
    assert hub.fetched() == ["chat_template.jinja"]
    tokenize("acme/single-half")
    assert "tokenizer_config.json" in (fetched := hub.fetched()) and "tokenizer.json" not in fetched


def test_tokenizing_fetches_no_weights(hub, pull, tokenize, model_files):
    hub.publish("acme/sharded", model_files("qwen3-moe"))
    tokenize("acme/sharded")
    assert not any("safetensors" in name for name in hub.fetched())
    pull("acme/sharded")
    assert all("safetensors" in name for name in hub.fetched())
    hub.publish("acme/split", model_files("qwen3-moe/gguf"))
    tokenize("acme/split")
    assert hub.fetched() == ["model-00001-of-00003.gguf"]


def test_a_tiktoken_vocabulary_serves_as_the_tokenizer(hub, weir, reference):
    named = {"2": {"content": "[EOS]"}}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named}
    content = {
        "config.json": b"{}",
        "tiktoken.model": b"YQ== 0\nYg== 1\n",
        "tokenizer_config.json": json.dumps(config).encode(),
    }
    for name in ("acme/fetched", "acme/cached"):
        hub.publish(name, content)
    reference(f'[hf.hf_hub_download("acme/cached", name) for name in {list(content)}]')
    for name, env in [("acme/fetched", {}), ("acme/cached", OFFLINE)]:
        assert weir("tokenize", name, "--file", "-", stdin="ba[EOS]", env=env).stdout == "[1,0,2]\n"


def test_only_pull_asks_about_a_cached_model(hub, pull, tokenize, model_files):
    content = model_files("llama")
    hub.publish("acme/model", content)
    pull("acme/model")
    hub.requests.clear()
    commit = hub.publish("acme/model", content | {"generation_config.json": b"{}"})
    tokenize("acme/model")
    assert hub.requests == []
    assert pull("acme/model").name == commit
    assert hub.fetched() == ["generation_config.json"]


def test_offline(hub, pull, fails, tokenize, model_files):
    hub.publish("acme/model", model_files("llama"))
    command = ("tokenize", "acme/model", "--file", "-")
    assert "unset HF_HUB_OFFLINE" in fails(*command, env=OFFLINE)
    assert "HF_HUB_OFFLINE is set" in fails("pull", "acme/model", env=OFFLINE)
    assert hub.requests == []
    snapshot = pull("acme/model")
    tokenize("acme/model", env=OFFLINE)
    tokenize("acme/model", "--revision", snapshot.name, env=OFFLINE)
    (snapshot / "tokenizer.json").unlink()
    assert "tokenizer.json is missing" in fails(*command, env=OFFLINE)


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda blob: blob.write_text("{")], ids=["deleted", "truncated"]
)
def test_damaged_blob_is_fetched_again(hub, pull, tokenize, model_files, damage):
    hub.publish("acme/model", model_files("llama"))
    damage((pull("acme/model") / "tokenizer.json").resolve())
    hub.requests.clear()
    tokenize("acme/model")
    assert hub.fetched() == ["tokenizer.json"]


def test_failed_update_keeps_the_earlier_commit(hub, pull, fails, cache, files):
    earlier = pull("acme/model").name
    hub.publish("acme/model", files | {"model.safetensors": b"new"})
    hub.faults["model.safetensors"] = [Fault(404)]
    fails("pull", "acme/model")
    assert (cache / "models--acme--model" / "refs" / "main").read_text() == earlier


def test_other_quants_survive_an_update(hub, pull):
    quants = {"m-Q4_0.gguf": b"small", "m-Q8_0.gguf": b"large"}
    hub.publish("acme/quants", quants)
    pull("acme/quants:Q8_0")
    hub.publish("acme/quants", quants | {"README.md": b"new"})
    assert (pull("acme/quants:Q4_0").parent / "m-Q8_0.gguf").read_bytes() == b"large"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HF_HUB_CACHE": "~/a", "HF_HOME": "~/b", "XDG_CACHE_HOME": "~/c"}, "a"),
        ({"HF_HOME": "~/b", "XDG_CACHE_HOME": "~/c"}, "b/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~/c"}, "c/huggingface/hub"),
        ({"HF_HOME": "$HOME/my ${DISK}s", "DISK": "disk"}, "my disks/hub"),
        ({"HF_HUB_CACHE": "~/$WEIR_UNSET/${HOME/$"}, "$WEIR_UNSET/${HOME/$"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": ""}, ".cache/huggingface/hub"),
    ],
)
def test_where_the_cache_is(pull, files, tmp_path, variables, expected):
    snapshot = pull("acme/model", env={"HOME": str(tmp_path), **variables})
    assert snapshot.parents[2] == tmp_path / expected


@pytest.mark.real_models("HuggingFaceTB/SmolLM2-135M-Instruct")
def test_real_tokenizer(tokenize, cache):
    assert tokenize("HuggingFaceTB/SmolLM2-135M-Instruct") == [19556]
    assert not list(cache.rglob("*.safetensors"))
