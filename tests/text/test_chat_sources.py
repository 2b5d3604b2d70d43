"""Where a model's template and special tokens are found."""

import json

import gguf
import pytest
from text.conversations import WEATHER
from text.jinja_reference import GREETING, ChatModel

PLAIN = {"messages": GREETING}
WITH_TOOLS = {"messages": GREETING, "tools": [WEATHER]}
TOKENS = "{{ bos_token }} {{ eos_token }} {{ pad_token is defined }}"


@pytest.fixture
def model(weir, tmp_path):
    return ChatModel(weir, tmp_path)


def write(model, name, content):
    path = model.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def test_each_source_overrides_the_one_before(model):
    error = model.refusal(None)
    assert "has no chat template" in error and "--template" in error and "--raw" in error
    write(model, "chat_template.json", {"chat_template": "processor"})
    assert model.render(None, PLAIN) == "processor"
    write(model, "tokenizer_config.json", {"chat_template": "config"})
    assert model.render(None, WITH_TOOLS) == "config"
    write(model, "chat_template.jinja", "file")
    assert model.render(None, WITH_TOOLS) == "file"
    write(model, "additional_chat_templates/tool_use.jinja", "tools")
    assert [model.render(None, request) for request in (PLAIN, WITH_TOOLS)] == ["file", "tools"]
    assert model.render("given", WITH_TOOLS) == "given"


def test_named_templates(model):
    named = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
    write(model, "tokenizer_config.json", {"chat_template": named})
    assert model.render(None, PLAIN) == "default"
    assert model.render(None, WITH_TOOLS) == "tool_use"
    write(model, "tokenizer_config.json", {"chat_template": named[:2]})
    assert "no default chat template" in model.refusal(None)


def test_a_broken_template_stops_only_chat(model, weir):
    write(model, "chat_template.jinja", "\n{% if %}")
    error = model.refusal(None)
    assert "chat_template.jinja" in error and "line 2" in error and "--template" in error
    weir("tokenize", model.folder, "--file", model.folder / "chat_template.jinja")
    assert model.render("given", PLAIN) == "given"


def test_an_empty_template_file_is_named(model):
    write(model, "chat_template.jinja", "")
    assert "chat_template.jinja: empty" in model.refusal(None)


def test_special_tokens(model):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None}
    write(model, "tokenizer_config.json", config)
    assert model.render(TOKENS, PLAIN) == "<s> </s> False"
    write(model, "special_tokens_map.json", {"eos_token": {"content": "<|im_end|>"}})
    assert model.render(TOKENS, PLAIN) == "<s> <|im_end|> False"
    write(model, "tokenizer_config.json", {**config, "added_tokens_decoder": {}})
    assert model.render(TOKENS, PLAIN) == "<s> </s> False"
    overridden = {**PLAIN, "chat_template_kwargs": {"bos_token": "B"}}
    assert model.render(TOKENS, overridden) == "B </s> False"


def test_gguf(model):
    vocabulary = model.tokenizer.get_vocab()
    tokens = sorted(vocabulary, key=vocabulary.get) + ["ab"]
    (model.folder / "tokenizer.json").unlink()
    (model.folder / "tokenizer_config.json").unlink()
    writer = gguf.GGUFWriter(model.folder / "model.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(vocabulary["<s>"])
    writer.add_eos_token_id(vocabulary["<|im_end|>"])
    writer.add_chat_template(
        [{"name": "default", "template": TOKENS}, {"name": "tool_use", "template": "tools"}]
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert model.render(None, PLAIN) == "<s> <|im_end|> False"
    assert model.render(None, WITH_TOOLS) == "tools"
