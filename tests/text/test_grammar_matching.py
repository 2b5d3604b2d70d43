"""What the matcher accepts, keyword by keyword, and the mask over a vocabulary."""

import datetime
import enum
import itertools
import json
import random
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from text.grammar_kit import check_walks, record, validator

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+"
    r"[A-Za-z]{2,}$"
)

# Each has values on both sides. The jsonschema package says which are which.
CASES = {
    "integers": (
        INTEGER | {"minimum": -12, "exclusiveMaximum": 230},
        [*range(-14, 25), 229, 230, 2290],
    ),
    "one side": (INTEGER | {"minimum": 995}, [-1, 0, 99, 994, 995, 10**19]),
    "64 bits": (
        INTEGER | {"exclusiveMinimum": 2**63 - 2, "maximum": 2**63 + 1},
        range(2**63 - 3, 2**63 + 3),
    ),
    "fractions": (
        {"type": "number", "exclusiveMinimum": 0.1, "maximum": 0.3},
        [0.1, 0.10000000000000002, 0.2, 0.3, 0.30000000000000004, 1, -0.2],
    ),
    "positive": ({"type": "number", "exclusiveMinimum": 0}, [0, 1e-5, 1.6e-19, 6.02e23, -1e-5]),
    "cents": ({"type": "number", "multipleOf": 0.01, "maximum": 99}, [0.07, 1.005, -3.1, 98, 100]),
    "steps": (INTEGER | {"allOf": [{"multipleOf": 4}, {"multipleOf": 6}]}, range(-30, 50)),
    "draft 4": (
        {"$schema": DRAFT_4, "type": "integer", "minimum": 1, "exclusiveMinimum": True},
        [0, 1, 2],
    ),
    "lengths": (
        STRING | {"minLength": 2, "maxLength": 3},
        ["😀", "😀é", "\n\0\\", "abcd", "aé😀", "a😀éb", "a\n😀"],
    ),
    "enum": (
        {"enum": ["a", "ab", 'é"\n', "😀", "", 1, 12, 1.5, None, [1, {"k": "v"}]]},
        ["a", "ab", "abc", 'é"\n', "😀", "😁", "", 1, 12, 2, 1.5, None, True, [1, {"k": "v"}], [1]],
    ),
    "tuple": (
        {"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
        [[], [1], [1, "a"], ["a"], [1, "a", 2]],
    ),
    "set": (
        {
            "type": "array",
            "anyOf": [
                {"items": {"enum": ["a", "ab", "é"]}, "uniqueItems": True, "minItems": 2},
                {"items": {"const": "é"}},
            ],
        },
        [list(items) for n in range(5) for items in itertools.product(["a", "ab", "é"], repeat=n)],
    ),
    "old tuple": (
        {"$schema": DRAFT_7, "type": "array", "items": [INTEGER], "additionalItems": STRING},
        [[1, "a", "b"], [1, 2]],
    ),
    "closed": (
        record(["a"], a=INTEGER, ab=STRING, never=False),
        [{"a": 1}, {"ab": "", "a": 1}, {"ab": ""}, {"a": 1, "c": 1}, {"a": 1, "never": 1}],
    ),
    "open": (
        record(a=INTEGER) | {"additionalProperties": STRING},
        [{"a": 1, "ab": "x", "": ""}, {"a": 1, "b": 1}, {"a": "x"}],
    ),
    "named keys": (
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "minProperties": 1},
        [{}, {"a": 1, "b": []}, {"c": 1}],
    ),
    "patterned keys": (
        {
            "type": "object",
            "patternProperties": {"^x_": INTEGER},
            "propertyNames": {"maxLength": 4},
            "additionalProperties": False,
        },
        [{"x_a": 1, "x_": 2}, {"x_a": "s"}, {"y": 1}, {"x_abc": 1}],
    ),
    "references": (
        {
            "definitions": {"a/b c": INTEGER, "list": {"type": "array", "items": {"$ref": "#"}}},
            "anyOf": [{"$ref": "#/definitions/a~1b%20c"}, {"$ref": "#/definitions/list"}],
        },
        [1, [[1], [], [[2]]], [["a"]]],
    ),
    "one of": (
        {
            "type": "object",
            "required": ["kind"],
            "oneOf": [
                {"properties": {"kind": {"const": 1}, "a": STRING}},
                {"properties": {"kind": {"const": 2}, "a": INTEGER}},
            ],
        },
        [{"a": "", "kind": 1}, {"a": 1, "kind": 2}, {"a": 1, "kind": 1}, {"kind": 3}],
    ),
    "zod": (
        record(
            ["a"],
            a=STRING | {"format": "email", "pattern": ZOD_EMAIL},
            b={"anyOf": [{"not": {}}, INTEGER | {"minimum": 1 - 2**53, "maximum": 2**53 - 1}]},
        ),
        [{"a": "a.b@c.de", "b": 1 - 2**53}, {"a": "a..b@c.de"}, {"a": "a@b.cd", "b": 2**53}],
    ),
    "decimal": (
        STRING | {"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        ["-12.50", ".5", "-.", ""],
    ),
    "date": (
        STRING | {"format": "date"},
        [
            f"{year:04}-{month:02}-{day}"
            for year in (1900, 2000, 2024)
            for month in range(14)
            for day in (28, 29, 30, 31)
        ],
    ),
    "date-time": (
        STRING | {"format": "date-time"},
        ["2024-02-29T23:59:59.5+05:30", "2024-01-01T24:01:00Z", "2024-01-01T10:00:00"],
    ),
    "uuid": (STRING | {"format": "uuid"}, [str(uuid.UUID(int=7**40)), "0" * 32]),
    "ipv4": (STRING | {"format": "ipv4"}, ["0.10.199.255", "1.2.3.256", "01.2.3.4", "1.2.3"]),
    "ipv6": (
        STRING | {"format": "ipv6"},
        ["::", "::1", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::", "1:2:3:4::5:6:7:8", "1::2::3", "1:2"],
    ),
    "email": (STRING | {"format": "email"}, ["o'neil+x@a-b.example", "nobody"]),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jsonschema(matcher, name):
    schema, values = CASES[name]
    matcher.compile(schema)
    verdicts = [validator(schema).is_valid(value) for value in values]
    assert set(verdicts) == {True, False}
    for value, verdict in zip(values, verdicts, strict=True):
        assert matcher.takes(value) == verdict, value
        assert matcher.accepts(json.dumps(value, indent=4)) == verdict, value
    check_walks(matcher, schema, 30, declared=schema.get("properties", ()))


@pytest.mark.parametrize(
    "name, good, bad",
    [
        ("time", ["08:30:06.283185Z", "23:00:00-08:00"], ["08:30:06", "24:00:00Z"]),
        ("duration", ["P4DT12H30M5S", "PT0S", "P2W"], ["P", "PT", "P1D2H", "P1Y2W"]),
        ("hostname", ["www.example.com", "a" * 63], ["-a.com", "a_b", "a" * 64]),
        ("uri", ["https://a.example/é?x=%20#y", "urn:a:b"], ["//a", "http://a b", "a:%2"]),
        ("password", ["anything at all"], []),
    ],
)
def test_formats_that_the_package_does_not_check(matcher, name, good, bad):
    matcher.compile(STRING | {"format": name})
    assert [text for text in good + bad if matcher.takes(text)] == good


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list["Dog"] = []


class Owner(pydantic.BaseModel, extra="forbid"):
    name: str = pydantic.Field(min_length=1, max_length=20, pattern=r"^[A-Z][a-z]*$")
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]
    born: datetime.date | None
    key: uuid.UUID
    place: tuple[float, float]
    votes: dict[Colour, pydantic.PositiveInt]
    likes: set[Colour]
    notes: dict[str, str]


def test_pydantic_reads_what_its_schema_allows(matcher):
    schema = Owner.model_json_schema()
    matcher.compile(schema)
    for value in check_walks(matcher, schema, 30, declared=Owner.model_fields):
        owner = Owner.model_validate(value)
    owner.pets = [Dog(friends=[Dog()]), Cat(lives=9)]
    assert matcher.accepts(owner.model_dump_json(indent=2))


def test_nullable(matcher):
    matcher.compile(record(a=INTEGER | {"nullable": True}, b={"enum": ["x"], "nullable": True}))
    assert matcher.takes({"a": None, "b": None}) and matcher.takes({"a": 1, "b": "x"})
    assert not matcher.takes({"a": 1, "b": "y"})


def test_keys_come_in_any_order_and_once(matcher):
    names = [f"p{i}" for i in range(70)]
    matcher.compile(
        record(["p69"], **dict.fromkeys(names, INTEGER)) | {"additionalProperties": True}
    )
    for order in itertools.permutations(["p1", "p10", "p65", "p69"]):
        assert matcher.takes(dict.fromkeys(order, 0))
    for again in ["p69", r"p\u00369", r"p69\u0000"]:
        assert not matcher.accepts(f'{{"p69":1,"{again}":1}}')
    assert matcher.takes({"p69": 1, "other": 1})
    assert matcher.prefix('{"other":1,"p69":1}') == '{"'


@pytest.mark.parametrize(
    "schema, text, accepted",
    [
        (record(a=INTEGER), '{"a":1,', '{"a":1'),
        ({"type": "array", "maxItems": 1}, "[1,", "[1"),
        (INTEGER | {"minimum": 0}, "-", ""),
        (INTEGER | {"minimum": 20, "maximum": 35}, "4", ""),
        ({"type": "number", "maximum": 1, "minimum": 0}, "50e-2", ""),
        ({"type": "number"}, "1e999", "1e99"),
        ({"type": "number"}, "0." + "3" * 99, "0." + "3" * 40),
        ({"enum": ["a"]}, r'"\u0061"', '"'),
        ({"enum": ["é"]}, r'"\u00f', r'"\u00'),
        (STRING | {"pattern": "^(abc)+$", "maxLength": 5}, '"abca', '"abc'),
        (STRING | {"maxLength": 1}, '"a\\', '"a'),
        (STRING, r'"\ud83d"', r'"\ud83d'),
        (STRING, r'"\udc00"', r'"\ud'),
        (STRING, r'"\ud83d\u0041"', r'"\ud83d\u'),
        ({}, "[" + " " * 99, "[" + " " * 12),
        ({}, "[" * 99, "[" * 64),
        (record([], a={"$ref": "#"}), '{"a":' * 99, '{"a":' * 63 + "{"),
        ({}, "{} ", "{}"),
    ],
)
def test_refuses_at_the_first_hopeless_byte(matcher, schema, text, accepted):
    matcher.compile(schema)
    assert matcher.prefix(text) == accepted


def test_syntax_agrees_with_python(matcher):
    """Also on UTF-8: overlong forms, surrogates, and what lies past U+10FFFF."""

    def is_json(text):
        try:
            json.dumps(json.loads(text.decode()), ensure_ascii=False).encode()
        except ValueError:
            return False
        return True

    matcher.compile({})
    edges = [0x1F, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    texts = [
        b'"%s%c%c%s"' % (before, lead, second, b"\x80" * more)
        for before in [b"", b"a"]
        for lead in [0x41, 0x80, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEE, 0xF0, 0xF4, 0xF5, 0xFF]
        for second in edges
        for more in range(3)
    ]
    rng = random.Random(0)
    for _ in range(2000):
        text = bytearray(rb'[{"a":-0.5E+1,"":[true,null,10]},"\uD83d\ude00\/\n", false,{}]')
        at = rng.randrange(1, len(text) - 1)
        text[at : at + rng.randrange(2)] = rng.choices(b'[]{}",:0-.eud\\ ', k=rng.randrange(2))
        texts.append(bytes(text))
    for text in texts:
        assert matcher.accepts(text) == is_json(text), text


def test_nested_choices_do_not_multiply(matcher):
    branches = [record(next={"$ref": "#"}, tag={"const": n}) for n in range(8)]
    matcher.compile({"anyOf": [*branches, {"type": "null"}]})
    value = None
    for depth in range(60):
        value = {"next": value, "tag": depth % 8}
    assert matcher.takes(value)


def test_mask_equals_trial(matcher):
    schema = record(["n"], n=INTEGER | {"maximum": 50}, s=STRING | {"maxLength": 6}, any={})
    text = '{"s": "é\\n😀a", "any": [{"k": -1.5e3}, "free", true], "n": 42}'.encode()
    rng = random.Random(0)
    tokens = [bytes([byte]) for byte in range(256)] + [b"", b"a" * 300, b'{"', b'{"']
    tokens += [text[at : at + n] for at in range(len(text)) for n in range(2, 9)]
    tokens += [bytes(rng.choices(text, k=rng.randint(2, 4))) for _ in range(3000)]
    rng.shuffle(tokens)
    matcher.ask("tokens", *tokens)
    matcher.compile(schema)
    for end in range(len(text) + 1):
        mask, trial, *_ = matcher.ask("mask", text[:end])
        assert mask == trial
        allowed = {token for token, bit in zip(tokens, mask, strict=True) if bit == "1"}
        assert allowed >= {text[end:stop] for stop in range(end + 1, min(end + 8, len(text)) + 1)}
    assert not allowed
