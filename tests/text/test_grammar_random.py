"""Random schemas: the matcher must agree with the jsonschema package in both directions."""

import json
import os
import random
import re

from text.grammar_kit import check_walks, validator

# For a longer search, raise WEIR_TEST_ROUNDS.
ROUNDS = int(os.environ.get("WEIR_TEST_ROUNDS", "1"))
NAMES = ["a", "ab", "b", "é", 'q"']
SCALARS = [None, True, False, 0, 1, -1, 2, 7, 10, 15, 100, -30, 0.5, -2.25, 9.75]
SCALARS += ["", "a", "ab", "abc", "b1", "é", "😀😀", "a\nb", "12345"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
BOUNDS = [-30, -2.25, -1, 0, 0.5, 1, 7, 10, 99.5, 100]


def random_value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind < 0.45:
        return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return rng.choice(SCALARS)


def random_schema(rng, depth, may_refer=False):
    def member():
        return random_schema(rng, depth - 1, True)

    def branches():
        return [random_schema(rng, depth - 1, may_refer) for _ in range(rng.randint(1, 3))]

    if rng.random() < 0.05:
        return rng.random() < 0.6
    makers = {
        "enum": lambda: [random_value(rng) for _ in range(rng.randint(1, 6))],
        "const": lambda: random_value(rng),
        "multipleOf": lambda: rng.choice([0.25, 2, 5]),
        "pattern": lambda: rng.choice(["^a", "b$", "^[ab]+$", "\\d", "^(ab)*$"]),
        "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
        "minProperties": lambda: 1,
    }
    for name in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        makers[name] = lambda: rng.choice(BOUNDS)
    for name in ["minLength", "maxLength", "minItems", "maxItems", "maxProperties"]:
        makers[name] = lambda: rng.randrange(4)
    chosen = rng.sample(list(makers), rng.randrange(3))
    if depth > 0:
        nested = {
            "properties": lambda: {name: member() for name in rng.sample(NAMES, 3)},
            "additionalProperties": lambda: rng.random() < 0.5 and member(),
            "items": member,
            "prefixItems": lambda: [member(), member()],
            "anyOf": branches,
            "allOf": branches,
            "oneOf": branches,
        }
        makers |= nested
        chosen += rng.sample(list(nested), rng.randint(1, 2))
    schema = {name: makers[name]() for name in chosen}
    if rng.random() < 0.6:
        schema["type"] = rng.choice([rng.choice(TYPES), rng.sample(TYPES, 3)])
    if may_refer and rng.random() < 0.1:
        schema["$ref"] = "#"
    return schema


def orders(value):
    """The value with its names in several orders, since required ones must precede undeclared."""

    def ordered(part, rank):
        if isinstance(part, dict):
            return {name: ordered(part[name], rank) for name in sorted(part, key=rank)}
        return [ordered(item, rank) for item in part] if isinstance(part, list) else part

    rng = random.Random(0)
    return (ordered(value, lambda _: rng.random()) for _ in range(300))


def test_random_schemas(matcher):
    compiled = valid = invalid = 0
    for seed in range(250 * ROUNDS):
        rng = random.Random(seed)
        schema = random_schema(rng, 2)
        status, message, _ = matcher.try_compile(schema)
        if status and '"oneOf"' in message:
            continue
        judge = validator(schema)
        values = [random_value(rng) for _ in range(20)]
        if status:
            assert re.search("none can meet it|no value that nests", message), (schema, message)
            assert not any(map(judge.is_valid, values)), (schema, message)
            continue
        compiled += 1
        check_walks(matcher, schema, 8)
        for value in values:
            if judge.is_valid(value):
                valid += 1
                assert any(map(matcher.takes, orders(value))), (schema, value)
            else:
                invalid += 1
                assert not matcher.takes(value), (schema, value)
    assert compiled > 120 and valid > 500 and invalid > 500


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(
            ["a", "b", "é", ".", "[ab]", "[^a]", "\\d", "\\W", "[a-c1]", "^", "$", ""]
        )
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}", "*?"])
    return rng.choice(
        [first + second] * 3
        + [f"(?:{first}){count}{second}"] * 2
        + [f"({first}|{second})", f"(?={first}){second}", f"(?!{first}){second}"]
    )


def test_random_patterns(matcher):
    matches = 0
    for seed in range(200 * ROUNDS):
        rng = random.Random(seed)
        pattern = rng.choice(["{}", "^{}$", "^{}"]).format(random_pattern(rng, 3))
        low, high = rng.choice([(0, 9), (0, 2), (3, 3), (2, 5)])
        schema = {"type": "string", "pattern": pattern, "minLength": low, "maxLength": high}
        expected = re.compile(pattern.replace("$", r"\Z").replace(".", "[^\n\r\u2028\u2029]"), re.A)
        status, message, _ = matcher.try_compile(schema)
        assert status == 0 or "none can meet it" in message, (schema, message)
        for _ in range(25):
            text = "".join(rng.choices("aab1é\n", k=rng.randrange(6)))
            wanted = bool(expected.search(text)) and low <= len(text) <= high
            matches += wanted
            assert (status == 0 and matcher.takes(text)) == wanted, (schema, text)
        for walk in range(0 if status else 5):
            text = json.loads(matcher.walk(walk))
            assert expected.search(text) and low <= len(text) <= high, (schema, text)
    assert matches > 400


def test_damaged_schemas_compile_or_are_refused(matcher):
    """Any value under any keyword. A tool's schema is never refused, and has no dead end."""
    keywords = ["type", "$ref", "enum", "items", "required", "properties", "pattern", "anyOf"]
    keywords += ["allOf", "minimum", "multipleOf", "maxLength", "prefixItems", "propertyNames"]
    keywords += ["patternProperties", "additionalProperties", "not", "uniqueItems", "const"]
    odd = [float("nan"), float("inf"), -1e300, 2**64, "#", "#/a%", "(", "[a", "\\", {"(": {}}, "\0"]
    refused = 0
    for seed in range(300 * ROUNDS):
        rng = random.Random(seed)
        damage = {
            name: rng.choice([random_value(rng), rng.choice(odd)])
            for name in rng.sample(keywords, 2)
        }
        if isinstance(damage.get("pattern"), str):  # a walk would seldom spell it by chance
            damage["pattern"] = "^" + damage["pattern"]
        schema = {"allOf": [random_schema(rng, 1)], "properties": {"a": damage}, "required": ["a"]}
        status, message, _ = matcher.try_compile(schema)
        refused += status != 0
        assert message.startswith("schema: ") if status else matcher.walk(seed)
        matcher.compile(schema, "tool")
        assert isinstance(json.loads(matcher.walk(seed)), dict)
    assert refused > 100
