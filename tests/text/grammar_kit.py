"""Talks to grammar_probe, and judges its texts with the jsonschema package."""

import datetime
import json
import re
import subprocess
from decimal import Decimal

import jsonschema

BAD_ARGUMENT, UNSUPPORTED = 1, 3


class Matcher:
    def __init__(self, build):
        self.process = subprocess.Popen(
            [build / "tests" / "grammar_probe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, command, *arguments):
        words = [word.hex() if isinstance(word, bytes) else word for word in arguments]
        print(json.dumps([command, *words]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def try_compile(self, schema, mode="strict"):
        """Returns the status, the message, and the bytes that the grammar holds."""
        return self.ask(mode, schema if isinstance(schema, bytes) else json.dumps(schema).encode())

    def compile(self, schema, mode="strict"):
        status, message, size = self.try_compile(schema, mode)
        assert status == 0, message
        return size

    def accepts(self, text):
        data = text.encode() if isinstance(text, str) else text
        return self.ask("match", data) == [len(data), 1]

    def takes(self, value):
        return self.accepts(json.dumps(value, ensure_ascii=False))

    def prefix(self, text):
        """The part of the text that comes before the first refused byte."""
        return text.encode()[: self.ask("match", text.encode())[0]].decode()

    def walk(self, seed):
        digits, ended = self.ask("walk", seed)
        assert ended, f"a dead end after {bytes.fromhex(digits)[:500]}"
        return bytes.fromhex(digits).decode()

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0


def ecma_pattern(validator, pattern, instance, schema):
    """Python's \\d and \\w are wider than ECMA-262's, and its $ allows a last newline."""
    pattern = re.sub(r"\$(?=$|[|)])", r"\\Z", pattern)
    if isinstance(instance, str) and not re.search(pattern, instance, re.ASCII):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern}")


def decimal_multiple(validator, step, instance, schema):
    """The package divides floats, by which 0.3 is no multiple of 0.1."""
    if validator.is_type(instance, "number"):
        (a, b), (c, d) = (Decimal(str(x)).as_integer_ratio() for x in (instance, step))
        if a * d % (b * c):
            yield jsonschema.ValidationError(f"{instance} is not a multiple of {step}")


FORMATS = jsonschema.FormatChecker(["date", "uuid", "ipv4", "ipv6", "email"])


@FORMATS.checks("date-time", raises=ValueError)
def is_date_time(instance):
    return not isinstance(instance, str) or datetime.datetime.fromisoformat(instance).tzinfo


def validator(schema):
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    keywords = {"pattern": ecma_pattern, "multipleOf": decimal_multiple}
    return jsonschema.validators.extend(draft, keywords)(schema, format_checker=FORMATS)


def parse(text, declared=()):
    """Reads strict JSON with no lone surrogate, and none of the `declared` names twice."""

    def as_object(pairs):
        names = [name for name, _ in pairs if name in declared]
        assert len(names) == len(set(names)), text
        return dict(pairs)

    value = json.loads(text, object_pairs_hook=as_object)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    return value


def check_walks(matcher, schema, count, declared=()):
    """Returns the values of random texts that the compiled schema accepts, which must be valid."""
    judge, values = validator(schema), []
    for seed in range(count):
        text = matcher.walk(seed)
        values.append(parse(text, declared))
        assert judge.is_valid(values[-1]), (schema, text)
    return values


def record(required=None, **properties):
    """A closed object, which by default requires all of its properties."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) if required is None else required,
        "additionalProperties": False,
    }
