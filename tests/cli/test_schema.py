"""weir run --schema."""

import json
from pathlib import Path

import jsonschema
import pytest
from server import scripted

LLAMA = Path(__file__).parent.parent / "fixtures/models/llama"
TRIP = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}
CHOICES = {
    "type": "array",
    "items": {"enum": ["süß", "salty", 3, None]},
    "minItems": 3,
    "maxItems": 6,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    scripted.write(folder)
    return folder


def saved(tmp_path, schema):
    path = tmp_path / "a schema.json"
    path.write_text(json.dumps(schema, indent=1), encoding="utf-8-sig", newline="\r\n")
    return path


def test_standard_output_is_the_json_alone(weir, model, tmp_path):
    done = weir("run", model, "[json]", "--schema", saved(tmp_path, TRIP))
    assert json.loads(done.stdout) == {"city": "Paris", "days": 3}
    assert "An object is wanted." in done.stderr


@pytest.mark.parametrize("seed", range(4))
def test_a_random_model_is_held_to_it_whatever_the_drafts(weir_json, tmp_path, seed):
    options = ["--schema", saved(tmp_path, CHOICES), "--temperature", 1, "--seed", seed]
    plain, drafted = (
        weir_json("run", LLAMA, "Choose.", *options, "--draft", draft)
        for draft in ("off", "lookup")
    )
    jsonschema.validate(json.loads(plain["text"]), CHOICES)
    assert plain["finish_reason"] == "stop"
    assert drafted["ids"] == plain["ids"]


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("", "bad.json"),
        (json.dumps({"name": "trip", "schema": TRIP}), "the JSON Schema itself"),
        ('{"type": ', "bad.json"),
        ('{"type": "array", "contains": {}}', "contains"),
    ],
)
def test_a_bad_schema_is_named(weir, model, tmp_path, text, complaint):
    (tmp_path / "bad.json").write_text(text)
    done = weir("run", model, "Hi", "--schema", tmp_path / "bad.json", status=1)
    assert complaint in done.stderr and done.stdout == ""
