"""Schemas that are refused, what a tool's schema does instead, and the limits."""

import json

import pytest
from text.grammar_kit import BAD_ARGUMENT, UNSUPPORTED, record

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
HERE = "#/properties/x"

# A schema, the keyword to be named, and a value that a tool's grammar must then allow.
UNENFORCEABLE = [
    ({"not": STRING}, "not", 1),
    ({"if": STRING, "then": {"minLength": 1}}, "if", "a"),
    ({"contains": INTEGER}, "contains", [1]),
    ({"uniqueItems": True}, "uniqueItems", [1, 2]),
    ({"unevaluatedItems": False}, "unevaluatedItems", []),
    ({"unevaluatedProperties": False}, "unevaluatedProperties", {}),
    ({"dependentRequired": {"a": ["b"]}}, "dependentRequired", {"b": 1}),
    ({"dependentSchemas": {"a": {}}}, "dependentSchemas", {"a": 1}),
    ({"minProperties": 2}, "minProperties", {"a": 1, "b": 2}),
    ({"patternProperties": {"a": {}, "b": {}}}, "patternProperties", {"c": 1}),
    (record([], a={}) | {"patternProperties": {"b": {}}}, "patternProperties", {"b": 1}),
    ({"required": ["a"], "propertyNames": {"maxLength": 2}}, "propertyNames", {"a": 1, "b": 2}),
    ({"oneOf": [INTEGER, {"type": "number"}]}, "oneOf", 0.5),
    ({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, "oneOf", {"b": 1}),
    ({"$ref": "other.json#/a"}, "$ref", 1),
    ({"$dynamicRef": "#a"}, "$dynamicRef", 1),
    ({"$id": "inner", "items": {"$ref": "#"}}, "$id", []),
    ({"pattern": r"(a)\1"}, "pattern", "aa"),
    ({"pattern": r"(?<=a)b"}, "pattern", "ab"),
    ({"pattern": r"(?i)a"}, "pattern", "A"),
    ({"pattern": "^.{1,65536}$"}, "pattern", "a"),
    ({"pattern": "a.{40}$"}, "pattern", "a" * 41),
    ({"pattern": "(" * 99 + ")" * 99}, "pattern", ""),
    ({"pattern": "(|)" * 99 + "a"}, "pattern", "a"),
    ({"pattern": "a" * 5000}, "pattern", "a" * 5000),
    ({"minimum": 1e30}, "minimum", 1e31),
    ({"minimum": 10**30}, "minimum", 1e31),
    ({"multipleOf": 1e-30}, "multipleOf", 1),
]
MALFORMED = [
    ({"type": "text"}, "type", "a"),
    ({"minLength": -1}, "minLength", ""),
    ({"maximum": "3"}, "maximum", 1),
    ({"multipleOf": 0}, "multipleOf", 1),
    ({"required": True}, "required", {}),
    ({"items": "string"}, "items", ["a"]),
    ({"$ref": "#/$defs/absent"}, "$ref", 1),
    ({"$ref": HERE}, "$ref", 1),
]


@pytest.mark.parametrize(
    "status, schema, keyword, value",
    [(UNSUPPORTED, *case) for case in UNENFORCEABLE] + [(BAD_ARGUMENT, *c) for c in MALFORMED],
)
def test_refused_by_name_but_free_in_a_tool(matcher, status, schema, keyword, value):
    whole = record(x=schema, n=INTEGER)
    got, message, _ = matcher.try_compile(whole)
    assert got == status and f'"{keyword}" at {HERE} ' in message, message
    matcher.compile(whole, "tool")
    assert matcher.takes({"x": value, "n": 1})
    assert not matcher.takes({"x": value, "n": "1"})


def test_what_constrains_nothing_is_ignored(matcher):
    notes = {"title": "t", "description": "d", "default": 1, "examples": [1], "x-own": {"not": 1}}
    matcher.compile(STRING | notes | {"uniqueItems": True, "$defs": {"unused": {"if": {}}}})
    assert matcher.takes("a") and not matcher.takes(1)


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        INTEGER | {"const": "a"},
        INTEGER | {"minimum": 1.2, "maximum": 1.8},
        INTEGER | {"minimum": 1, "maximum": 6, "multipleOf": 7},
        STRING | {"pattern": "^(ab)+$", "minLength": 3, "maxLength": 3},
        {"type": "array", "minItems": 3, "maxItems": 2},
        {"type": "array", "minItems": 3, "items": {"enum": ["a", "b"]}, "uniqueItems": True},
        {"allOf": [STRING, INTEGER]},
    ],
)
def test_an_impossible_schema_is_refused_where_it_is_needed(matcher, schema):
    status, message, _ = matcher.try_compile(record(x=schema))
    assert status == BAD_ARGUMENT and f"{HERE} needs a value" in message
    matcher.compile(record([], x=schema))
    assert matcher.prefix('{"x"') == "{" and matcher.takes({})


@pytest.mark.parametrize(
    "schema, words",
    [
        (record(x={"$ref": "#"}), "nests at most 64 deep"),
        ({"enum": list(range(1025))}, "more than 1024 alternatives"),
        ({"allOf": [{"title": "t"}] * 64}, "more than 64 schemas"),
        ({"required": [f"p{i}" for i in range(4097)]}, "more than 4096 properties"),
        ({"prefixItems": [{"title": "t"}] * 10000}, "more than 65536 alternatives in all"),
        ({"allOf": [{"anyOf": [STRING, INTEGER] * 4}] * 30, "not": {}}, "limits on the work"),
        (b'{"const": "\xff"}', "not valid UTF-8"),
        (None, "is null"),
        (
            {"type": "object", "required": ["nmae"], "additionalProperties": False},
            '# requires "nmae", but neither declares it',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(matcher, schema, words):
    status, message, _ = matcher.try_compile(schema)
    assert status in (BAD_ARGUMENT, UNSUPPORTED) and words in message, message
    matcher.compile(schema, "tool")
    assert matcher.takes({"a": 1}) and not matcher.takes([])


def test_bounds_are_not_unrolled(matcher):
    def bounded(count):
        return record(x={"type": "array", "maxItems": count, "items": {"maxLength": count}})

    assert matcher.compile(bounded(2)) == matcher.compile(bounded(65536))
    assert matcher.takes({"x": ["é" * 65536]}) and not matcher.takes({"x": ["é" * 65537]})


def test_many_strings_are_one_alternative(matcher):
    matcher.compile({"enum": [f"word{i}" for i in range(20000)]})
    assert matcher.takes("word19999") and not matcher.takes("word20000")


def test_every_allocation_may_fail(matcher):
    schema = record(a={"format": "uuid"}, b={"items": {"$ref": "#"}}, c={"enum": ["x", 1]})
    text = json.dumps({"a": [[[[1]]]], "b": [], "c": "x"})
    assert matcher.ask("starve", json.dumps(schema).encode(), text.encode())[0] > 10
